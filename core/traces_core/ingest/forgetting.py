"""Keeps what `forget` erased out of the ledger, also where another session has a copy of it."""

import math
from contextlib import suppress

from traces_core.fileio.tracked_file import TrackedFile
from traces_core.formats.export_lines import IMPORT_SOURCE
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.reading import EncodedChunk, encode_record
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import changes, records
from traces_core.ledger.records import RecordRow
from traces_core.ledger.tombstones import Tombstones, add_tombstones
from traces_core.sources.registry import load_source


class TombstoneFilter:
    def __init__(self, update: LedgerUpdate, tombstones: Tombstones) -> None:
        self._update, self.tombstones = update, tombstones

    def erase_stored_records(self) -> None:
        """Apply new tombstones. Rebuilding the groups then removes what was built from them."""
        update = self._update
        if self.tombstones.digest == update.metadata.tombstones_digest:
            return
        update.metadata.tombstones_digest = self.tombstones.digest
        for group_id, file_id, group_key in records.list_file_parts(update.connection):
            self._erase_part(update.files.by_id[file_id], group_id, group_key)
        changes.delete_changes(update.connection)

    def filter_chunk(self, file: TrackedFile, encoded: EncodedChunk) -> None:
        """Remove from `encoded` what was forgotten."""
        if not self.tombstones:
            return
        can_hold_copies = file.source == IMPORT_SOURCE or load_source(file.source).keeps_history
        for group_key, rows in encoded.rows.items():
            if can_hold_copies:
                rows = self._remove_copies(file, group_key, rows)
            cutoff = self._get_cutoff(file, group_key)
            encoded.rows[group_key] = [row for row in rows if row[1] > cutoff]
        cutoff = self._get_cutoff(file, "")
        encoded.sessionless_rows = [
            (route, row) for route, row in encoded.sessionless_rows if row[1] > cutoff
        ]
        for change in encoded.chunk.changes:
            if change.ts <= self._get_cutoff(file, change.group_key):
                change.group_key = ""  # it is still counted, but must not name its session

    def _get_cutoff(self, file: TrackedFile, group_key: str) -> float:
        return self.tombstones.get_cutoff(file.owner + group_key)

    def _erase_part(self, file: TrackedFile, group_id: int, group_key: str) -> None:
        update, cutoff = self._update, self._get_cutoff(file, group_key)
        if cutoff == -math.inf:
            return
        if update.records.delete_group_records(file.id, group_id, cutoff):
            update.metadata.needs_vacuum = True
        if load_source(file.source).keeps_history:
            later_records = update.load_records(file, group_id).items()
            update.save_erased_records(
                group_id, (each for each in later_records if each[1].erase_quotes(cutoff))
            )

    def _remove_copies(
        self, file: TrackedFile, group_key: str, rows: list[RecordRow]
    ) -> list[RecordRow]:
        """Return `rows` without forgotten calls, and without quotes of forgotten text."""
        decoded = decode_records(load_source(file.source), (body for _, _, body in rows))
        copy_ends = [self.tombstones.get_call_cutoff(record.call_key) for record in decoded]
        if max(copy_ends, default=-math.inf) > self._get_cutoff(file, group_key):
            self._forget_copied_session(file.owner, group_key, max(copy_ends))
        cutoff, kept_rows = self._get_cutoff(file, group_key), []
        for row, record, copy_end in zip(rows, decoded, copy_ends, strict=True):
            if copy_end == -math.inf:
                is_changed = record.erase_quotes(cutoff)
                kept_rows.append((row[0], row[1], encode_record(record)) if is_changed else row)
        return kept_rows

    def _forget_copied_session(self, owner: str, group_key: str, cutoff: float) -> None:
        """Add a tombstone for a group that starts with a copy of a session forgotten earlier."""
        update, cutoffs = self._update, {owner + group_key: cutoff}
        self.tombstones = self.tombstones.extend_tombstones(0, cutoffs, {})
        update.metadata.tombstones_digest = self.tombstones.digest
        with suppress(OSError):  # the ledger is then in memory too
            add_tombstones(update.settings.data_directory, 0, cutoffs, {})
        if group_id := records.find_group_id(update.connection, group_key):
            for file_id in records.list_group_files(update.connection, [group_id]).get(
                group_id, ()
            ):
                self._erase_part(update.files.by_id[file_id], group_id, group_key)
