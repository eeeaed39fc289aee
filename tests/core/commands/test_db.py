import json
import shutil

import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import T0, build_decision, build_outcome
from traces_core.commands import COMMANDS

ARGUMENTS = {
    "route-stats": ["--by", "errors"],
    "route-delta": ["--from", "2026-06", "--to", "2026-07"],
    "evidence-file-history": ["billing"],
    "evidence-route-context": ["database-engineer:"],
    "evidence-decide": ["database-engineer:"],
}
REPORTS = [name.split()[1] for name in COMMANDS if name.startswith("db ")]


@pytest.mark.parametrize(
    "file", ["learning.db", "older-db/learning-v6.db", "older-db/learning-v4.db"]
)
def test_db_reports_run_on_every_captured_schema_version(sandbox, capture, file):
    shutil.copyfile(capture / file, sandbox.database)
    sandbox.start_daemon()
    for report in REPORTS:
        argv = ["db", report, *ARGUMENTS.get(report, [])]
        text_process, json_process = (
            sandbox.run_command(*argv),
            sandbox.run_command(*argv, "--json"),
        )
        expected_status = 3 if report == "route-signal" else 0
        assert (text_process.returncode, text_process.stderr) == (expected_status, "")
        assert text_process.stdout.strip()
        assert isinstance(json.loads(json_process.stdout), dict | list)
    assert sandbox.query_json("db", "route-weights")
    evidence = sandbox.query_json("why", "--line", "1")["dispatch"]["evidence"]
    assert (evidence["row_id"], bool(evidence["weight"])) == (None, True)
    run_id = sandbox.query_json("why", "--line", "32")["dispatch"]["evidence"]["run_id"]
    assert bool(run_id) == ("v4" not in file)


def test_route_signal_counts_lines_that_naive_reader_splits(sandbox, capture):
    assert sandbox.query_json("db", "route-signal")["scored"] == 135


@pytest.fixture
def report_sandbox(sandbox):
    """A report_sandbox whose learning.db has weights, decisions and runs."""
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database,
        "learnings",
        db.build_weight_row("go:review", observation_count=7, success_count=1),
        db.build_weight_row("go:plan", observation_count=2),
        db.build_weight_row("trial:x", source="TEST-suite"),
        db.build_weight_row("stack-usage:lint", observation_count=4),
        db.build_weight_row("fallback-reason:invalid-agent:gopher"),
    )
    events = [build_decision(key="general-purpose:quick")] * 3 + [build_decision()] * 7
    db.insert_rows(
        sandbox.database, "evidence_route_decisions", *map(db.build_decision_row, events)
    )
    db.insert_rows(
        sandbox.database,
        "telemetry_runs",
        db.build_run_row(build_decision(), tool_errors=1),
        db.build_run_row(build_decision()),
    )
    return sandbox


def test_route_reports_exclude_bookkeeping_rows_and_count_dispatches(report_sandbox):
    assert report_sandbox.query_json("db", "route-health")["total"] == 2
    assert list(report_sandbox.query_json("db", "route-weights")) == ["go:plan", "go:review"]
    assert report_sandbox.query_json("db", "route-stats", "--by", "agent") == [
        {"name": "go", "dispatches": 9}
    ]
    errors = report_sandbox.query_json("db", "route-stats", "--by", "errors")
    assert errors == [{"name": "go:review", "errors": 1, "dispatches": 2}]


def test_fallback_band_depends_on_schema_version(report_sandbox):
    def get_fallback_band():
        health = report_sandbox.query_json("db", "route-health")
        return health["fallback_count"], health["fallback_band"], health["top2_skills"]

    assert get_fallback_band() == (3, "ALARM-HIGH", ["review", "quick"])
    db.execute_sql(report_sandbox.database, "PRAGMA user_version = 16")
    assert get_fallback_band() == (1, "OK", ["review", "quick"])


def test_db_arguments_are_not_interpreted_as_sql_or_wildcards(report_sandbox):
    db.insert_rows(
        report_sandbox.database, "evidence_events", {"target": "a_b.py"}, {"target": "axb.py"}
    )
    assert len(report_sandbox.query_json("db", "evidence-file-history", "a_b")) == 1
    assert report_sandbox.query_json("db", "evidence-recent", "--agent", "' OR 1=1 --") == []
    delta = report_sandbox.query_json("db", "route-delta", "--from", "%", "--to", "2026")
    assert (delta["from"]["runs"], delta["to"]["runs"]) == (0, 2)


def test_governance_separates_open_from_resolved_events(report_sandbox):
    resolved = db.build_governance_row(
        T0, 1, resolved_at="2026-06-01T00:00:00", resolution="dismissed"
    )
    db.insert_rows(
        report_sandbox.database, "governance_events", db.build_governance_row(T0 + 5), resolved
    )
    answer = report_sandbox.query_json("db", "governance", "--state", "open")
    assert (answer["open"], answer["resolved"]) == (1, 1)
    assert [event["ts"] for event in answer["events"]] == [T0 + 5]


def test_doctor_notes_test_rows_and_missing_verdicts(report_sandbox):
    report_sandbox.append_events(build_decision(), build_outcome(9))
    db.insert_rows(
        report_sandbox.database,
        "evidence_route_decisions",
        *[db.build_decision_row(build_decision())] * 10,
    )
    text = report_sandbox.run_command("doctor").stdout
    assert "Tests wrote 1 row" in text
    assert "No route-fit verdict" in text
