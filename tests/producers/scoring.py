"""Compares listed dispatches with truth rows, field by field, for any producer."""

import math
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from tests.producers.truth_format import Json

FieldPairs = dict[str, tuple[Any, Any]]  # (expected, actual) by field name
RESULTS = {"completed": "clean", "error": "failed", "unknown": "unknown"}  # otherwise "stopped"


@dataclass(frozen=True)
class Score:
    is_passing: bool
    report: str  # a line for each dispatch with a mismatch, then the totals


def find_dispatch(row: Json, dispatches: list[Json]) -> Json | None:
    """Match by id, or by session and skill name for a skill that was loaded without a call."""
    keys = ("id",) if row.get("id") else ("session", "skill")
    return next((d for d in dispatches if all(d.get(key) == row[key] for key in keys)), None)


def pair_common_fields(row: Json, dispatch: Json) -> FieldPairs:
    """Return the fields that the truth rows of every producer have."""
    execution = dispatch.get("execution") or {}
    result, status = dispatch["result"], execution.get("status")
    if row["status"] == "unknown":  # a copied session does not show that its process exited
        result, status = ("unknown" if value == "running" else value for value in (result, status))
    pairs = {
        "agent": (row["agent"].lower() if "agent" in row else None, dispatch["agent"].lower()),
        "result": (RESULTS.get(row.get("final_status", row["status"]), "stopped"), result),
        "status": (row["status"], status),
        "returned": (row["returned"], (dispatch.get("transcript") or {}).get("returned")),
        "reason": (row.get("reason"), dispatch.get("stated_reason")),
        "asked": (row.get("asked"), dispatch.get("asked")),
        "parent": (row["parent"] or "", execution.get("parent") or ""),
    }
    for name in ("background", "model", "tokens", "tool_calls"):
        pairs[name] = (row.get(name), execution.get(name))
    return pairs | _pair_content_fields(row, dispatch["show"])


def _pair_content_fields(row: Json, shown: Json) -> FieldPairs:
    """An encrypted prompt is null. A workflow's agents run in parallel, so steps are unordered."""
    tools = sorted(step["tool"] for step in shown["steps"])
    return {
        "prompt": ((row["task"] or "") if "task" in row else None, shown["prompt"] or ""),
        "step_count": (row.get("tool_calls"), len(tools)),
        "step_tools": (sorted(row["tools"]) if "tools" in row else None, tools),
        "report": (row["returned"], shown["report"]),
    }


def is_equal(expected: Any, actual: Any) -> bool:
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, rel_tol=0.01)
    if isinstance(expected, str) and isinstance(actual, str):
        return expected.split() == actual.split()
    return bool(expected == actual)


def compare_dispatches(
    rows: list[Json],
    dispatches: list[Json],
    pair_fields: Callable[[Json, Json], FieldPairs],
    exact_fields: Container[str] | None = None,
) -> Score:
    """Score each field whose expected value is not None.

    A field outside `exact_fields` may have one mismatch. By default every field is exact.
    """
    lines = []
    total_counts, correct_counts = Counter[str](), Counter[str]()
    for row in sorted(rows, key=lambda row: row["scenario"]):
        dispatch = find_dispatch(row, dispatches)
        pairs = {"found": (True, bool(dispatch))} | (pair_fields(row, dispatch) if dispatch else {})
        pairs = {name: pair for name, pair in pairs.items() if pair[0] is not None}
        mismatches = {name: pair for name, pair in pairs.items() if not is_equal(*pair)}
        total_counts.update(pairs.keys())
        correct_counts.update(pairs.keys() - mismatches.keys())
        details = "; ".join(
            f"{name} {pair[1]!r:.80}, expected {pair[0]!r}" for name, pair in mismatches.items()
        )
        if mismatches:
            lines.append(f"{row['scenario']}: {details}")
    lines.append(f"{len(dispatches)} dispatches listed, {len(rows)} expected")
    totals = (f"{name} {correct_counts[name]}/{count}" for name, count in total_counts.items())
    lines.append(", ".join(totals))
    exceeds_tolerance = any(
        count > (0 if exact_fields is None or name in exact_fields else 1)
        for name, count in (total_counts - correct_counts).items()
    )
    return Score(len(dispatches) == len(rows) and not exceeds_tolerance, "\n".join(lines))
