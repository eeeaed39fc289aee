from zoneinfo import ZoneInfo

import pytest

from tests.helpers.log_events import DAY_SECONDS, HOUR, T0
from traces_core.model.errors import UsageError
from traces_core.model.times import parse_period

TOKYO = ZoneInfo("Asia/Tokyo")
MAY_29 = 1779980400  # midnight in Tokyo, on the day of T0 there


@pytest.mark.parametrize(
    ("text", "expected_start", "expected_seconds"),
    [
        ("2h", T0 - 2 * HOUR, 0),
        (" 7 Days ago", T0 - 7 * DAY_SECONDS, 0),
        ("1h30m", T0 - 5400, 0),
        ("Today", MAY_29, DAY_SECONDS),
        ("yesterday", MAY_29 - DAY_SECONDS, DAY_SECONDS),
        ("Monday", MAY_29 - 4 * DAY_SECONDS, DAY_SECONDS),
        ("friday", MAY_29, DAY_SECONDS),
        ("last fri", MAY_29 - 7 * DAY_SECONDS, DAY_SECONDS),
        ("last  week", MAY_29 - 11 * DAY_SECONDS, 7 * DAY_SECONDS),
        ("last month", MAY_29 - 58 * DAY_SECONDS, 30 * DAY_SECONDS),
        ("2026-W22", MAY_29 - 4 * DAY_SECONDS, 7 * DAY_SECONDS),
        ("2026-05-29", MAY_29, DAY_SECONDS),
        ("2026/5/29", MAY_29, DAY_SECONDS),
        ("20260529", MAY_29, DAY_SECONDS),
        ("2026-05", MAY_29 - 28 * DAY_SECONDS, 31 * DAY_SECONDS),
        ("2026-06", MAY_29 + 3 * DAY_SECONDS, 30 * DAY_SECONDS),
        ("2026-05-29 01:00", MAY_29 + HOUR, 0),
        ("2026-05-28t20:26:40z", T0, 0),
        ("1780000000.5", T0 + 0.5, 0),
        ("1780000000000", T0, 0),
    ],
)
def test_parse_period_accepts_common_formats(text, expected_start, expected_seconds):
    assert parse_period(text, T0, TOKYO) == (expected_start, expected_start + expected_seconds)


@pytest.mark.parametrize("text", ["", "soon", "7", "2 months", "2026-13-01", "9" * 400, "nan"])
def test_parse_period_rejects_invalid_text_with_examples(text):
    with pytest.raises(UsageError, match="Try 2h"):
        parse_period(text, T0, TOKYO)


def test_parse_period_rejects_ambiguous_date():
    with pytest.raises(UsageError, match="day first or month first"):
        parse_period("01/02/2026", T0, TOKYO)
