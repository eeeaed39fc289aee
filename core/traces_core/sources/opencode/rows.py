"""Decodes the JSON in OpenCode's rows. An invalid row or content item affects only itself."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from traces_core.sources.opencode.messages import (
    AGENT_TOOLS,
    SKILL_TOOL,
    CallArguments,
    Failure,
    Message,
    Text,
    ToolCall,
)
from traces_core.sources.sessions.decoding import DECODE_ERRORS, NULL, decode_json, decode_value
from traces_core.sources.sessions.entries import PATCHED_PATH

MAX_MILLISECONDS = 4e12  # in the year 2096
Milliseconds = Annotated[float, Meta(ge=0, le=MAX_MILLISECONDS)]
TokenCount = Annotated[float, Meta(ge=-1e12, le=1e12)]
Name = Annotated[str, Meta(max_length=1000)]

EDIT_TOOLS = frozenset({"edit", "write", "multiedit", "patch", "apply_patch"})
MAX_NAME_LENGTH, MAX_PATH_LENGTH = 200, 1000


class _Times(Struct):
    created: Milliseconds = 0
    completed: Milliseconds | None = None
    start: Milliseconds = 0  # of a tool call in version 1
    end: Milliseconds | None = None


class _CacheTokens(Struct, frozen=True):
    read: TokenCount = 0
    write: TokenCount = 0


class _Tokens(Struct, frozen=True):
    input: TokenCount = 0
    output: TokenCount = 0  # excludes `reasoning`
    reasoning: TokenCount = 0
    cache: _CacheTokens = _CacheTokens()


class _Model(Struct, frozen=True):
    id: Name = ""
    variant: Name | None = None


class _MessageData(Struct):
    time: _Times
    tokens: _Tokens | None = None
    finish: Name | None = None
    error: Any = None
    # Version 1
    role: Name = ""
    model_id: Name = msgspec.field(default="", name="modelID")
    variant: Name | None = None
    summary: Raw = NULL
    # Version 2
    model: _Model = _Model()
    content: list[Raw] | None = None
    text: str | None = None
    metadata: Any = None


class _ToolState(Struct):
    status: Name
    input: Raw = NULL
    metadata: Raw = NULL
    error: Any = None
    output: Raw = NULL  # version 1
    time: _Times | None = None  # version 1
    content: Raw = NULL  # version 2


class _PartType(Struct):
    type: str


class _TextPart(Struct):
    text: str
    synthetic: bool | None = None
    ignored: bool | None = None


class _ToolPart(Struct):
    state: _ToolState
    tool: Name = ""  # version 1
    call_id: Name = msgspec.field(default="", name="callID")
    name: Name = ""  # version 2
    id: Name = ""
    time: _Times | None = None


_MESSAGE_DECODER = msgspec.json.Decoder(_MessageData)
_PART_TYPE_DECODER = msgspec.json.Decoder(_PartType)
_TEXT_PART_DECODER = msgspec.json.Decoder(_TextPart)
_TOOL_PART_DECODER = msgspec.json.Decoder(_ToolPart)
_CONTENT_DECODER = msgspec.json.Decoder(list[Any] | None)
_OUTPUT_DECODER = msgspec.json.Decoder(str | None)


def convert_time(milliseconds: object) -> float:
    """Return a time column in seconds, or 0 if it is invalid."""
    if isinstance(milliseconds, int | float) and 0 <= milliseconds <= MAX_MILLISECONDS:
        return milliseconds / 1000
    return 0


def load_message_data(message: Message, data: bytes, schema_version: int) -> None:
    """Set the fields of `message` from its `data` column."""
    try:
        fields = decode_json(data, _MESSAGE_DECODER)
    except DECODE_ERRORS:
        message.invalid_count += 1
        return
    message.role = message.role or fields.role
    message.created_at = fields.time.created / 1000 or message.created_at
    message.completed_at = (fields.time.completed or 0) / 1000
    message.model, message.finish = fields.model_id or fields.model.id, fields.finish or ""
    variant = fields.variant or fields.model.variant or ""
    message.effort = "" if variant == "default" else variant
    message.tokens = _convert_tokens(fields.tokens or _Tokens())
    message.failure = _convert_failure(fields.error) if fields.error else None
    message.is_summary = fields.summary == Raw(b"true")
    if schema_version == 1:
        message.invalid_count += message.role not in ("user", "assistant")
    else:
        _add_content(message, fields)


def decode_part(data: bytes | Raw) -> Text | ToolCall | None:
    """Return None for a part of another type. Raise one of DECODE_ERRORS."""
    part_type = decode_json(data, _PART_TYPE_DECODER).type
    if part_type == "text":
        part = decode_json(data, _TEXT_PART_DECODER)
        return None if part.ignored else Text(part.text, bool(part.synthetic))
    return (
        _convert_tool_call(decode_json(data, _TOOL_PART_DECODER)) if part_type == "tool" else None
    )


def _add_content(message: Message, fields: _MessageData) -> None:
    if message.role == "assistant" and fields.content is not None:
        for item in fields.content:
            try:
                message.parts += filter(None, [decode_part(item)])
            except DECODE_ERRORS:
                message.invalid_count += 1
    elif message.role != "assistant" and fields.text is not None:
        child_id, state = (_get_name(fields.metadata, key) for key in ("childID", "state"))
        message.parts.append(Text(fields.text, message.role != "user", child_id, state))
    else:
        message.invalid_count += 1


def _convert_tool_call(part: _ToolPart) -> ToolCall:
    state = part.state
    call = ToolCall(part.call_id or part.id, part.tool or part.name, state.status)
    call.input = state.input
    if not (call.id and call.tool):
        raise ValueError("a tool call has no id or no name")
    if times := state.time or part.time:
        call.started_at = (times.start or times.created) / 1000
        call.ended_at = (times.end or times.completed or 0) / 1000
    if state.error:
        call.failure = _convert_failure(state.error)
    if call.tool in EDIT_TOOLS:
        arguments = decode_value(state.input)
        paths = [_get_string(arguments, "filePath", "path")]
        paths += PATCHED_PATH.findall(_get_string(arguments, "patchText"))
        call.edited_paths = [path.strip()[:MAX_PATH_LENGTH] for path in paths if path]
    elif call.tool == SKILL_TOOL:
        call.arguments = CallArguments(_get_name(decode_value(state.input), "name", "id"))
    elif call.tool in AGENT_TOOLS:
        _add_agent_fields(call, state)
    return call


def _add_agent_fields(call: ToolCall, state: _ToolState) -> None:
    """A call that an upgrade has copied has version 1's keys in a row of version 2."""
    arguments, metadata = decode_value(state.input), decode_value(state.metadata)
    call.arguments = CallArguments(
        name=_get_name(arguments, "agent", "subagent_type"),
        description=_get_string(arguments, "description"),
        prompt=_get_string(arguments, "prompt"),
        model=_get_name(arguments, "model"),
        resumed_id=_get_name(arguments, "sessionID", "task_id"),
        is_background=_get_value(arguments, "background") is True,
    )
    call.child_id = _get_name(metadata, "sessionID", "sessionId")
    call.is_child_running = _get_string(metadata, "status") == "running"
    content = decode_json(state.content, _CONTENT_DECODER) or []
    output = decode_json(state.output, _OUTPUT_DECODER)
    call.output = output or "\n".join(_get_string(item, "text") for item in content)


def _convert_tokens(tokens: _Tokens) -> tuple[int, ...]:
    counts = (tokens.input, tokens.output + tokens.reasoning, tokens.cache.read, tokens.cache.write)
    return (*(max(0, int(count)) for count in counts), 0)


def _convert_failure(error: object) -> Failure:
    if isinstance(error, str):
        return Failure(message=error)
    details = _get_value(error, "data") or error
    status = _get_value(details, "statusCode") or _get_value(details, "status")
    http_status = status if isinstance(status, int) else None
    return Failure(_get_name(error, "type", "name"), _get_string(details, "message"), http_status)


def _get_value(fields: object, key: str) -> object:
    return fields.get(key) if isinstance(fields, dict) else None


def _get_string(fields: object, *keys: str) -> str:
    """Return the first non-empty string that `fields` has at any of `keys`, or ""."""
    values = (_get_value(fields, key) for key in keys)
    return next((value for value in values if value and isinstance(value, str)), "")


def _get_name(fields: object, *keys: str) -> str:
    return _get_string(fields, *keys)[:MAX_NAME_LENGTH]
