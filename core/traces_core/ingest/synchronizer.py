"""Brings one ledger up to date with the source files. Any process can do that.

Only one thread at a time may use a `Synchronizer`.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import methodcaller
from typing import TYPE_CHECKING

from msgspec.structs import replace

from traces_core.config.paths import compute_directory_digest
from traces_core.config.settings import Settings, is_same_directory
from traces_core.fileio.tracked_file import HISTORY_KEY
from traces_core.ingest.build_versions import list_outdated_sources
from traces_core.ingest.moved_profiles import find_earlier_scopes
from traces_core.ingest.scanner import (
    ProcessRole,
    RootChanges,
    RootScanner,
    ScannerPool,
    list_roots,
)
from traces_core.ledger import erasure, format_1
from traces_core.ledger.file_table import FileTable, read_file_table
from traces_core.ledger.locks import ConfigurationLock, LedgerBusyError, ProgressCallback
from traces_core.ledger.profiles import read_profiles
from traces_core.ledger.schema import LedgerMetadata, read_metadata, write_metadata
from traces_core.ledger.snapshot import SyncStatus
from traces_core.ledger.storage import Storage
from traces_core.ledger.tombstones import read_tombstones
from traces_core.model.source_files import ReadFailure
from traces_core.sources.base import Root, Source
from traces_core.sources.registry import list_sources, load_source

if TYPE_CHECKING:  # a query that finds no change does not import the code that writes
    from traces_core.ingest.transaction import IngestTransaction

BRIEF_LOCK_TIMEOUT_SECONDS = 0.2
# A hook leaves a larger backlog to another process. Most bytes of a session are only skipped.
MAX_HOOK_BYTES, MAX_HOOK_SESSION_BYTES = 4 << 20, 64 << 20
READING_SHARE = 0.3  # of an import's time; the rest is building
PROGRESS_STEP_BYTES = 1 << 19
MAX_RESCANS = 5
UNFINISHED_IMPORT = "the first import is not done; `traces-client why` or the daemon does it"


class Synchronizer:
    def __init__(
        self, path: str, is_ephemeral: bool, role: ProcessRole, on_progress: ProgressCallback
    ) -> None:
        self.directory, self._role, self._on_progress = os.path.dirname(path), role, on_progress
        self.storage = Storage(None if is_ephemeral else path)
        self.scanners = ScannerPool(role)
        self.configuration_lock = ConfigurationLock(path)
        self.metadata, self.files = LedgerMetadata(revision=-1), FileTable()
        self._old_ledger_paths: list[str] = []

    def open_storage(self) -> None:
        self.reset_state()
        self.storage.open_file()

    def reset_state(self) -> None:
        """Discard everything that was cached from the ledger."""
        self.metadata = LedgerMetadata(revision=-1)
        self.scanners.require_full_listings()
        if self.storage.path:
            self._old_ledger_paths = format_1.list_ledger_files(self.directory)

    @contextmanager
    def begin_transaction(self, connection: sqlite3.Connection, mode: str = "") -> Iterator[None]:
        """Load what other processes have written. Roll back on exit, unless committed."""
        connection.execute(f"BEGIN {mode}")
        try:
            metadata = read_metadata(connection)
            if metadata.revision != self.metadata.revision:
                self.metadata, self.files = metadata, read_file_table(connection)
            yield
        finally:
            connection.rollback()

    def matches_settings(self, settings: Settings) -> bool:
        """Return whether the ledger has the learning directory and the exclusions of `settings`."""
        is_same_filter = self.metadata.session_filter == settings.session_filter.fingerprint
        return is_same_filter and _has_learning_directory(self.metadata, settings)

    def list_profile_scopes(self) -> set[str]:
        history_sources = (each for each in list_sources() if each.keeps_history)
        return {scope for source in history_sources for scope in self.files.get_scopes(source.name)}

    def sync_sources(self, settings: Settings, is_idle: bool) -> SyncStatus:
        """`is_idle` means that no query is waiting for the result."""
        with self.begin_transaction(self.storage.connection):
            roots = list_roots(settings)
            scanners = self.scanners.get_scanners(roots)
            all_scanners = scanners + self.scanners.get_scanners(
                self._list_other_roots(settings, roots)
            )
            changes = {each: each.scan_root(self.files, settings, is_idle) for each in all_scanners}
        status, has_old_ledgers = SyncStatus(), bool(self._old_ledger_paths)
        try:
            self._write_changes(settings, changes)
        except LedgerBusyError:
            if self._role != "hook":
                raise
            status.has_backlog = True
            status.listing_failures.append(
                ReadFailure("log", settings.learning_dir, UNFINISHED_IMPORT)
            )
        if has_old_ledgers and not self._old_ledger_paths:  # the migration can have added profiles
            return self.sync_sources(settings, is_idle)
        if self._role == "daemon" and not self.storage.is_in_memory:
            self.configuration_lock.acquire_lock()
        if self.metadata.needs_vacuum and (is_idle or self._role == "client"):
            self._vacuum_file()
        status.visible_scopes = {scanner.root.scope for scanner in scanners}
        if settings.shows_all_profiles:
            status.visible_scopes |= self.list_profile_scopes()
        for scanner in all_scanners if settings.shows_all_profiles else scanners:
            status.listing_failures += scanner.failures
            if scanner.outdated_since is not None:
                status.outdated_since[scanner.source.name] = scanner.outdated_since
        return status

    def verify_files(self, settings: Settings) -> bool:
        """Do one step of the checks that a quick scan omits. Return whether there was any work."""
        with self.begin_transaction(self.storage.connection):
            roots = list_roots(settings) if self.matches_settings(settings) else []
        scanners = self.scanners.get_scanners(roots)
        if not scanners or not _list_verification_work(self.files, scanners):
            return False
        with suppress(LedgerBusyError), self.write_transaction(settings) as transaction:
            for action in _list_verification_work(transaction.files, scanners):
                action(transaction)
        return True

    @contextmanager
    def write_transaction(
        self, settings: Settings, byte_count: int = 0
    ) -> Iterator["IngestTransaction"]:
        """Commit what the caller stores together with the rebuilt dispatches, or nothing.

        `byte_count` is an estimate of the input, for progress reports.
        """
        from traces_core.ingest import rebuild
        from traces_core.ingest.transaction import IngestTransaction

        timeout = BRIEF_LOCK_TIMEOUT_SECONDS if self._role == "hook" else None
        with ExitStack() as old_ledger_locks:
            with (
                self.storage.lock_for_writing(self._on_progress, timeout) as publish_progress,
                self.begin_transaction(self.storage.connection, "IMMEDIATE"),
            ):
                progress = _Progress(byte_count, [publish_progress, self._on_progress])
                connection, tombstones = self.storage.connection, read_tombstones(self.directory)
                outdated_sources = list_outdated_sources(self.metadata, self.files, settings)
                transaction = IngestTransaction(
                    connection, self.metadata, self.files, tombstones, settings, progress.add_bytes
                )
                migrated_paths = self._migrate_old_ledgers(transaction, old_ledger_locks)
                yield transaction
                transaction.reconcile_history()
                rebuild.finish_transaction(
                    transaction, outdated_sources, progress.set_built_fraction
                )
                connection.commit()
            self.metadata, self.files = transaction.metadata, transaction.files
            self._old_ledger_paths = []
            if migrated_paths and self.storage.is_persistent:
                from traces_core.ingest.migration import delete_migrated_ledgers

                delete_migrated_ledgers(self.storage.connection, migrated_paths)
        self._on_progress(1)

    def _list_other_roots(
        self, settings: Settings, own_roots: list[tuple[Source, Root]]
    ) -> list[tuple[Source, Root]]:
        """Return the roots of the other stored profiles, whose excerpts must follow their files."""
        own_scopes = {root.scope for _, root in own_roots}
        if (
            self._role == "hook"
            or settings.is_ephemeral
            or self.list_profile_scopes() <= own_scopes
        ):
            return []
        roots = []
        for profile in read_profiles(self.storage.connection).values():
            is_same_target = compute_directory_digest(profile.directory) == profile.id
            location = profile.directory if is_same_target else profile.real_directory
            for source in list_sources():
                if profile.id in self.files.get_scopes(source.name).keys() - own_scopes:
                    root = source.get_profile_root(location)
                    roots += [(source, root)] if root.scope == profile.id else []
        return roots

    def _has_moved_profile(self, settings: Settings) -> bool:
        if not self.storage.is_writable:
            return False
        return any(
            find_earlier_scopes(self.storage.connection, self.files, source, root, set())
            for source, root in list_roots(settings)
            if root.profile_directory
        )

    def _migrate_old_ledgers(self, transaction: "IngestTransaction", locks: ExitStack) -> list[str]:
        """Return the paths of the format-1 ledgers that `transaction` now includes."""
        if not self._old_ledger_paths:
            return []
        from traces_core.ingest.migration import migrate_ledger

        self.scanners.require_full_listings()
        return [path for path in self._old_ledger_paths if migrate_ledger(transaction, path, locks)]

    def _write_changes(self, settings: Settings, changes: dict[RootScanner, RootChanges]) -> None:
        is_matching = self.matches_settings(settings)
        needs_rebuild = bool(self._old_ledger_paths) or bool(
            list_outdated_sources(self.metadata, self.files, settings)
        )
        has_new_tombstones = (
            read_tombstones(self.directory).digest != self.metadata.tombstones_digest
        )
        has_work = any(changes.values()) or needs_rebuild or has_new_tombstones
        if is_matching and not (has_work or self._has_moved_profile(settings)):
            return
        byte_count = sum(root_changes.byte_count for root_changes in changes.values())
        if self._role == "hook" and (needs_rebuild or _is_too_large_for_hook(changes.values())):
            raise LedgerBusyError
        needs_switch = not is_matching and self.storage.is_persistent
        if needs_switch and (settings.is_project_log or self.configuration_lock.is_held_by_other):
            self._save_history(settings, changes, byte_count)
            self.storage.move_to_memory()
        elif not self.storage.is_writable:
            self.storage.move_to_memory()
        with self.write_transaction(settings, byte_count) as transaction:
            is_switched = _switch_learning_directory(transaction)
            for scanner, root_changes in changes.items():
                if root_changes or is_switched or needs_rebuild:
                    _read_root(transaction, scanner)

    def _save_history(
        self, settings: Settings, changes: dict[RootScanner, RootChanges], byte_count: int
    ) -> None:
        """Store the sessions, although the ledger must stay on another learning directory."""
        scanners = [s for s in changes if changes[s] and s.source.keeps_history]
        if scanners and self.metadata.session_filter == settings.session_filter.fingerprint:
            with self.write_transaction(settings, byte_count) as transaction:
                for scanner in scanners:
                    _read_root(transaction, scanner)

    def _vacuum_file(self) -> None:
        """Rewrite the file, so that neither its free pages nor its index hold removed text."""
        if not self.storage.is_persistent:
            return
        with (
            suppress(LedgerBusyError),
            self.storage.lock_for_writing(self._on_progress, BRIEF_LOCK_TIMEOUT_SECONDS),
        ):
            connection = self.storage.connection
            erasure.purge_search_index(connection)
            if erasure.vacuum_file(connection):
                with self.begin_transaction(connection, "IMMEDIATE"):
                    metadata = replace(self.metadata, revision=time.time_ns(), needs_vacuum=False)
                    write_metadata(connection, metadata)
                    connection.commit()


class _Progress:
    """Reports the progress of reading and then of building as one fraction."""

    def __init__(self, total_bytes: int, callbacks: list[ProgressCallback]) -> None:
        self._total_bytes, self._callbacks = max(total_bytes, 1), callbacks
        self._read_bytes = 0

    def add_bytes(self, byte_count: int) -> None:
        self._read_bytes += byte_count
        if self._read_bytes % PROGRESS_STEP_BYTES < byte_count:
            self._report_fraction(READING_SHARE * min(1, self._read_bytes / self._total_bytes))

    def set_built_fraction(self, fraction: float) -> None:
        self._report_fraction(READING_SHARE + (1 - READING_SHARE) * fraction)

    def _report_fraction(self, fraction: float) -> None:
        for callback in self._callbacks:
            callback(fraction)


def _is_too_large_for_hook(changes: Iterable[RootChanges]) -> bool:
    return any(
        each.byte_count > (MAX_HOOK_SESSION_BYTES if each.source.keeps_history else MAX_HOOK_BYTES)
        for each in changes
    )


def _has_learning_directory(metadata: LedgerMetadata, settings: Settings) -> bool:
    return is_same_directory(os.fsdecode(metadata.learning_dir), settings.learning_dir)


def _switch_learning_directory(transaction: "IngestTransaction") -> bool:
    """The ledger mirrors one learning directory at a time. Return whether it has changed."""
    metadata, settings = transaction.metadata, transaction.settings
    if metadata.learning_dir and _has_learning_directory(metadata, settings):
        return False
    metadata.learning_dir, metadata.latest_event_ts = os.fsencode(settings.learning_dir), None
    for file in list(transaction.files.by_id.values()):
        if load_source(file.source).reads_learning_directory and file.key != HISTORY_KEY:
            transaction.delete_file(file)
    return True


def _read_root(transaction: "IngestTransaction", scanner: RootScanner) -> None:
    """Scan again under the write lock, and after reading: a log can be rotated meanwhile."""
    for attempt in range(MAX_RESCANS):
        changes = scanner.scan_root(transaction.files, transaction.settings, is_idle=False)
        tracked = transaction.files.get_files(scanner.source.name, scanner.root.scope)
        has_only_grown = not changes.deleted and all(
            info.key in tracked and tracked[info.key].path in ("", info.path)
            for info in changes.modified
        )
        if not changes or (attempt and has_only_grown):
            return
        transaction.apply_changes(changes)
        scanner.record_read()


def _list_verification_work(
    files: FileTable, scanners: list[RootScanner]
) -> list[Callable[["IngestTransaction"], None]]:
    """Return a step for each partly verified file, and for each deleted file of a hidden root."""
    steps: list[Callable[[IngestTransaction], None]] = []
    scanned_scopes = {scanner.root.scope for scanner in scanners}
    for scanner in (scanner for scanner in scanners if not scanner.source.has_many_files):
        source, root = scanner.source, scanner.root
        for file in files.get_files(source.name, root.scope).values():
            if file.needs_verification:
                steps.append(methodcaller("verify_file", source, root, file))
    for source in {scanner.source for scanner in scanners if scanner.source.retention == "mirror"}:
        for scope in files.get_scopes(source.name).keys() - scanned_scopes:
            for file in files.get_files(source.name, scope).values():
                if not os.path.exists(file.path):
                    steps.append(methodcaller("delete_file", file))
    return steps
