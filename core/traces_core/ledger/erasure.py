"""Removes erased data from the search index, the outbox, and the free pages of the ledger."""

import sqlite3


def purge_search_index(connection: sqlite3.Connection) -> None:
    """Remove the words of deleted tasks, which FTS5 only marks as deleted."""
    connection.execute("INSERT INTO task_search (task_search) VALUES ('rebuild')")


def purge_outbox(connection: sqlite3.Connection) -> None:
    """Remove the ids of dispatches that no longer exist."""
    known_ids = "SELECT id FROM dispatches UNION ALL SELECT id FROM earlier_ids"
    for table in ("outbox", "sent_spans"):
        connection.execute(f"DELETE FROM {table} WHERE id NOT IN ({known_ids})")


def vacuum_file(connection: sqlite3.Connection) -> bool:
    """Rewrite the file. Return False if a reader keeps old pages in the write-ahead log."""
    connection.execute("VACUUM")
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
