"""`failures`: everything that any source recorded as a failure, in one list."""

from itertools import islice

from msgspec.structs import replace

from traces_core.commands.filters import StateFilteredQuery
from traces_core.commands.list_dispatches import ListAnswer, build_list_answer
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.dispatch import Dispatch, OutcomeLine
from traces_core.model.errors import UsageError
from traces_core.query.base import Limit
from traces_core.query.context import Context
from traces_core.render import dispatches, formatting
from traces_core.render.terminal import Cell, TerminalWriter
from traces_core.toolkit.log_queries import LogQueries

NO_MATCH_NOTE = "No recorded failure matches."


class FailuresAnswer(ListAnswer, kw_only=True):
    more: bool = False  # `is_truncated`, as a JSON key
    unmatched: list[OutcomeLine] = []  # failure lines and reports that match no decision

    @property
    def exit_status(self) -> int:
        return 0 if self.dispatches or self.unmatched else 1

    def write_body(self, writer: TerminalWriter) -> None:
        super().write_body(writer)
        if self.unmatched:
            report_count = formatting.format_count(len(self.unmatched), "failure report")
            writer.write_blank_line()
            writer.write_paragraph((f"{report_count} with no decision", "bold"))
            rows = [_format_unmatched_row(writer, line) for line in self.unmatched]
            writer.write_table(["time", "location", "route", "reason"], rows)

    def _write_table(self, writer: TerminalWriter) -> None:
        dispatches.write_table(writer, self.dispatches, columns=[("cause", _format_basis_cell)])


def _format_basis_cell(dispatch: Dispatch) -> Cell:
    return dispatches.describe_basis(dispatch), "bad"


def _format_unmatched_row(writer: TerminalWriter, line: OutcomeLine) -> list[Cell]:
    return [
        writer.format_time(line.ts),
        dispatches.format_location(line.file, line.line),
        line.key.removesuffix(":") or str(line.get("id")),
        line.reason or "",
    ]


class Failures(StateFilteredQuery[FailuresAnswer], kw_only=True):
    """List failures from all sources.

    Example: traces-client failures --since 30d
    """

    limit: Limit = 20

    def build_answer(self, context: Context) -> FailuresAnswer:
        if self.result not in (None, "failed"):
            raise UsageError(
                f"--result {self.result} does not apply to `failures`. "
                f"Use `traces-client list --result {self.result}`."
            )
        dispatch_filter = replace(self.build_filter(context, self.state), result="failed")
        answer = build_list_answer(
            FailuresAnswer,
            context,
            dispatch_filter,
            limit=self.limit,
            session_prefix=self.session,
            no_match_note=NO_MATCH_NOTE,
        )
        answer.more = answer.is_truncated
        lines = (
            line
            for line, _ in LogQueries(context.snapshot).iter_unmatched_outcomes(failures=True)
            if _matches_filter(line, dispatch_filter)
        )
        answer.unmatched = list(islice(lines, self.limit or None))
        context.check_answer_size(len(answer.unmatched))
        if answer.unmatched:
            answer.notes = [note for note in answer.notes if not note.startswith(NO_MATCH_NOTE)]
        return answer


def _matches_filter(line: OutcomeLine, dispatch_filter: DispatchFilter) -> bool:
    """Return whether `line`, which has no decision, matches `dispatch_filter`.

    A filter on a field that only a decision records never matches.
    """
    if (
        dispatch_filter.state
        or dispatch_filter.model
        or dispatch_filter.project
        or dispatch_filter.host
        or dispatch_filter.concern
    ):
        return False
    route = line.key.strip().lower()
    # The names of a plugin's agents and skills contain a colon themselves.
    splits = [(route[:i], route[i + 1 :]) for i, char in enumerate(route) if char == ":"]
    has_route = any(
        dispatch_filter.agent in (None, agent) and dispatch_filter.skill in (None, skill)
        for agent, skill in splits or [(route, "")]
    )
    return (
        dispatch_filter.kind in (None, "agent")
        and dispatch_filter.source in (None, "log" if line.recorded else "recorder")
        and dispatch_filter.outcome in (None, "failure")
        and has_route
        and (dispatch_filter.search or "") in route
        and (dispatch_filter.sessions is None or (line.session or "") in dispatch_filter.sessions)
        and (dispatch_filter.since or 0) <= line.ts < (dispatch_filter.until or float("inf"))
    )
