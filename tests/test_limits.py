"""Input far past each stated limit, under a cap on memory and on processor time."""

import gzip
import json
import os
import resource
import subprocess

import pytest

from tests.helpers import learning_db as db
from tests.helpers.exports import record_lines
from tests.helpers.log_events import build_decision
from tests.helpers.runs import write_run

MEMORY_LIMIT_BYTES = 400 << 20
CPU_LIMIT_SECONDS = 20
STACK_LIMIT_BYTES = 2 << 20  # Python 3.14 recurses in C for as long as the stack lasts
LONG_LINE_BYTES = 600 << 20
DEEPLY_NESTED_JSON = b"[" * 200_000 + b"]" * 200_000

pytestmark = pytest.mark.usefixtures("linux")


def run_with_limits(sandbox, *argv, stdin=subprocess.DEVNULL):
    """Run the client under the resource limits, and return its stdout and stderr combined."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_LIMIT_BYTES, STACK_LIMIT_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS, CPU_LIMIT_SECONDS))

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": stdin}
    process = sandbox.spawn_process("traces-client", *argv, preexec_fn=set_limits, **streams)
    output = process.communicate()[0].decode()
    assert (process.returncode in (0, 1, 2), "Traceback" in output) == (True, False), output[-999:]
    return output


def append_oversized_line(path, prefix, excess):
    """Append a line that begins with `prefix` and is too "deep" or too "long", as `excess` says."""
    with path.open("r+b" if path.exists() else "wb") as file:
        file.seek(0, os.SEEK_END)
        file.write(prefix)
        if excess == "deep":
            file.write(DEEPLY_NESTED_JSON)
        else:
            file.seek(LONG_LINE_BYTES, os.SEEK_CUR)  # a sparse region uses no disk space
        file.write(b"}\n")


@pytest.mark.parametrize("excess", ["long", "deep"])
def test_oversized_line_or_file_does_not_affect_other_records(sandbox, excess):
    transcript = sandbox.create_transcript()

    def write_dispatches(name):
        sandbox.append_events(build_decision(key=f"{name}:", session=name))
        transcript.write_agent_call(name)
        record_lines(sandbox, {"type": "decision", "agent": name})
        return write_run(sandbox, name)

    run_path = write_dispatches("before")
    append_oversized_line(sandbox.log, b'{"type":"decision","ts":1,"x":', excess)
    append_oversized_line(transcript.path, b'{"type":"user","x":', excess)
    append_oversized_line(next(sandbox.data.glob("recorded/*")), b'{"route_traces":1,"x":', excess)
    (metadata_path := transcript.path.with_suffix("") / "subagents/agent-a.meta.json").parent.mkdir(
        parents=True
    )
    append_oversized_line(metadata_path, b'{"x":', excess)
    append_oversized_line(run_path.parent.with_name("run.json"), b'{"routing":', excess)
    write_dispatches("after")
    # The total includes the corrupt run, which is listed as unreadable.
    assert json.loads(run_with_limits(sandbox, "list", "--json"))["total"] == 9
    output = run_with_limits(sandbox, "check")
    for name in (sandbox.log.name, transcript.path.name, "run.json", "recorder"):
        assert name in output


@pytest.mark.parametrize("excess", ["long", "deep"])
def test_oversized_argument_file_or_stdin_is_rejected_with_its_limit(sandbox, excess):
    (bad_path := sandbox.home / "bad").write_text('{"type":"start","route_traces_export":1}\n')
    append_oversized_line(bad_path, b'{"x":', excess)
    expected_message = "MiB" if excess == "long" else "nested"
    assert expected_message in run_with_limits(sandbox, "import", "bad")
    bad_path.unlink()
    append_oversized_line(bad_path, b'{"routing":', excess)
    for command in ("record -", "record decision --agent a --routing -", "why --run -"):
        with bad_path.open("rb") as stdin:
            assert expected_message in run_with_limits(sandbox, *command.split(), stdin=stdin), (
                command
            )
    sandbox.config.unlink()
    append_oversized_line(sandbox.config, b"x = ", excess)
    assert expected_message in run_with_limits(sandbox, "why")


def test_archive_with_thousandfold_expansion_is_rejected(sandbox):
    sandbox.append_events(build_decision())
    archive = gzip.compress(b"x\n" * (1 << 23)) * 100
    (sandbox.learning / "route-events.jsonl.1.gz").write_bytes(archive)
    answer = json.loads(run_with_limits(sandbox, "list", "--json"))
    assert (answer["total"], "expands over 200 times" in "".join(answer["notes"])) == (1, True)


def test_oversized_database_cell_does_not_affect_other_rows(sandbox):
    db.execute_sql(sandbox.database, db.SCHEMA)
    rows = (db.build_decision_row(build_decision(index, f"a{index}:")) for index in range(2))
    db.insert_rows(sandbox.database, "evidence_route_decisions", *rows)
    assignment = "request_snippet = hex(zeroblob(40e6))"
    db.execute_sql(
        sandbox.database, f"UPDATE evidence_route_decisions SET {assignment} WHERE id = 1"
    )
    output = run_with_limits(sandbox, "list", "--json")
    assert (json.loads(output)["total"], len(output) < 200_000) == (2, True)
