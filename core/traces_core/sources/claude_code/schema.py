"""The fields of a transcript line that the parser uses.

Large or rarely needed values stay `Raw`, and are decoded on demand.
"""

import msgspec
from msgspec import Raw, Struct, field

from traces_core.sources.sessions.decoding import (
    DECODE_ERRORS,
    NULL,
    VALUE_DECODER,
    decode_json,
    decode_value,
)

SYNTHETIC_MODEL = "<synthetic>"  # marks a message that Claude Code generated itself


class ContentBlock(Struct, gc=False):
    type: str = ""
    text: Raw = NULL
    id: str = ""
    name: str = ""
    input: Raw = NULL
    tool_use_id: str = ""
    is_error: bool | None = None
    content: Raw = NULL


Content = str | list[ContentBlock] | None


class Message(Struct, gc=False):
    id: str = ""
    model: str = ""
    content: Content = None
    usage: Raw = NULL
    stop_reason: str | None = None


class Attachment(Struct, rename="camel", gc=False):
    type: str = ""
    prompt: Raw = NULL
    command_mode: str = ""
    content: Raw = NULL
    added_types: list[str] = []
    added_lines: Raw = NULL
    removed_types: list[str] = []
    system_prompt: Raw = NULL
    is_initial: bool = False
    is_meta: bool | None = None
    origin: Raw = NULL

    def decode_descriptions(self) -> dict[str, str]:
        """Return the description of each agent that an `agent_listing_delta` adds, by name."""
        lines = decode_value(self.added_lines)
        pairs = zip(self.added_types, lines if isinstance(lines, list) else (), strict=False)
        return {name: str(line).removeprefix(f"- {name}:") for name, line in pairs}


class ProgressData(Struct, rename="camel", gc=False):
    type: str = ""
    agent_id: str = ""
    message: Raw = NULL


class TranscriptLine(Struct, rename="camel", gc=False):
    type: str
    subtype: Raw = NULL
    timestamp: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    version: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    forked_from: Raw = NULL
    origin: Raw = NULL
    prompt_source: Raw = NULL
    message: Message | None = None
    effort: Raw = NULL
    attribution_skill: Raw = NULL
    is_api_error_message: bool | None = None
    error: Raw = NULL
    api_error_status: Raw = NULL
    tool_use_result: Raw = NULL
    tool_result_remedy: Raw = NULL
    tool_denial_kind: str | None = None
    tool_call_ended: Raw = NULL
    source_tool_use_id: str | None = field(default=None, name="sourceToolUseID")
    attachment: Attachment | None = None
    operation: str | None = None
    content: Raw = NULL
    data: ProgressData | None = None
    parent_tool_use_id: str | None = field(default=None, name="parentToolUseID")
    start_time: Raw = NULL
    total_duration: Raw = NULL
    total_cost_usd: Raw = field(default=NULL, name="totalCostUSD")


class LineHeader(Struct):
    """What can still be read of a line that does not fit `TranscriptLine`."""

    type: str
    version: object = None


class CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: int | None = None


class ServerToolUse(Struct, gc=False):
    web_search_requests: int | None = None


class TokenUsage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: CacheCreation | None = None


class IterationUsage(TokenUsage, gc=False):
    type: str | None = None
    model: str | None = None


class RequestUsage(TokenUsage, gc=False):
    speed: str | None = None
    inference_geo: str | None = None
    server_tool_use: ServerToolUse | None = None
    iterations: list[IterationUsage] | None = None


class LazyJsonObject:
    """A JSON object whose fields may have any type. Any other JSON value reads as empty."""

    def __init__(self, raw: Raw) -> None:
        is_object = raw is not NULL and memoryview(raw)[0] == ord("{")
        self._fields = decode_json(raw, _OBJECT_DECODER) if is_object else {}

    def __bool__(self) -> bool:
        return bool(self._fields)

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def get_raw(self, name: str) -> Raw:
        return self._fields.get(name, NULL)

    def get_object(self, name: str) -> "LazyJsonObject":
        return LazyJsonObject(self.get_raw(name))

    def get_value(self, name: str) -> object:
        return decode_value(self._fields[name]) if name in self._fields else None

    def get_string(self, name: str) -> str:
        return decode_string(self._fields[name]) if name in self._fields else ""

    def get_count(self, name: str) -> int | None:
        return decode_count(self.get_raw(name))


def parse_embedded_object(text: str) -> LazyJsonObject:
    """Return the JSON object in `text`, which is empty if `text` holds anything else."""
    try:
        return LazyJsonObject(Raw(text.strip().encode() or b"null"))
    except DECODE_ERRORS:
        return LazyJsonObject(NULL)


def decode_string(raw: Raw) -> str:
    """Return the string in `raw`, or "" if it holds another type."""
    if raw is NULL:
        return ""
    value = decode_json(raw, VALUE_DECODER)
    return value if isinstance(value, str) else ""


def decode_number(raw: Raw) -> float | None:
    """Return the number in `raw`, or None if it holds another type, such as a boolean."""
    value = decode_value(raw)
    return value if type(value) in (int, float) else None


def decode_count(raw: Raw) -> int | None:
    """Return the non-negative number in `raw` as an integer, or None."""
    value = decode_number(raw)
    return int(value) if value is not None and 0 <= value < 1 << 53 else None


def list_text_blocks(content: Content | Raw) -> list[str]:
    blocks = decode_json(content, _CONTENT_DECODER) if isinstance(content, Raw) else content
    if isinstance(blocks, str):
        return [blocks]
    return [decode_string(block.text) for block in blocks or () if block.type == "text"]


def join_text_blocks(content: Content | Raw) -> str:
    return "\n".join(list_text_blocks(content))


LINE_DECODER = msgspec.json.Decoder(TranscriptLine)
HEADER_DECODER = msgspec.json.Decoder(LineHeader)
USAGE_DECODER = msgspec.json.Decoder(RequestUsage | None)
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Raw])
_CONTENT_DECODER = msgspec.json.Decoder(Content)
