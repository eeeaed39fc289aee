"""A time zone for tests that depend on the current day."""

import time


def get_midday_zone():
    """Return a value of TZ in which the current time is between 12:00 and 13:00."""
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"  # A positive offset is west of UTC.
