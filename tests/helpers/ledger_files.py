"""Creates a ledger that holds the only copy of some history, and corrupts its file."""

import sqlite3
import time
from contextlib import closing

PAGE_SIZE = 16384


def write_session(sandbox, session, dispatch_count):
    transcript = sandbox.create_transcript(session, at=time.time() - 7200)
    transcript.write_user("Review the export.")
    for index in range(dispatch_count):
        call_id = transcript.write_agent_call(task=f"Review part {index} of {session}")
        transcript.write_completion(call_id, agent=f"{session}{index}")
    return transcript


def add_deleted_session(sandbox, session, dispatch_count):
    transcript = write_session(sandbox, session, dispatch_count)
    sandbox.list_dispatches()
    transcript.path.unlink()
    sandbox.list_dispatches()


def create_history(sandbox, deleted_count=5):
    """Store 2 dispatches whose transcript exists, and `deleted_count` more. Return the path."""
    write_session(sandbox, "current", 2)
    add_deleted_session(sandbox, "deleted", deleted_count)
    (ledger_path,) = sandbox.data.glob("*.db")
    return ledger_path


def add_history_to_log_only(sandbox, ledger_path):
    """Add 3 dispatches that are only in the write-ahead log, as after a crash."""
    transcript, wal_path = write_session(sandbox, "logged", 3), ledger_path.with_suffix(".db-wal")
    with closing(sqlite3.connect(ledger_path)) as reader:  # it prevents the final checkpoint
        reader.execute("SELECT * FROM metadata").fetchall()
        assert sandbox.query_json("list", "--session", "logged")["total"] == 3
        contents = {path: path.read_bytes() for path in (ledger_path, wal_path)}
    assert b"logged" not in contents[ledger_path]
    for path, data in contents.items():
        path.write_bytes(data)
    transcript.path.unlink()


def list_root_pages(ledger_path):
    with closing(sqlite3.connect(f"file:{ledger_path}?immutable=1", uri=True)) as connection:
        return dict(connection.execute("SELECT name, rootpage FROM sqlite_master WHERE rootpage"))


def clear_bytes(path, offset, size):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))


def clear_root_page(ledger_path, name):
    clear_bytes(ledger_path, (list_root_pages(ledger_path)[name] - 1) * PAGE_SIZE, PAGE_SIZE)
