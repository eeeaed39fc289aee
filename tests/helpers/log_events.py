"""Builders for events in the format of the routing toolkit's log."""

import json

from benchmarks.synthetic import encode_line
from traces_core.fileio.lines import LineCursor, split_lines
from traces_core.sources.toolkit.framing import MAX_LINE_BYTES, parse_batch

T0 = 1_780_000_000.0  # 2026-05-28T20:26:40Z
HOUR, DAY_SECONDS = 3600, 86400
ABSENT = object()


def _remove_absent_fields(fields):
    return {name: value for name, value in fields.items() if value is not ABSENT}


def build_decision(at=0, key="go:review", session="s1", *, origin=T0, **fields):
    agent, _, skill = key.partition(":")
    return _remove_absent_fields(
        {
            "type": "decision",
            "ts": origin + at,
            "session": session,
            "request_snippet": "Fix the importer",
            "agent": agent,
            "skill": skill,
            "complexity": "medium",
            "health_at_decision": None,
            "gate_inputs_present": True,
            "model": "opus",
        }
        | fields
    )


def build_legacy_decision(at=0, key="go:review", session="s1", **fields):
    return build_decision(at, key, session, gate_inputs_present=False, **fields)


def build_outcome(at=0, key="go:review", session="s1", reason="acceptance", *, origin=T0, **fields):
    outcome_by_reason = {"acceptance": "success", "tool-errors": "failure", "rejection": "failure"}
    header = {"type": "outcome", "ts": origin + at, "session": session, "key": key}
    outcome_fields = {
        "outcome": outcome_by_reason.get(reason, "neutral"),
        "reason": reason,
        "routing_relevant": True,
    }
    return _remove_absent_fields(header | outcome_fields | fields)


def build_report(at=0, key="go:review", session="s1", reason="wrong agent", **fields):
    return build_outcome(at, key, session, reason, outcome="failure", **fields)


def build_event_series(count, make=build_decision, start=0, **fields):
    """Return `count` events built by `make`, one minute apart, beginning at minute `start`."""
    return [make(60 * (start + index), **fields) for index in range(count)]


def encode_events(*events):
    return b"".join(event if isinstance(event, bytes) else encode_line(event) for event in events)


def parse_frames(chunks):
    """Return the `Frames` of each of `chunks`, as if the log were read after each append."""
    results, extra_fields, cursor, data = [], (), LineCursor(), b""
    for chunk in chunks:
        partial_line = data[len(data) - cursor.partial_size :]
        data = partial_line + chunk
        for batch in split_lines([chunk], cursor, MAX_LINE_BYTES, partial_line):
            results.append(parse_batch(batch, extra_fields))
            extra_fields = results[-1].extra_fields
    return results


def parse_chunks(chunks):
    """Return (type name, line number, raw bytes or False if skipped) for each event in `chunks`."""
    return [
        (type(event).__name__, line, hasattr(event, "ts") and raw)
        for frames in parse_frames(chunks)
        for event, raw, line in zip(frames.events, frames.texts, frames.line_numbers, strict=True)
    ]


def parse_json_lines(data):
    return [json.loads(line) for line in data.split(b"\n")[:-1]]
