"""Merges the per-profile ledgers of format 1 into the ledger.

The copy is part of a normal write transaction, which also records the old file's revision. The old
file is deleted only after that commit is on disk, so the migration can be killed at any step.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import PurePath

from msgspec.structs import replace

from traces_core.config.paths import compute_directory_digest
from traces_core.fileio.files import describe_error
from traces_core.fileio.sqlite_pages import PageFile
from traces_core.fileio.sqlite_recovery import CorruptDatabase
from traces_core.fileio.tracked_file import HISTORY_KEY
from traces_core.formats.export_lines import IMPORT_SOURCE, AnyDataLine
from traces_core.ingest.importer import import_lines
from traces_core.ingest.reading import encode_chunk
from traces_core.ingest.record_copying import insert_missing_rows
from traces_core.ingest.stored_records import decode_records
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger import format_1, storage
from traces_core.ledger.format_1 import OldFile, OldLedger
from traces_core.ledger.locks import LedgerBusyError, acquire_write_lock
from traces_core.ledger.profiles import Profile, save_profile
from traces_core.ledger.quarantine import quarantine_file
from traces_core.ledger.schema import UndecodableRowError
from traces_core.model.errors import LedgerAccessError, TracesError
from traces_core.sources.base import Chunk
from traces_core.sources.registry import load_source


def migrate_ledger(transaction: IngestTransaction, path: str, locks: ExitStack) -> bool:
    """Copy the format-1 ledger at `path`, unless that was already done. Return False if corrupt.

    Its write lock is added to `locks`, so that an old daemon cannot change it meanwhile.
    """
    with suppress(LedgerBusyError):  # in a read-only directory there is no writer either
        locks.enter_context(acquire_write_lock(path))
    if not os.path.exists(path):
        return True
    if storage.is_corrupt(path):
        with suppress(OSError):
            quarantine_file(path)  # `ingest.recovery` then salvages it
        return False
    try:
        with closing(storage.connect_for_reading(path)) as connection:
            if storage.check_version(connection, path, max_version=1):
                _copy_ledger(transaction, OldLedger(connection), format_1.get_profile_id(path))
    except OSError as error:
        raise TracesError(
            f"{path} cannot be read ({describe_error(error)}). Check its permissions."
        ) from None
    except sqlite3.Error as error:
        if storage.is_file_system_error(error):
            raise
        raise LedgerAccessError(f"Migrating {path}", error) from error
    return True


def delete_migrated_ledgers(connection: sqlite3.Connection, old_paths: list[str]) -> None:
    """Flush the ledger's last commit to disk, and then delete `old_paths`.

    If either step fails, the next process tries again.
    """
    with suppress(OSError):
        for path in old_paths if storage.flush_commits(connection, old_paths[0]) else ():
            format_1.delete_ledger_file(path)


def salvage_old_ledger(transaction: IngestTransaction, path: str) -> bool:
    """Copy the readable rows of the corrupt ledger at `path`. Return whether no record is lost."""
    with (
        closing(PageFile(path, format_1.PAGE_SIZE)) as pages,
        closing(sqlite3.connect(":memory:")) as connection,
    ):
        connection.executescript(format_1.TABLES_SQL)
        database = CorruptDatabase(pages, connection)
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'sqlite_sequence'"
        for (table,) in connection.execute(sql).fetchall():
            rows = database.iter_rows(table, scans_orphans=table in format_1.HISTORY_TABLES)
            insert_missing_rows(connection, table, rows)
        undecodable_count = _delete_undecodable_batches(connection)
        try:
            _copy_ledger(transaction, OldLedger(connection), format_1.get_profile_id(path))
        except UndecodableRowError:
            return False
        return not undecodable_count and database.incomplete_names.isdisjoint(
            format_1.HISTORY_TABLES
        )


def _delete_undecodable_batches(connection: sqlite3.Connection) -> int:
    rows = connection.execute(
        "SELECT o.id, source, body FROM observations o JOIN files f ON f.id = file "
        f"WHERE source IN {format_1.HISTORY_SOURCES}"
    )
    row_ids = []
    for row_id, source, batch in rows:
        try:
            decode_records(load_source(source), format_1.convert_batch(batch))
        except (UndecodableRowError, TypeError):
            row_ids.append(row_id)
    connection.executemany("DELETE FROM observations WHERE id = ?", zip(row_ids))
    return len(row_ids)


def _copy_ledger(transaction: IngestTransaction, old_ledger: OldLedger, profile_id: str) -> None:
    marker = f"{profile_id}@{old_ledger.read_metadata().revision}"
    if marker in transaction.metadata.migrated_files:
        return
    for file in old_ledger.list_history_files():
        if file.source == IMPORT_SOURCE:
            import_lines(transaction, _iter_import_lines(old_ledger, file))
        else:
            _copy_session_file(transaction, old_ledger, file, profile_id)
    old_ledger.copy_state(transaction.connection, transaction.metadata)
    transaction.metadata.migrated_files.append(marker)


def _iter_import_lines(old_ledger: OldLedger, file: OldFile) -> Iterator[tuple[AnyDataLine, int]]:
    for _, bodies in old_ledger.iter_record_batches(file.id):
        yield from zip(
            decode_records(load_source(file.source), bodies), map(len, bodies), strict=True
        )


def _copy_session_file(
    transaction: IngestTransaction, old_ledger: OldLedger, old_file: OldFile, scope: str
) -> None:
    """The copy has no version, so the next scan parses the file again or finds it deleted."""
    is_tracked = old_file.key in transaction.files.get_files(old_file.source, scope)
    if is_tracked and old_file.key != HISTORY_KEY:
        return
    file = transaction.get_file(old_file.source, scope, old_file.key)
    file = transaction.save_file(replace(file, stat=old_file.stat))
    file_paths: set[str] = set()
    for group_key, bodies in old_ledger.iter_record_batches(old_file.id):
        records = decode_records(load_source(file.source), bodies)
        transaction.store_chunk(file, encode_chunk(Chunk(records={group_key: records})))
        file_paths.update(record.path for record in records if getattr(record, "path", ""))
    for path in file_paths:
        _save_profile_directory(transaction, path, scope)


def _save_profile_directory(
    transaction: IngestTransaction, file_path: str, profile_id: str
) -> None:
    """Format 1 has only the profile's id. Its directory is the ancestor with that digest."""
    for directory in map(str, PurePath(file_path).parents):
        if compute_directory_digest(directory) == profile_id:
            save_profile(
                transaction.connection, Profile(profile_id, directory, os.path.realpath(directory))
            )
            return
