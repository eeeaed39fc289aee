"""The SQL examples in docs/ledger.md run in the `sqlite3` shell."""

import json
import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs/ledger.md").read_text()
COST_BY_AGENT, FAILURES_BY_WEEK, DISPATCH_TREE = re.findall(r"```sql\n(.*?)```", MANUAL, re.S)


@pytest.fixture
def run_sql(sandbox, find_program):
    """Write a planner with a nested, priced worker and a failed reviewer. Return a SQL runner."""
    session = sandbox.create_transcript()
    planner_call = session.write_agent_call("planner")
    planner = session.create_subagent("planner-id")
    worker_call = planner.write_agent_call("worker")
    planner.create_subagent("worker-id").write_assistant("Done.", tokens=(1000, 100, 0, 0))
    planner.write_completion(worker_call, agent="worker-id")
    session.write_completion(planner_call, agent="planner-id")
    session.write_tool_result(session.write_agent_call("reviewer"), "It crashed.", error=True)
    assert sandbox.query_json("list")["total"] == 3
    ledger_path, shell = sandbox.query_json("status")["ledger"], find_program("sqlite3")

    def run_sql(sql):
        process = sandbox.run_command(
            "-readonly", "-json", ledger_path, input=sql.encode(), program=shell
        )
        assert process.stderr == ""
        return json.loads(process.stdout)

    return run_sql


def test_cost_by_agent(run_sql):
    assert run_sql(COST_BY_AGENT)[0] == {
        "agent": "worker",
        "dispatches": 1,
        "cost_usd": pytest.approx(0.0045),
    }


def test_failures_by_week(run_sql):
    assert run_sql(FAILURES_BY_WEEK) == [{"week": "2026-05-25", "failed": 1, "dispatches": 3}]


def test_dispatch_tree(run_sql):
    assert [row["agent"] for row in run_sql(DISPATCH_TREE)] == ["planner", "  worker", "reviewer"]


def test_view_applies_expiry_and_names_the_profile(sandbox, run_sql):
    session = sandbox.create_transcript("abandoned")
    session.write_launch(session.write_agent_call("sleeper"), agent="sleeper-id")
    assert sandbox.query_json("why", "sleeper")["dispatch"]["result"] == "unknown"
    rows = run_sql("SELECT result, profile FROM current_dispatches WHERE agent = 'sleeper'")
    assert rows == [{"result": "unknown", "profile": str(sandbox.projects.parent)}]
