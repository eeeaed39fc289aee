"""Parses times and durations from user input. A `zone` of None means the local time zone."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo

from traces_core.model.errors import UsageError
from traces_core.model.json_values import MAX_TS

# Any prefix of a name selects that unit; the first match applies.
SECONDS_BY_UNIT = {
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86400,
    "weeks": 7 * 86400,
    "secs": 1,
    "mins": 60,
    "hrs": 3600,
    "wks": 7 * 86400,
}
DAYS_AGO_BY_NAME = {"today": 0, "yesterday": 1}
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DATE_PATTERN = r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?"
DURATION_TERM_PATTERN = r"(\d{1,9}(?:\.\d+)?) ?([a-z]+) ?"

Period = tuple[float, float]  # start and end, in epoch seconds


def parse_duration(user_input: str) -> float | None:
    """Return the seconds in a duration such as `90m`, `1.5 days` or `1h30m`, or None if invalid."""
    text = user_input.strip().lower()
    if not re.fullmatch(f"(?:{DURATION_TERM_PATTERN})+", text):
        return None
    total_seconds = 0.0
    for amount, unit in re.findall(DURATION_TERM_PATTERN, text):
        unit_name = next((name for name in SECONDS_BY_UNIT if name.startswith(unit)), None)
        if unit_name is None:
            return None
        total_seconds += float(amount) * SECONDS_BY_UNIT[unit_name]
    return total_seconds


def parse_period(user_input: str, now: float, zone: tzinfo | None) -> Period:
    """Return the day, week, month, year or instant that `user_input` names. Raise UsageError."""
    text = user_input.strip().lower()
    with suppress(ValueError, OverflowError):
        start, end = _parse_normalized_period(text, now, zone)
        if -MAX_TS <= start <= MAX_TS:
            return start, end
    if re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}", text):
        raise UsageError(
            f"{user_input!r} could be day first or month first. Write it as YYYY-MM-DD."
        )
    raise UsageError(
        f"{user_input!r} is not a time. Try 2h, 7d, yesterday, monday, last week, 2026-08-27, "
        "2026-W30, 2026-08-27T14:00 or epoch seconds."
    )


def get_midnight(ts: float, zone: tzinfo | None) -> datetime:
    local_time = datetime.fromtimestamp(ts, zone)
    return local_time.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)


def _parse_normalized_period(text: str, now: float, zone: tzinfo | None) -> Period:
    if text == "now":
        return now, now
    if period := _parse_named_period(" ".join(text.split()), get_midnight(now, zone)):
        return period
    if match := re.fullmatch(r"(\d{4})-?w(\d\d?)", text):
        monday = datetime.fromisocalendar(int(match[1]), int(match[2]), 1)
        return _build_period(monday.replace(tzinfo=zone), 7)
    if (seconds := parse_duration(text.removesuffix("ago"))) is not None:
        return now - seconds, now - seconds
    if match := re.fullmatch(DATE_PATTERN, text) or re.fullmatch(r"(20\d\d)(\d\d)(\d\d)", text):
        year, month, day = match.groups()
        start = datetime(int(year), int(month), int(day or 1), tzinfo=zone)
        return _build_period(start, 1) if day else _build_month_period(start)
    if re.fullmatch(r"20\d\d", text):
        start = datetime(int(text), 1, 1, tzinfo=zone)
        return start.timestamp(), start.replace(year=start.year + 1).timestamp()
    timestamp = _parse_timestamp(text, zone)
    return timestamp, timestamp


def _parse_timestamp(text: str, zone: tzinfo | None) -> float:
    """Parse `text` as epoch seconds, epoch milliseconds or ISO 8601. Raise ValueError."""
    if re.fullmatch(r"\d+(\.\d+)?", text):
        number = float(text)
        if number < 1000:  # more likely a duration without a unit than a time in 1970
            raise ValueError(text)
        is_milliseconds = number > 1e11
        return number / 1000 if is_milliseconds else number
    parsed_time = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or zone).timestamp()


def _parse_named_period(text: str, today: datetime) -> Period | None:
    """Parse a name such as `yesterday`, `last week` or `monday`. Weeks start on Monday.

    A weekday means its latest occurrence. That may be today, unless `text` starts with `last`.
    """
    is_last = text.startswith("last ")
    name = text.removeprefix("last ").removeprefix("this ")
    if text in DAYS_AGO_BY_NAME:
        return _build_period(today - timedelta(days=DAYS_AGO_BY_NAME[text]), 1)
    if name == "week":
        monday = today - timedelta(days=today.weekday())
        if is_last:
            monday -= timedelta(weeks=1)
        return _build_period(monday, 7)
    if name == "month":
        day_in_month = today - timedelta(days=today.day) if is_last else today
        return _build_month_period(day_in_month.replace(day=1))
    for weekday, weekday_name in enumerate(WEEKDAYS):
        if len(name) >= 3 and weekday_name.startswith(name):
            days_ago = (today.weekday() - weekday) % 7
            if days_ago == 0 and is_last:
                days_ago = 7
            return _build_period(today - timedelta(days=days_ago), 1)
    return None


def _build_month_period(start: datetime) -> Period:
    day_in_next_month = start + timedelta(days=31)
    return _build_period(start, 32 - day_in_next_month.day)


def _build_period(start: datetime, day_count: int) -> Period:
    return start.timestamp(), (start + timedelta(days=day_count)).timestamp()
