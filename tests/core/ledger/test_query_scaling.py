"""An everyday query does no more work on a long history. Work is counted in SQLite's steps."""

import sqlite3

import pytest

from examples.sandbox import wait_until
from tests.helpers import learning_db as db
from tests.helpers.exports import export_to_file, import_files
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision, build_outcome
from traces_client.api import Caller, Client, List, Pending, Stale, Statusline, Timeline, Why
from traces_core.fileio.files import get_file_stat, is_stat_stable

QUERIES = {
    "why": Why(now=T0),
    "why AGENT": Why(name="go", now=T0),
    "timeline": Timeline(now=T0),
    "list": List(now=T0),
    "pending": Pending(now=T0),
    "stale": Stale(now=T0),
    "statusline": Statusline(now=T0),
}


def build_decisions(days):
    """One a day, each in a session of its own, and naming its agent as an alternate too."""
    return [
        build_decision(-day * DAY_SECONDS - 60, session=f"s{day}", alternates=["go:test"])
        for day in days
    ]


def add_log_history(sandbox, other, days):
    for each in reversed(build_decisions(days)):
        ended = build_outcome(each["ts"] + 1 - T0, session=each["session"])
        sandbox.append_events(each, *([ended] if each["session"].endswith("7") else []))


def add_database_history(sandbox, other, days):
    if not sandbox.database.exists():
        db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database,
        "evidence_route_decisions",
        *map(db.build_decision_row, build_decisions(days)),
    )


def add_transcript_history(sandbox, other, days):
    for day in days:
        session = sandbox.create_transcript(f"s{day // 30}", T0 - day * DAY_SECONDS - 60)
        (session.write_launch if day < 30 else session.write_completion)(
            session.write_agent_call("go"), agent=f"a{day}"
        )


def add_imported_history(sandbox, other, days):
    add_log_history(other, None, days)
    import_files(sandbox, export_to_file(other))
    if not sandbox.log.exists():
        sandbox.append_events(build_decision(-100, "mine:", "own"))


@pytest.fixture
def measure_steps(sandbox, monkeypatch):
    """A function that gives each query's steps, once the client has read what there is."""
    steps, connect = [], sqlite3.connect

    def connect_with_counter(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 10)
        return connection

    def measure_query(client, query):
        assert client.ask(query).exit_status == 0
        steps.clear()
        client.ask(query)
        return len(steps)

    def measure_all_queries():
        # A file that has only just been written is read again, which would blur the count.
        read = [*sandbox.learning.iterdir(), *sandbox.projects.rglob("*.jsonl")]
        wait_until(lambda: all(is_stat_stable(get_file_stat(str(path))) for path in read))
        with Client(daemon=False, caller=Caller(str(sandbox.home), sandbox.env)) as client:
            return {name: measure_query(client, query) for name, query in QUERIES.items()}

    monkeypatch.setattr(sqlite3, "connect", connect_with_counter)
    return measure_all_queries


@pytest.mark.parametrize(
    "add_history",
    [add_log_history, add_database_history, add_transcript_history, add_imported_history],
)
def test_longer_history_takes_no_more_steps(sandbox, remote_sandbox, measure_steps, add_history):
    add_history(sandbox, remote_sandbox, range(2500))
    short = measure_steps()
    add_history(sandbox, remote_sandbox, range(2500, 5000))
    long = measure_steps()
    assert {name: (n, long[name]) for name, n in short.items() if long[name] >= n * 1.2} == {}


def test_local_tag_is_found_among_thousands_of_imported_ones(sandbox, remote_sandbox):
    add_imported_history(sandbox, remote_sandbox, range(2500))
    sandbox.append_events(
        build_decision(-90, "other:", "own", alternates=["go:test"]),
        build_decision(-80, "mine:", "own"),
    )
    answer = sandbox.execute_query(Why(name="go", now=T0))
    assert (answer.dispatch.agent, answer.matched_by) == ("other", "alternate")
