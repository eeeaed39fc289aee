"""Timestamps as `learning.db` and `run.json` store them."""

import time
from datetime import UTC, datetime, tzinfo
from typing import Any


def parse_stored_time(value: Any, zone: tzinfo | None = UTC) -> float | None:
    """Convert the ISO 8601 string `value` to epoch seconds. Return None if it is invalid.

    A value with no UTC offset is in the writer's `zone` if its separator is `T`, and else in UTC.
    """
    try:
        parsed = datetime.fromisoformat(value)
        default_zone = zone if "T" in value else UTC
        return parsed.replace(tzinfo=parsed.tzinfo or default_zone).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None


def format_stored_time(ts: float) -> str:
    """Format `ts` in the stored UTC format, to the second, for comparisons in SQL."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(ts))
