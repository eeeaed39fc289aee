"""Tracks client requests, to determine when an on-demand daemon is idle."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

IDLE_TIMEOUT_SECONDS = 30 * 60
CONTENDED_IDLE_TIMEOUT_SECONDS = 60  # once a caller needs a daemon for another profile or ledger


class ActivityTracker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._request_count = 0
        self._last_active_at = time.monotonic()
        self._is_contended = False

    @property
    def has_active_request(self) -> bool:
        return self._request_count > 0

    @property
    def is_idle(self) -> bool:
        timeout = CONTENDED_IDLE_TIMEOUT_SECONDS if self._is_contended else IDLE_TIMEOUT_SECONDS
        return not self.has_active_request and time.monotonic() - self._last_active_at > timeout

    def record_activity(self) -> None:
        self._last_active_at, self._is_contended = time.monotonic(), False

    def record_contention(self) -> None:
        self._is_contended = True

    @contextmanager
    def track_request(self) -> Iterator[None]:
        with self._lock:
            self._request_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._request_count -= 1
