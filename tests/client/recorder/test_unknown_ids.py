import json
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.helpers.exports import export_to_file, import_files, record_lines
from tests.helpers.log_events import T0, build_decision, parse_json_lines
from tests.helpers.runs import write_run

DECISION = {"type": "decision", "id": "job", "agent": "a"}
# A lookup that exceeds either limit gives no warning.
EXTEND_LOOKUP_LIMITS = """
from traces_client import known_ids
known_ids.LOOKUP_TIMEOUT_SECONDS *= 100
known_ids.ALLOWANCE_SECONDS *= 100
"""


def run_record_stdin(sandbox, *records, flags=()):
    text = "".join(json.dumps(record) + "\n" for record in records)
    return sandbox.run_command("record", "-", *flags, input=text.encode())


def run_recorder(sandbox, code):
    """Run `code` in a new process in which warnings are errors, and return its standard error."""
    program = f"import sys{EXTEND_LOOKUP_LIMITS}from traces_client.recorder import *\n{code}"
    process = sandbox.run_command("-W", "error", "-c", program, program=sys.executable)
    assert process.returncode == 0, process.stderr
    return process.stderr


def read_recorded_lines(sandbox):
    paths = sorted(sandbox.data.glob("recorded/*.jsonl"))
    return [line for path in paths for line in parse_json_lines(path.read_bytes())]


@pytest.mark.parametrize(
    "record",
    [
        {"type": "outcome", "id": "absent", "outcome": "failure"},
        {"type": "ending", "id": "absent", "status": "error"},
        {"type": "resolve", "id": "absent"},
        {"type": "resolve", "id": "job"},
    ],
)
def test_record_stdin_refuses_unknown_id_and_records_nothing(sandbox, record):
    process = run_record_stdin(sandbox, DECISION, record)
    assert (process.returncode, process.stdout) == (1, "")
    assert "Line 2: no " in process.stderr and repr(record["id"]) in process.stderr
    assert read_recorded_lines(sandbox) == []


def test_record_stdin_warns_of_failure_with_unknown_id(sandbox):
    failure = {"type": "failure", "route": "a:"}
    process = run_record_stdin(sandbox, failure, failure | {"id": "absent"})
    assert (process.returncode, process.stdout) == (0, "Recorded 2 lines.\n")
    assert process.stderr.count("Line") == process.stderr.count("Line 2: no dispatch") == 1
    assert len(sandbox.query_json("failures")["unmatched"]) == 2


def test_record_stdin_accepts_ids_from_input_transcripts_and_imports(sandbox, remote_sandbox):
    record_lines(remote_sandbox, DECISION | {"id": "remote"})
    import_files(sandbox, export_to_file(remote_sandbox))
    record_lines(sandbox, {"type": "governance", "id": "gate", "event_type": "adr"})
    ids = ("job", "remote", sandbox.create_transcript().write_agent_call())
    outcomes = [{"type": "outcome", "id": id_, "outcome": "success"} for id_ in ids]
    process = run_record_stdin(sandbox, *outcomes, DECISION, {"type": "resolve", "id": "gate"})
    assert (process.returncode, process.stderr) == (0, "")
    assert [dispatch.result for dispatch in sandbox.list_dispatches()] == ["approved"] * 3


@pytest.mark.parametrize("served_by", ["daemon", "direct"])
def test_every_record_command_uses_now_as_its_time(sandbox, served_by):
    if served_by == "daemon":
        sandbox.start_daemon()

    def run_record(*argv):
        answer = sandbox.query_json("record", *argv, "--now", T0)
        assert answer["served_by"] == served_by
        return answer["id"]

    run_record("outcome", run_record("decision", "--agent", "a", "--id", "job"), "success")
    record_lines(sandbox, DECISION | {"id": "later", "ts": T0 + 60})
    assert run_record("failure", "a:", "--reason", "slow", "--routing-relevant", "no") == "job"
    run_record("evidence", "--route", "a:")
    run_record("resolve", run_record("governance", "--event-type", "gate"))
    run_record("run", "--topic", "loop")
    run_record_stdin(sandbox, DECISION, DECISION | {"ts": T0 + 5}, flags=("--now", T0))
    offsets = [line["ts"] - T0 for line in read_recorded_lines(sandbox)]
    assert offsets == [0, 0, 60, 0, 0, 0, 0, 0, 0, 5]


@pytest.mark.parametrize("has_ledger", [False, True])
def test_recorder_warns_once_for_each_unknown_id_and_records_it(sandbox, has_ledger):
    record_lines(sandbox, DECISION)
    sandbox.create_transcript().write_agent_call()
    if has_ledger:
        sandbox.list_dispatches()
    stderr = run_recorder(
        sandbox,
        "update_evidence_route_outcome('jo', 'failure')\n"
        "update_evidence_route_outcome('jo', 'success')\n"
        "resolve_governance_event('job')\n"
        "Dispatch('a', id='unstarted').finish()",
    )
    assert stderr.count("No dispatch has the id 'jo'") == 1
    assert "No governance event has the id 'job'" in stderr
    assert "No dispatch has the id 'unstarted'" in stderr
    assert len(read_recorded_lines(sandbox)) == 5


def test_recorder_accepts_ids_from_every_source_before_the_ledger_reads_them(sandbox):
    sandbox.append_events(build_decision())
    ids = [sandbox.list_dispatches()[0].id, "run-7", "old"]
    ids.append(sandbox.create_transcript().write_agent_call())
    write_run(sandbox, "run-7")
    (sandbox.data / "recorded").mkdir(exist_ok=True)
    (sandbox.data / "recorded/2020-01.jsonl").write_text(
        json.dumps(DECISION | {"id": "old", "ts": T0})
    )
    code = f"for id_ in {ids}: update_evidence_route_outcome(id_, 'success')"
    assert run_recorder(sandbox, code) == ""
    assert [dispatch.result for dispatch in sandbox.list_dispatches()] == ["approved"] * 4


def test_recorder_needs_no_ledger_for_own_and_recent_ids(sandbox):
    record_lines(sandbox, DECISION)
    code = (
        "update_evidence_route_outcome(record_evidence_route_decision(agent='a'), 'success')\n"
        "resolve_governance_event(record_governance_event(event_type='gate'))\n"
        "update_evidence_route_outcome('job', 'success')\n"
        "assert 'sqlite3' not in sys.modules"
    )
    assert run_recorder(sandbox, code) == ""


def test_recorder_records_without_warning_while_ledger_is_locked(sandbox):
    record_lines(sandbox, DECISION)
    sandbox.list_dispatches()
    (ledger_path,) = sandbox.data.glob("ledger*.db")
    with closing(sqlite3.connect(ledger_path)) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        assert run_recorder(sandbox, "update_evidence_route_outcome('absent', 'success')") == ""
    assert read_recorded_lines(sandbox)[-1]["id"] == "absent"
