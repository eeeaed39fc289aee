import json

import pytest

from examples.sandbox import wait_until
from tests.helpers.log_events import build_decision
from tests.helpers.runs import ROUTING


@pytest.fixture(params=["daemon", "direct"])
def run_record(sandbox, request):
    """A function that runs `record` with the given arguments and returns the record's id."""
    if request.param == "daemon":
        sandbox.start_daemon()

    def run_record_command(*argv, **options):
        answer = sandbox.query_json("record", *argv, **options)
        assert answer["served_by"] == request.param or options
        return answer["id"]

    return run_record_command


def test_record_stores_decision_with_snapshot_and_outcome(sandbox, run_record):
    (sandbox.home / "run.json").write_text("\ufeff" + json.dumps({"routing": ROUTING}))
    dispatch_id = run_record(
        "decision", "--agent", "alpha", "--task", "Fix it", "--routing", "run.json"
    )
    run_record("outcome", dispatch_id[:8], "SUCCESS")
    dispatch = sandbox.query_json("why")["dispatch"]
    assert (dispatch["id"], dispatch["result"], dispatch["project"]) == (
        dispatch_id,
        "approved",
        str(sandbox.home),
    )
    assert [candidate["status"] for candidate in dispatch["candidates"]] == [
        "picked",
        "considered",
        "skipped",
    ]
    assert (
        sandbox.run_command("record", "decision", "--agent", "a", "--id", "mine").stdout == "mine\n"
    )


def test_record_failure_matches_dispatch_from_any_source(sandbox, run_record):
    sandbox.append_events(build_decision())
    (sandbox.home / "why.txt").write_text("wrong agent\n")
    for route in ("Go:Review", "never:seen"):
        run_record("failure", route, "--reason-file", "why.txt", "--routing-relevant", "yes")
    answer = sandbox.query_json("failures")
    assert answer["dispatches"][0]["reports"][0]["reason"] == "wrong agent"
    assert [line["key"] for line in answer["unmatched"]] == ["never:seen"]
    assert sandbox.query_json("db", "route-weights")["go:review"]["confidence"] == 0.42
    assert (sandbox.query_json("check")["outcomes"], sandbox.run_command("alerts").returncode) == (
        0,
        0,
    )


def test_record_stores_evidence_governance_run_and_stdin_records(sandbox, run_record):
    run_record("evidence", "--route", "go:", "--target", "a.py", "--success", "no")
    run_record("resolve", run_record("governance", "--event-type", "gate", "--blocked"))
    run_record("run", "--topic", "routing", "--route", "go:", "--tool-errors", "2")
    run_record("-", input=b'\xef\xbb\xbf{"Type": "decision", "agent": "go"}\r\n\r\n')
    assert sandbox.query_json("db", "evidence-failures")[0]["target"] == "a.py"
    assert sandbox.query_json("db", "governance")["events"][0]["resolved"]
    assert sandbox.query_json("db", "route-stats", "--by", "errors") == [
        {"name": "go:", "errors": 1, "dispatches": 2}
    ]


@pytest.mark.parametrize(
    ("argv", "stdin", "expected_status", "expected_text"),
    [
        (["decision"], b"", 2, "--agent"),
        (["decision", "--agent", "a" * 201], b"", 2, "`agent`"),
        (["decision", "--agent", "a", "--routing", "-"], b"[1]", 2, "`routing`"),
        (["decision", "--agent", "a", "--routing", "absent"], b"", 2, "`routing`"),
        (["outcome", "nothing", "success"], b"", 1, "No dispatch has the id"),
        (["resolve", "nothing"], b"", 1, "No recorded governance event"),
        (["run", "--topic", "t", "--tokens", "-4"], b"", 2, "`tokens`"),
        (["-"], b'{"type":"decision","agent":"a"}\n{"type":"outcome"}', 2, "Line 2: `id`"),
        (["-"], b"[" * 99_999, 2, "Line 1"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_record_rejects_invalid_input_and_writes_nothing(
    sandbox, argv, stdin, expected_status, expected_text
):
    process = sandbox.run_command("record", *argv, input=stdin)
    assert process.returncode == expected_status
    assert process.stdout == ""
    assert expected_text in process.stderr
    assert not (sandbox.data / "recorded").exists()


def test_record_exits_zero_when_disk_is_full(sandbox):
    script = "set -e; trap '' XFSZ; ulimit -f 0; traces-client record decision --agent a --id x"
    process = sandbox.run_command("-c", script, program="sh")
    assert process.returncode == 0
    assert process.stdout == "x\n"
    assert "nothing was recorded" in process.stderr


def test_watch_reports_recorded_decision_and_outcome(sandbox):
    sandbox.write_config()
    sandbox.start_daemon()
    sandbox.run_command("record", "decision", "--agent", "a", "--id", "earlier")
    list_changes = sandbox.start_watch()
    sandbox.run_command("record", "decision", "--agent", "a", "--id", "x")
    sandbox.run_command("record", "outcome", "x", "failure")
    assert wait_until(lambda: list_changes("ended"))[0]["dispatch"]["result"] == "failed"
    assert [change["dispatch"]["id"] for change in list_changes("dispatch")] == ["earlier", "x"]


def test_db_reports_include_records_when_ledger_is_unwritable(sandbox):
    sandbox.run_command("record", "decision", "--agent", "a")
    assert sandbox.query_json("db", "evidence-decide", "a")["context"]["totals"]["decisions"] == 1
    (lock,) = sandbox.data.glob("*.lock")
    lock.unlink()
    lock.mkdir()
    sandbox.run_command("record", "decision", "--agent", "a")
    assert sandbox.query_json("db", "evidence-decide", "a")["context"]["totals"]["decisions"] == 2
