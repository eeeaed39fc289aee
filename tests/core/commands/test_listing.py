import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import (
    ABSENT,
    DAY_SECONDS,
    T0,
    build_decision,
    build_outcome,
    build_report,
)

NOW = ("--now", T0 + 2 * DAY_SECONDS)


@pytest.fixture
def listing_sandbox(sandbox):
    """A listing_sandbox whose log has four decisions in two sessions."""
    sandbox.append_events(
        build_decision(0, "go:review", "old"),
        build_decision(2 * DAY_SECONDS - 90, "go:plan", "new"),
        build_decision(2 * DAY_SECONDS - 99, "rust:plan", "new"),
        build_outcome(2 * DAY_SECONDS - 80, "go:plan", "new", "rejection"),
        build_decision(2 * DAY_SECONDS - 70, "go:review", "new"),
    )
    return sandbox


@pytest.mark.parametrize(
    ("argv", "expected_lines"),
    [
        (["list"], [5, 2, 3, 1]),
        (["timeline"], [3, 2, 5]),
        (["timeline", "--session", "o"], [1]),
        (["pending"], [5]),
        (["stale"], [3, 1]),
        (["list", "--state", "Never-Finalized", "--agent", "GO"], [1]),
        (["list", "--outcome", "failure"], [2]),
        (["list", "--skill", "plan", "--session", "n"], [2, 3]),
        (["list", "--search", "US"], [3]),
        (["list", "--since", "1d"], [5, 2, 3]),
        (["list", "--until", "2026-05-28"], [1]),
        (["list", "--agent", "cobol"], []),
    ],
)
def test_list_commands_filter_and_order_dispatches(listing_sandbox, argv, expected_lines):
    env = {"TZ": "UTC"}
    answer = listing_sandbox.query_json(*argv, *NOW, env=env)
    assert ([dispatch["line"] for dispatch in answer["dispatches"]], answer["total"]) == (
        expected_lines,
        len(expected_lines),
    )
    assert listing_sandbox.run_command(*argv, *NOW, env=env).returncode == (
        0 if expected_lines else 1
    )


def test_list_limit_does_not_change_total(listing_sandbox):
    answer = listing_sandbox.query_json("list", "--limit", "1")
    assert (len(answer["dispatches"]), answer["total"]) == (1, 4)


def test_failures_combines_log_reports_and_database(sandbox):
    events = [build_decision(600 * index, f"a{index}:") for index in range(5)]
    sandbox.append_events(
        events[0],
        build_outcome(9, "a0:", reason="rejection"),
        *events[1:],
        build_report(4000, "a1:"),
    )
    db.execute_sql(sandbox.database, db.SCHEMA)
    columns = [
        {},
        {},
        {"failure": 1},
        {"outcome_basis": "route_fit:wrong-skill"},
        {"outcome": "failure"},
    ]
    rows = (
        db.build_decision_row(event, **overrides)
        for event, overrides in zip(events, columns, strict=True)
    )
    db.insert_rows(sandbox.database, "evidence_route_decisions", *rows)
    failures = sandbox.query_json("failures")["dispatches"]
    assert [dispatch["key"] for dispatch in failures] == ["a3:", "a2:", "a1:", "a0:"]
    assert sandbox.query_json("failures", "--limit", "1")["more"]
    assert [
        dispatch["key"]
        for dispatch in sandbox.query_json("failures", "--search", "A2")["dispatches"]
    ] == ["a2:"]


def test_check_passes_log_with_old_and_new_event_shapes(sandbox):
    sandbox.append_events(
        build_decision(model=ABSENT, novel=1),
        build_outcome(9, outcome="sublime"),
        build_outcome(99),
        b'{"type":"x"}\n',
    )
    answer = sandbox.query_json("check")
    assert (answer["decisions"], answer["outcomes"], answer["malformed_lines"]) == (1, 2, [])
    assert [line["line"] for line in answer["orphans"]] == [3]
    assert len(answer["novelties"]) == 3
    assert sandbox.run_command("check").returncode == 0


@pytest.mark.parametrize(
    ("invalid_line", "expected_text"),
    [
        (b"{truncated\n", "line 2: not one whole JSON object"),
        (build_decision(agent=ABSENT), "line 2: missing field `agent`"),
        (
            build_decision(health_at_decision="high"),
            "line 2: unreadable field `health_at_decision`",
        ),
    ],
)
def test_check_reports_each_fault_with_line_number(sandbox, invalid_line, expected_text):
    sandbox.append_events(build_decision(), invalid_line)
    process = sandbox.run_command("check")
    assert process.returncode == 1
    assert expected_text in process.stdout


@pytest.mark.parametrize("command", ["list", "report"])
def test_empty_period_names_latest_earlier_dispatch(sandbox, command):
    sandbox.append_events(build_decision(0, "go:review", "old"))
    answer = sandbox.query_json(command, "--since", "1d", *NOW, env={"TZ": "UTC"})
    assert answer["notes"][0].endswith("before that period was at 2026-05-28 20:26.")


def test_list_suggests_similar_agent_name(listing_sandbox):
    assert "Similar names: rust." in listing_sandbox.query_json("list", "--agent", "rsut")["notes"]
