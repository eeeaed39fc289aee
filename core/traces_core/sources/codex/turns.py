"""Handles the start and the end of a thread and of its turns. A subagent's turn is a run."""

from traces_core.sources.codex import activity, reports
from traces_core.sources.codex.calls import add_thread_call
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.paths import parse_uuid_time
from traces_core.sources.codex.schema import (
    Payload,
    RolloutLine,
    decode_text,
    get_string,
    get_value,
)
from traces_core.sources.codex.threads import find_root_thread
from traces_core.sources.sessions.events import UNRECOGNIZED_CAUSE, AgentFile, AgentResult

ABORT_REASONS = (None, "interrupted", "replaced", "review_ended", "budget_limited")
MAX_DURATION_MS = 1 << 40


def handle_metadata(context: ParserContext, line: RolloutLine) -> None:
    """Only the first `session_meta` counts. A fork also has a copy of its parent's."""
    cursor, metadata = context.cursor, line.payload
    if "metadata" in cursor.spans:
        return
    if not metadata.id:
        raise ValueError("session_meta has no id")
    if cursor.diagnostic_count and context.thread_id not in ("", metadata.id):
        return  # the thread's own was unreadable
    context.save_line("metadata", line)
    context.load_thread()
    cursor.session = find_root_thread(context.home, metadata.id, metadata)
    cursor.is_own = not metadata.forked_from_id
    if context.origin:
        add_thread_call(context)


def handle_turn_start(context: ParserContext, line: RolloutLine) -> None:
    cursor = context.cursor
    cursor.is_own = cursor.is_own or _is_own_turn(context.thread_id, line.payload)
    if not cursor.is_own:
        return
    cursor.turn_id, cursor.is_answered = (line.payload.turn_id or "")[:100], False
    cursor.turn_skills.clear()
    context.discard_lines("reason", "error")
    if context.subagent_id:
        _add_agent_file(context)
        result = _create_own_result(context, line.payload)
        result.status = "resumed"
        context.add_result(result)


def handle_turn_context(context: ParserContext, line: RolloutLine) -> None:
    """A turn has its own `turn_context`, so it also ends a fork's history if its start is lost."""
    cursor = context.cursor
    cursor.is_own = cursor.is_own or _is_own_turn(context.thread_id, line.payload)
    if not cursor.is_own:
        return
    was_excluded, cursor.is_in_review = context.is_excluded, False
    context.save_line("turn", line)
    context.load_directory()
    if was_excluded:
        context.discard_lines("prompt", "reason")
    if context.subagent_id:  # this names the model even if no request succeeds
        _add_agent_file(context)
        activity.add_response(context, f"turn {cursor.turn_id}")


def handle_turn_completion(context: ParserContext, line: RolloutLine) -> None:
    event = line.payload
    result, report = _create_own_result(context, event), decode_text(event.last_agent_message)
    if event.error:
        message = get_string(event.error) or get_string(event.error, "message")
        reports.set_failed(result, message, get_value(event.error, "codex_error_info"))
    elif event.status not in (None, "completed"):
        result.cause, result.reported_status = UNRECOGNIZED_CAUSE, str(event.status)
    elif report or context.cursor.is_answered:
        reports.set_completed(result, report)
    else:  # older releases record the error in a separate event, or not at all
        error = context.get_payload("error")
        reports.set_failed(result, decode_text(error.message), error.codex_error_info)
    context.add_result(result)


def handle_turn_abort(context: ParserContext, line: RolloutLine) -> None:
    if line.payload.reason not in ABORT_REASONS:
        context.add_unrecognized("abort reason", str(line.payload.reason))
    result = _create_own_result(context, line.payload)
    result.status, result.reported_status = "interrupted", "interrupted"
    context.add_result(result)


def handle_unknown_ending(context: ParserContext, line: RolloutLine) -> None:
    result = _create_own_result(context, line.payload)
    result.cause, result.reported_status = UNRECOGNIZED_CAUSE, line.payload.type
    context.add_result(result)


def _add_agent_file(context: ParserContext) -> None:
    if not context.cursor.has_own_turn:
        context.cursor.has_own_turn = True
        event = AgentFile(context.get_time(), context.thread_id, *context.get_directories())
        context.add_event(context.set_position(event))


def _create_own_result(context: ParserContext, event: Payload) -> AgentResult:
    result = context.create_result("queue", context.thread_id)
    if event.duration_ms is not None and 0 <= event.duration_ms < MAX_DURATION_MS:
        result.duration_ms = int(event.duration_ms)
    return result


def _is_own_turn(thread_id: str, event: Payload) -> bool:
    """Return whether the turn is not older than the thread. Copies have new line timestamps."""
    thread_time, turn_time = parse_uuid_time(thread_id), parse_uuid_time(event.turn_id or "")
    if thread_time is None:
        return True
    if turn_time is None:  # a client can choose the turn's id
        return isinstance(event.started_at, int) and event.started_at >= int(thread_time)
    return turn_time >= thread_time
