"""The service as a systemd user unit with a socket."""

import os
import re
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from string import Template

from traces_core.config import paths
from traces_core.config.service_files import (
    SERVICE_UNIT,
    get_unit_directory,
    quote_unit_word,
)
from traces_core.config.settings import Settings
from traces_core.model.errors import TracesError
from traces_daemon.service.base import (
    DAEMON_COMMAND,
    build_environment,
    run_command,
)

UNIT_NAMES = (f"{paths.APP_NAME}.socket", SERVICE_UNIT)


class SystemdManager:
    log_location = f"`journalctl --user -u {paths.APP_NAME}`"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unit_directory = Path(get_unit_directory(settings.caller.env))

    def list_paths(self) -> list[Path]:
        """Return the unit paths, including version 0.1's under the shell's XDG_CONFIG_HOME."""
        legacy_directory = Path(paths.get_config_home(self._settings.caller.env), "systemd/user")
        directories = {self._unit_directory, legacy_directory}
        return [directory / unit_name for directory in directories for unit_name in UNIT_NAMES]

    def render_files(self) -> dict[Path, bytes]:
        socket_path = self._settings.sockets[0]
        if not _is_utf8(socket_path) or re.search(r"[\0-\x1f]|[\s\\]$", socket_path):
            raise TracesError(
                f"systemd cannot listen at {socket_path}. Set TRACES_SOCKET to a UTF-8 path "
                "without control characters, trailing whitespace or a trailing backslash."
            )
        environment = build_environment(self._settings)
        assignments = [f"{name}={value}" for name, value in environment.items()]
        command = _build_systemd_command(assignments)
        substitutions = {
            "command": " ".join(quote_unit_word(word, is_command=True) for word in command),
            "environment": " \\\n  ".join(map(quote_unit_word, filter(_is_utf8, assignments))),
            "socket": os.fsencode(socket_path).decode().replace("%", "%%"),
        }
        contents = {}
        for unit_name in UNIT_NAMES:
            template = Template((files("traces_systemd") / unit_name).read_text("utf-8"))
            contents[self._unit_directory / unit_name] = template.substitute(substitutions).encode()
        return contents

    def check_available(self) -> None:
        self._reload_units()

    def start_service(self) -> None:
        self._reload_units()
        run_command("systemctl", "--user", "enable", "--now", *UNIT_NAMES)

    def stop_service(self) -> None:
        for action in ("stop", "disable"):
            with suppress(TracesError):  # the units may not be installed
                run_command("systemctl", "--user", action, *UNIT_NAMES)

    def finish_uninstall(self) -> None:
        with suppress(TracesError):
            self._reload_units()

    def _reload_units(self) -> None:
        run_command("systemctl", "--user", "daemon-reload")


def _build_systemd_command(assignments: list[str]) -> list[str]:
    """Return the argv of ExecStart, which also sets those `assignments` that are not UTF-8.

    systemd accepts any bytes in an argument, but not in a program path or a variable.
    """
    command = list(DAEMON_COMMAND)
    if not re.fullmatch(r"[\w/.+@ -]+", command[0], re.ASCII):
        command = ["/bin/sh", "-c", 'exec "$0" "$@"', *command]
    non_utf8_assignments = [assignment for assignment in assignments if not _is_utf8(assignment)]
    if non_utf8_assignments:
        command = ["/usr/bin/env", *non_utf8_assignments, *command]
    return command


def _is_utf8(text: str) -> bool:
    data = os.fsencode(text)
    return data.decode(errors="ignore").encode() == data
