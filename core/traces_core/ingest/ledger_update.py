"""The state of one write transaction, and its basic operations on files and records."""

import copy
import sqlite3
import time
from collections.abc import Iterable
from typing import Any

from traces_core.config.settings import Settings
from traces_core.fileio.tracked_file import TrackedFile
from traces_core.ingest.reading import encode_record
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import records
from traces_core.ledger.file_table import FileTable
from traces_core.ledger.schema import LedgerMetadata
from traces_core.model.record import Record
from traces_core.sources.base import ALL_POSITIONS
from traces_core.sources.registry import load_source


class LedgerUpdate:
    def __init__(
        self,
        connection: sqlite3.Connection,
        metadata: LedgerMetadata,
        files: FileTable,
        settings: Settings,
    ) -> None:
        """`metadata` and `files` are copied, since snapshots in other threads may be using them."""
        self.connection, self.settings = connection, settings
        self.metadata, self.files = copy.deepcopy(metadata), files.create_copy()
        self.records = records.RecordStore(connection)
        self.now = time.time()
        self.metadata.revision = time.time_ns()

    def get_file(self, source: str, scope: str, key: str) -> TrackedFile:
        """Return the tracked file with `key`, which is created if needed."""
        file = self.files.get_files(source, scope).get(key)
        return file or self.save_file(TrackedFile(id=0, source=source, scope=scope, key=key))

    def save_file(self, file: TrackedFile) -> TrackedFile:
        return self.files.save_file(self.connection, file)

    def delete_file(self, file: TrackedFile) -> None:
        self.delete_records(file, ALL_POSITIONS)
        self.files.delete_file(self.connection, file)

    def delete_records(self, file: TrackedFile, positions: tuple[int, int]) -> None:
        if self.records.delete_records(file.id, positions) and file.sort_key:
            self.metadata.log_removal_revision = self.metadata.revision

    def load_records(self, file: TrackedFile, group_id: int) -> dict[int, Any]:
        """Return the decoded records of `file` in one group, by record id."""
        bodies = dict(records.list_file_records(self.connection, file.id, group_id))
        decoded = decode_records(load_source(file.source), bodies.values())
        return dict(zip(bodies, decoded, strict=True))

    def save_erased_records(self, group_id: int, changed: Iterable[tuple[int, Record]]) -> None:
        """Store the records in `changed`, from which text was removed. Each comes after its id."""
        if bodies := [(record_id, encode_record(record)) for record_id, record in changed]:
            self.records.update_bodies(bodies)
            self.records.changed_group_ids.add(group_id)
            self.metadata.needs_vacuum = True
