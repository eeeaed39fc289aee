"""Records each thread's requests, and a subagent's tool calls, tool errors and edits."""

import os
import re
from collections.abc import Iterable

from traces_core.model.usage import MAX_TOKEN_COUNT, TokenCounts
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.schema import (
    Item,
    Payload,
    Usage,
    get_string,
    get_value,
    parse_object,
)
from traces_core.sources.sessions.events import (
    NO_TOKENS,
    AgentResponse,
    MainRequest,
    ToolErrorEvent,
)

MAX_PATH_LENGTH = 4096
FAILED_STATUSES = ("failed", "declined")
EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.M)
PATCH_SUMMARY = re.compile(r"^Success\. Updated the following files:\n((?:[AMD] .+\n?)+)", re.M)


def add_response(
    context: ParserContext, request_id: str, tokens: TokenCounts = NO_TOKENS
) -> AgentResponse:
    turn = context.get_payload("turn")
    model = (turn.model or "")[:100]
    response = AgentResponse(context.get_time(), context.subagent_id, request_id, model, tokens)
    response.effort = (turn.effort or "")[:20]
    response.is_fast_mode = context.cursor.is_priority_tier
    context.add_event(response)
    return response


def _add_request(context: ParserContext, request_id: str, usage: Usage, model: str = "") -> None:
    tokens, cursor = _count_tokens(usage), context.cursor
    if context.subagent_id:
        response = add_response(context, request_id, tokens)
        response.model = response.model or model[:100]
    elif any(tokens):
        model = (context.get_payload("turn").model or model)[:100]
        request = MainRequest(context.get_time(), "", request_id, model, tokens)
        request.project, request.directory = context.get_directories()
        request.is_fast_mode = cursor.is_priority_tier
        request.idle_cause, cursor.idle_cause = cursor.idle_cause, "tool"
        context.add_event(request)


def add_usage_record(context: ParserContext, record: Payload) -> None:
    if record.usage:
        context.cursor.has_usage_records = True
        request_id = (
            record.response_id
            or f"{context.thread_id} {context.cursor.timestamp} {context.line_number}"
        )
        _add_request(context, request_id, record.usage, record.model or "")


def add_token_count(context: ParserContext, event: Payload) -> None:
    """Add the last request, unless the event only repeats the previous one, inherited or not."""
    cursor, info = context.cursor, event.info
    if cursor.has_usage_records or not (info and info.total_token_usage and info.last_token_usage):
        return
    previous_total, cursor.total_usage = cursor.total_usage, _count_tokens(info.total_token_usage)
    if cursor.is_own and cursor.total_usage != previous_total:
        request_id = f"{cursor.turn_id or context.thread_id} {sum(cursor.total_usage)}"
        _add_request(context, request_id, info.last_token_usage)


def add_tool_call(context: ParserContext, call: Payload) -> None:
    tool_id = call.call_id or call.id or f"tool {context.cursor.timestamp}"
    add_response(context, tool_id).tool_ids = [tool_id]


def add_tool_outcome(context: ParserContext, item: Item, tool_id: str) -> None:
    """Add the error or the edits of a command, a patch or an MCP call."""
    if item.status in FAILED_STATUSES:
        context.add_event(ToolErrorEvent(context.get_time(), context.subagent_id, tool_id))
    elif item.changes:
        _add_edits(context, tool_id, item.changes)


def add_output_outcome(context: ParserContext, tool_id: str, text: str) -> None:
    """Add the error or the edits in a tool's output. A legacy rollout may have no item."""
    text = unwrap_output(text)
    if has_failed(text):
        if not context.cursor.has_command_events:
            context.add_event(ToolErrorEvent(context.get_time(), context.subagent_id, tool_id))
    elif "Success. Updated" in text[:200] and (summary := PATCH_SUMMARY.search(text)):
        _add_edits(context, tool_id, (line[2:] for line in summary[1].splitlines()))


def unwrap_output(text: str) -> str:
    """Convert the JSON output of older releases to the current text form."""
    if not (text.startswith('{"output"') and (wrapper := parse_object(text))):
        return text
    exit_code = get_value(wrapper, "metadata", "exit_code") or 0
    return f"Exit code: {exit_code}\nOutput:\n{get_string(wrapper, 'output')}"


def has_failed(output: str) -> bool:
    exit_code = EXIT_CODE.search(output[:300].partition("Output:")[0])
    return exit_code is not None and exit_code[1] != "0"


def _add_edits(context: ParserContext, tool_id: str, paths: Iterable[str]) -> None:
    full_paths = (os.path.normpath(os.path.join(context.directory, path)) for path in paths)
    add_response(context, f"edit {tool_id}").edited_paths = {
        str(index): path[:MAX_PATH_LENGTH] for index, path in enumerate(full_paths)
    }


def _count_tokens(usage: Usage) -> TokenCounts:
    counts = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cached_input_tokens,
        usage.cache_write_input_tokens,
    )
    total_input, output, cache_read, cache_write = [
        count if count and 0 < count < MAX_TOKEN_COUNT else 0 for count in counts
    ]
    return max(0, total_input - cache_read - cache_write), output, cache_read, cache_write, 0
