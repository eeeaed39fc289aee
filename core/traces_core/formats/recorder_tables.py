"""Converts recorder entries to rows in the shape of the toolkit's tables, for the `db` reports.

The values are in the column order of the `recorded_*` tables in `ledger/schema.sql`.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from traces_core.formats.recorder_entries import DISPATCH_ENTRY_TYPES, EntryHistory, RecorderEntry
from traces_core.formats.timestamps import format_stored_time
from traces_core.model.session_data import TableRow

# A route's confidence is computed from a string with one character per step.
DISPATCH_STEP, SUCCESS_STEP, FAILURE_STEP = "d", "+", "-"
STEPS_BY_SCORE = {"success": SUCCESS_STEP, "failure": FAILURE_STEP, "error": FAILURE_STEP}
CONFIDENCE_DELTAS = {SUCCESS_STEP: 0.05, FAILURE_STEP: -0.08}
INITIAL_CONFIDENCE = 0.5
BASES_BY_SCORE = {
    "success": "acceptance_detected",
    "failure": "rejection_detected",
    "error": "tool_errors_only",
    "neutral": "default_no_complaint",
    "completed": "default_no_complaint",
}

Row = tuple[str, tuple[Any, ...]]  # the table, and the values


def build_table_rows(entries: Sequence[RecorderEntry]) -> list[TableRow]:
    """Return the rows for the non-empty `entries`, which have one group key."""
    history, group_key = EntryHistory(entries), entries[0].group_key
    is_dispatch = entries[0].entry_type in DISPATCH_ENTRY_TYPES
    rows = _build_dispatch_rows(history) if is_dispatch else _build_other_rows(history)
    return [TableRow(group_key, table, values) for table, values in rows]


def compute_confidence(steps: str) -> float:
    """Replay `steps` as the toolkit does. A dispatch restores at least the initial confidence."""
    confidence = INITIAL_CONFIDENCE
    for step in steps:
        if step != DISPATCH_STEP:
            confidence = min(1, max(0, confidence + CONFIDENCE_DELTAS[step]))
        elif confidence < INITIAL_CONFIDENCE:
            confidence = INITIAL_CONFIDENCE
    return confidence


def _build_dispatch_rows(history: EntryHistory) -> Iterator[Row]:
    decision, ending = history.decision, history.ending
    route = f"{history.get_name('agent')}:{history.get_name('skill')}" if decision else None
    for entry in history.entries:
        action = entry.fields.get("outcome") or entry.fields.get("status") or entry.entry_type
        event = {
            "event_type": "route_decision" if action == "decision" else "route_outcome",
            "action": None if action == "decision" else action,
            "success": {"success": True, "failure": False, "error": False}.get(action),
            "error": entry.fields.get("reason") if action in ("failure", "error") else None,
        }
        yield _build_event_row(entry.ts, {"route": route, **decision, **entry.fields, **event})
        if entry.fields.get("routing_relevant"):
            yield _build_step_row(entry, entry.fields["route"].strip().lower(), FAILURE_STEP)
    if route is None:
        return
    score = _get_score(history)
    yield _build_decision_row(history, route, score)
    for key in (route, *(f"stack-usage:{skill}" for skill in decision.get("stack", ()))):
        yield _build_step_row(history.entries[0], key, DISPATCH_STEP)
    if len(history.entries) > 1:
        yield _build_step_row(history.entries[-1], route, STEPS_BY_SCORE.get(score, ""))
    run = {
        "topic": "routing",
        "route": route,
        "tool_errors": ending.get("status") == "error",
        "tokens": sum(ending["tokens"].values()) if "tokens" in ending else None,
    }
    yield _build_run_row(decision["ts"], decision | ending | run)


def _find_verdict(history: EntryHistory) -> str | None:
    """Return the last outcome that is a success or a failure."""
    return next((each for each in reversed(history.outcomes) if each != "neutral"), None)


def _get_score(history: EntryHistory) -> str:
    """Return the verdict, or else an error, a neutral outcome, or the ending's status."""
    status: str = history.ending.get("status", "")
    if verdict := _find_verdict(history):
        return verdict
    return "neutral" if history.outcomes and status != "error" else status


def _build_decision_row(history: EntryHistory, route: str, score: str) -> Row:
    decision, verdict = history.decision, _find_verdict(history)
    has_failed = history.ending.get("status") == "error" and verdict != "success"
    return "recorded_decisions", (
        _derive_row_id(decision["ts"]),
        decision["id"],
        decision.get("session"),
        route,
        history.get_name("agent"),
        history.get_name("skill") or None,
        *map(decision.get, ("task", "complexity", "model", "pipeline")),
        json.dumps(decision["stack"]) if "stack" in decision else None,
        int(has_failed),
        verdict or ("neutral" if history.outcomes else None),
        BASES_BY_SCORE.get(score),
        format_stored_time(decision["ts"]),
        format_stored_time(history.entries[-1].ts),
    )


def _build_other_rows(history: EntryHistory) -> Iterator[Row]:
    """Yield a row for the latest entry of each type, so that a repeated entry counts once."""
    latest = {entry.entry_type: entry for entry in history.entries}
    if evidence := latest.get("evidence"):
        yield _build_event_row(evidence.ts, evidence.fields)
    if run := latest.get("run"):
        yield _build_run_row(run.ts, run.fields)
    if governance := latest.get("governance"):
        yield _build_governance_row(governance, latest.get("resolve"))


def _build_governance_row(event: RecorderEntry, resolution: RecorderEntry | None) -> Row:
    names = ("id", "session", "event_type", "severity", "tool_name", "detail", "blocked")
    return "recorded_governance", (
        *map(event.fields.get, names),
        format_stored_time(resolution.ts) if resolution else None,
        resolution.fields.get("resolution") if resolution else None,
        format_stored_time(event.ts),
    )


def _build_event_row(ts: float, fields: dict[str, Any]) -> Row:
    route = (fields.get("route") or "").strip().lower()
    agent, _, skill = route.partition(":")
    return "recorded_events", (
        _derive_row_id(ts),
        fields.get("session"),
        format_stored_time(ts),
        fields.get("event_type", "evidence"),
        fields.get("agent") or agent or None,
        fields.get("skill") or skill or None,
        f"{agent}:{skill}" if route else None,
        *map(fields.get, ("tool_name", "action", "target", "success", "error")),
        json.dumps(fields.get("metadata", {})),
    )


def _build_run_row(ts: float, fields: dict[str, Any]) -> Row:
    return "recorded_runs", (
        _derive_row_id(ts),
        fields.get("session"),
        fields["topic"],
        fields.get("route", fields["topic"]),
        *map(fields.get, ("git_sha", "tokens", "duration_ms")),
        int(bool(fields.get("tool_errors"))),
        format_stored_time(ts),
    )


def _build_step_row(entry: RecorderEntry, key: str, step: str) -> Row:
    return "recorded_steps", (key, entry.file_name, entry.line, step, entry.ts)


def _derive_row_id(ts: float) -> int:
    return round(ts * 1e6)
