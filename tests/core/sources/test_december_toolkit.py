"""The toolkit of December 2026: workers, usage in `telemetry_runs`, and the tool `Swarm`."""

import time
from datetime import UTC, datetime

import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision

MARKER = "[do-route] agent=go skill=review"
USAGE = {"cost_usd": 0.25, "input_tokens": 100, "output_tokens": 20, "tool_calls": 7}


@pytest.fixture
def december_sandbox(sandbox):
    db.execute_sql(sandbox.database, db.SCHEMA + db.DECEMBER_MIGRATION)
    return sandbox


def record_usage(sandbox, *events, **columns):
    sandbox.append_events(*events)
    rows = (db.build_run_row(event, **USAGE | columns) for event in events)
    db.insert_rows(sandbox.database, "telemetry_runs", *rows)


def list_costs(sandbox):
    return [each.execution and each.execution.cost_usd for each in sandbox.list_dispatches()]


@pytest.mark.parametrize("is_migrated", [True, False])
def test_general_purpose_is_fallback_only_before_migration(sandbox, is_migrated):
    now = time.time()
    db.execute_sql(sandbox.database, db.SCHEMA + db.DECEMBER_MIGRATION * is_migrated)
    if is_migrated:
        migration = {"version": 19, "applied_at": db.format_utc(now - 2 * DAY_SECONDS)}
        db.insert_rows(sandbox.database, "schema_migrations", migration)
    for key, age_days in (("go:review", 15), ("general-purpose:review", 1)):
        origin = now - age_days * DAY_SECONDS
        events = [build_decision(60 * i, key, f"{key}{i}", origin=origin) for i in range(60)]
        sandbox.append_events(*events)
        rows = map(db.build_decision_row, events)
        db.insert_rows(sandbox.database, "evidence_route_decisions", *rows)
    rules = [alert["rule"] for alert in sandbox.query_json("alerts")["alerts"]]
    assert ("fallback-spike" in rules) != is_migrated
    assert ("fallback-rising" in str(sandbox.query_json("report"))) != is_migrated


def test_routing_row_fills_execution_and_subagent_row_is_not_counted(december_sandbox):
    event = build_decision()
    record_usage(december_sandbox, event, wall_clock_ms=900)
    subagent_row = db.build_run_row(event, topic="subagent", **USAGE)
    db.insert_rows(december_sandbox.database, "telemetry_runs", subagent_row)
    (dispatch,) = december_sandbox.list_dispatches()
    run = dispatch.execution
    assert (run.cost_usd, run.tokens.input, run.tool_calls, run.duration_ms) == (0.25, 100, 7, 900)
    assert "$0.25" in december_sandbox.run_command("why").stdout
    (period,) = december_sandbox.query_json("db", "route-stats", "--by", "day")
    assert period["runs"] == 1


@pytest.mark.parametrize("value", [-1, "unknown", 1e300])
def test_invalid_usage_is_ignored(december_sandbox, value):
    record_usage(december_sandbox, build_decision(), **dict.fromkeys(USAGE, value))
    assert december_sandbox.list_dispatches()[0].execution is None


def test_row_fills_only_what_transcript_lacks(december_sandbox):
    transcript = december_sandbox.create_transcript()
    call = transcript.write_agent_call("go", "Fix the importer", prompt=MARKER)
    transcript.write_completion(call, totalToolUseCount=3)
    record_usage(december_sandbox, build_decision(2), wall_clock_ms=900)
    (dispatch,) = december_sandbox.list_dispatches()
    run = dispatch.execution
    assert (run.status, run.tool_calls, run.duration_ms) == ("completed", 3, 190_000)
    assert run.cost_usd == 0.25


def test_cost_that_unmatched_call_may_include_is_omitted(december_sandbox):
    transcript = december_sandbox.create_transcript()
    call = transcript.write_agent_call("planner", "Plan it")
    transcript.create_subagent("a1").write_assistant("Done.", tokens=(1000, 1000, 0, 0))
    transcript.write_completion(call)
    record_usage(december_sandbox, build_decision(60), build_decision(3600))
    call_cost, *decision_costs = list_costs(december_sandbox)
    assert call_cost > 0
    assert decision_costs == [None, 0.25]


def test_workflow_cost_counts_once(december_sandbox):
    steps = [build_decision(0, key, request_snippet=MARKER) for key in ("go:review", "py:test")]
    record_usage(december_sandbox, *steps)
    assert list(filter(None, list_costs(december_sandbox))) == [0.25]


@pytest.mark.parametrize(
    ("arguments", "task", "kind"),
    [
        ({"description": "Fix it", "prompt": MARKER}, "Fix it", "agent"),
        ({"script": f"run(`\n{MARKER}\n`)"}, MARKER, "workflow"),
        ({"tasks": [{"prompt": f"{MARKER}\nFix it."}]}, MARKER, "workflow"),
    ],
)
def test_swarm_call_is_linked_with_decision(sandbox, arguments, task, kind):
    transcript = sandbox.create_transcript()
    transcript.write_completion(transcript.write_tool_call("Swarm", arguments))
    sandbox.append_events(build_decision(2, request_snippet=task))
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.line, dispatch.kind, dispatch.execution.status) == (1, kind, "completed")


def test_governance_event_with_utc_offset_is_related(december_sandbox):
    december_sandbox.append_events(build_decision())
    created_at = datetime.fromtimestamp(T0 + 30, UTC).isoformat()
    row = db.build_governance_row(T0, id="manual", created_at=created_at)
    db.insert_rows(december_sandbox.database, "governance_events", row)
    answer = december_sandbox.query_json("why", env={"TZ": "Asia/Tokyo"})
    assert [event["ts"] for event in answer["dispatch"]["evidence"]["governance"]] == [T0 + 30]
