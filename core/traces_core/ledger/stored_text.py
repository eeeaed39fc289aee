"""Gives access to the stored text that is not rebuilt from other rows, so that it can be masked."""

import sqlite3
from collections.abc import Iterator

from traces_core.ledger.counters import NAME_SEPARATOR, increment_counters
from traces_core.model.credentials import mask_text

BATCH_RECORD_COUNT = 1000


def iter_record_batches(
    connection: sqlite3.Connection, file_id: int
) -> Iterator[list[tuple[int, bytes]]]:
    """Yield the id and the body of each record of the file with `file_id`, in batches."""
    cursor = connection.execute("SELECT id, body FROM records WHERE file_id = ?", [file_id])
    while rows := cursor.fetchmany(BATCH_RECORD_COUNT):
        yield rows


def mask_names(connection: sqlite3.Connection) -> bool:
    """Mask the names of diagnostics, routes and counters. Return whether any has changed."""
    change_count = connection.total_changes
    for table, column in (("diagnostics", "name"), ("sessionless_records", "route")):
        for (name,) in connection.execute(f"SELECT DISTINCT {column} FROM {table}").fetchall():
            if (masked_name := mask_text(name)) != name:
                sql = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                connection.execute(sql, [masked_name, name])
    for name, value in connection.execute("SELECT name, value FROM counters").fetchall():
        labels = tuple(name.split(NAME_SEPARATOR))
        if (masked_labels := tuple(map(mask_text, labels))) != labels:
            connection.execute("DELETE FROM counters WHERE name = ?", [name])
            increment_counters(connection, {masked_labels: value})
    return connection.total_changes > change_count
