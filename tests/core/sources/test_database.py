import json
import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from examples.sandbox import wait_until
from tests.helpers import learning_db as db
from tests.helpers.log_events import T0, build_decision, build_event_series, build_outcome
from traces_client.api import Client, List, Why
from traces_core.fileio.files import get_file_stat, is_stat_stable
from traces_core.sources.toolkit.database import LearningDatabase


@pytest.fixture
def database_sandbox(sandbox):
    """A database_sandbox with an empty learning.db."""
    db.execute_sql(sandbox.database, db.SCHEMA)
    return sandbox


def test_why_shows_row_run_weight_and_nearby_governance_events(database_sandbox):
    event = build_decision(health_at_decision=0.4)
    database_sandbox.append_events(event)
    route_fit_columns = {
        "outcome": "failure",
        "outcome_basis": "route_fit:wrong-agent",
        "failure": 1,
    }
    db.insert_rows(
        database_sandbox.database,
        "evidence_route_decisions",
        db.build_decision_row(event, **route_fit_columns),
    )
    db.insert_rows(
        database_sandbox.database,
        "telemetry_runs",
        db.build_run_row(event, git_sha="abc123", token_count=1200),
    )
    db.insert_rows(
        database_sandbox.database, "learnings", db.build_weight_row("go:review", confidence=0.66)
    )
    near_event = db.build_governance_row(T0 - 60, session_id="s1")
    far_event = db.build_governance_row(T0 - 3600)
    db.insert_rows(
        database_sandbox.database,
        "governance_events",
        near_event,
        far_event,
        db.build_governance_row(T0, session_id="s2"),
    )

    dispatch = database_sandbox.query_json("why")["dispatch"]
    assert (dispatch["outcome"], dispatch["state"]) == (None, "never_finalized")
    assert [event["ts"] for event in dispatch["evidence"]["governance"]] == [T0 - 60]
    text = database_sandbox.run_command("why").stdout
    for expected_text in (
        "reported an error",
        "wrong-agent [row 1]",
        "git abc123, 1,200 tokens",
        "0.66 now, 0.4 then",
    ):
        assert expected_text in text


def test_why_shows_nearest_governance_events(database_sandbox):
    database_sandbox.append_events(build_decision())
    earlier_events = (
        db.build_governance_row(T0 - 180 + index, index, session_id="s1") for index in range(9)
    )
    db.insert_rows(
        database_sandbox.database,
        "governance_events",
        *earlier_events,
        db.build_governance_row(T0 + 1, blocked=1),
    )
    assert "blocked" in database_sandbox.run_command("why").stdout


def test_row_outcome_never_overrides_log(database_sandbox):
    database_sandbox.append_events(build_decision(), build_outcome(9))
    db.insert_rows(
        database_sandbox.database,
        "evidence_route_decisions",
        db.build_decision_row(build_decision(), outcome="failure"),
    )
    assert database_sandbox.query_json("why")["dispatch"]["outcome"]["outcome"] == "success"
    assert "may be a sibling's" in database_sandbox.run_command("why").stdout


def test_identical_siblings_keep_their_rows_under_limit(database_sandbox):
    events = [build_decision(index / 10) for index in range(8)]
    database_sandbox.append_events(*events)
    db.insert_rows(
        database_sandbox.database, "evidence_route_decisions", *map(db.build_decision_row, events)
    )
    assert (
        database_sandbox.query_json("list", "--limit", "1")["dispatches"][0]["evidence"]["row_id"]
        == 8
    )


def test_row_update_is_detected(database_sandbox):
    database_sandbox.append_events(build_decision())
    db.insert_rows(
        database_sandbox.database,
        "evidence_route_decisions",
        db.build_decision_row(build_decision()),
    )
    client = Client()
    for flag in (1, 0, 1):
        db.execute_sql(
            database_sandbox.database, f"UPDATE evidence_route_decisions SET failure = {flag}"
        )
        assert client.ask(Why()).dispatch.evidence.tool_errors is bool(flag)


def test_read_cached_skips_unchanged_database(database_sandbox):
    reads = []
    wait_until(lambda: is_stat_stable(get_file_stat(str(database_sandbox.database))))
    database = LearningDatabase(str(database_sandbox.database))

    def read_columns(connection):
        reads.append(connection.get_columns("learnings"))

    for _ in range(3):
        database.read_cached(read_columns)
    assert len(reads) == 1


def test_queries_support_simplified_schema(sandbox):
    db.execute_sql(
        sandbox.database,
        f"""
        CREATE TABLE evidence_route_decisions (id INTEGER PRIMARY KEY, session_id, marker, agent,
            skill, pipeline, stack, outcome, created_at);
        CREATE TABLE telemetry_runs (id INTEGER PRIMARY KEY, session_id, git_sha, topic, tokens,
            steps, tool_errors, created_at);
        CREATE TABLE governance_events (id INTEGER PRIMARY KEY, session_id, event_type, detail,
            resolved_at, created_at);
        INSERT INTO evidence_route_decisions (session_id, agent, skill, created_at)
            VALUES ('s1', 'go', 'review', '{db.format_utc(T0)}');
        INSERT INTO telemetry_runs
            VALUES (1, 's1', 'abc', 'routing', 50, 2, 1, '{db.format_utc(T0)}');
        INSERT INTO governance_events
            VALUES (1, 's1', 'adr-gate', 'blocked', NULL, '{db.format_utc(T0)}');
        """,
    )
    sandbox.append_events(build_decision())
    evidence = sandbox.query_json("why")["dispatch"]["evidence"]
    assert (evidence["row_id"], evidence["tokens"], evidence["tool_errors"]) == (1, 50, True)
    assert evidence["governance"][0]["payload"] == "blocked"
    assert sandbox.query_json("db", "route-health")["dispatch_total"] == 1
    assert sandbox.query_json("db", "evidence-decide", "go:review")["recommendation"] == "keep"
    assert sandbox.query_json("db", "governance")["open"] == 1


@pytest.mark.parametrize("condition", ["missing", "empty", "corrupt", "locked"])
def test_unreadable_database_omits_evidence_and_adds_note(sandbox, condition):
    sandbox.append_events(build_decision(), build_outcome(9))
    if condition != "missing":
        sandbox.database.write_bytes(b"x" * 4096 if condition == "corrupt" else b"")
    with closing(
        sqlite3.connect(sandbox.database if condition == "locked" else ":memory:")
    ) as connection:
        connection.executescript("CREATE TABLE t (c); BEGIN EXCLUSIVE")
        answer = sandbox.query_json("why")
        report = sandbox.run_command("db", "route-health")
    assert (answer["dispatch"]["state"], answer["dispatch"]["evidence"]) == ("finalized", None)
    assert "learning.db" in answer["notes"][0]
    assert report.returncode == 1
    assert "learning.db" in report.stderr


def test_doctor_detects_corruption_outside_queried_pages(database_sandbox):
    db.insert_rows(
        database_sandbox.database, "telemetry_runs", *map(db.build_run_row, build_event_series(999))
    )
    with database_sandbox.database.open("r+b") as file:
        file.seek(-12 * 4096, os.SEEK_END)
        file.write(b"\xff" * 8 * 4096)
    assert "error database" in database_sandbox.run_command("doctor").stdout


def test_database_path_may_contain_uri_characters(database_sandbox):
    database_sandbox.append_events(build_decision())
    db.insert_rows(
        database_sandbox.database,
        "evidence_route_decisions",
        db.build_decision_row(build_decision()),
    )
    directory = shutil.move(database_sandbox.learning, database_sandbox.home / "a#b?c%20d")
    assert (
        database_sandbox.query_json("why", "--learning-dir", directory)["dispatch"]["evidence"][
            "row_id"
        ]
        == 1
    )


def test_concurrent_writer_and_queries_do_not_interfere(database_sandbox):
    events = build_event_series(30)
    database_sandbox.append_events(*events)
    db.insert_rows(
        database_sandbox.database, "evidence_route_decisions", *map(db.build_decision_row, events)
    )
    db.insert_rows(
        database_sandbox.database,
        "governance_events",
        *(db.build_governance_row(T0 + index / 50, index) for index in range(20_000)),
    )
    # The writer holds an exclusive lock during each checkpoint, for as long as fsync takes.
    database_sandbox.start_daemon_with(
        "from traces_core.sources.toolkit import database; database.LOCK_TIMEOUT_SECONDS *= 60"
    )
    stop_event, commits = threading.Event(), []

    def write_rows():
        while not stop_event.is_set():
            db.insert_rows(
                database_sandbox.database,
                "governance_events",
                db.build_governance_row(T0, 300_000 + len(commits)),
            )
            commits.append(True)

    writer = threading.Thread(target=write_rows)
    writer.start()
    try:
        with Client() as client:
            answers = [client.ask(query) for _ in range(50) for query in (Why(), List(limit=3))]
        assert writer.is_alive()
    finally:
        stop_event.set()
        writer.join()
    assert commits
    assert {(answer.served_by, *answer.notes) for answer in answers} == {("daemon",)}


@pytest.mark.parametrize(
    ("delay", "age", "expected"),
    [(0.01, 600, "waiting"), (-500, 600, "taken"), (-500, 5, None), (9, 600, None)],
)
def test_queue_state_distinguishes_waiting_from_taken(sandbox, delay, age, expected):
    sandbox.append_events(build_decision(session="a/b"))
    queue = sandbox.home / "queues/claude-routing-outcomes-a_b.json"
    queue.write_text(json.dumps({"pending": [{"key": "go:review", "created": T0 + delay}]}))
    assert sandbox.query_json("why", "--now", T0 + age)["dispatch"]["queue"] == expected


def test_queue_state_is_absent_for_missing_symlinked_or_corrupt_file(sandbox):
    sandbox.append_events(build_decision())
    queue, link_target = (
        sandbox.home / "queues/claude-routing-outcomes-s1.json",
        sandbox.home / "other",
    )
    link_target.write_text('{"pending": []}')
    for prepare in (
        lambda: None,
        lambda: os.symlink(link_target, queue),
        lambda: (queue.unlink(), queue.write_text("{")),
    ):
        prepare()
        assert sandbox.query_json("why", "--now", T0 + 600)["dispatch"]["queue"] is None


COUNT_CONNECTIONS = """
import os, sys
counter_fd = os.open(os.environ["HOME"] + "/connections", os.O_WRONLY | os.O_CREAT)
quoted_name = "".join(f"%{byte:02x}" for byte in b"learning.db")

def count_connection(event, args):
    if event == "sqlite3.connect" and quoted_name in args[0]:
        os.write(counter_fd, b".")

sys.addaudithook(count_connection)
"""


def test_idle_daemon_does_not_poll_changing_database(database_sandbox):
    database_sandbox.write_config(tick=0.01)
    database_sandbox.append_events(build_decision())
    database_sandbox.start_daemon_with(COUNT_CONNECTIONS)
    for iteration in range(20):  # each config_ignored entry shows that a tick has passed
        db.insert_rows(
            database_sandbox.database, "governance_events", db.build_governance_row(T0, iteration)
        )
        database_sandbox.write_config(f"unknown_key_{iteration} = 1")
        wait_until(
            lambda iteration=iteration: (
                len(database_sandbox.list_log_entries("config_ignored")) > iteration
            )
        )
    assert (database_sandbox.home / "connections").read_text() in (
        ".",
        "..",
    )  # at start, and every minute


def test_direct_query_sees_update_of_old_row(sandbox):
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database,
        "evidence_route_decisions",
        *map(db.build_decision_row, build_event_series(1000)),
    )
    assert sandbox.query_json("failures")["total"] == 0
    db.execute_sql(
        sandbox.database, "UPDATE evidence_route_decisions SET failure = 1 WHERE id = 100"
    )
    assert sandbox.query_json("failures")["total"] == 1
