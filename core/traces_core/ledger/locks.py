"""File locks that coordinate the processes that use one ledger."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

STALL_TIMEOUT_SECONDS = 15  # a writer that shows no progress for this long is not waited for
MAX_POLL_SECONDS = 0.02

ProgressCallback = Callable[[float], None]  # takes a fraction from 0 to 1


class LedgerBusyError(Exception):
    """The write lock cannot be acquired, or is not worth waiting for."""


def ignore_progress(fraction: float) -> None:
    pass


@contextmanager
def acquire_write_lock(
    ledger_path: str, on_wait: ProgressCallback = ignore_progress, timeout: float | None = None
) -> Iterator[ProgressCallback]:
    """Hold the write lock. The context's value publishes progress to the processes that wait.

    `on_wait` receives the current writer's progress. Without a `timeout`, waiting continues for as
    long as that writer makes progress. Raise LedgerBusyError.
    """
    try:
        os.makedirs(os.path.dirname(ledger_path), mode=0o700, exist_ok=True)
        descriptor = os.open(f"{ledger_path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise LedgerBusyError(error.strerror) from None

    def publish_progress(fraction: float) -> None:
        with suppress(OSError):
            os.pwrite(descriptor, b"%.4f %24f" % (fraction, time.monotonic()), 0)

    try:
        _wait_for_lock(descriptor, on_wait, timeout)
        yield publish_progress
    finally:
        os.close(descriptor)


def _wait_for_lock(descriptor: int, on_wait: ProgressCallback, timeout: float | None) -> None:
    deadline = time.monotonic() + (timeout or STALL_TIMEOUT_SECONDS)
    last_progress, poll_seconds = b"", 0.001
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        progress = os.pread(descriptor, 64, 0)
        if progress != last_progress and timeout is None:
            last_progress, deadline = progress, time.monotonic() + STALL_TIMEOUT_SECONDS
        if time.monotonic() > deadline:
            raise LedgerBusyError("another process holds its lock")
        with suppress(ValueError):
            on_wait(float(last_progress[:6]))
        poll_seconds = min(2 * poll_seconds, MAX_POLL_SECONDS)
        time.sleep(poll_seconds)


class ConfigurationLock:
    """Held by a daemon, so that no other process switches the ledger to another configuration."""

    def __init__(self, ledger_path: str) -> None:
        self._path = f"{ledger_path}.held"
        self._descriptor: int | None = None

    @property
    def is_held_by_other(self) -> bool:
        if self._descriptor is not None:
            return False
        try:
            with open(self._path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def acquire_lock(self) -> None:
        if self._descriptor is None:
            with suppress(OSError):
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
                fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def release_lock(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
