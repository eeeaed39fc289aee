"""The `statusline` command: the session's latest route, its result and warnings on one line."""

from traces_core.alerts import evaluation
from traces_core.commands.filters import resolve_sessions
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.dispatch import Dispatch
from traces_core.query.base import Answer, Query, SessionId
from traces_core.query.context import Context
from traces_core.render import dispatches, formatting
from traces_core.render.terminal import (
    Cell,
    TerminalWriter,
    escape_control_characters,
    measure_width,
    truncate_text,
)
from traces_core.toolkit.enrichment import enrich_dispatches

MAX_LINE_WIDTH = 80
MARGIN_WIDTH = 4  # the columns that Claude Code uses around the status line
MIN_ROUTE_WIDTH = 8


def get_line_width(terminal_width: int) -> int:
    """Return the maximum width of the status line. `terminal_width` is 0 if it is unknown."""
    if not terminal_width:
        return MAX_LINE_WIDTH
    return max(1, min(terminal_width - MARGIN_WIDTH, MAX_LINE_WIDTH))


class StatuslineAnswer(Answer, kw_only=True):
    dispatch: Dispatch | None = None
    warnings: list[str] = []
    outdated: bool = False  # unread data may have a later dispatch, so `dispatch` is None

    def write_text(self, writer: TerminalWriter) -> None:
        writer.width = get_line_width(writer.width)
        route = "not up to date; run traces-client why" if self.outdated else "no routed dispatch"
        suffix_cells: list[Cell] = []
        if self.dispatch:
            route = escape_control_characters(dispatches.format_route(self.dispatch))
            suffix_cells += [" ", dispatches.format_result(self.dispatch)]
        if self.warnings:
            suffix_cells.append((f" ! {formatting.format_list(self.warnings, limit=1)}", "warn"))
        suffix_width = sum(
            measure_width(cell if isinstance(cell, str) else cell[0]) for cell in suffix_cells
        )
        route_width = max(writer.width - suffix_width, MIN_ROUTE_WIDTH)
        writer.write_line((truncate_text(route, route_width), "dim"), *suffix_cells)


class Statusline(Query[StatuslineAnswer]):
    """Print one line for Claude Code's status line, which sends the session on standard input.

    Example: traces-client statusline
    """

    session: SessionId = None

    def build_answer(self, context: Context) -> StatuslineAnswer:
        if context.snapshot.status.has_backlog:
            return StatuslineAnswer(outdated=True)
        sessions = resolve_sessions(context, self.session)
        if sessions is None:
            sessions = (context.own_session,) if context.own_session else ()
        dispatch = context.snapshot.find_latest(DispatchFilter(sessions=sessions))
        enrich_dispatches(context, [dispatch] if dispatch else [], [])
        rules = dict.fromkeys(alert.rule for alert in evaluation.list_warnings(context.snapshot))
        return StatuslineAnswer(dispatch=dispatch, warnings=list(rules))
