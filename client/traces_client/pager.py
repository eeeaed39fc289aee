"""Shows output that is taller than the terminal in the user's pager."""

import os
import signal
import subprocess

COMMAND_NOT_RUN_STATUSES = (126, 127)  # of the shell


def run_pager(output: bytes) -> bool:
    """Return False if there is no pager to run, so that the caller prints `output` itself."""
    command = os.environ.get("PAGER", "less")
    if not command.strip() or os.environ.get("TERM") == "dumb":
        return False
    signal.signal(signal.SIGINT, lambda *_: None)  # the pager handles Ctrl-C
    environment = {"LESS": "FRX"} | dict(os.environ)  # as in git: keep colours and the screen
    process = subprocess.run(
        command, shell=True, input=output, env=environment, stderr=subprocess.DEVNULL
    )
    return process.returncode not in COMMAND_NOT_RUN_STATUSES
