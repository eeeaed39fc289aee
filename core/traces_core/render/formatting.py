"""Formats counts, durations, ids, amounts and one-line charts as text."""

import math
import re
from collections.abc import Mapping, Sequence

from traces_core.model.statistics import MIN_SAMPLE_SIZE, Rate

RATE_LEGEND = (
    "n counts the dispatches that failed, were approved, or had no failure recorded. Rates are "
    f"shares of n, with a 95% interval, and need n>={MIN_SAMPLE_SIZE}."
)
SPARKLINE_CHARACTERS = " ▁▂▃▄▅▆▇█"
PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V"}  # for `strftime`
MIN_DISPLAYED_USD = 0.005  # a smaller amount would round to $0.00
# These ids start with a timestamp: a UUID of version 7, and OpenCode's.
TIME_ORDERED_ID = r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}|ses_\w{16,}"


def format_count(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("ch") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_interval(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives a value of at least 2."""
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{int(seconds / unit_seconds)} {unit}"
    return f"{int(seconds)} s"


def format_duration(seconds: float) -> str:
    """Format `seconds` in up to two units, such as "3 min 20 s"."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def format_milliseconds(duration_ms: float | None, placeholder: str = "-") -> str:
    """Format `duration_ms` as `format_duration` does, or return `placeholder` if it is None."""
    return placeholder if duration_ms is None else format_duration(duration_ms / 1000)


def format_age(ts: float, now: float) -> str:
    if ts <= now + 1:
        return f"{format_interval(max(0, now - ts))} ago"
    return f"{format_interval(ts - now)} from now"


def format_list(items: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` of `items` with commas, and append the count of the rest."""
    visible_items = items[:limit]
    text = ", ".join(map(str, visible_items))
    omitted_count = len(items) - len(visible_items)
    return f"{text} and {omitted_count:,} more" if omitted_count else text


def format_nonzero_counts(counts: Mapping[str, int]) -> str:
    """Format `counts` as in "3 clean, 1 failed"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def format_session(session_id: str | None) -> str:
    """Return 8 characters of `session_id` that are very likely unique. `--session` accepts them."""
    if not session_id:
        return "(none)"
    return session_id[-8:] if re.fullmatch(TIME_ORDERED_ID, session_id) else session_id[:8]


def abbreviate_id(dispatch_id: str) -> str:
    """Return 8 characters of `dispatch_id` that are very likely unique. `--id` accepts them."""
    return dispatch_id[:8] if re.fullmatch("[0-9a-f]{16}", dispatch_id) else dispatch_id[-8:]


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"${amount:,.2f}" if amount >= MIN_DISPLAYED_USD else "under $0.01"


def format_percent(rate: Rate, interval: bool = True, decimals: int = 0) -> str:
    """Format `rate` as a percentage, with its confidence interval if `interval` is true."""
    if rate.rate is None or rate.low is None or rate.high is None:
        return f"n<{MIN_SAMPLE_SIZE}"
    if interval:
        low, high = rate.low * 100, rate.high * 100
        return f"{rate.rate:.{decimals}%} ({low:.{decimals}f}-{high:.{decimals}f})"
    return f"{rate.rate:.{decimals}%}"


def format_sparkline(values: Sequence[int]) -> str:
    max_value = max(values, default=0) or 1
    return "".join(SPARKLINE_CHARACTERS[math.ceil(8 * value / max_value)] for value in values)


def format_bar(value: int, max_value: int, width: int = 8) -> str:
    return "█" * math.ceil(width * value / max(max_value, 1))
