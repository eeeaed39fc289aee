"""Runs the `traces-daemon` and `traces-client` that are installed for the current interpreter."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from tests.producers.polling import TIMEOUT_SECONDS, wait_until
from traces_client.api import Caller, Client, Show

BIN_DIRECTORY = Path(sys.executable).parent
CLOCK_OFFSET_SECONDS = 900  # `never-delivered` is reported 10 minutes after the ending
DAEMON_LOG_FILE_NAME = "daemon.log"
DAEMON_ANSWERS_FILE_NAME = "daemon-answers.json"


def query_client(
    environment: Mapping[str, str], *arguments: str, served_by: str | None = None
) -> dict[str, Any]:
    """Return the JSON answer. `served_by` detects the client's silent fallback from a daemon."""
    command = [BIN_DIRECTORY / "traces-client", *arguments, "--json"]
    process = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    if not process.stdout:
        raise RuntimeError(f"{arguments} exited with {process.returncode}: {process.stderr}")
    answer = json.loads(process.stdout)
    if served_by and answer["served_by"] != served_by:
        raise RuntimeError(f"{arguments}: served_by is {answer['served_by']}, expected {served_by}")
    return answer


def list_dispatches(environment: Mapping[str, str], served_by: str) -> list[dict[str, Any]]:
    """Return every dispatch, followed by every use of a skill, each with its answer of `show`."""
    arguments = ["list", "--limit", "0", "--now", str(time.time() + CLOCK_OFFSET_SECONDS)]
    dispatches = []
    for flags in ([], ["--kind", "skill"]):
        answer = query_client(environment, *arguments, *flags, served_by=served_by)
        dispatches += answer["dispatches"]
    with Client(caller=Caller(os.getcwd(), dict(environment))) as client:
        for dispatch in dispatches:
            dispatch["show"] = msgspec.to_builtins(client.ask(Show(id=dispatch["id"])))
    return dispatches


@contextmanager
def record_daemon(output_directory: Path) -> Iterator[None]:
    """Run a daemon for the current HOME during the block, then save its answers and its log."""
    log_path = output_directory / DAEMON_LOG_FILE_NAME
    with (
        log_path.open("wb") as log,
        subprocess.Popen([BIN_DIRECTORY / "traces-daemon"], stderr=log) as daemon,
    ):

        def is_ready() -> bool:
            if daemon.poll() is not None:
                raise RuntimeError(f"traces-daemon exited: {log_path.read_text()}")
            status = query_client(os.environ, "status")["daemon"]
            return bool(status and status["ready"])

        try:
            wait_until(is_ready, lambda: f"traces-daemon is not ready: {log_path.read_text()}")
            yield
            answers = {
                "dispatches": list_dispatches(os.environ, served_by="daemon"),
                "alerts": query_client(os.environ, "alerts", "--all", served_by="daemon")["alerts"],
                "cost": query_client(os.environ, "cost", "--by", "session", served_by="daemon"),
                "check": query_client(os.environ, "check"),
            }
            (output_directory / DAEMON_ANSWERS_FILE_NAME).write_text(json.dumps(answers))
        finally:
            daemon.terminate()
