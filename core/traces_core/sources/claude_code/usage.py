"""Parses one line of an API response: its usage, and a subagent's tool calls and text."""

from traces_core.model.usage import MAX_TOKEN_COUNT, TokenCounts
from traces_core.sources.claude_code import failures
from traces_core.sources.claude_code.schema import (
    SYNTHETIC_MODEL,
    USAGE_DECODER,
    LazyJsonObject,
    Message,
    RequestUsage,
    TokenUsage,
    TranscriptLine,
    decode_count,
    decode_string,
    join_text_blocks,
)
from traces_core.sources.sessions.decoding import NULL, decode_json
from traces_core.sources.sessions.events import AgentResponse, BilledEvent, ExtraUsage, MainRequest
from traces_core.sources.sessions.excerpts import extract_start

EDIT_TOOLS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
HANDBACK_TOOL = "SubagentHandback"
UNCOUNTED_ITERATION_TYPES = ("advisor_message", "compaction")  # not in a request's own totals
FINAL_STOP_REASONS = (None, "end_turn", "stop_sequence")  # older releases record None
MAX_PATH_LENGTH = 999


def parse_response(
    ts: float, subagent_id: str, request_id: str, line: TranscriptLine, message: Message
) -> AgentResponse | None:
    """Return None for a line that Claude Code generated, unless it is an API error."""
    usage = decode_json(message.usage, USAGE_DECODER) or RequestUsage()
    response = AgentResponse(ts, subagent_id, request_id, message.model, _count_tokens(usage))
    if line.is_api_error_message or message.model == SYNTHETIC_MODEL:
        return _parse_api_error(response, line, message)
    response.effort = decode_string(line.effort)[:20]
    response.is_end_of_turn = message.stop_reason == "end_turn"
    _set_billing_fields(response, line, usage)
    _parse_tool_calls(response, message)
    if not response.tool_ids and message.stop_reason in FINAL_STOP_REASONS:
        response.text = extract_start(join_text_blocks(message.content))
    response.is_incomplete = not response.text
    return response


def parse_main_request(
    ts: float, request_id: str, line: TranscriptLine, message: Message
) -> MainRequest | None:
    """Return None for a line without billed usage."""
    usage = decode_json(message.usage, USAGE_DECODER) or RequestUsage()
    request = MainRequest(ts, "", request_id or repr(ts), message.model, _count_tokens(usage))
    if message.model == SYNTHETIC_MODEL or not any(request.tokens):
        return None
    _set_billing_fields(request, line, usage)
    request.is_copy = line.forked_from != NULL
    return request


def _parse_api_error(
    response: AgentResponse, line: TranscriptLine, message: Message
) -> AgentResponse | None:
    text, error_type = join_text_blocks(message.content), decode_string(line.error)
    if not (line.is_api_error_message or error_type or failures.find_failure(text)):
        return None
    http_status = decode_count(line.api_error_status)
    response.error_cause = failures.classify_api_error(text, error_type, http_status)
    response.text = extract_start(text)
    if response.model == SYNTHETIC_MODEL:
        response.model = ""
    return response


def _count_tokens(usage: TokenUsage) -> TokenCounts:
    counts = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_input_tokens,
        usage.cache_creation_input_tokens,
        usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else None,
    )
    return tuple([count if count and 0 < count < MAX_TOKEN_COUNT else 0 for count in counts])


def _set_billing_fields(response: BilledEvent, line: TranscriptLine, usage: RequestUsage) -> None:
    response.skill = decode_string(line.attribution_skill)[:200]
    response.is_fast_mode = usage.speed == "fast"
    response.is_regional = usage.inference_geo == "us"
    search_count = usage.server_tool_use.web_search_requests if usage.server_tool_use else None
    if search_count and 0 < search_count < MAX_TOKEN_COUNT:
        response.web_searches = search_count
    if usage.iterations:
        response.extra_usage = [
            ExtraUsage(iteration.model or response.model, _count_tokens(iteration))
            for iteration in usage.iterations
            if iteration.type in UNCOUNTED_ITERATION_TYPES
        ]


def _parse_tool_calls(response: AgentResponse, message: Message) -> None:
    for block in message.content if isinstance(message.content, list) else ():
        if block.type != "tool_use":
            continue
        response.tool_ids.append(block.id)
        if block.name in EDIT_TOOLS:
            arguments = LazyJsonObject(block.input)
            path = arguments.get_string("file_path") or arguments.get_string("notebook_path")
            response.edited_paths[block.id] = path[:MAX_PATH_LENGTH]
        elif block.name == HANDBACK_TOOL:
            response.is_handback = True
            response.text = extract_start(LazyJsonObject(block.input).get_string("message"))
