"""Reading OpenCode's database: live writes, privacy, retention and bad input."""

import sqlite3
import time
from contextlib import closing

import pytest

from examples.opencode_database import DatabaseBuilder, add_sample_sessions
from examples.sandbox import wait_until
from traces_core.sources.opencode.database import open_restricted_connection


def list_tasks(sandbox, **options):
    answer = sandbox.query_json("list", "--limit", "0", **options)
    return sorted(dispatch["task"] for dispatch in answer["dispatches"])


def test_daemon_follows_writes_to_the_wal(sandbox, database, session):
    add_sample_sessions(database, 120)  # too many to be listed for every query
    sandbox.start_daemon()
    list_changes = sandbox.start_watch()
    message, child = session.start_subagent("Live")
    step = child.add_response(child.create_tool_call("read", "running"), is_complete=False)

    def find_dispatch():
        return sandbox.query_json("list", "--session", session.id)["dispatches"][0]

    assert (find_dispatch()["result"], find_dispatch()["execution"]["tool_calls"]) == ("running", 1)
    child.complete_message(step)
    child.add_response("Done.")
    session.finish_call(message, child)
    wait_until(lambda: session.id in str(list_changes("ended")))
    dispatch = find_dispatch()
    assert (dispatch["result"], dispatch["concerns"]) == ("clean", [])
    assert dispatch["execution"]["tokens"]["input"] == 200


def test_only_session_tables_can_be_read(database):
    database.connection.execute("CREATE VIEW disguised AS SELECT * FROM credential")
    with closing(open_restricted_connection(str(database.path))) as connection:
        assert connection.execute("SELECT * FROM event_sequence").fetchall() == []
        for sql in (
            "SELECT value FROM credential",
            "SELECT count(*) FROM account",
            "SELECT * FROM disguised",
            "DELETE FROM event_sequence",
            "ATTACH ':memory:' AS other",
        ):
            with pytest.raises(sqlite3.DatabaseError, match=r"prohibited|not authorized"):
                connection.execute(sql)


def test_no_credential_is_stored_and_the_database_is_unchanged(sandbox, database, session):
    token = "ghp_" + "a1B2" * 9
    database.write_row("credential", "stored-credential")
    session.add_prompt(f"Push with {token}")
    session.run_subagent(f"Use {token}", report=f"Used {token}", reason=f"It needs {token}")
    database.connection.close()
    content = database.path.read_bytes()
    [dispatch] = sandbox.list_dispatches()
    assert dispatch.asked.startswith("Push with") and token not in repr(dispatch)
    assert sandbox.find_files_containing(token) == []
    assert sandbox.find_files_containing("stored-credential") == []
    assert database.path.read_bytes() == content


def test_deleted_session_stays_without_excerpts(sandbox, session):
    child = session.run_subagent("Kept", report="A private report")
    assert list_tasks(sandbox) == ["Kept"]
    child.delete_session()
    session.delete_session()
    [dispatch] = sandbox.list_dispatches()
    assert (dispatch.result, dispatch.asked, dispatch.execution.tokens.input) == (
        "clean",
        None,
        100,
    )
    assert sandbox.find_files_containing("A private report") == []


def test_excluded_directory_is_not_stored(sandbox, database, session):
    sandbox.write_config('[transcripts]\nexclude = ["/projects/secret"]')
    session.run_subagent("Visible")
    database.create_session("/projects/secret/app").run_subagent("Classified", report="Classified")
    assert list_tasks(sandbox) == ["Visible"]
    assert sandbox.find_files_containing("Classified") == []


def test_forgotten_session_stays_forgotten_in_a_fork(sandbox, database, session):
    session.run_subagent("Classified", report="Classified")
    database.create_session().run_subagent("Other")
    assert list_tasks(sandbox) == ["Classified", "Other"]
    process = sandbox.run_command("forget", "--session", session.id, "--yes")
    assert process.returncode == 0, process.stderr
    session.add_prompt("Continue")
    session.create_fork()
    assert list_tasks(sandbox) == ["Other"]
    assert sandbox.find_files_containing("Classified") == []


@pytest.mark.parametrize(
    "data", ["{", None, b"\xff\x00", "[" * 5000, '{"type": "tool", "time": 1}'], ids=range(5)
)
def test_bad_row_costs_only_itself(sandbox, database, session, data):
    session.run_subagent("Before")
    message_id = session.add_response("Text")[0]
    session.run_subagent("After", report="A lone surrogate: \ud83d")
    table = "part" if database.version == 1 else "session_message"
    sql = f"UPDATE {table} SET data = ? WHERE id LIKE ?"
    database.connection.execute(sql, [data, f"{message_id}%"])
    assert [d.result for d in sandbox.list_dispatches()] == ["clean", "clean"]
    [fault] = sandbox.query_json("check")["transcript_faults"]
    assert (fault["file"], fault["line"]) == (f"{database.path}#{session.id}", 3)


@pytest.mark.parametrize("cause", ["locked", "not a database", "unknown schema", "no such column"])
def test_unreadable_database_is_named_and_keeps_what_was_read(sandbox, database, session, cause):
    session.run_subagent("Kept")
    assert list_tasks(sandbox) == ["Kept"]
    table = "session" if database.version == 1 else "session_v2"
    if cause == "not a database":
        database.connection.close()
        database.path.write_bytes(b"x" * 8192)
    else:
        scripts = {
            "locked": "PRAGMA locking_mode = EXCLUSIVE; INSERT INTO account VALUES (1)",
            "unknown schema": f"ALTER TABLE {table} RENAME TO conversation",
            "no such column": f"ALTER TABLE {table} RENAME COLUMN directory TO location",
        }
        database.connection.executescript(scripts[cause])
    assert cause in sandbox.query_json("check")["unread"][str(database.path)]
    assert [d.asked for d in sandbox.list_dispatches()] == ["Fix the checkout"]


def test_upgrade_doubles_nothing_and_follows_deletion(sandbox, database_path):
    start_ts = time.time() - 600
    for version in (1, 2):  # equal start times give equal ids
        with DatabaseBuilder(database_path, start_ts, version) as database:
            session = database.create_session()
            session.add_prompt("Fix the checkout")
            session.run_subagent("Copied")
            [dispatch] = sandbox.list_dispatches()
            assert (dispatch.asked, dispatch.execution.tokens.input) == ("Fix the checkout", 100)
            if version == 2:
                session.delete_session()
    assert [d.asked for d in sandbox.list_dispatches()] == [None]


def test_changes_are_found_without_event_sequence(sandbox, database, session):
    message, child = session.start_subagent("Old release")
    database.connection.execute("DELETE FROM event_sequence")
    assert [d.result for d in sandbox.list_dispatches()] == ["running"]
    session.finish_call(message, child)
    assert [d.result for d in sandbox.list_dispatches()] == ["clean"]


def test_channels_and_opencode_db(sandbox, database_path):
    for name in ("opencode.db", "opencode-dev.db", "custom.db"):
        with DatabaseBuilder(database_path.with_name(name), time.time() - 600) as database:
            database.create_session().run_subagent(name)
    assert list_tasks(sandbox) == ["opencode-dev.db", "opencode.db"]
    assert list_tasks(sandbox, env={"OPENCODE_DB": "custom.db"}) == ["custom.db"]
    assert list_tasks(sandbox) == ["opencode-dev.db", "opencode.db"]


def test_import_shares_a_connection(sandbox, database, monkeypatch):
    add_sample_sessions(database, 200)
    connect, uris = sqlite3.connect, []

    def record_connection(path, *args, **options):
        uris.append(path)
        return connect(path, *args, **options)

    monkeypatch.setattr(sqlite3, "connect", record_connection)
    assert len(sandbox.list_dispatches()) == 100
    assert 0 < len(uris) < 20
