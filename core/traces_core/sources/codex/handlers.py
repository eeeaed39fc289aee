"""Maps each type of line to its handler."""

import re
from collections.abc import Callable
from functools import lru_cache
from unicodedata import normalize

from traces_core.sources.codex import activity, agent_tools, reports, skills, turns
from traces_core.sources.codex.calls import add_thread_call, decode_prompt
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.cursor import PendingCall
from traces_core.sources.codex.listings import add_listing
from traces_core.sources.codex.schema import Item, Payload, RolloutLine, decode_text, get_string
from traces_core.sources.sessions.decoding import decode_value
from traces_core.sources.sessions.events import UserPrompt

Handler = Callable[[ParserContext, RolloutLine], None]

UNKNOWN_ENDING = re.compile(r"(?:task|turn)_(?:fail|error|cancel|stop|kill|timed|finish|end)")
TOOLS_BY_LEGACY_EVENT = {
    "collab_agent_spawn_end": "spawn_agent",
    "collab_waiting_end": "wait_agent",
    "collab_close_end": "close_agent",
    "collab_agent_interaction_end": "send_input",
}
ITEM_TYPES_BY_LEGACY_EVENT = {
    "user_message": "UserMessage",
    "sub_agent_activity": "SubAgentActivity",
    "exec_command_end": "CommandExecution",
    "patch_apply_end": "FileChange",
    "entered_review_mode": "EnteredReviewMode",
    "exited_review_mode": "ExitedReviewMode",
}
MESSAGE_ROLES = ("user", "assistant", "developer", "system")
TOOL_CALL_TYPES = (
    *("function_call", "custom_tool_call"),
    *("local_shell_call", "web_search_call", "tool_search_call"),
)
TOOL_OUTPUT_TYPES = ("function_call_output", "custom_tool_call_output")


def handle_line(context: ParserContext, line: RolloutLine) -> None:
    cursor, payload = context.cursor, line.payload
    key = (line.type, payload.type)
    handler = ALL_RECORD_HANDLERS.get(key)
    if not handler and cursor.is_own:
        handler = OWN_RECORD_HANDLERS.get(key)
    if not handler and context.subagent_id and cursor.is_own:
        handler = SUBAGENT_HANDLERS.get(key)
        if not handler and line.type == "event_msg" and UNKNOWN_ENDING.match(payload.type):
            handler = turns.handle_unknown_ending
    if line.type == "response_item":
        cursor.is_answered = payload.role == "assistant"
    if handler:
        handler(context, line)
    elif _is_type_variant(*key):
        context.add_unrecognized("record type", f"{line.type}:{payload.type}")


def is_required(line_type: str, payload_type: str) -> bool:
    """Return whether a line with these types has a handler, or lacks a type that it must have."""
    tables = (ALL_RECORD_HANDLERS, OWN_RECORD_HANDLERS, SUBAGENT_HANDLERS)
    is_untyped = line_type in ("event_msg", "response_item") and not payload_type
    return is_untyped or any((line_type, payload_type) in table for table in tables)


@lru_cache(maxsize=256)
def _is_type_variant(line_type: str, payload_type: str) -> bool:
    """Return whether the types differ from required ones only in case, width or punctuation."""
    types = (line_type, payload_type)
    normalized = tuple(re.sub(r"\W", "", normalize("NFKC", name[:100])).lower() for name in types)
    return normalized != types and is_required(*normalized)


def _handle_message(context: ParserContext, line: RolloutLine) -> None:
    cursor, message = context.cursor, line.payload
    if message.role not in MESSAGE_ROLES:
        context.add_unrecognized("message role", message.role or "")
    elif message.role == "developer":
        if b"### Available skills" in bytes(message.content):
            add_listing(context, "skill", line)
    elif cursor.is_own and message.role == "assistant":
        if decode_text(message.content).strip():
            context.save_line("reason", line)
            cursor.is_reason_earlier = False
    elif cursor.is_own and message.role == "user":
        text = decode_text(message.content).lstrip()
        if text.startswith(reports.NOTIFICATION_TAG):
            reports.add_notification(context, text)
        else:
            skills.add_mention(context, text)


def _handle_tool_call(context: ParserContext, line: RolloutLine) -> None:
    call = line.payload
    if context.subagent_id:
        activity.add_tool_call(context, call)
    if call.type != "function_call":
        return
    if call.call_id and skills.list_requested_reads(call):
        context.save_line("skill-read", line)
        context.cursor.pending_calls[call.call_id] = PendingCall("skill-read", context.get_time())
    elif call.name != "wait":  # this one waits for a script
        agent_tools.handle_call(context, call)


def _handle_tool_output(context: ParserContext, line: RolloutLine) -> None:
    call_id, output = line.payload.call_id or "", line.payload.output
    call = context.cursor.pending_calls.pop(call_id, None)
    context.cursor.is_reason_earlier = True
    if call and call.action != "skill-read":
        agent_tools.handle_output(context, call_id, call, decode_text(output))
        return
    if call and not activity.has_failed(decode_text(output)):
        skills.add_requested_reads(context)
    if context.subagent_id and not context.is_paginated:
        activity.add_output_outcome(context, call_id, decode_text(output))


def _handle_item_event(context: ParserContext, line: RolloutLine) -> None:
    """Handle an `item_completed`, or the legacy event that is equivalent to one."""
    event = line.payload
    if tool := TOOLS_BY_LEGACY_EVENT.get(event.type):
        agent_tools.handle_tool_item(context, agent_tools.convert_legacy_event(event, tool))
        return
    item: Item = event.item or event
    item_type = ITEM_TYPES_BY_LEGACY_EVENT.get(item.type, item.type)
    call_id = item.id or event.call_id or event.event_id or ""
    if item_type in ("EnteredReviewMode", "ExitedReviewMode"):
        context.cursor.is_in_review = item_type == "EnteredReviewMode"
    elif context.cursor.is_in_review:
        return
    elif item_type == "UserMessage":
        _handle_prompt(context, line)
    elif item_type == "SubAgentActivity":
        agent_tools.handle_activity(context, item, call_id)
    elif item_type == "CollabAgentToolCall":
        agent_tools.handle_tool_item(context, item)
    elif item_type in ("CommandExecution", "FileChange", "McpToolCall", "DynamicToolCall"):
        context.cursor.has_command_events |= item_type == "CommandExecution"
        if item.status == "completed":
            skills.add_parsed_reads(context, item)
        if context.subagent_id:
            activity.add_tool_outcome(context, item, call_id)


def _handle_prompt(context: ParserContext, line: RolloutLine) -> None:
    if not context.subagent_id:
        context.save_line("prompt", line)
        context.cursor.set_idle_cause("idle-user")
        context.add_event(context.set_position(UserPrompt(context.get_time(), "", context.project)))
    elif not context.cursor.has_task:
        context.cursor.has_task = True
        add_thread_call(context, decode_prompt(line.payload))


def _handle_compaction(context: ParserContext, line: RolloutLine) -> None:
    context.cursor.idle_cause = ""


def _handle_settings(context: ParserContext, line: RolloutLine) -> None:
    tier = get_string(decode_value(line.payload.thread_settings), "service_tier")
    context.cursor.is_priority_tier = tier in ("priority", "fast")


def _adapt_handler(handler: Callable[[ParserContext, Payload], None]) -> Handler:
    return lambda context, line: handler(context, line.payload)


def _map_types(line_type: str, handler: Handler, *types: str) -> dict[tuple[str, str], Handler]:
    return {(line_type, payload_type): handler for payload_type in types}


# The keys are a line's type and its payload's type. These also see a fork's inherited records.
ALL_RECORD_HANDLERS: dict[tuple[str, str], Handler] = {
    ("session_meta", ""): turns.handle_metadata,
    ("turn_context", ""): turns.handle_turn_context,
    ("response_item", "message"): _handle_message,
    ("response_item", "additional_tools"): lambda context, line: add_listing(
        context, "agent", line
    ),
    ("event_msg", "thread_settings_applied"): _handle_settings,
    ("event_msg", "token_count"): _adapt_handler(activity.add_token_count),
    **_map_types("event_msg", turns.handle_turn_start, "task_started", "turn_started"),
}
OWN_RECORD_HANDLERS: dict[tuple[str, str], Handler] = {
    ("token_usage_record", ""): _adapt_handler(activity.add_usage_record),
    ("compacted", ""): _handle_compaction,
    ("response_item", "agent_message"): _adapt_handler(reports.add_final_answer),
    **_map_types("response_item", _handle_tool_call, *TOOL_CALL_TYPES),
    **_map_types("response_item", _handle_tool_output, *TOOL_OUTPUT_TYPES),
    **_map_types(
        "event_msg",
        _handle_item_event,
        "item_completed",
        *ITEM_TYPES_BY_LEGACY_EVENT,
        *TOOLS_BY_LEGACY_EVENT,
    ),
}
SUBAGENT_HANDLERS: dict[tuple[str, str], Handler] = {
    ("event_msg", "turn_aborted"): turns.handle_turn_abort,
    ("event_msg", "error"): lambda context, line: context.save_line("error", line),
    **_map_types("event_msg", turns.handle_turn_completion, "task_complete", "turn_complete"),
}
