"""The recorder's file format: the field schema, validation, encoding and appending.

Routers import this module, so it imports only `json`, `os`, `time` and the masking code.
"""

import json
import os
import time

from traces_core.model.json_masking import mask_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Record = dict[str, Any]

VERSION = 1
VERSION_KEY = "route_traces"  # the first key of every line; its value is the format version
MAX_RECORD_BYTES = 1 << 20
MAX_NAME_CHARS = 200  # a longer name is rejected
MAX_TEXT_CHARS = 4000  # a longer text is truncated
MAX_DEPTH = 32
MAX_TS_SECONDS = 4102444800  # 2100-01-01
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")

# Field types. Each string is compared by identity, and describes the type in error messages.
# A tuple is an enumeration of the allowed values.
NAME = "a name of at most 200 characters"
TEXT = "text"
NUMBER = "a number, 0 or more"
FLAG = "true or false"
NAMES = "a list of names"
OBJECT = "a JSON-serializable object"
COUNTS = f"an object with a count for any of {', '.join(TOKEN_KINDS)}"

COMMON_FIELDS = {"id": NAME, "ts": NUMBER, "session": NAME, "project": TEXT}
FIELDS_BY_RECORD_TYPE: "dict[str, dict[str, str | tuple[str, ...]]]" = {
    "decision": {
        **dict.fromkeys(["agent", "skill", "model", "complexity", "pipeline", "router"], NAME),
        "parent": NAME,
        "task": TEXT,
        "reason": TEXT,
        "stack": NAMES,
        "routing": OBJECT,
        "git_sha": NAME,
        "running": FLAG,
    },
    "outcome": {
        "outcome": ("success", "failure", "neutral"),
        "reason": TEXT,
        "route": NAME,
        "install": TEXT,  # for an imported dispatch, the id of the install that created it
    },
    "ending": {
        "status": ("completed", "error", "interrupted"),
        "error": NAME,
        "reason": TEXT,
        "duration_ms": NUMBER,
        "model": NAME,
        "tokens": COUNTS,
        "cost_usd": NUMBER,
    },
    "failure": {"route": NAME, "reason": TEXT, "routing_relevant": FLAG},
    "evidence": {
        **dict.fromkeys(["route", "event_type", "agent", "skill", "tool_name", "action"], NAME),
        "target": TEXT,
        "success": FLAG,
        "error": TEXT,
        "metadata": OBJECT,
    },
    "governance": {
        **dict.fromkeys(["event_type", "severity", "tool_name"], NAME),
        "detail": TEXT,
        "blocked": FLAG,
    },
    "resolve": {"resolution": NAME},
    "run": {
        **dict.fromkeys(["topic", "route", "git_sha"], NAME),
        **dict.fromkeys(["tokens", "steps", "tool_errors", "duration_ms"], NUMBER),
    },
}
REQUIRED_FIELDS = {
    "decision": ("id", "agent"),
    "outcome": ("id", "outcome"),
    "ending": ("id", "status"),
    "failure": ("route",),
    "evidence": ("id",),
    "governance": ("id", "event_type"),
    "resolve": ("id",),
    "run": ("id", "topic"),
}

_SCHEMAS = {
    record_type: COMMON_FIELDS | fields for record_type, fields in FIELDS_BY_RECORD_TYPE.items()
}
_encode_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def generate_id(record_type: str = "", nonce: str = "") -> str:
    """Return a record id made from `nonce`, which is random by default.

    The id of a governance event includes the current time, as in the toolkit.
    """
    nonce = nonce or os.urandom(8).hex()
    if record_type == "governance":
        return f"gov-{time.time() * 1000:013.0f}-{nonce[:6]}"
    return nonce


def validate_fields(record_type: str, fields: "Record", strict: bool = True) -> "Record":
    """Return the normalized `fields`, without those that are None.

    Raise ValueError or TypeError with the name of the invalid field. An unknown field is an
    error if `strict` is true, and is omitted otherwise.
    """
    schema = _SCHEMAS.get(record_type)
    if schema is None:
        raise ValueError(f"`type` must be one of {', '.join(FIELDS_BY_RECORD_TYPE)}")
    record: Record = {}
    for name, value in fields.items():
        field_type = schema.get(name)
        if field_type is None and strict:
            raise ValueError(
                f"`{name}` is not a field of `{record_type}`; valid fields: {', '.join(schema)}"
            )
        if field_type is None or value is None:
            continue
        if field_type is NAME and type(value) is str and len(value) <= MAX_NAME_CHARS:
            record[name] = value  # fast path for the most common case
        else:
            record[name] = _normalize_value(name, value, field_type)
    for name in REQUIRED_FIELDS[record_type]:
        if not record.get(name, "").strip():
            raise ValueError(f"`{name}` is required for `{record_type}`")
    if record.get("ts", 0) > MAX_TS_SECONDS:
        raise ValueError("`ts` must be a time in epoch seconds")
    return record


def _normalize_value(name: str, value: object, field_type: "str | tuple[str, ...]") -> object:
    """Return `value` as it is stored. Raise ValueError or TypeError if it is not a `field_type`."""
    if field_type is TEXT and isinstance(value, str):
        return value if len(value) <= MAX_TEXT_CHARS else f"{value[:MAX_TEXT_CHARS]}…"
    if isinstance(field_type, tuple):
        if isinstance(value, str) and (choice := value.strip().lower()) in field_type:
            return choice
        raise ValueError(f"`{name}` must be one of {', '.join(field_type)}")
    if (
        (field_type is NAME and _is_name(value))
        or (field_type is NUMBER and _is_number(value))
        or (field_type is FLAG and isinstance(value, bool))
        or (field_type is NAMES and isinstance(value, list | tuple) and all(map(_is_name, value)))
        or (field_type is OBJECT and isinstance(value, dict) and _is_json_value(value, MAX_DEPTH))
        or (field_type is COUNTS and _is_token_counts(value))
    ):
        return value
    is_value_error = (field_type is NAME and isinstance(value, str)) or type(value) in (int, float)
    error_type = ValueError if is_value_error else TypeError
    raise error_type(f"`{name}` must be {field_type}")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= MAX_NAME_CHARS


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15


def _is_token_counts(value: object) -> bool:
    return isinstance(value, dict) and all(
        kind in TOKEN_KINDS and _is_number(count) for kind, count in value.items()
    )


def _is_json_value(value: object, max_depth: int) -> bool:
    if isinstance(value, dict):
        has_string_keys = all(isinstance(key, str) for key in value)
        return has_string_keys and _is_json_value(list(value.values()), max_depth)
    if isinstance(value, list | tuple):
        return max_depth > 0 and all(_is_json_value(item, max_depth - 1) for item in value)
    return (
        value is None
        or isinstance(value, str)
        or (isinstance(value, int | float) and abs(value) < 1e18)
    )


def encode_line(record_type: str, fields: "Record") -> bytes:
    """Validate `fields` and return one masked JSON line. Raise ValueError or TypeError."""
    record = {VERSION_KEY: VERSION, "type": record_type, "ts": time.time()}
    record |= validate_fields(record_type, fields)
    text = _encode_json(record)
    if len(text) >= MAX_RECORD_BYTES:
        largest_field = max(record, key=lambda name: len(_encode_json(record[name])))
        raise ValueError(f"`{largest_field}` makes the record larger than the limit of 1 MiB")
    return mask_json(text.encode(), id_depth=1) + b"\n"


def append_lines(directory: str, lines: bytes) -> None:
    """Append `lines` to the current month's file in `directory`. Raise OSError.

    This is a single write, so concurrent writers need no lock.
    """
    path = f"{directory}/{time.strftime('%Y-%m', time.gmtime())}.jsonl"
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
    try:
        fd = os.open(path, flags, 0o600)
    except FileNotFoundError:
        # makedirs applies `mode` only to the last path component.
        os.makedirs(os.path.dirname(directory), mode=0o700, exist_ok=True)
        os.makedirs(directory, mode=0o700, exist_ok=True)
        fd = os.open(path, flags, 0o600)
    try:
        if os.write(fd, lines) < len(lines):
            raise OSError(28, "No space left on device")
    finally:
        os.close(fd)
