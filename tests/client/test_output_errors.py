"""Commands whose standard output cannot be written."""

import subprocess

import pytest

from tests.helpers.log_events import build_decision


@pytest.mark.parametrize(
    "command", ["list", "completion bash", "watch --since 1000", "watch --since 1000 --json"]
)
def test_full_disk_on_stdout_prints_one_error_line(sandbox, linux, command):
    sandbox.append_events(build_decision())
    with open("/dev/full", "wb") as full_device:
        process = sandbox.spawn_process(
            "traces-client", *command.split(), stdout=full_device, stderr=subprocess.PIPE
        )
    _, stderr = process.communicate(timeout=120)
    assert stderr == b"traces-client: the output cannot be written (No space left on device).\n"
    assert process.returncode == 1
