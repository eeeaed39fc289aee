"""A temporary home with its own log, socket and daemon, for the demo, tests and benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from traces_core.commands.status import probe_daemon
from traces_core.config.on_demand_lock import OnDemandLock

BIN = Path(sys.executable).parent
INHERITED_VARIABLES = ("LANG", "LC_ALL", "LD_LIBRARY_PATH")


def wait_until(condition, seconds=60):
    """Poll `condition` and return its first true value. Raise TimeoutError after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition {condition} is still false after {seconds} s")
        time.sleep(0.005)
    return value


class Sandbox:
    def __init__(self, home):
        self.home = Path(home)
        self.learning = self.home / "learning"
        self.log = self.learning / "route-events.jsonl"
        self.database = self.learning / "learning.db"
        self.projects = self.home / "claude/projects"
        self.config = self.home / "config/route-traces/config.toml"
        self.data = self.home / "data/route-traces"
        self.state = self.home / "state/route-traces"
        self.socket = self.home / "run/route-traces/daemon.sock"
        self.daemon_log = self.home / "daemon.log"
        self.env = {
            name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ
        } | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "XDG_CACHE_HOME": str(self.home / "cache"),
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "XDG_DATA_HOME": str(self.home / "data"),
            "XDG_STATE_HOME": str(self.home / "state"),
            "XDG_RUNTIME_DIR": str(self.home / "run"),
            "CLAUDE_CONFIG_DIR": str(self.home / "claude"),
            "CLAUDE_LEARNING_DIR": str(self.learning),
            "CLAUDE_ROUTING_STATE_DIR": str(self.home / "queues"),
            "TRACES_AUTOSTART": "0",
            "TRACES_MANAGED_SETTINGS_DIR": str(self.home / "managed"),
        }
        for directory in (
            self.learning,
            self.config.parent,
            self.home / "run",
            self.home / "queues",
        ):
            directory.mkdir(parents=True, mode=0o700)
        self._processes = []

    @classmethod
    @contextmanager
    def create_temporary(cls):
        # The default temporary directory on macOS is too long for a Unix socket path.
        # A child of a killed daemon, such as a notifier, can create a file during the cleanup.
        directory = tempfile.TemporaryDirectory(prefix="rt", dir="/tmp", ignore_cleanup_errors=True)
        with ExitStack() as stack:
            home = stack.enter_context(directory)
            yield stack.enter_context(closing(cls(os.path.realpath(home))))

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        OnDemandLock(self.env).stop_daemon()

    def run_command(self, *argv, env=None, input=b"", program="traces-client"):
        """Run `program` with `argv`, and return the completed process with its output decoded."""
        process = subprocess.run(
            [program, *map(str, argv)],
            env=self.env | (env or {}),
            cwd=self.home,
            input=input,
            capture_output=True,
            timeout=120,
        )
        process.stdout, process.stderr = process.stdout.decode(), process.stderr.decode()
        return process

    def query_json(self, *argv, **options):
        process = self.run_command(*argv, "--json", **options)
        assert process.stdout, process.stderr
        return json.loads(process.stdout)

    def spawn_process(self, *argv, env=None, **options):
        """Start a process that is killed when the sandbox closes."""
        options = {"stdin": subprocess.DEVNULL, "cwd": self.home} | options
        process = subprocess.Popen(list(map(str, argv)), env=self.env | (env or {}), **options)
        self._processes.append(process)
        return process

    def start_daemon(self, *command, wait=True, **options):
        """Start `command`, by default `traces-daemon`. With `wait`, block until it is ready."""
        with self.daemon_log.open("ab") as log_file:
            daemon = self.spawn_process(
                *command or ["traces-daemon"], **{"stderr": log_file} | options
            )

        def is_ready():
            assert daemon.poll() is None, self.daemon_log.read_text()
            info = probe_daemon([str(self.socket)], [])
            return info and info.ready and info.pid == daemon.pid

        if wait:
            wait_until(is_ready)
        return daemon
