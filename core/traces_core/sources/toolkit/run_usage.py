"""Converts the usage columns that `telemetry_runs` has from schema 19 to an `Execution`."""

import math
from typing import Any

from traces_core.formats.marker import MARKER_PREFIX
from traces_core.model.dispatch import Execution, Tokens
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.time_matching import ROW_EARLY_SECONDS

MAX_AMOUNT = 1e12  # so that sums fit SQLite's integers
TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def parse_execution(row: dict[str, Any], has_errors: bool | None) -> Execution | None:
    """Return None if `row` has no token counts, no count of tool calls and no cost."""
    token_counts = [_parse_count(row[column]) for column in TOKEN_COLUMNS]
    has_tokens = any(count is not None for count in token_counts)
    cost_usd, tool_calls = _parse_amount(row["cost_usd"]), _parse_count(row["tool_calls"])
    if not has_tokens and cost_usd is None and tool_calls is None:
        return None
    return Execution(
        # A row is also written when a background agent starts, so it does not prove completion.
        status="error" if has_errors else "unknown",
        duration_ms=_parse_count(row["wall_clock_ms"]),
        tokens=Tokens(*(count or 0 for count in token_counts)) if has_tokens else None,
        cost_usd=cost_usd,
        tool_calls=tool_calls,
    )


def remove_repeated_usage(decisions: list[tuple[DispatchRecord, str]]) -> None:
    """Keep a workflow's usage only in its first step. Each of `decisions` has its recorded task.

    The hook writes a row for each marker of one call, and records the marker as the task.
    """
    first_times: dict[tuple[object, ...], float] = {}
    for dispatch, task in decisions:
        if (run := dispatch.details.execution) and task.startswith(MARKER_PREFIX):
            usage = (run.duration_ms, run.tokens, run.cost_usd, run.tool_calls)
            if abs(dispatch.ts - first_times.get(usage, math.inf)) <= ROW_EARLY_SECONDS:
                dispatch.details.execution = None
            else:
                first_times[usage] = dispatch.ts


def _parse_amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value <= MAX_AMOUNT else None


def _parse_count(value: object) -> int | None:
    amount = _parse_amount(value)
    return None if amount is None else round(amount)
