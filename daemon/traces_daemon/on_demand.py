"""The lifetime of a daemon that a client has spawned, and the `stop` action."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from traces_core.commands.status import probe_daemon
from traces_core.config import paths
from traces_core.config.on_demand_lock import OnDemandLock
from traces_core.model.errors import TracesError

POLL_INTERVAL_SECONDS = 0.25
SHUTDOWN_TIMEOUT_SECONDS = 3
MAX_LOG_BYTES = 1 << 20
STDERR_FD = 2


class OnDemandSupervisor:
    def __init__(self, lock_fd: int) -> None:
        """`lock_fd` is the inherited descriptor of the on-demand lock. It is never closed."""
        env = paths.get_forwarded_environment()
        self.lock = OnDemandLock(env)
        self._lock_fd = lock_fd
        self._data_directory = paths.get_data_directory(env)
        # Writers create a missing directory, which would restore a deleted home directory.
        sys.addaudithook(self._reject_directory_creation)

    def get_stop_reason(self) -> str | None:
        if self._is_directory_deleted():
            return "the state directory or the data directory was deleted"
        return "another process requested it" if "stop" in self.lock.read_lines() else None

    def start_monitoring(
        self, get_stop_reason: Callable[[], str | None], request_stop: Callable[[str], None]
    ) -> None:
        """Call `request_stop` once this object or `get_stop_reason` has a reason."""

        def poll_stop_conditions() -> None:
            while not (reason := self.get_stop_reason() or get_stop_reason()):
                _truncate_large_log()
                time.sleep(POLL_INTERVAL_SECONDS)
            request_stop(reason)
            time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
            os._exit(0)  # the main thread is blocked; SQLite rolls back its transaction

        self.lock.add_flag("started")
        threading.Thread(target=poll_stop_conditions, daemon=True).start()

    def _is_directory_deleted(self) -> bool:
        with suppress(OSError):
            is_same_lock = os.path.samestat(os.fstat(self._lock_fd), os.stat(self.lock.path))
            return not (is_same_lock and os.path.isdir(self._data_directory))
        return True

    def _reject_directory_creation(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "os.mkdir" and self._is_directory_deleted():
            raise FileNotFoundError(f"{self.lock.path} or {self._data_directory} was deleted")


def _truncate_large_log() -> None:
    with suppress(OSError):
        if os.fstat(STDERR_FD).st_size > MAX_LOG_BYTES:
            os.ftruncate(STDERR_FD, 0)


def stop_on_demand_daemon() -> str:
    """Return a message for the user. Raise TracesError if another kind of daemon is running."""
    env = paths.get_forwarded_environment()
    if OnDemandLock(env).stop_daemon():
        return "The on-demand daemon has stopped."
    daemon = probe_daemon(paths.get_socket_paths(env, paths.get_working_directory()), [])
    if daemon is None:
        return "No daemon is running."
    if daemon.kind != "service":
        raise TracesError(
            f"The daemon was not started on demand, and is still running. "
            f"Stop it with Ctrl-C in its terminal, or with `kill {daemon.pid}`."
        )
    command = f"systemctl --user stop {paths.APP_NAME}.socket {paths.APP_NAME}.service"
    if sys.platform == "darwin":
        command = f"launchctl bootout gui/{os.getuid()}/{paths.APP_NAME}"
    raise TracesError(
        f"The daemon is an installed service, and is still running. Stop it with `{command}`, "
        "or remove it with `traces-daemon uninstall`."
    )
