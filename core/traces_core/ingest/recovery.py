"""Brings history back into the ledger, from damaged files and from the in-memory fallback.

A damaged file is first renamed. Any process that finds it copies from it in a normal transaction,
and deletes it only once that is on disk, so a recovery can be killed at any step.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress

from traces_core.config.settings import ALL_PROFILES, Settings
from traces_core.ingest.synchronizer import Synchronizer
from traces_core.ledger import format_1, quarantine, storage
from traces_core.ledger.locks import LedgerBusyError
from traces_core.ledger.quarantine import HistoryLoss
from traces_core.model.errors import TracesError

MAX_HOOK_FILE_BYTES = 4 << 20  # a hook leaves a larger damaged file to another process
MIN_RETRY_SECONDS = 1
RETRY_INTERVAL_FACTOR = 20  # a multiple of the CPU time that the last attempt took


class DamagedFiles:
    def __init__(self, sync: Synchronizer, is_hook: bool) -> None:
        self._sync, self._is_hook = sync, is_hook
        self.losses: dict[str, HistoryLoss] = {}  # by path, for the files that exist
        self.postponed_paths: list[str] = []
        # By path: what the current connection includes, if that could not be recorded on disk.
        self._unrecorded_results: dict[str, HistoryLoss | None] = {}
        self._connection: sqlite3.Connection | None = None

    def salvage_files(self, settings: Settings, sync_all: Callable[[Settings], object]) -> bool:
        """Salvage each damaged file that the ledger does not include. Return whether any was."""
        ledger_storage = self._sync.storage
        if ledger_storage.path is None:
            return False
        paths = quarantine.list_quarantined_files(self._sync.directory)
        if self._connection is not ledger_storage.connection:
            self._connection, self._unrecorded_results = ledger_storage.connection, {}
            quarantine.delete_orphaned_side_files(self._sync.directory)
        elif self.losses.keys() - paths:
            quarantine.delete_orphaned_side_files(self._sync.directory)
        if ledger_storage.is_awaiting_disk:
            paths += self._list_files_in_place(ledger_storage.path)
        self.losses, self.postponed_paths, has_salvaged = {}, [], False
        for path in paths:
            loss = quarantine.read_loss(path)
            if loss is None and path not in self._unrecorded_results:
                try:
                    if self._is_hook and os.path.getsize(path) > MAX_HOOK_FILE_BYTES:
                        self.postponed_paths.append(path)
                        continue
                    self._salvage_file(path, settings, sync_all)
                    has_salvaged = True
                except FileNotFoundError:  # another process has finished it
                    continue
                except OSError:
                    self.postponed_paths.append(path)
                    continue
            if path in self._unrecorded_results:
                loss = self._unrecorded_results[path]
                self._record_result(path, loss)
            if loss:
                self.losses[path] = loss
        return has_salvaged

    def _list_files_in_place(self, ledger_path: str) -> list[str]:
        """Return the damaged files that could not be renamed."""
        old_paths = format_1.list_ledger_files(self._sync.directory)
        paths = [p for p in old_paths if p in self._unrecorded_results or storage.is_corrupt(p)]
        return [ledger_path, *paths] if self._sync.storage.is_file_damaged else paths

    def _salvage_file(
        self, path: str, settings: Settings, sync_all: Callable[[Settings], object]
    ) -> None:
        from traces_core.ingest.salvage import salvage_ledger

        with self._sync.write_transaction(settings, os.path.getsize(path)) as transaction:
            result = salvage_ledger(transaction, path)
        self._sync.reset_state()
        may_have_loss = result.lost_record_counts or result.uncounted_files
        sync_all(settings.select_profile(ALL_PROFILES) if may_have_loss else settings)
        connection = self._connection = self._sync.storage.connection
        with self._sync.begin_transaction(connection):
            self._unrecorded_results[path] = result.measure_loss(connection, self._sync.files)

    def _record_result(self, path: str, loss: HistoryLoss | None) -> None:
        if shared_path := self._sync.storage.shared_path:
            with suppress(OSError):
                if storage.flush_commits(self._sync.storage.connection, shared_path):
                    if loss:
                        quarantine.write_loss(path, loss)
                    else:
                        quarantine.delete_quarantined_file(path)
                    del self._unrecorded_results[path]


class DiskRetry:
    """Returns a ledger to its file, after a write error has moved it to memory."""

    def __init__(self, sync: Synchronizer) -> None:
        self._sync = sync
        self._due_at: float | None = None

    def retry_if_due(self, settings: Settings) -> None:
        if self._due_at is None:
            self._due_at = time.monotonic() + MIN_RETRY_SECONDS
        elif time.monotonic() >= self._due_at:
            self.save_to_disk(settings)

    def save_to_disk(self, settings: Settings) -> None:
        """Merge what was read in memory into the file. On failure, stay in memory."""
        from traces_core.ingest.record_copying import copy_unsaved_history

        started_at, ledger_storage = time.thread_time(), self._sync.storage
        if ledger_storage.probe_disk():
            with (
                suppress(sqlite3.Error, LedgerBusyError, TracesError),
                ledger_storage.leave_memory() as memory,
            ):
                self._sync.reset_state()
                with self._sync.write_transaction(settings) as transaction:
                    copy_unsaved_history(transaction, memory)
            self._sync.reset_state()
        interval = RETRY_INTERVAL_FACTOR * (time.thread_time() - started_at)
        self._due_at = time.monotonic() + max(MIN_RETRY_SECONDS, interval)
