"""Starts the daemon on demand, after a query that ran in this process."""

import os
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any

from traces_core.config import paths
from traces_core.config.on_demand_lock import OnDemandLock
from traces_core.config.settings import Settings
from traces_core.model.errors import TracesError
from traces_core.query.base import Query

LOG_FILE_NAME = "on-demand.log"
ENABLED_VALUES = ("1", "true", "yes", "on")
# The daemon inherits these, and the variables that locate its files.
INHERITED_VARIABLES = (
    *("PATH", "TZ", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "XDG_CACHE_HOME"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"),
    "TRACES_HOST",
)


def should_start_daemon(query: Query[Any], settings: Settings, is_default_enabled: bool) -> bool:
    """`is_default_enabled` applies if neither TRACES_AUTOSTART nor `autostart` is set."""
    return (
        _is_enabled(settings, is_default_enabled)
        and query.reads_ledger
        and not (query.is_local or query.learning_dir)
        and type(query).__name__ != "Doctor"  # importing the class would slow every query
        and settings.is_ledger_stored
        and _is_writable(settings.ledger_file)
        and _is_writable(settings.data_directory)
        and OnDemandLock(settings.caller.env).is_spawn_allowed()
        and not _is_service_installed(settings)
    )


def start_daemon(settings: Settings) -> None:
    """Spawn a detached daemon, unless another process has. A failure is not an error."""
    import subprocess

    env = settings.caller.env
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    state_directory = paths.get_state_directory(env)
    with suppress(OSError), ExitStack() as stack:
        lock_fd = OnDemandLock(env).acquire_for_spawn(_get_configuration_id(settings))
        stack.callback(os.close, lock_fd)
        for directory in (state_directory, settings.data_directory):
            os.makedirs(directory, mode=0o700, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOFOLLOW
        log_fd = os.open(f"{state_directory}/{LOG_FILE_NAME}", flags, 0o600)
        stack.callback(os.close, log_fd)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "traces_daemon", "--on-demand", str(lock_fd)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log_fd,
            pass_fds=[lock_fd],
            cwd="/",
            env=inherited | settings.caller.resolve_path_variables(),
            start_new_session=True,
            umask=0o077,
        )
        threading.Thread(target=process.wait, daemon=True).start()  # reaps it in a long process


def stop_conflicting_daemon(settings: Settings, should_wait: bool = True) -> None:
    """Stop an on-demand daemon that locks the ledger to another learning directory or filter."""
    lock = OnDemandLock(settings.caller.env)
    if not (settings.is_ledger_stored and lock.is_daemon_running()):
        return
    daemon_id, own_id = "".join(lock.read_lines()[:1]), _get_configuration_id(settings)
    if daemon_id != own_id and daemon_id.split()[:1] == own_id.split()[:1]:
        lock.add_flag("backoff")  # or two callers would replace each other's daemon at every query
        lock.add_flag("stop")
        if should_wait:
            with suppress(TracesError):  # the query then uses a copy of the ledger in memory
                lock.stop_daemon()


def is_daemon_importing(settings: Settings) -> bool:
    """Return whether a daemon is creating the ledger of `settings`, which does not exist yet."""
    lock = OnDemandLock(settings.caller.env)
    if lock.is_daemon_running():
        return lock.read_lines()[:1] == [_get_configuration_id(settings)]
    return not lock.is_spawn_allowed() and _is_other_daemon_loading(settings)


def _is_other_daemon_loading(settings: Settings) -> bool:
    from traces_core.commands.status import probe_daemon

    daemon = probe_daemon(settings.sockets, [])
    return daemon is not None and not daemon.ready


def _is_enabled(settings: Settings, is_default_enabled: bool) -> bool:
    if value := os.environ.get("TRACES_AUTOSTART"):
        return value.lower() in ENABLED_VALUES
    if settings.config.autostart is not None:
        return settings.config.autostart
    return is_default_enabled and not os.environ.get("CI")


def _get_configuration_id(settings: Settings) -> str:
    """Return the digests of the data directory, the learning directory and the session filter."""
    directories = (settings.data_directory, settings.learning_dir)
    digests = map(paths.compute_directory_digest, directories)
    return " ".join([*digests, settings.session_filter.fingerprint])


def _is_writable(path: str) -> bool:
    """Return whether `path`, or else its nearest existing ancestor, is writable."""
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK)


def _is_service_installed(settings: Settings) -> bool:
    """Check only the usual paths, because asking the service manager is slow."""
    from traces_core.config.service_files import SERVICE_UNIT, get_launch_agent_path

    env = settings.caller.env
    config_homes = (paths.get_config_home(env), f"{paths.get_home_directory(env)}/.config")
    unit_paths = [f"{directory}/systemd/user/{SERVICE_UNIT}" for directory in config_homes]
    return any(map(os.path.exists, [*unit_paths, get_launch_agent_path(env)]))
