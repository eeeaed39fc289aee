"""What the service managers share: the command, its environment, and how to run their tools."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from traces_core.alerts.channels import DISPLAY_VARIABLES
from traces_core.config.otel_variables import PATH_VARIABLES, select_otel_variables
from traces_core.config.settings import Caller, Settings
from traces_core.fileio.files import describe_error
from traces_core.model.errors import TracesError

T = TypeVar("T")

# -P keeps the working directory off the import path.
DAEMON_COMMAND = (sys.executable, "-P", "-m", "traces_daemon")
FOREGROUND_HINT = "Run `traces-daemon` in the foreground instead, or under your own supervisor."
STEP_TIMEOUT_SECONDS = 60  # for each operation of the service manager
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
CREDENTIAL_PATH_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NETRC",
)


def wait_until(condition: Callable[[], T]) -> T:
    """Poll `condition` until it is truthy or STEP_TIMEOUT_SECONDS pass. Return its last value."""
    deadline = time.monotonic() + STEP_TIMEOUT_SECONDS
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


def build_environment(settings: Settings) -> dict[str, str]:
    """Return the variables to store in the service file. A service inherits none from the shell."""
    caller = settings.caller
    variables = caller.env | _read_variables(CREDENTIAL_PATH_VARIABLES)
    environment = Caller(caller.cwd, variables).resolve_path_variables()
    environment["CLAUDE_LEARNING_DIR"] = settings.learning_dir
    if settings.is_ephemeral:  # `--learning-dir` also overrides Claude Code's settings
        environment["TRACES_LEARNING_DIR"] = settings.learning_dir
    environment["TRACES_SOCKET"] = settings.sockets[0]
    # A service can start before the desktop has exported its display to the service manager.
    environment |= _read_variables(["PATH", "TRACES_HOST", *DISPLAY_VARIABLES])
    environment |= _read_variables([*PROXY_VARIABLES, *map(str.upper, PROXY_VARIABLES)])
    for name, value in select_otel_variables(os.environ, settings.config.otlp.endpoint).items():
        environment[name] = caller.resolve_path(value) if name in PATH_VARIABLES else value
    return environment


def _read_variables(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def run_command(*argv: str) -> None:
    try:
        process = subprocess.run(
            argv, capture_output=True, errors="replace", timeout=STEP_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TracesError(
            f"{argv[0]} cannot be run ({describe_error(error)}). {FOREGROUND_HINT}"
        ) from None
    if process.returncode:
        stderr = " ".join(process.stderr.split())
        raise TracesError(f"`{' '.join(argv)}` failed ({stderr}). {FOREGROUND_HINT}")
