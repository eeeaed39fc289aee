"""Matches the rows of `learning.db` with the decision lines of the same session."""

from operator import attrgetter

from msgspec import Struct

from traces_core.model.time_matching import match_by_time
from traces_core.sources.toolkit.join import DecisionItem
from traces_core.sources.toolkit.records import DatabaseRow


class UnloggedDecision(Struct, gc=False):
    """A dispatch that only the database has."""

    ts: float
    route: str
    row: DatabaseRow | None
    run_row: DatabaseRow | None = None


def match_rows(decisions: list[DecisionItem], rows: list[DatabaseRow]) -> list[UnloggedDecision]:
    """Set `row` and `run_row` of `decisions`, and return the dispatches that have no line."""
    decisions = sorted(decisions, key=attrgetter("ts"))
    rows = sorted(rows, key=attrgetter("ts", "id"))
    unmatched_rows = _match_decision_rows(decisions, [row for row in rows if not row.is_run])
    unlogged = [UnloggedDecision(row.ts, row.route, row) for row in unmatched_rows]
    unmatched_runs = _match_run_rows([*decisions, *unlogged], [row for row in rows if row.is_run])
    unlogged += [UnloggedDecision(r.ts, r.route, None, r) for r in unmatched_runs if r.route]
    return unlogged


def _match_decision_rows(
    decisions: list[DecisionItem], rows: list[DatabaseRow]
) -> list[DatabaseRow]:
    for compares_task in (True, False):  # some schemas have no task column
        decisions = [decision for decision in decisions if decision.row is None]
        indexes = match_by_time(
            [(d.ts, (d.route, compares_task and d.event.request_snippet)) for d in decisions],
            [(row.ts, (row.route, compares_task and row.task)) for row in rows],
        )
        for decision, index in zip(decisions, indexes, strict=True):
            decision.row = None if index is None else rows[index]
        rows = _remove_matched(rows, indexes)
    return rows


def _match_run_rows(
    decisions: list[DecisionItem | UnloggedDecision], rows: list[DatabaseRow]
) -> list[DatabaseRow]:
    decisions.sort(key=attrgetter("ts"))
    compares_route = all(row.route for row in rows)
    indexes = match_by_time(
        [(decision.ts, compares_route and decision.route) for decision in decisions],
        [(row.ts, compares_route and row.route) for row in rows],
    )
    for decision, index in zip(decisions, indexes, strict=True):
        decision.run_row = None if index is None else rows[index]
    return _remove_matched(rows, indexes)


def _remove_matched(rows: list[DatabaseRow], indexes: list[int | None]) -> list[DatabaseRow]:
    matched_indexes = set(indexes)
    return [row for index, row in enumerate(rows) if index not in matched_indexes]
