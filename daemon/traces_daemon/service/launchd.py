"""The service as a launchd agent."""

import os
import plistlib
from contextlib import suppress
from pathlib import Path

from traces_core.config import paths
from traces_core.config.service_files import (
    get_launch_agent_path,
)
from traces_core.config.settings import Settings
from traces_core.model.errors import TracesError
from traces_daemon.service.base import (
    DAEMON_COMMAND,
    STEP_TIMEOUT_SECONDS,
    build_environment,
    run_command,
    wait_until,
)


class LaunchdManager:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._plist_path = Path(get_launch_agent_path(settings.caller.env))
        self._domain = f"gui/{os.getuid()}"
        self._service_target = f"{self._domain}/{paths.APP_NAME}"
        home_directory = paths.get_home_directory(settings.caller.env)
        self.log_location = f"{home_directory}/Library/Logs/{paths.APP_NAME}.log"

    def list_paths(self) -> list[Path]:
        return [self._plist_path]

    def render_files(self) -> dict[Path, bytes]:
        plist = {
            "Label": paths.APP_NAME,
            "ProgramArguments": list(DAEMON_COMMAND),
            "EnvironmentVariables": build_environment(self._settings),
            "RunAtLoad": True,
            "KeepAlive": True,
            "StandardErrorPath": self.log_location,
            "Umask": 0o077,
        }
        try:
            return {self._plist_path: plistlib.dumps(plist)}
        except ValueError:  # XML cannot represent a control character
            return {self._plist_path: plistlib.dumps(plist, fmt=plistlib.FMT_BINARY)}

    def check_available(self) -> None:
        run_command("launchctl", "print", self._domain)

    def start_service(self) -> None:
        run_command("launchctl", "bootstrap", self._domain, str(self._plist_path))

    def stop_service(self) -> None:
        with suppress(TracesError):
            run_command("launchctl", "bootout", self._service_target)
        # `bootout` returns before the job is unloaded, and `bootstrap` fails until it is.
        if not wait_until(self._is_unloaded):
            raise TracesError(
                f"launchd has not stopped the service in {STEP_TIMEOUT_SECONDS} s. Try again."
            )

    def finish_uninstall(self) -> None:
        """Do nothing: `stop_service` has already unloaded the job."""

    def _is_unloaded(self) -> bool:
        try:
            run_command("launchctl", "print", self._service_target)
        except TracesError:
            return True
        return False
