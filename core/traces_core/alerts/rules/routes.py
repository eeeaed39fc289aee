"""The rule on a route that keeps failing."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from traces_core.alerts.rules.base import Evidence, Rule, RuleContext
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.route_queries import RouteResults, list_failing_routes, load_route_results
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert, Ratio

CONSECUTIVE_FAILURES = 3


class Streak(Struct):
    """Consecutive bad dispatches of one route."""

    row_ids: Sequence[int]
    next_row_id: int | None  # of the dispatch that ended it
    earlier_ratio: Ratio  # of bad dispatches before it


def find_streaks(context: RuleContext, results: RouteResults, min_length: int) -> Iterator[Streak]:
    """Yield the last streak of at least `min_length` in `results`, or all for a history."""
    row_ids, flags = results.row_ids, results.flags
    matches = list(re.finditer("1" * min_length + "+", flags))
    for match in matches if context.includes_history else matches[-1:]:
        start, end = match.span()
        next_row_id = row_ids[end] if end < len(row_ids) else None
        yield Streak(row_ids[start:end], next_row_id, Ratio(flags.count("1", 0, start), start))


def find_failing_routes(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot = context.snapshot
    for agent, skill in list_failing_routes(
        snapshot, CONSECUTIVE_FAILURES, context.includes_history
    ):
        results = load_route_results(snapshot, agent, skill)
        for streak in find_streaks(context, results, CONSECUTIVE_FAILURES):
            yield _create_episode(rule, context, f"{agent}:{skill}", streak)


def _create_episode(rule: Rule, context: RuleContext, route: str, streak: Streak) -> Alert:
    row_ids, resolved = streak.row_ids, None
    first = context.get_dispatch_location(row_ids[0], prefers_outcome=True)
    if streak.next_row_id is not None:
        resolved = context.get_dispatch_location(streak.next_row_id, prefers_outcome=True)
    return rule.create_episode(
        f"{route.removesuffix(':')} had {len(row_ids)} consecutive failures",
        first,
        context.get_dispatch_location(row_ids[CONSECUTIVE_FAILURES - 1], prefers_outcome=True),
        resolved,
        subject=route,
        last_at=None if first.line else context.get_dispatch_location(row_ids[-1]).ts,
        before=streak.earlier_ratio,
        after=Ratio(len(row_ids), len(row_ids)),
    )


def _has_unlisted_source(snapshot: Snapshot) -> bool:
    return any(failure.is_fatal for failure in snapshot.read_failures)


RULES = [
    Rule(
        "route-failing",
        "info",
        find_failing_routes,
        cause="The route may not suit its tasks.",
        advice="`traces-client failures` shows each failure and its source.",
        is_cacheable=True,
        evidence=Evidence(DispatchFilter(is_local=True), _has_unlisted_source, is_per_route=True),
    ),
]
