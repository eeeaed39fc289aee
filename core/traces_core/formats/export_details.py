"""The `details` of an export with text: the keys of a dispatch that its line has no field for."""

from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from traces_core.model.dispatch import Dispatch, OutcomeLine, RecordMapping, State, decode_mapping
from traces_core.model.json_values import MAX_DEPTH, MAX_TS, sanitize_json

Timestamp = Annotated[float, Meta(ge=0, le=MAX_TS)]

# The keys that are not in `details`, because the line has fields for them.
LINE_KEYS = frozenset(
    {
        *("id", "kind", "sources", "host", "project", "task", "key", "result", "result_basis"),
        *("state", "cause", "ambiguous", "candidates", "execution", "concerns", "overruled"),
        *("withheld", "agent_version"),
    }
)
EMPTY_TRANSCRIPT_EXCERPTS: dict[str, Any] = {
    "file": None,
    "returned": None,
    "error": None,
    "edited": [],
}
EXTRA_DEPTH = 8  # nesting levels that a dispatch adds around a recorded value


def extract_details(dispatch: Dispatch) -> dict[str, Any]:
    return {key: value for key, value in dispatch.items() if key not in LINE_KEYS}


def restore_details(dispatch: Dispatch, details: msgspec.Raw) -> None:
    """Add the keys of the validated `details` to `dispatch`."""
    fields = dispatch | extract_details(msgspec.json.decode(details))
    dispatch.update(decode_mapping(Dispatch, fields))
    if dispatch.state is not State.PENDING:
        dispatch.queue = None


def remove_excerpts(details: msgspec.Raw) -> msgspec.Raw | None:
    """Return `details` without what it quotes from a transcript, or None if it has no such text."""
    fields = msgspec.json.decode(details)
    redacted = fields | dict.fromkeys(fields.keys() & {"asked", "stated_reason"})
    if fields.get("transcript"):
        redacted["transcript"] = fields["transcript"] | EMPTY_TRANSCRIPT_EXCERPTS
    return None if redacted == fields else msgspec.Raw(msgspec.json.encode(redacted))


def validate_json(details: bytes) -> None:
    """Raise ValueError or RecursionError unless `details` is JSON of an allowed depth."""
    value = msgspec.json.decode(details)
    if details.count(b"[") + details.count(b"{") > MAX_DEPTH:
        sanitize_json(value, -EXTRA_DEPTH)


def validate_details(details: bytes) -> None:
    """Raise ValueError if a known key of `details` has a value of the wrong type."""
    evidence = _create_decoder().decode(details).evidence
    for event in evidence.governance if evidence else ():
        if not 0 <= (event.ts or 0) <= MAX_TS:
            raise ValueError("the `ts` of a governance event is not a valid time")


@cache
def _create_decoder() -> msgspec.json.Decoder[Any]:
    outcome: Any = _create_struct(OutcomeLine, ts=Timestamp, key=str, outcome=str)
    outcome_types = {"outcome": outcome | None, "verdict": outcome | None, "reports": list[outcome]}
    return msgspec.json.Decoder(_create_struct(Dispatch, ts=Timestamp, **outcome_types))


def _create_struct(mapping_type: type[RecordMapping], **required_types: Any) -> type[Struct]:
    """Return a struct with the annotations of `mapping_type`, by which msgspec validates it."""
    types = RecordMapping.__annotations__ | mapping_type.__annotations__
    optional_names = types.keys() - required_types.keys() - LINE_KEYS
    optional_fields = [(name, types[name] | None, None) for name in optional_names]
    fields: list[Any] = [*required_types.items(), *optional_fields]
    return msgspec.defstruct(mapping_type.__name__, fields, kw_only=True)
