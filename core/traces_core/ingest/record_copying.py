"""Adds files and records from another copy of the ledger, as ingest stores a chunk.

Tombstones therefore apply, and a record that the ledger already holds is not added again.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.ingest.reading import encode_chunk, encode_record
from traces_core.ingest.stored_records import decode_records
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger import records
from traces_core.ledger.file_table import read_file_table
from traces_core.ledger.schema import format_placeholders
from traces_core.sources.base import Chunk
from traces_core.sources.registry import load_source

BATCH_RECORD_COUNT = 5000
SOURCE_STATE_TABLES = ("profiles", "excluded_groups")  # what deleted files can have left


class RecordCopier:
    """Call `flush_records` after the last record."""

    def __init__(self, transaction: IngestTransaction) -> None:
        self._transaction = transaction
        self._existing_file_ids = set(transaction.files.by_id)
        self._stored_bodies: dict[tuple[int, str], set[bytes]] = {}  # by file id and group key
        self._chunks: dict[int, Chunk] = defaultdict(Chunk)  # by file id
        self._buffered_count = 0

    def copy_file(self, file: TrackedFile, keeps_cursor: bool = False) -> TrackedFile:
        """Return this ledger's row for `file`.

        Unless it is new here and `keeps_cursor` is set, the next scan parses it again or finds it
        deleted.
        """
        existing_file = self._transaction.files.get_files(file.source, file.scope).get(file.key)
        if existing_file is None and keeps_cursor:
            return self._transaction.save_file(replace(file, id=0))
        return self._transaction.save_file(
            replace(existing_file or replace(file, id=0), version="")
        )

    def add_record(
        self, file: TrackedFile, group_key: str, record: Any, route: str | None = None
    ) -> None:
        """`file` is a row of this ledger. `route` is set for a record without a session."""
        is_existing_file = file.id in self._existing_file_ids
        if is_existing_file and encode_record(record) in self._get_stored_bodies(file, group_key):
            return
        if route is None:
            self._chunks[file.id].records.setdefault(group_key, []).append(record)
        else:
            self._chunks[file.id].sessionless_records.append((route, record))
        self._buffered_count += 1
        if self._buffered_count >= BATCH_RECORD_COUNT:
            self.flush_records()

    def flush_records(self) -> None:
        for file_id, chunk in self._chunks.items():
            self._transaction.store_chunk(
                self._transaction.files.by_id[file_id], encode_chunk(chunk)
            )
        self._chunks.clear()
        self._buffered_count = 0

    def _get_stored_bodies(self, file: TrackedFile, group_key: str) -> set[bytes]:
        if (file.id, group_key) not in self._stored_bodies:
            connection = self._transaction.connection
            group_id = records.find_group_id(connection, group_key)
            rows = records.list_file_records(connection, file.id, group_id) if group_id else []
            self._stored_bodies[file.id, group_key] = {body for _, body in rows}
        return self._stored_bodies[file.id, group_key]


def insert_missing_rows(
    connection: sqlite3.Connection, table: str, rows: Iterable[dict[str, Any]]
) -> None:
    """Insert those `rows` that violate no constraint. Each is keyed by column name."""
    for row in rows:
        columns, placeholders = ", ".join(row), format_placeholders(len(row))
        sql = f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({placeholders})"
        connection.execute(sql, list(row.values()))


def advance_change_sequence(connection: sqlite3.Connection, sequence: int) -> None:
    """Keep the sequence from falling below a value that `watch` has already seen."""
    sql = "UPDATE sqlite_sequence SET seq = MAX(seq, ?) WHERE name = 'changes'"
    connection.execute(sql, [sequence])


def copy_unsaved_history(transaction: IngestTransaction, memory: sqlite3.Connection) -> None:
    """Copy the session records that the in-memory fallback `memory` has read.

    The other sources are mirrors, and are read again.
    """
    connection, copier = transaction.connection, RecordCopier(transaction)
    memory_files, copied_files = read_file_table(memory).by_id, {}
    rows = memory.execute(
        "SELECT file_id, g.key, body FROM unsaved_records JOIN records r USING (id) "
        "JOIN record_groups g ON g.id = group_id ORDER BY r.id"
    )
    for file_id, group_key, body in rows:
        file = memory_files[file_id]
        source = load_source(file.source)
        if source.keeps_history:
            if file_id not in copied_files:
                copied_files[file_id] = copier.copy_file(file, file.key == HISTORY_KEY)
            copier.add_record(copied_files[file_id], group_key, *decode_records(source, [body]))
    copier.flush_records()
    for table in SOURCE_STATE_TABLES:
        cursor = memory.execute(f"SELECT * FROM {table}")
        columns = [description[0] for description in cursor.description]
        insert_missing_rows(connection, table, (dict(zip(columns, r, strict=True)) for r in cursor))
    sent_ids = memory.execute("SELECT id FROM sent_spans WHERE id IN (SELECT id FROM dispatches)")
    connection.executemany("INSERT OR IGNORE INTO sent_spans VALUES (?)", sent_ids)
    for (sequence,) in memory.execute("SELECT seq FROM sqlite_sequence WHERE name = 'changes'"):
        advance_change_sequence(connection, sequence)
