"""Every command gives a dispatch the same result, for any combination of sources."""

import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import (
    ABSENT,
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_outcome,
    build_report,
)
from tests.helpers.runs import write_run
from traces_client.api import Alerts


def insert_decision_row(sandbox, event, **columns):
    if not sandbox.database.exists():
        db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database, "evidence_route_decisions", db.build_decision_row(event, **columns)
    )


@pytest.mark.parametrize(
    ("lines", "row", "expected_result"),
    [
        ([], None, "unknown"),
        ([build_outcome(9)], None, "approved"),
        ([build_outcome(9, reason="neutral-new-topic")], None, "clean"),
        ([build_outcome(9, reason=ABSENT, outcome="success")], None, "clean"),
        ([build_outcome(9, reason="rejection")], None, "failed"),
        ([build_outcome(9), build_report(10)], None, "failed"),
        ([], {}, "clean"),
        ([build_outcome(9)], {"failure": 1}, "failed"),
        ([build_outcome(9)], {"outcome_basis": "route_fit:wrong-agent"}, "failed"),
        ([build_outcome(9)], {"outcome": "failure"}, "approved"),
    ],
)
def test_result_precedence_is_consistent_across_commands(sandbox, lines, row, expected_result):
    sandbox.append_events(build_decision(), *lines)
    if row is not None:
        insert_decision_row(sandbox, build_decision(), **row)
    assert sandbox.query_json("why")["dispatch"]["result"] == expected_result
    assert sandbox.query_json("list", "--result", expected_result)["total"] == 1
    assert sandbox.query_json("stats")["total"]["results"][expected_result] == 1
    assert sandbox.query_json("failures")["total"] == (expected_result == "failed")


def test_failure_with_unrecognized_reason_counts_and_raises_alert(sandbox):
    for index in range(12):
        sandbox.append_events(
            build_decision(60 * index), build_report(60 * index + 9, reason="timeout")
        )
    assert sandbox.query_json("stats")["total"]["failed"]["count"] == 12
    assert "route-failing" in [alert.rule for alert in sandbox.execute_query(Alerts()).alerts]


def test_unmatched_failure_report_appears_in_every_failure_view(sandbox):
    sandbox.append_events(build_decision(), build_report(9, "never:seen"))
    assert [line["key"] for line in sandbox.query_json("failures")["unmatched"]] == ["never:seen"]
    for argv in (["stats"], ["report"], ["list", "--result", "failed"]):
        assert "1 failure report with no decision" in sandbox.run_command(*argv).stdout


def test_database_only_dispatch_keeps_id_after_log_line_arrives(sandbox):
    insert_decision_row(sandbox, build_decision(), failure=1)
    database_dispatch = sandbox.query_json("why")["dispatch"]
    assert (
        database_dispatch["sources"],
        database_dispatch["line"],
        database_dispatch["result"],
    ) == (["database"], None, "failed")
    for command in ("why", "list", "failures", "stats"):
        process = sandbox.run_command(command)
        assert process.returncode == 0
        assert "no log" not in process.stdout
    sandbox.append_events(build_decision())
    merged_dispatch = sandbox.query_json("why", "--id", database_dispatch["id"])["dispatch"]
    assert (merged_dispatch["sources"], sandbox.query_json("list")["total"]) == (
        ["log", "database"],
        1,
    )


def test_commands_work_with_only_run_files(sandbox):
    write_run(sandbox)
    (run,) = sandbox.list_dispatches()
    assert (run.id, run.kind, run.state, run.agent) == ("run-1", "run", None, "alpha")
    assert sandbox.query_json("why")["routing"]["picked"] == ["alpha"]
    assert sandbox.query_json("stats", "--by", "router")["groups"][0]["name"] == "cyberine"
    assert sandbox.run_command("failures").stdout == "No recorded failure matches.\n"


def test_other_router_raises_no_marker_alert(sandbox):
    absent_fields = {"health_at_decision": ABSENT, "gate_inputs_present": ABSENT, "model": ABSENT}
    sandbox.append_events(
        *build_event_series(60), *build_event_series(9, start=60, session="other", **absent_fields)
    )
    assert sandbox.run_command("alerts", "--now", T0 + DAY_SECONDS / 2).returncode == 0


def test_report_of_past_period_lists_alerts_of_that_period(sandbox):
    legacy_events = build_event_series(3, start=60, gate_inputs_present=False)
    sandbox.append_events(
        *build_event_series(60),
        *legacy_events,
        *build_event_series(20, start=63),
        *build_event_series(3, start=9000),
        b"truncated\n",
    )
    assert "legacy-marker" in sandbox.query_json("report", "--until", T0 + DAY_SECONDS)["firing"]
    assert (
        "malformed-lines" not in sandbox.query_json("report", "--until", T0 + DAY_SECONDS)["firing"]
    )


@pytest.mark.parametrize("by", ["day", "week"])
def test_stats_period_label_is_valid_time_argument(sandbox, by):
    sandbox.append_events(*build_event_series(3), build_decision(30 * DAY_SECONDS))
    for group in sandbox.query_json("stats", "--by", by)["groups"]:
        period = ("--since", group["name"], "--until", group["name"])
        assert sandbox.query_json("list", *period)["total"] == group["dispatches"]


@pytest.mark.parametrize("command", ["why", "list", "stats", "report", "alerts", "check"])
def test_answer_notes_unreadable_sources(sandbox, command):
    sandbox.append_events(*build_event_series(3))
    sandbox.database.write_bytes(b"x" * 9999)
    sandbox.log.with_name(f"{sandbox.log.name}.1.gz").write_bytes(b"no gzip")
    text = sandbox.run_command(command).stdout
    assert text.count("so this may be incomplete") == 2
    assert "The log is valid" not in text
