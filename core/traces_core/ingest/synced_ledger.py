"""The entry point to the ledger for commands and the daemon."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec.structs import replace

from traces_core.config.settings import Settings
from traces_core.ingest.recovery import DamagedFiles, DiskRetry
from traces_core.ingest.scanner import ProcessRole
from traces_core.ingest.synchronizer import Synchronizer
from traces_core.ledger import erasure, storage
from traces_core.ledger.locks import LedgerBusyError, ProgressCallback, ignore_progress
from traces_core.ledger.snapshot import QueryCache, Snapshot, SyncStatus
from traces_core.model.errors import LedgerAccessError, TracesError

if TYPE_CHECKING:
    from traces_core.ingest.transaction import IngestTransaction

T = TypeVar("T")

REOPEN_SECONDS = 300  # for a ledger that is in memory because a daemon has another configuration
LEDGER_ERRORS = (sqlite3.Error, msgspec.DecodeError, LedgerBusyError)
UNEXPECTED_VALUE_ERRORS = (LookupError, TypeError, ValueError)  # a corrupt row can cause these
MAX_RECOVERIES = 3
MAX_SWITCHES = 10  # of the ledger to another configuration, by other processes during one query


class SyncedLedger:
    """Synchronizes the ledger before each read. Threads can share it.

    Writes are serialized. In a daemon each reader has its own connection, so a slow query blocks
    no other.
    """

    def __init__(
        self,
        settings: Settings,
        role: ProcessRole = "client",
        on_progress: ProgressCallback = ignore_progress,
    ) -> None:
        """With ephemeral `settings`, the ledger is only in memory."""
        self._is_ephemeral = settings.is_ephemeral or role == "preview"
        self._sync = Synchronizer(settings.ledger_file, self._is_ephemeral, role, on_progress)
        self._storage, self._role = self._sync.storage, role
        self.scanners = self._sync.scanners
        self._lock = threading.RLock()
        self._opened_at: float | None = None
        self._cache: QueryCache = {}
        self._damaged_files = DamagedFiles(self._sync, is_hook=role == "hook")
        self._disk_retry = DiskRetry(self._sync)
        self._settings = settings  # of the latest read

    def save_pending_history(self) -> None:
        """If a write error has moved the ledger to memory, try its file again now."""
        with self._lock:
            if self._storage.is_awaiting_disk:
                self._disk_retry.save_to_disk(self._settings)

    def close(self) -> None:
        with self._lock:
            self._storage.close_connections()
            self._sync.configuration_lock.release_lock()

    def read_snapshot(
        self, settings: Settings, now: float, read: Callable[[Snapshot], T], is_idle: bool = False
    ) -> T:
        """Return `read` of a snapshot that covers everything on disk.

        `read` is called again after a recovery. `is_idle` means that no query is waiting.
        """

        def read_once() -> T:
            for _ in range(MAX_SWITCHES):
                with ExitStack() as stack:
                    with self._lock_and_open_storage():
                        status = self._recover_and_sync(settings, is_idle)
                        snapshot = self._open_snapshot(stack, settings, now, status)
                        # A hook prefers the ledger as it is to waiting for a switch.
                        is_usable = self._sync.matches_settings(settings) or self._role == "hook"
                    if is_usable:
                        return read(snapshot)
            raise TracesError("Other processes keep switching the ledger's directory. Try again.")

        return self._run_with_recovery(read_once)

    def write_records(
        self, settings: Settings, byte_count: int, write: Callable[["IngestTransaction"], None]
    ) -> None:
        """Commit what `write` stores from about `byte_count` bytes of input, to the file itself."""

        def write_once() -> None:
            if not self._storage.is_persistent:
                raise TracesError(
                    f"{self._sync.directory} cannot be written, so the ledger was not changed. "
                    "Check its space and permissions, and that no stalled process holds its lock."
                )
            self._salvage_files(settings)
            with self._sync.write_transaction(settings, byte_count) as transaction:
                write(transaction)

        self._run_locked(write_once, retries_disk=True)

    def invalidate_files(self, settings: Settings) -> None:
        """Make the next synchronization parse every file and rebuild every group again."""

        def reset_versions(transaction: "IngestTransaction") -> None:
            for file in list(transaction.files.by_id.values()):
                transaction.save_file(replace(file, version=""))
                transaction.records.mark_file_changed(file.id)

        self.write_records(settings, 0, reset_versions)
        self.scanners.require_full_listings()

    def update_outbox(self, update: Callable[[sqlite3.Connection], None]) -> None:
        """Commit a change that no query depends on, without a new revision."""

        def update_once() -> None:
            with (
                self._storage.lock_for_writing(),
                self._sync.begin_transaction(self._storage.connection, "IMMEDIATE"),
            ):
                update(self._storage.connection)
                self._storage.connection.commit()

        self._run_locked(update_once)

    def verify_files(self, settings: Settings) -> None:
        """Run one step of the verification that a scan omits for large files."""
        self._run_locked(lambda: self._sync.verify_files(settings))

    def purge_erased_data(self, settings: Settings) -> bool:
        """Apply the tombstones, and rewrite the file. Return whether no erased byte is left."""

        def discard_recorder_files(transaction: "IngestTransaction") -> None:
            # Records were blanked in those files, so they are read again.
            for file in list(transaction.files.get_files("recorder", scope="").values()):
                transaction.delete_file(file)

        def vacuum_file() -> bool:
            with self._storage.lock_for_writing():
                erasure.purge_search_index(self._storage.connection)
                erasure.purge_outbox(self._storage.connection)
                return erasure.vacuum_file(self._storage.connection) and self._storage.is_persistent

        self.write_records(settings, 0, discard_recorder_files)
        self.read_snapshot(settings, time.time(), lambda snapshot: None)
        return self._run_locked(vacuum_file, retries_disk=True)

    def _recover_and_sync(self, settings: Settings, is_idle: bool) -> SyncStatus:
        self._settings = settings
        if self._storage.is_awaiting_disk:
            self._disk_retry.retry_if_due(settings)
        self._salvage_files(settings)
        revision = self._sync.metadata.revision
        status = self._sync_all(settings, is_idle)
        # A migration or another process can have quarantined a file meanwhile.
        if revision != self._sync.metadata.revision and self._salvage_files(settings):
            status = self._sync_all(settings, is_idle)
        status.losses = self._damaged_files.losses
        status.unsalvaged_paths = self._damaged_files.postponed_paths
        status.is_daemon, status.read_error = self._role == "daemon", self._storage.read_error
        if self._storage.write_error and (status.is_daemon or self._storage.has_unsaved_records):
            status.write_error = self._storage.write_error
        return status

    def _salvage_files(self, settings: Settings) -> bool:
        return self._damaged_files.salvage_files(settings, partial(self._sync_all, is_idle=False))

    def _sync_all(self, settings: Settings, is_idle: bool) -> SyncStatus:
        status = self._sync.sync_sources(settings, is_idle)
        # A daemon verifies at each tick. Without one, each query does a step.
        if (
            self._role == "client"
            and self._storage.is_writable
            and self._sync.verify_files(settings)
        ):
            status = self._sync.sync_sources(settings, is_idle)
        return status

    def _open_snapshot(
        self, stack: ExitStack, settings: Settings, now: float, status: SyncStatus
    ) -> Snapshot:
        """Start a read transaction that lasts until `stack` is closed."""
        status.shared_path = self._storage.shared_path
        status.is_fallback = self._storage.is_in_memory and not self._is_ephemeral
        if status.shared_path and self._role == "daemon":
            connection = stack.enter_context(self._storage.acquire_reader(status.shared_path))
        else:
            stack.enter_context(self._lock)
            connection = self._storage.connection
        stack.enter_context(self._sync.begin_transaction(connection))
        metadata, files = self._sync.metadata, self._sync.files
        return Snapshot(connection, metadata, files, status, settings, now, self._cache)

    @contextmanager
    def _lock_and_open_storage(self) -> Iterator[None]:
        """Hold the lock, with the storage connected to the ledger's current file."""
        with self._lock:
            now, ledger_storage = time.monotonic(), self._storage
            is_switched = ledger_storage.is_in_memory and not ledger_storage.write_error
            is_reopen_due = is_switched and now - (self._opened_at or now) > REOPEN_SECONDS
            is_outdated = ledger_storage.is_replaced or not ledger_storage.is_writable
            if self._opened_at is None or is_outdated or is_reopen_due:
                self._opened_at = now
                try:
                    self._sync.open_storage()
                except Exception:
                    self._opened_at = None
                    raise
            yield

    def _run_locked(self, action: Callable[[], T], retries_disk: bool = False) -> T:
        """With `retries_disk`, a ledger that fell back to memory tries its file again first."""
        if retries_disk and self._storage.is_awaiting_disk:
            self.save_pending_history()
        elif retries_disk and self._storage.is_in_memory:
            self._opened_at = None

        def run_once() -> T:
            with self._lock_and_open_storage():
                return action()

        return self._run_with_recovery(run_once)

    def _run_with_recovery(self, action: Callable[[], T]) -> T:
        """Retry `action` after replacing a corrupt file, or moving an unwritable one to memory."""
        for _ in range(MAX_RECOVERIES):
            try:
                return action()
            except (*LEDGER_ERRORS, *UNEXPECTED_VALUE_ERRORS) as error:
                with self._lock:
                    self._recover_from(error)
        try:
            return action()
        except LEDGER_ERRORS as error:
            raise TracesError(
                f"{self._storage.path} still cannot be used after {MAX_RECOVERIES} recoveries "
                f"({error}). Check the disk."
            ) from error

    def _recover_from(self, error: Exception) -> None:
        self._sync.reset_state()
        path = self._storage.path
        if isinstance(error, LedgerBusyError) or storage.is_file_system_error(error):
            try:
                self._storage.fall_back_to_memory(error)
            except sqlite3.Error as read_error:
                if storage.is_file_system_error(read_error):
                    raise LedgerAccessError(f"Reading {path}", read_error) from read_error
                self._recover_from(read_error)
        elif path and storage.is_caused_by_corruption(error, path):
            self._storage.replace_corrupt_file()
        elif storage.is_corruption_error(error) or self._storage.is_replaced:
            if not self._storage.is_awaiting_disk:
                self._opened_at = None  # another process or thread has replaced the corrupt file
            return
        elif isinstance(error, LEDGER_ERRORS):
            raise LedgerAccessError(f"Reading {path or 'the ledger'}", error) from error
        else:
            raise error
        self._opened_at = time.monotonic()
