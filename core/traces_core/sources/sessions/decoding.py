"""Decodes the JSON, timestamps and names in the files of agent CLIs."""

import json
import re
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from traces_core.model.json_values import MAX_TS, sanitize_json

T = TypeVar("T")

DECODE_ERRORS = (ValueError, RecursionError)
NULL = Raw(b"null")  # the default of a `Raw` field
VALUE_DECODER = msgspec.json.Decoder()


def decode_json(raw: bytes | Raw, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode `raw`, or raise one of DECODE_ERRORS.

    A BOM, invalid UTF-8 and unpaired surrogates are repaired.
    """
    try:
        return decoder.decode(raw)
    except msgspec.ValidationError:
        raise
    except ValueError:
        text = bytes(raw).decode("utf-8-sig", "replace").lstrip("\0")
        return decoder.decode(msgspec.json.encode(sanitize_json(json.loads(text, strict=False))))


def decode_value(raw: Raw) -> Any:
    return None if raw is NULL else decode_json(raw, VALUE_DECODER)


def parse_timestamp(text: str) -> float:
    """Return the epoch seconds of the ISO 8601 `text`, which defaults to UTC. Raise ValueError."""
    parsed_time = datetime.fromisoformat(text)
    ts = (parsed_time if parsed_time.tzinfo else parsed_time.replace(tzinfo=UTC)).timestamp()
    if not 0 <= ts <= MAX_TS:
        raise ValueError(f"timestamp {text!r} is out of range")
    return ts


def sanitize_name(value: str) -> str:
    """Return `value` reduced to an identifier, since alerts must not carry free text."""
    return re.sub(r"[^\w.:-]", "?", value[:40], flags=re.ASCII)
