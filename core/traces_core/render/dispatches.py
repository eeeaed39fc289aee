"""Formats the route and result of a dispatch, and tables of dispatches."""

from collections.abc import Callable, Sequence

from traces_core.formats.route_log import LOG_NAME, REASONS
from traces_core.model.dispatch import Dispatch, State
from traces_core.model.result import Result
from traces_core.render import formatting
from traces_core.render.terminal import Cell, Style, TerminalWriter

Column = tuple[str, Callable[[Dispatch], Cell]]  # a title and a formatter

WITHHELD_NOTE = "Its text is withheld, because it belongs to another project."
STYLES_BY_RESULT: dict[Result, Style] = {
    Result.FAILED: "bad",
    Result.STOPPED: "warn",
    Result.APPROVED: "good",
    Result.RUNNING: "warn",
    Result.CLEAN: "plain",
    Result.UNKNOWN: "dim",
}
BASIS_DESCRIPTIONS = REASONS | {
    "outcome": "recorded in its outcome line, with no reason",
    "report": "a failure was reported",
    "row-outcome": "recorded in learning.db",
    "no-complaint": "its outcome line has no error or complaint",
    "neutral": "its outcome was recorded as neutral",
    "verdict": "reported through the recorder",
    "completed": "completed",
    "rate-limit": "rate limited",
    "overloaded": "the API was overloaded",
    "prompt-too-long": "context limit exceeded",
    "authentication": "the API refused the credentials",
    "api-error": "API error",
    "not-found": "agent type or skill not found",
    "bad-call": "the call was malformed",
    "error": "it ended in an error",
    "interrupted": "it was interrupted",
    "denied": "permission was refused",
    "agent-limit": "the limit on the number or the depth of agents was reached",
    "auto-mode": "auto mode did not allow it",
    "killed": "it was killed in the background",
    "billing": "the account has a billing problem",
    "turn-limit": "it reached its turn limit",
    "stalled": "it stalled",
    "workflow-failed": "all of its agents failed",
    "process-exit": "its session ended before it did",
    "unreadable-result": "the line with its result is invalid or over 32 MiB",
    "teammate": "it is a teammate, and no ending was recorded",
    "abandoned": "the session continued without its result",
    "new-status": "its result has an unrecognized status or shape",
}


def format_location(file: str | None, line: int | None) -> str:
    return f"line {line}" if file == LOG_NAME else f"line {line} of {file}"


def format_route(dispatch: Dispatch) -> str:
    """Return `agent:skill`, or the agent alone, in the letter case of the agent's definition."""
    if dispatch.kind == "skill":
        return f"/{dispatch.skill}"
    route, agent = dispatch.key, dispatch.agent or ""
    if route.startswith(f"{agent.lower()}:"):
        route = agent + route.removeprefix(agent.lower())
    return route.removesuffix(":") or "(none)"


def format_nested_route(dispatch: Dispatch) -> str:
    """Return the route, prefixed with an arrow if `dispatch` has a parent."""
    prefix = "↳ " if dispatch.execution and dispatch.execution.parent else ""
    return prefix + format_route(dispatch)


def format_result(dispatch: Dispatch) -> tuple[str, Style]:
    """Return the result and the state as one phrase, for output that has no columns."""
    result, state = dispatch.result, format_state(dispatch)
    text = _get_result_label(dispatch)
    if result is Result.UNKNOWN and dispatch.result_basis == "process-exit":
        text = "unknown, session ended"
    elif result is Result.UNKNOWN and dispatch.state not in (None, State.FINALIZED):
        text = state
    elif dispatch.state is State.PENDING and result is not Result.RUNNING:
        text += f", {state}"
    return text + _format_result_suffix(dispatch), STYLES_BY_RESULT[result]


def format_result_cell(dispatch: Dispatch) -> tuple[str, Style]:
    """Return the result without the state."""
    text = _get_result_label(dispatch) + _format_result_suffix(dispatch)
    return text, STYLES_BY_RESULT[dispatch.result]


def format_state(dispatch: Dispatch) -> str:
    state = (dispatch.state or "-").replace("_", " ")
    return f"{state}, dequeued" if dispatch.queue == "taken" else state


def _get_result_label(dispatch: Dispatch) -> str:
    is_loaded = dispatch.kind == "skill" and dispatch.result is Result.CLEAN
    return "loaded" if is_loaded else str(dispatch.result)


def _format_result_suffix(dispatch: Dispatch) -> str:
    """Return the concerns, followed by `?` for an ambiguous match."""
    concerns = f" ({', '.join(dispatch.concerns)})" if dispatch.concerns else ""
    return concerns + ("?" if dispatch.ambiguous else "")


def list_result_columns(dispatches: Sequence[Dispatch]) -> list[Column]:
    """Return the result column, and the state column unless every state is finalized or implied."""
    columns: list[Column] = [("result", format_result_cell)]
    if any(
        dispatch.state not in (None, State.FINALIZED) and dispatch.result is not Result.RUNNING
        for dispatch in dispatches
    ):
        columns.append(("state", format_state))
    return columns


def describe_basis(dispatch: Dispatch) -> str:
    """Describe the evidence that determined the result of `dispatch`."""
    basis = dispatch.result_basis
    if basis == "error-flag":
        return f"the tool call reported {'an' if dispatch.result is Result.FAILED else 'no'} error"
    if basis == "route-fit" and dispatch.evidence:
        return f"the agent's verdict on the route was {dispatch.evidence.route_fit}"
    if dispatch.kind == "skill" and basis == "completed":
        return "the skill was loaded"
    if basis == "not-found":
        is_skill = dispatch.kind == "skill"
        return f"{'skill' if is_skill else 'agent type'} not found"
    if dispatch.result is Result.RUNNING:
        is_resumed = dispatch.execution and dispatch.execution.status != "running"
        return "it was resumed, and has not ended" if is_resumed else "it has started and not ended"
    if basis:
        return BASIS_DESCRIPTIONS.get(basis, basis)
    if dispatch.transcript:
        return "no ending was recorded"
    if dispatch.outcome:
        return "its outcome line has an unrecognized value"
    return "no outcome yet" if dispatch.state is State.PENDING else "no outcome recorded"


def write_table(
    writer: TerminalWriter,
    dispatches: Sequence[Dispatch],
    highlighted_dispatch: Dispatch | None = None,
    columns: Sequence[Column] = (),
) -> None:
    """Write one row per dispatch, with a host column if any dispatch is imported.

    The route of `highlighted_dispatch` is bold.
    `columns` replace the result and state columns.
    """
    columns = columns or list_result_columns(dispatches)
    has_host_column = any(dispatch.is_imported for dispatch in dispatches)
    header = ["time", "id"]
    if has_host_column:
        header.append("host")
    header += ["route", *(title for title, _ in columns), "task"]
    rows = []
    for dispatch in dispatches:
        short_id = formatting.abbreviate_id(dispatch.id)
        row: list[Cell] = [writer.format_time(dispatch.ts), (short_id, "dim")]
        if has_host_column:
            row.append(dispatch.host)
        route: Cell = (
            format_nested_route(dispatch),
            "bold" if dispatch is highlighted_dispatch else "plain",
        )
        row += [route, *(format_cell(dispatch) for _, format_cell in columns), dispatch.task or ""]
        rows.append(row)
    writer.write_table(header, rows)
