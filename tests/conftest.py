"""Shared fixtures. Every test runs with a temporary HOME, so none can touch the user's files."""

import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from examples.sandbox import Sandbox, wait_until
from examples.transcript import TranscriptBuilder
from tests.helpers.log_events import T0, encode_events, parse_json_lines
from traces_client.api import Client, List
from traces_core.config.settings import Caller

SHARED = Path(__file__).parents[2] / "shared"
REAL_ENV = dict(os.environ)
HOST_VARIABLE_PREFIXES = (
    "CLAUDE",
    "CODEX_",
    "OPENCODE",
    "XDG_",
    "TRACES_",
    "CYBERINE",
    "OTEL_",
    "DBUS",
    "WAYLAND",
)

COMMON_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=100, **COMMON_SETTINGS)
settings.register_profile("long", max_examples=5000, **COMMON_SETTINGS)
settings.load_profile("quick")

MOVABLE_CLOCK = """
import os, time
real_time, link = time.time, os.environ["HOME"] + "/clock"
time.time = lambda: real_time() + (float(os.readlink(link)) if os.path.islink(link) else 0)
"""


class SandboxFixture(Sandbox):
    def __init__(self, home_directory):
        super().__init__(home_directory)
        self.env["PATH"] = f"{self.home}/bin:{self.env['PATH']}"

    def append_events(self, *events):
        with self.log.open("ab") as log:
            log.write(encode_events(*events))

    def create_transcript(self, session="s1", at=T0, **options):
        return TranscriptBuilder(self.projects, at, session, **options)

    def find_files_containing(self, text):
        """Return the names of the data and state files that contain `text`."""
        needle = text.encode()
        return [path.name for path, data in self.read_stored_files().items() if needle in data]

    def read_stored_files(self):
        """Return the contents of the data and state files, by path."""
        while True:
            with suppress(FileNotFoundError):  # A daemon renamed or deleted a listed file.
                paths = [*self.data.rglob("*"), *self.state.rglob("*")]
                return {path: path.read_bytes() for path in paths if path.is_file()}

    def execute_query(self, query):
        """Return the typed answer to `query` from a new client that does not use the daemon."""
        with Client(daemon=False, caller=Caller(str(self.home), self.env)) as client:
            return client.ask(query)

    def list_dispatches(self, **filters):
        """Return every dispatch that matches `filters`, oldest first."""
        return self.execute_query(List(limit=0, **filters)).dispatches[::-1]

    def create_script(self, name, text):
        """Create the shell script `name` with the body `text`, first on the sandbox's PATH."""
        path = self.home / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def start_daemon_with(self, code, **options):
        """Start a daemon that first runs the Python source `code`, e.g. to shorten a timeout."""
        program = f"{code}\nfrom traces_daemon.main import main\nmain()"
        return self.start_daemon(sys.executable, "-c", program, **options)

    def extend_hook_timeouts(self, *names):
        """Multiply each of the constants `names` in `traces_client.hooks` by 100.

        This applies to every process that is started later, however it is launched.
        """
        statements = "".join(f"hooks.{name} *= 100\n" for name in names)
        (directory := self.home / "site").mkdir()
        (directory / "sitecustomize.py").write_text(
            f"from traces_client import hooks\n{statements}"
        )
        self.env["PYTHONPATH"] = str(directory)

    def move_clock(self, seconds):
        """Set the clock offset of a daemon started with MOVABLE_CLOCK to `seconds`."""
        (self.home / "next").symlink_to(str(seconds))
        (self.home / "next").replace(self.home / "clock")

    def write_config(self, text="", tick=0.05):
        temporary_path = self.config.with_suffix(".new")
        notify_section = "" if "[notify]" in text else "\n[notify]\ndesktop = false"
        temporary_path.write_text(f"tick_seconds = {tick}\n{text}{notify_section}")
        temporary_path.replace(self.config)

    def list_log_entries(self, event, **fields):
        """Return the daemon's log entries of type `event` that contain `fields`."""
        entries = parse_json_lines(self.daemon_log.read_bytes())
        return [entry for entry in entries if (fields | {"event": event}).items() <= entry.items()]

    def connect_socket(self):
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(str(self.socket))
        peer.settimeout(30)
        return peer

    def start_watch(self, *argv):
        """Start `watch` and wait for its first line. Return a function that lists its changes."""
        path = self.home / f"watch-{len(self._processes)}.jsonl"
        with path.open("wb") as output_file:
            self.spawn_process(
                "traces-client", "watch", "--json", "--since", "1000", *argv, stdout=output_file
            )
        wait_until(path.read_bytes)

        def list_changes(*types):
            changes = parse_json_lines(path.read_bytes())
            return [change for change in changes if change["type"] in types]

        return list_changes


@pytest.fixture(autouse=True)
def sandbox(monkeypatch):
    with SandboxFixture.create_temporary() as sandbox:
        for name in list(os.environ):
            if name.startswith(HOST_VARIABLE_PREFIXES) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        for name in ("DISPLAY", "TZ", "COLUMNS", "NO_COLOR"):
            monkeypatch.delenv(name, raising=False)
        for name, value in sandbox.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(sandbox.home)
        sandbox.config.write_text("[notify]\ndesktop = false\n")
        yield sandbox
        if sandbox.daemon_log.exists():  # a bug in the daemon is hidden by the client's fallback
            tracebacks = [
                line for line in sandbox.daemon_log.read_text().splitlines() if '"at": [' in line
            ]
            assert not tracebacks


@pytest.fixture
def remote_sandbox():
    """A second sandbox, which represents another machine."""
    with SandboxFixture.create_temporary() as sandbox:
        sandbox.config.write_text("[notify]\ndesktop = false\n")
        yield sandbox


def require_condition(is_met, requirement):
    """Skip the test unless `is_met` is true. In CI, fail it instead."""
    if is_met:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"needs {requirement}")
    pytest.skip(f"needs {requirement}")


@pytest.fixture
def linux():
    require_condition(sys.platform == "linux", "Linux")


@pytest.fixture
def find_program():
    """A function that returns the path of an executable, and skips the test if it is missing."""

    def find_program(name):
        require_condition(path := shutil.which(name), f"the program {name}")
        return path

    return find_program


@pytest.fixture
def shared_directory():
    require_condition((SHARED / "captures").is_dir(), "the captures and tools in ../shared")
    return SHARED


@pytest.fixture
def capture(sandbox, shared_directory):
    """Copy the captured output of the real hooks into the sandbox, and return its directory."""
    capture_directory = shared_directory / "captures/real-hooks"
    for name in ("route-events.jsonl", "learning.db"):
        shutil.copyfile(capture_directory / name, sandbox.learning / name)
    return capture_directory


@pytest.fixture
def real_env():
    """The environment variables that pip needs to reach a package registry."""
    pip_variables = {name: REAL_ENV[name] for name in REAL_ENV if name.startswith(("PIP_", "SSL_"))}
    home_directory = Path(REAL_ENV.get("XDG_CONFIG_HOME") or f"{REAL_ENV.get('HOME')}/.config")
    pip_config = home_directory / "pip/pip.conf"
    proxies = {name: REAL_ENV[name] for name in REAL_ENV if name.lower().endswith("_proxy")}
    return (
        ({"PIP_CONFIG_FILE": str(pip_config)} if pip_config.exists() else {})
        | proxies
        | pip_variables
    )
