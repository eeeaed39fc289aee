"""The slow, lenient parser for log lines that fail strict decoding.

An event is skipped only if its type, time, key or outcome is unusable. Any other invalid field
is treated as not recorded, and produces a diagnostic.
"""

import json
import math
from datetime import datetime
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from traces_core.formats.route_log import Decision, Event, Outcome, ParsedLine, SkippedLine
from traces_core.model.json_masking import mask_json
from traces_core.model.json_values import MAX_DEPTH_MESSAGE, sanitize_json

EVENT_TYPES: dict[str, type[Decision] | type[Outcome]] = {"decision": Decision, "outcome": Outcome}
ESSENTIAL_FIELD_ERRORS = {
    "ts": "`ts` is missing or is not a time in epoch seconds",
    "key": "an outcome with no `key`",
    "outcome": "an outcome with no `outcome`",
}

# Unlike msgspec, the standard library accepts Infinity, raw tabs and lone surrogates.
LENIENT_DECODER = json.JSONDecoder(
    strict=False, parse_int=lambda digits: int(digits) if len(digits) < 40 else math.inf
)


class FieldDiagnostic(Struct, frozen=True):
    """An anomaly in a line that is counted, but does not make the line malformed."""

    kind: Literal["missing field", "unreadable field", "new field", "new event type"]
    name: str


class RepairResult(Struct):
    event: ParsedLine
    fields: dict[str, Any] = {}
    diagnostics: list[FieldDiagnostic] = []
    invalid_fields: dict[str, Any] = {}  # fields of the wrong type, as recorded


def parse_leniently(raw: bytes) -> Any:
    return sanitize_json(LENIENT_DECODER.decode(raw.decode(errors="replace")))


def repair_line(raw: bytes) -> RepairResult:
    """Parse `raw` as one event.

    The result's `fields` has all recorded fields, the known ones converted to their declared types.
    """
    try:
        value = parse_leniently(mask_json(raw, id_depth=1))  # before names are lowercased
    except RecursionError:
        return _skip_line(MAX_DEPTH_MESSAGE)
    except ValueError:
        if b"\0" in raw:
            return _skip_line("holds NUL bytes; if it was saved as UTF-16, save as UTF-8")
        return _skip_line("not one whole JSON object")
    if not isinstance(value, dict):
        return _skip_line("JSON, but not an object")
    fields = {name.strip().lower(): field_value for name, field_value in value.items()}
    type_name = fields.pop("type", None)
    if not isinstance(type_name, str):
        return _skip_line("an object with no `type`")
    type_name = type_name.strip().lower()
    if type_name not in EVENT_TYPES:
        return RepairResult(
            SkippedLine("an unknown event type", is_malformed=False),
            diagnostics=[FieldDiagnostic("new event type", type_name)],
        )
    return _build_event(type_name, fields)


def _skip_line(cause: str) -> RepairResult:
    return RepairResult(SkippedLine(cause))


def _build_event(type_name: str, fields: dict[str, Any]) -> RepairResult:
    """Build an event of type `type_name`, converting the values of `fields` in place."""
    event_type = EVENT_TYPES[type_name]
    schema = _get_declared_fields(event_type)
    diagnostics = [FieldDiagnostic("new field", name) for name in fields if name not in schema]
    arguments: dict[str, Any] = {}
    invalid_fields: dict[str, Any] = {}
    for name, field in schema.items():
        value = fields.get(name)
        if value is not None:
            try:
                if name == "ts":
                    value = _convert_iso_time(value)
                arguments[name] = fields[name] = msgspec.convert(value, field.type, strict=False)
            except ValueError:
                invalid_fields[name] = fields[name]
                fields[name] = None
                diagnostics.append(FieldDiagnostic("unreadable field", name))
        if name in fields and field.default is msgspec.UNSET:
            arguments.setdefault(name, None)
        if field.required and name not in arguments:
            if name in ESSENTIAL_FIELD_ERRORS:
                return _skip_line(ESSENTIAL_FIELD_ERRORS[name])
            arguments[name] = ""
            diagnostics.append(FieldDiagnostic("missing field", name))
    event = event_type(**arguments)
    return RepairResult(event, {"type": type_name} | fields, diagnostics, invalid_fields)


@cache
def _get_declared_fields(event_type: type[Event]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(event_type)}


def _convert_iso_time(value: object) -> object:
    """Convert an ISO 8601 `value` to epoch seconds, or to None if it has no UTC offset.

    Any other value is returned unchanged.
    """
    if isinstance(value, str) and ":" in value:
        parsed = datetime.fromisoformat(value)
        return parsed.timestamp() if parsed.tzinfo else None
    return value
