"""Waits on a condition. This module runs in the sandbox, so it uses only the standard library."""

import time
from collections.abc import Callable

TIMEOUT_SECONDS = 120
POLL_INTERVAL_SECONDS = 0.05


def wait_until(
    condition: Callable[[], object],
    describe_failure: Callable[[], str],
    poll_interval_seconds: float = POLL_INTERVAL_SECONDS,
) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timeout after {TIMEOUT_SECONDS} s: {describe_failure()}")
        time.sleep(poll_interval_seconds)
