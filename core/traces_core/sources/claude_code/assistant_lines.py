"""Handles `assistant` lines: calls of agents, the text before them, and subagents' responses."""

import zlib
from collections.abc import Iterator

from traces_core.formats.marker import read_markers, remove_marker
from traces_core.model.dispatch_record import Kind
from traces_core.sources.claude_code.context import ParserContext
from traces_core.sources.claude_code.cursor import PendingCall
from traces_core.sources.claude_code.notifications import CONTROL_MESSAGE_TYPES
from traces_core.sources.claude_code.schema import (
    SYNTHETIC_MODEL,
    ContentBlock,
    LazyJsonObject,
    Message,
    TranscriptLine,
    join_text_blocks,
)
from traces_core.sources.claude_code.usage import EDIT_TOOLS, parse_main_request, parse_response
from traces_core.sources.claude_code.user_messages import hash_prompt
from traces_core.sources.sessions.decoding import decode_value, sanitize_name
from traces_core.sources.sessions.events import UnrecognizedRecord
from traces_core.sources.sessions.excerpts import extract_end, extract_start
from traces_core.sources.sessions.jsonl import parse_optional_timestamp

KINDS_BY_TOOL: dict[str, Kind] = {
    "Agent": "agent",
    "Task": "agent",
    "Workflow": "workflow",
    "Swarm": "workflow",  # or an agent, if it has one prompt
    "Skill": "skill",
}
TASK_TOOLS = ("TaskOutput", "TaskStop", "SendMessage")
ORDINARY_TOOLS = frozenset({"", "Bash", "Read", "Grep", "Glob", *EDIT_TOOLS})
BLANK_TEXT_LENGTH = len(r'"\n\n"')  # as JSON


def handle_assistant_line(context: ParserContext, line: TranscriptLine) -> None:
    cursor, message, subagent_id = context.cursor, line.message, context.get_subagent_id(line)
    if message is None or not isinstance(message.content, list):
        return
    is_before_prompt = context.path.subagent_id and not cursor.has_subagent_prompt
    if is_before_prompt and any(_is_fork_call(block, cursor.is_fork) for block in message.content):
        return  # a fork's file starts with a copy of the call that started it
    cursor.command_span = None
    request_id = _get_request_id(context, line, message)
    for block in message.content:
        if block.type == "text":
            is_model_text = message.model != SYNTHETIC_MODEL and len(block.text) > BLANK_TEXT_LENGTH
            if is_model_text and subagent_id == context.path.subagent_id:
                cursor.reason_span, cursor.reason_request_id = context.span, request_id
        elif block.type == "tool_use":
            _handle_tool_call(context, line, block, subagent_id, request_id)
    if subagent_id:
        response = parse_response(context.get_time(), subagent_id, request_id, line, message)
        if response:
            response.workflow_agent_id = context.path.workflow_agent_id
            context.add_event(line, response)
    else:
        _add_main_request(context, line, message, request_id)


def _add_main_request(
    context: ParserContext, line: TranscriptLine, message: Message, request_id: str
) -> None:
    cursor = context.cursor
    digest = zlib.crc32(message.usage, zlib.crc32(request_id.encode()))
    if digest == cursor.last_usage_digest and request_id:
        return
    if request := parse_main_request(context.get_time(), request_id, line, message):
        request.project, request.directory = context.get_directories(line)
        request.idle_cause, cursor.idle_cause = cursor.idle_cause, "tool"
        cursor.last_usage_digest = digest
        context.add_event(line, request)


def _is_fork_call(block: ContentBlock, is_in_fork: bool) -> bool:
    if block.name not in KINDS_BY_TOOL:
        return False
    return is_in_fork or LazyJsonObject(block.input).get_string("subagent_type") == "fork"


def _get_request_id(context: ParserContext, line: TranscriptLine, message: Message) -> str:
    """Return an id that is equal for all lines of one API response.

    A gateway may give every response the same id, so an id that is not Anthropic's is qualified
    with the user line that the response follows.
    """
    if message.id.startswith("msg_"):
        return message.id
    if not message.id:
        return line.uuid or ""
    return f"{message.id} {context.cursor.last_user_line}"


def _handle_tool_call(
    context: ParserContext,
    line: TranscriptLine,
    block: ContentBlock,
    subagent_id: str,
    request_id: str,
) -> None:
    context.cursor.pending_calls.pop(block.id, None)  # a gateway may use the id again
    if block.name in KINDS_BY_TOOL:
        _add_call(context, line, block, subagent_id, request_id)
    elif block.name in TASK_TOOLS:
        context.cursor.pending_calls[block.id] = PendingCall(block.name)
        if block.name == "SendMessage":
            _add_teammate_resume(context, line, LazyJsonObject(block.input), subagent_id)
    elif block.name not in ORDINARY_TOOLS and b'"subagent_type"' in bytes(block.input):
        # This may be a renamed Agent tool, or a third party's tool with a similar parameter.
        version = sanitize_name(context.cursor.version)
        context.add_event(line, UnrecognizedRecord(context.get_time(), subagent_id, version))


def _add_call(
    context: ParserContext,
    line: TranscriptLine,
    block: ContentBlock,
    subagent_id: str,
    request_id: str,
) -> None:
    cursor, arguments, kind = context.cursor, LazyJsonObject(block.input), KINDS_BY_TOOL[block.name]
    prompt = get_call_prompt(block, arguments)
    if block.name == "Swarm" and arguments.get_string("prompt"):
        kind = "agent"
    if kind == "skill":
        name = arguments.get_string("skill") or arguments.get_string("command")
    else:
        name = arguments.get_string("subagent_type")
    call = context.create_call(line, subagent_id, block.id, kind, name)
    title = arguments.get_string("description")
    call.title = extract_start(remove_marker(title or arguments.get_string("name")))
    call.model = arguments.get_string("model")[:100]
    call.resumed_subagent_id = arguments.get_string("resume")
    call.is_background = arguments.get_value("run_in_background") in (True, "true")
    call.request_id, call.prompt_digest = request_id, hash_prompt(prompt)
    call.markers = read_markers(kind, title, prompt)
    call.parent_model = (line.message or Message()).model[:100]
    if kind == "agent":
        call.description_digest = context.find_description_digest(name or "general-purpose")
        call.teammate_name = arguments.get_string("name")[:200]
    if cursor.reason_span and subagent_id == context.path.subagent_id:
        reason_line = context.read_line(cursor.reason_span)
        call.stated_reason = extract_end(
            join_text_blocks((reason_line.message or Message()).content)
        )
        call.reason_ts = parse_optional_timestamp(reason_line.timestamp)
        call.is_reason_earlier = cursor.reason_request_id != request_id
    cursor.pending_calls[block.id] = PendingCall(block.name, call.is_background)
    context.add_event(line, call)


def get_call_prompt(block: ContentBlock, arguments: LazyJsonObject) -> str:
    """Return the task, or the script, in the call of an agent or a workflow.

    `arguments` is the decoded `block.input`.
    """
    prompt = arguments.get_string("prompt") or arguments.get_string("script")
    if block.name == "Swarm" and not prompt:
        return "\n".join(_iter_strings(decode_value(block.input)))
    return prompt


def _iter_strings(value: object) -> Iterator[str]:
    """Yield the strings at any depth of the JSON `value`, in order."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def _add_teammate_resume(
    context: ParserContext, line: TranscriptLine, arguments: LazyJsonObject, subagent_id: str
) -> None:
    """Record a message to a teammate, whose tool result does not say that it starts a run."""
    recipient = arguments.get_string("to") or arguments.get_string("recipient")
    message_types = (
        arguments.get_string("type"),
        arguments.get_object("message").get_string("type"),
    )
    is_control_message = any(name in CONTROL_MESSAGE_TYPES for name in message_types)
    if recipient in context.cursor.teammate_names and not is_control_message:
        result = context.create_result(line, subagent_id, "tool")
        result.status, result.teammate_name = "resumed", recipient
        context.add_result(line, result)
