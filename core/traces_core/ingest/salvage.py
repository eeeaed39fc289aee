"""Copies what is readable in a damaged ledger into the current one, and measures what is not.

Derived tables and indexes are not copied: the transaction builds them from the records.
"""

import sqlite3
from collections import Counter
from contextlib import closing, suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from traces_core.fileio.sqlite_pages import PageFile
from traces_core.fileio.sqlite_recovery import CorruptDatabase, Row
from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.formats.export_lines import IMPORT_SOURCE
from traces_core.ingest import record_copying
from traces_core.ingest.importer import import_lines
from traces_core.ingest.migration import salvage_old_ledger
from traces_core.ingest.record_copying import RecordCopier, insert_missing_rows
from traces_core.ingest.stored_records import decode_records
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger import format_1
from traces_core.ledger.file_table import FileTable, read_file_table
from traces_core.ledger.id_queries import has_dispatch_id
from traces_core.ledger.quarantine import HistoryLoss
from traces_core.ledger.schema import LedgerMetadata, UndecodableRowError
from traces_core.ledger.storage import PAGE_SIZE
from traces_core.sources.base import Source
from traces_core.sources.registry import SOURCE_PATHS, list_sources, load_source

STATE_TABLES = (*record_copying.SOURCE_STATE_TABLES, "counters", "outbox", "sent_spans")
# If one of these is incomplete, the cursors of the files are ahead of what was copied.
CURSOR_DEPENDENCIES = {"records", "record_groups", "sessionless_records", "diagnostics"}
RECORD_INDEXES = ("records_by_file", "records_by_group")
GROUP_KEY_INDEX = "sqlite_autoindex_record_groups_1"


class SalvageResult(Struct, kw_only=True):
    """The loss before the sources are read again."""

    # By file, which is None if its row is unreadable too.
    lost_record_counts: dict[TrackedFile | None, int] = {}
    uncounted_files: list[TrackedFile | None] = []  # that may have lost further records
    dispatch_times: dict[str, float] = {}  # by id: the dispatches that may be affected

    def measure_loss(self, connection: sqlite3.Connection, files: FileTable) -> HistoryLoss | None:
        """Return what is still missing, now that the ledger has been synchronized."""

        def is_irreplaceable(file: TrackedFile | None) -> bool:
            if file is None or file.source == IMPORT_SOURCE:
                return True
            is_on_disk = file.key in files.get_files(file.source, file.scope)
            is_session_file = load_source(file.source).keeps_history
            return file.key == HISTORY_KEY or (is_session_file and not is_on_disk)

        record_count = sum(n for f, n in self.lost_record_counts.items() if is_irreplaceable(f))
        is_exact = not any(map(is_irreplaceable, self.uncounted_files))
        if is_exact and not record_count:
            return None
        missing_times = [
            ts
            for dispatch_id, ts in self.dispatch_times.items()
            if not has_dispatch_id(connection, dispatch_id)
        ]
        times = missing_times or (list(self.dispatch_times.values()) if is_exact else [])
        return HistoryLoss(
            record_count=record_count,
            dispatch_count=len(missing_times),
            is_exact=is_exact,
            period=(min(times), max(times)) if times else None,
        )


def salvage_ledger(transaction: IngestTransaction, path: str) -> SalvageResult:
    """Copy from the damaged ledger at `path`. Doing that again adds nothing. Raise OSError."""
    transaction.may_lack_records = True
    if format_1.is_format_1_path(path):
        is_complete = salvage_old_ledger(transaction, path)
        return SalvageResult(uncounted_files=[] if is_complete else [None])
    with closing(PageFile(path, PAGE_SIZE)) as pages:
        return _Salvager(transaction, CorruptDatabase(pages, transaction.connection)).copy_ledger()


def _has_history(source: Source) -> bool:
    return source.retention != "mirror"


class _Salvager:
    def __init__(self, transaction: IngestTransaction, database: CorruptDatabase) -> None:
        self._transaction, self._database = transaction, database
        self._copier = RecordCopier(transaction)
        self._is_target_empty = not transaction.files.by_id
        # These are keyed by the ids of the damaged ledger.
        self._old_files = self._read_files()
        self._new_files: dict[int, TrackedFile] = {}
        self._group_keys = self._read_group_keys()
        self._dispatch_rows: list[Row] | None = None
        self._scopes: dict[int, str] | None = None
        self._handled_record_ids: set[int] = set()
        self._lost_records: dict[int, Row] = {}

    def copy_ledger(self) -> SalvageResult:
        self._copy_state()
        for file_id, file in self._old_files.items():
            if self._is_target_empty or _has_history(load_source(file.source)):
                self._new_files[file_id] = self._copier.copy_file(file, keeps_cursor=True)
            elif load_source(file.source).keeps_pruned_evidence:
                self._new_files[file_id] = self._get_evidence_file(file.source)
        self._copy_records()
        if self._is_target_empty:
            rows = (
                row | {"file_id": self._new_files[row["file_id"]].id}
                for row in self._database.iter_rows("diagnostics")
                if row["file_id"] in self._new_files
            )
            insert_missing_rows(self._transaction.connection, "diagnostics", rows)
        if self._lost_records or self._database.incomplete_names & CURSOR_DEPENDENCIES:
            for file in self._new_files.values():
                self._copier.copy_file(file)
        return self._summarize_loss()

    def _get_evidence_file(self, source: str) -> TrackedFile:
        """Return the file for records that may have been pruned. The others are deleted from it."""
        return self._transaction.get_file(source, "", HISTORY_KEY)

    def _read_files(self) -> dict[int, TrackedFile]:
        """Decode each row in a table of its own, so that a corrupt one affects no other."""
        files: dict[int, TrackedFile] = {}
        with closing(sqlite3.connect(":memory:")) as scratch:
            for row in self._database.iter_rows("files", scans_orphans=True):
                scratch.execute(f"CREATE TABLE IF NOT EXISTS files ({', '.join(row)})")
                scratch.execute("DELETE FROM files")
                insert_missing_rows(scratch, "files", [row])
                with suppress(UndecodableRowError):
                    if row["source"] in SOURCE_PATHS:
                        files |= read_file_table(scratch).by_id
                        continue
                self._database.incomplete_names.add("files")
        return files

    def _read_group_keys(self) -> dict[int, str]:
        """The table and its index both hold every key. Prefer the one that is intact."""
        database = self._database
        index_keys = {row["rowid"]: row["key"] for row in database.iter_rows(GROUP_KEY_INDEX)}
        rows = database.iter_rows("record_groups", scans_orphans=True)
        table_keys = {row["id"]: row["key"] for row in rows}
        if "record_groups" in database.incomplete_names:
            return table_keys | index_keys
        return index_keys | table_keys

    def _copy_state(self) -> None:
        transaction, database = self._transaction, self._database
        connection, current = transaction.connection, transaction.metadata
        for table in STATE_TABLES:
            insert_missing_rows(connection, table, database.iter_rows(table))
        if not self._is_target_empty:
            return
        for row in list(database.iter_rows("outbox_status"))[:1]:
            connection.execute("DELETE FROM outbox_status")
            insert_missing_rows(connection, "outbox_status", [row])
        for row in database.iter_rows("metadata"):
            with suppress(TypeError, ValueError):
                old = msgspec.msgpack.decode(row["body"], type=LedgerMetadata)
                if old.tombstones_digest == current.tombstones_digest:  # or they name erased data
                    insert_missing_rows(connection, "changes", database.iter_rows("changes"))
                transaction.metadata = replace(
                    old, revision=current.revision, tombstones_digest=current.tombstones_digest
                )

    def _copy_records(self) -> None:
        rows = self._database.iter_rows("sessionless_records")
        routes = {row["record_id"]: row["route"] for row in rows}
        for row in self._database.iter_rows("records", scans_orphans=True):
            if row["id"] in self._handled_record_ids:
                continue
            try:
                self._copy_record(row, routes.get(row["id"]))
            except UndecodableRowError:
                self._lost_records[row["id"]] = row
            self._handled_record_ids.add(row["id"])
        self._copier.flush_records()

    def _copy_record(self, row: Row, route: str | None) -> None:
        if row["file_id"] not in self._old_files:
            self._copy_record_without_file(row)
        elif file := self._new_files.get(row["file_id"]):
            (record,) = decode_records(load_source(file.source), [row["body"]])
            self._copier.add_record(file, self._get_group_key(row), record, route)

    def _copy_record_without_file(self, row: Row) -> None:
        """Keep a session's record as history. If its file exists, that supplies the text again."""
        source, record = _detect_source(row["body"])
        if source.name == IMPORT_SOURCE:
            import_lines(self._transaction, [(record, len(row["body"]))])
        elif source.keeps_pruned_evidence:
            file = self._get_evidence_file(source.name)
            self._copier.add_record(file, self._get_group_key(row), record)
        elif _has_history(source):
            record.redact_text()
            group_key = self._get_group_key(row)
            for scope in self._list_scopes(source, row["group_id"]):
                file = self._transaction.get_file(source.name, scope, HISTORY_KEY)
                self._copier.add_record(file, group_key, record)

    def _get_group_key(self, row: Row) -> str:
        if (group_key := self._group_keys.get(row["group_id"])) is None:
            raise UndecodableRowError(f"record_groups: row {row['group_id']} is missing")
        return str(group_key)

    def _list_scopes(self, source: Source, group_id: int) -> list[str]:
        """Return the scopes of the group's dispatches, or by default the caller's."""
        if self._scopes is None:
            rows = self._list_dispatch_rows()
            self._scopes = {row["group_id"]: row["scope"] for row in rows if row["scope"]}
        if group_id in self._scopes:
            return self._scopes[group_id].split()
        return [root.scope for root in source.get_roots(self._transaction.settings)][:1]

    def _list_dispatch_rows(self) -> list[Row]:
        if self._dispatch_rows is None:
            self._dispatch_rows = [
                {column: row[column] for column in ("id", "ts", "kind", "group_id", "scope")}
                for row in self._database.iter_rows("dispatches", scans_orphans=True)
            ]
        return self._dispatch_rows

    def _summarize_loss(self) -> SalvageResult:
        result, incomplete_names = SalvageResult(), self._database.incomplete_names
        if "records" in incomplete_names:
            for index in RECORD_INDEXES:
                for row in self._database.iter_rows(index):
                    if row["rowid"] not in self._handled_record_ids:
                        self._lost_records[row["rowid"]] = row
            if incomplete_names.issuperset(RECORD_INDEXES):
                result.uncounted_files += self._old_files.values()
                result.uncounted_files += [None] if "files" in incomplete_names else []
        if not (self._lost_records or result.uncounted_files):
            return result
        lost_rows = self._lost_records.values()
        result.lost_record_counts = Counter(self._old_files.get(r["file_id"]) for r in lost_rows)
        group_ids = {row.get("group_id") for row in lost_rows}
        result.dispatch_times = {
            row["id"]: row["ts"]
            for row in self._list_dispatch_rows()
            if row["ts"] and row["kind"] != "skill"
            if result.uncounted_files or None in group_ids or row["group_id"] in group_ids
        }
        return result


def _detect_source(body: bytes) -> tuple[Source, Any]:
    """Return the first source that can decode `body`, and the record."""
    for source in sorted(list_sources(), key=_has_history, reverse=True):
        with suppress(UndecodableRowError):
            return source, decode_records(source, [body])[0]
    raise UndecodableRowError("no source can decode the record")
