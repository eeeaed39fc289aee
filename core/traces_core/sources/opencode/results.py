"""Decides what a tool result or a background notification says about a subagent."""

from traces_core.sources.opencode.failures import is_abort, is_denial
from traces_core.sources.opencode.messages import SKILL_TOOL, ToolCall
from traces_core.sources.opencode.reports import parse_report
from traces_core.sources.sessions.events import UNRECOGNIZED_CAUSE, AgentResult
from traces_core.sources.sessions.excerpts import extract_start


def apply_tool_result(result: AgentResult, call: ToolCall) -> None:
    """Set the status and the text of `result` from `call`, which has returned."""
    report = parse_report(call.output)
    result.tool_id, result.task_id = call.id, call.child_id or report.child_id
    if call.status == "error":
        apply_state(result, "error", call.failure.message)
        if is_abort(call.failure):
            result.status = "interrupted"
        elif is_denial(call.failure) and not result.task_id:
            result.status = "denied"
        elif call.failure.message.startswith("Unknown agent") and not result.task_id:
            result.cause = "not-found"
    elif call.status != "completed":
        apply_unrecognized_state(result, call.status)
    elif call.tool == SKILL_TOOL:
        result.status = result.reported_status = "completed"
    elif report.state == "running" or (call.is_child_running and not report.state):
        result.status, result.reported_status, result.is_background = "launched", "running", True
    else:
        apply_state(result, report.state or "completed", report.text)
        result.is_background = False
    if result.task_id and result.is_ending and 0 < call.started_at <= call.ended_at:
        result.duration_ms = round((call.ended_at - call.started_at) * 1000)


def apply_state(result: AgentResult, state: str, text: str) -> None:
    """Set the status and the text of `result` from the `state` that OpenCode reports."""
    result.reported_status = state
    if state == "completed":
        result.status, result.report, result.is_empty = "completed", text, not text
    elif state == "error":
        result.status, result.error = "error", text
    elif state == "cancelled":
        result.status = "interrupted"
    else:
        apply_unrecognized_state(result, state)


def apply_unrecognized_state(result: AgentResult, state: str) -> None:
    result.status, result.cause = "unknown", UNRECOGNIZED_CAUSE
    result.reported_status = extract_start(state)[:40]
