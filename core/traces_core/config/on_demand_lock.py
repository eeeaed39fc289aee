"""The lock file that allows one on-demand daemon for each home directory.

An on-demand daemon holds it exclusively from before its spawn until its exit. An installed or
foreground daemon holds it shared, which prevents a spawn. Its first line identifies the on-demand
daemon's configuration, and each further line is a flag that any process can append.
"""

import fcntl
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from traces_core.config import paths
from traces_core.model.errors import TracesError

BACKOFF_SECONDS = 30  # without a spawn, after a failed start or a configuration conflict
STOP_TIMEOUT_SECONDS = 15
POLL_INTERVAL_SECONDS = 0.02

Flag = Literal["started", "stop", "backoff"]


class OnDemandLock:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.path = f"{paths.get_discovery_directories(env)[-1]}/on-demand.lock"

    def read_lines(self) -> list[str]:
        with suppress(OSError), open(self.path, encoding="ascii", errors="replace") as file:
            return file.read().splitlines()
        return []

    def add_flag(self, flag: Flag) -> None:
        """Append `flag`, unless it is present or the file does not exist."""
        if flag not in self.read_lines():
            with (
                suppress(OSError),
                open(os.open(self.path, os.O_WRONLY | os.O_APPEND), "w") as file,
            ):
                file.write(f"{flag}\n")

    def is_daemon_running(self) -> bool:
        """Return whether an on-demand daemon is starting or running."""
        return self._is_blocked(fcntl.LOCK_SH)

    def is_spawn_allowed(self) -> bool:
        return not (self._is_backing_off() or self._is_blocked(fcntl.LOCK_EX))

    def acquire_for_spawn(self, configuration_id: str) -> int:
        """Return the locked descriptor for a new daemon to inherit. Raise OSError if refused."""
        descriptor = self._open_file()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._is_backing_off():
                raise BlockingIOError(f"a start failed in the last {BACKOFF_SECONDS} s")
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{configuration_id}\n".encode())
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def stop_daemon(self) -> bool:
        """Stop the on-demand daemon, and wait for its exit. Return whether one was running."""
        was_running = self.is_daemon_running()
        if was_running:
            with suppress(FileNotFoundError), open(self.path, "rb") as file:
                self._acquire_shared(file.fileno())
        return was_running

    def exclude_daemons(self) -> None:
        """Stop the on-demand daemon, and prevent another until this process exits."""
        with suppress(OSError):  # without a writable lock file, none can be spawned
            self._acquire_shared(self._open_file())

    def _acquire_shared(self, descriptor: int) -> None:
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self.add_flag("stop")
            time.sleep(POLL_INTERVAL_SECONDS)
        raise TracesError(
            f"The on-demand daemon did not exit within {STOP_TIMEOUT_SECONDS} s. "
            f"Kill the process that has {self.path} open."
        )

    def _open_file(self) -> int:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        return os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)

    def _is_blocked(self, operation: int) -> bool:
        try:
            with open(self.path, "rb") as file:
                fcntl.flock(file, operation | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _is_backing_off(self) -> bool:
        lines = self.read_lines()
        has_failed_to_start = len(lines) == 1
        if has_failed_to_start or "backoff" in lines:
            with suppress(OSError):
                return abs(time.time() - os.stat(self.path).st_mtime) < BACKOFF_SECONDS
        return False
