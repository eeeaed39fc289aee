"""Queries for keeping the records that a producer has pruned."""

import sqlite3

from traces_core.ledger.dispatch_rows import RECORD_SELECT_LIST, RECORD_TABLES, decode_record


def list_bodies_in_range(
    connection: sqlite3.Connection, file_id: int, positions: tuple[int, int]
) -> list[tuple[int, bytes]]:
    """Return the group id and the body of a file's records in the inclusive range `positions`."""
    sql = "SELECT group_id, body FROM records WHERE file_id = ? AND position BETWEEN ? AND ?"
    return connection.execute(sql, [file_id, *positions]).fetchall()


def read_used_record_keys(connection: sqlite3.Connection, group_id: int) -> set[str]:
    """Return the keys of the records that the dispatches of `group_id` were built from."""
    sql = f"SELECT {RECORD_SELECT_LIST} FROM {RECORD_TABLES} WHERE group_id = ?"
    rows = connection.execute(sql, [group_id])
    return {key for row in rows for key in decode_record(row).details.record_keys}
