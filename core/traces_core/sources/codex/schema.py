"""The fields of a rollout's lines that are read. Large or variable ones are decoded on demand."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from traces_core.sources.sessions.decoding import (
    DECODE_ERRORS,
    NULL,
    VALUE_DECODER,
    decode_json,
    decode_value,
)

MAX_DECOMPRESSED_MIB = 1024
CIPHERTEXT = re.compile(r"gAAAAA[\w=-]{20,}")  # a Fernet token


class Usage(Struct, gc=False):
    input_tokens: int  # includes both cache counts
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int = 0


class UsageInfo(Struct, gc=False):
    total_token_usage: Usage | None = None
    last_token_usage: Usage | None = None


class Item(Struct, gc=False):
    """A paginated rollout's item. A legacy rollout has most of its fields in an event."""

    type: str = ""
    id: str | None = None
    content: Raw = NULL
    status: Any = None
    kind: str | None = None
    tool: str | None = None
    prompt: str | None = None
    model: str | None = None
    agent_path: str | None = None
    agent_thread_id: str | None = None
    receiver_thread_ids: list[str] | None = None
    agents_states: dict[str, Any] | None = None
    parsed_cmd: Raw = NULL
    changes: dict[str, Raw] | None = None


class Payload(Item):
    item: Item | None = None
    # session_meta and turn_context
    session_id: str | None = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    source: Any = None
    agent_role: str | None = None
    cli_version: str | None = None
    history_mode: str | None = None
    cwd: str | None = None
    effort: str | None = None
    # response_item
    role: str | None = None
    author: str | None = None
    name: str | None = None
    namespace: str | None = None
    call_id: str | None = None
    arguments: Raw = NULL
    input: Raw = NULL
    action: Any = None
    output: Raw = NULL
    tools: Raw = NULL
    # event_msg
    turn_id: str | None = None
    started_at: Any = None
    duration_ms: float | None = None
    message: Raw = NULL
    last_agent_message: Raw = NULL
    error: Any = None
    codex_error_info: Any = None
    reason: Any = None
    thread_settings: Raw = NULL
    event_id: str | None = None
    new_thread_id: str | None = None
    receiver_thread_id: str | None = None
    statuses: dict[str, Any] | None = None
    info: UsageInfo | None = None
    # token_usage_record
    response_id: str | None = None
    usage: Usage | None = None


class RolloutLine(Struct, gc=False):
    type: str
    payload: Payload
    timestamp: str | None = None


class TypedObject(Struct, gc=False):
    type: str = ""


class LineHeader(TypedObject):
    """What identifies a line that is not a valid `RolloutLine`."""

    payload: Raw = NULL
    # The earliest rollouts have no envelope, and their untyped lines have one of these.
    id: Any = None
    record_type: Any = None


LINE_DECODER = msgspec.json.Decoder(RolloutLine, strict=False)
HEADER_DECODER = msgspec.json.Decoder(LineHeader)
TYPE_DECODER = msgspec.json.Decoder(TypedObject)


def decode_text(raw: Raw) -> str:
    return join_text(decode_value(raw))


def join_text(value: object) -> str:
    """Return the text of a string, or of a list of content blocks."""
    if isinstance(value, list):
        texts = [block.get("text") for block in value if isinstance(block, dict)]
        return "\n".join([text for text in texts if text and isinstance(text, str)])
    return value if isinstance(value, str) else ""


def parse_object(text: str) -> dict[str, Any] | None:
    """Return the JSON object in `text`, or None if `text` holds anything else."""
    try:
        value = decode_json(text.encode(), VALUE_DECODER)
    except DECODE_ERRORS:
        return None
    return value if isinstance(value, dict) else None


def decode_arguments(call: Payload) -> dict[str, Any]:
    value = decode_value(call.arguments)
    return value if isinstance(value, dict) else parse_object(join_text(value)) or {}


def get_value(value: object, *keys: str) -> Any:
    """Return the value at the path `keys` in nested objects, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get_string(value: object, *keys: str) -> str:
    found = get_value(value, *keys)
    return found if isinstance(found, str) else ""


def remove_ciphertext(text: str) -> str:
    return CIPHERTEXT.sub("[encrypted]", text)
