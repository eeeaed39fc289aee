"""The actions `install` and `uninstall`."""

import os
import sys
import tempfile
from pathlib import Path

from traces_core.commands.status import probe_daemon
from traces_core.config.on_demand_lock import OnDemandLock
from traces_core.config.settings import Caller, Settings
from traces_core.fileio.files import describe_error
from traces_core.model.errors import TracesError
from traces_daemon.service.base import (
    STEP_TIMEOUT_SECONDS,
    wait_until,
)
from traces_daemon.service.launchd import LaunchdManager
from traces_daemon.service.systemd import SystemdManager


def install_service(learning_dir: str | None) -> str:
    """Install and start the service for `learning_dir`, and return a message for the user."""
    settings = Settings(Caller.capture_process(), learning_dir)
    manager = _create_manager(settings)
    manager.check_available()
    contents = manager.render_files()
    manager.stop_service()
    OnDemandLock(settings.caller.env).exclude_daemons()
    if daemon := probe_daemon(settings.sockets, []):
        raise TracesError(f"A daemon is running as pid {daemon.pid}. Stop it, then install again.")
    try:
        _write_files(contents)
    except OSError as error:
        directory = next(iter(contents)).parent
        raise TracesError(
            f"{directory} cannot be written to ({describe_error(error)}). "
            "Check its free space and permissions."
        ) from None
    manager.start_service()
    daemon = wait_until(lambda: probe_daemon(settings.sockets, []))
    if not daemon:
        raise TracesError(
            f"The service is installed, but did not respond at {settings.sockets[0]} "
            f"within {STEP_TIMEOUT_SECONDS} s. See {manager.log_location}."
        )
    return f"The daemon is running as pid {daemon.pid}, and watches {daemon.learning_dir}."


def uninstall_service(learning_dir: str | None) -> str:
    """Stop and remove the service, and return a message for the user."""
    manager = _create_manager(Settings(Caller.capture_process(), learning_dir))
    installed_paths = [path for path in manager.list_paths() if path.exists()]
    if not installed_paths:
        return "The service is not installed."
    manager.stop_service()
    for path in installed_paths:
        try:
            path.unlink(missing_ok=True)  # with a symlinked directory, a file has two paths
        except OSError as error:
            raise TracesError(
                f"{path} cannot be deleted ({describe_error(error)}). Check its permissions."
            ) from None
    manager.finish_uninstall()
    return "The service is stopped and removed. Your config and alert state are kept."


def _write_files(contents: dict[Path, bytes]) -> None:
    """Write all of `contents` or none, with mode 0600: a proxy URL can contain a password."""
    temporary_paths: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, temporary_name = tempfile.mkstemp(prefix=".", dir=path.parent)
            temporary_paths[path] = Path(temporary_name)
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def _create_manager(settings: Settings) -> SystemdManager | LaunchdManager:
    return LaunchdManager(settings) if sys.platform == "darwin" else SystemdManager(settings)
