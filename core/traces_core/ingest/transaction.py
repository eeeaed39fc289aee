"""One write transaction: stores what the sources read, and then rebuilds the affected groups.

Exclusion, erasure and retention are applied here, for every source.
"""

import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from msgspec.structs import replace

from traces_core.config.settings import Settings
from traces_core.fileio.files import is_stat_stable
from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.ingest import exclusion, moved_profiles, pruned_evidence, reading
from traces_core.ingest.appends import has_only_live_files
from traces_core.ingest.forgetting import TombstoneFilter
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.reading import EncodedChunk
from traces_core.ingest.retention import GroupedBody, HistoryKeeper
from traces_core.ingest.scanner import RootChanges, list_roots
from traces_core.ledger import changes, counters, evidence_records, profiles, records
from traces_core.ledger.file_table import FileTable
from traces_core.ledger.schema import LedgerMetadata
from traces_core.ledger.tombstones import Tombstones
from traces_core.sources.base import FileInfo, ReadRequest, ReadState, Root, Source

BYTES_PER_WORKER = 16 << 20  # less than this is not worth a process


class IngestTransaction(LedgerUpdate):
    def __init__(
        self,
        connection: sqlite3.Connection,
        metadata: LedgerMetadata,
        files: FileTable,
        tombstones: Tombstones,
        settings: Settings,
        on_bytes_read: Callable[[int], None],
    ) -> None:
        super().__init__(connection, metadata, files, settings)
        self._on_bytes_read, self._history = on_bytes_read, HistoryKeeper(self)
        self.may_lack_records = False  # which only the next read of the sources restores
        self._tombstone_filter = TombstoneFilter(self, tombstones)
        changes.prepare_changes(connection, self.now)
        if self.metadata.delays_counted_until:
            counters.count_delays(connection, self.metadata, self.now)
        self._tombstone_filter.erase_stored_records()
        exclusion.apply_changed_filter(self)

    @property
    def tombstones(self) -> Tombstones:
        return self._tombstone_filter.tombstones

    def apply_changes(self, root_changes: RootChanges) -> None:
        source, root = root_changes.source, root_changes.root
        if profile := moved_profiles.describe_profile(root):
            profiles.save_profile(self.connection, profile)
        for file in root_changes.deleted:
            if source.keeps_history:
                self._history.retire_file(file, file.scope)
            else:
                self.delete_file(file)
        for info, chunks in zip(root_changes.modified, self._read_files(root_changes), strict=True):
            self._store_file(root_changes, info, chunks)
        self._update_ranks(source.name, root.scope)

    def reconcile_history(self) -> None:
        """Apply the retention rules that depend on several files. Call this after all reading."""
        for source, root in list_roots(self.settings):
            moved_profiles.adopt_moved_profiles(self, self._history, source, root)
        self._history.reconcile_groups()
        pruned_evidence.delete_duplicate_evidence(self)

    def verify_file(self, source: Source, root: Root, file: TrackedFile) -> None:
        """Compare more of an unchanged `file` with what was read from it."""
        info = FileInfo(file.key, file.path, file.stat)
        root_changes = RootChanges(
            source=source, root=root, version=file.version, is_verification=True
        )
        request = self._create_request(root_changes, info)
        self._store_file(root_changes, info, reading.read_file(source, request))

    def store_chunk(
        self, file: TrackedFile, encoded: EncodedChunk, is_only_copy: bool = True
    ) -> None:
        """`is_only_copy` is False if `encoded` can be read from `file` again."""
        chunk = encoded.chunk
        self._on_bytes_read(chunk.byte_count)
        if chunk.replaces:
            self.delete_records(file, chunk.replaces)
        self._tombstone_filter.filter_chunk(file, encoded)
        exclusion.filter_chunk(self, file, encoded, is_only_copy)
        self._insert_rows(file, encoded)
        for route, row in encoded.sessionless_rows:
            self.records.insert_sessionless_record(file.id, route, row)
        self.records.insert_link_keys(
            (link_key, group_key)
            for group_key, link_keys in encoded.link_keys.items()
            if encoded.rows[group_key]
            for link_key in link_keys
        )
        self.records.insert_diagnostics(file.id, chunk.diagnostics)
        increments = changes.append_changes(self.connection, file.source, chunk.changes)
        increments.update(chunk.counters)
        counters.increment_counters(self.connection, increments)
        if chunk.latest_event_ts:
            latest_ts = max(self.metadata.latest_event_ts or 0, chunk.latest_event_ts)
            self.metadata.latest_event_ts = latest_ts

    def _insert_rows(self, file: TrackedFile, encoded: EncodedChunk) -> None:
        if not (encoded.has_only_activity and file.cursor):
            self.records.insert_records(file.id, encoded.rows)
            return
        for group_key, rows in encoded.rows.items():
            if rows and has_only_live_files(self, file, group_key):
                self.records.append_activity(file.id, group_key, rows)
            else:
                self.records.insert_records(file.id, {group_key: rows})

    def _read_files(self, root_changes: RootChanges) -> Iterator[Iterator[EncodedChunk]]:
        source, infos = root_changes.source, root_changes.modified
        requests = (self._create_request(root_changes, info) for info in infos)
        useful_count = min(root_changes.byte_count // BYTES_PER_WORKER, len(infos))
        if not useful_count:
            return (reading.read_file(source, request) for request in requests)
        from traces_core.ingest.workers import run_tasks

        return run_tasks(
            partial(reading.read_file, source),
            list(requests),
            useful_count,
            lambda request: replace(request, cursor=b""),  # which discards the worker's chunks
        )

    def _create_request(self, root_changes: RootChanges, info: FileInfo) -> ReadRequest:
        file = self.files.get_files(root_changes.source.name, root_changes.root.scope).get(info.key)
        is_new_inode = bool(file and file.stat and info.stat and file.stat.inode != info.stat.inode)
        return ReadRequest(
            root=root_changes.root,
            file=info,
            cursor=file.cursor if file and file.version == root_changes.version else b"",
            is_modified=file is None or file.stat != info.stat,
            is_verification=root_changes.is_verification or is_new_inode,
            now=self.now,
            latest_event_ts=self.metadata.latest_event_ts,
            session_filter=self.settings.session_filter,
        )

    def _store_file(
        self, root_changes: RootChanges, info: FileInfo, chunks: Iterable[EncodedChunk]
    ) -> None:
        assert info.stat
        source, is_stable = root_changes.source, is_stat_stable(info.stat)
        file = self.get_file(source.name, root_changes.root.scope, info.key)
        # A file that is parsed again has already had its earlier records reported.
        is_reparsed = file.stat and file.version != root_changes.version
        reported_until = file.stat.modified_ns / 1e9 if is_reparsed and file.stat else -math.inf
        state, replaced_rows = ReadState(cursor=b""), list[GroupedBody]()
        removed_rows: dict[bytes, int] = {}  # by body, the group id of what may have been pruned
        for encoded in chunks:
            chunk = encoded.chunk
            if chunk.replaces and source.keeps_pruned_evidence and file.stat:
                rows = evidence_records.list_bodies_in_range(
                    self.connection, file.id, chunk.replaces
                )
                removed_rows.update((body, group_id) for group_id, body in rows)
            for _, _, body in chain.from_iterable(encoded.rows.values()) if removed_rows else ():
                removed_rows.pop(body, None)
            if chunk.replaces and source.keeps_history and file.stat:
                replaced_rows += records.list_grouped_bodies(self.connection, file.id)
            chunk.changes = [change for change in chunk.changes if change.ts > reported_until]
            self.store_chunk(file, encoded, is_only_copy=False)
            state = chunk.state or state
        is_path_private = source.keeps_history and not state.error
        new_file = self.save_file(
            replace(
                file,
                path="" if is_path_private else info.path,
                stat=info.stat,
                is_stable=is_stable and not state.needs_retry,
                version=root_changes.version,
                cursor=state.cursor,
                error=state.error,
                needs_verification=state.needs_verification,
                sort_key=state.sort_key,
            )
        )
        if replaced_rows:
            self._history.keep_removed_records(file, new_file, replaced_rows)
        if removed_rows:
            self._keep_pruned_records(new_file, [(id_, body) for body, id_ in removed_rows.items()])

    def _keep_pruned_records(self, file: TrackedFile, removed_rows: list[GroupedBody]) -> None:
        chunk = pruned_evidence.collect_pruned_records(self, file, removed_rows)
        if chunk.records:
            history_file = self.get_file(file.source, file.scope, HISTORY_KEY)
            self.store_chunk(history_file, reading.encode_chunk(chunk))

    def _update_ranks(self, source: str, scope: str) -> None:
        """Number the files with a sort key. A new order changes which copy of a line counts."""
        files = [file for file in self.files.get_files(source, scope).values() if file.sort_key]
        files.sort(key=lambda file: (file.sort_key, file.path))
        old_ranks = [file.rank for file in files if file.rank]
        is_reordered = old_ranks != sorted(old_ranks)
        for rank, file in enumerate(files, 1):
            if is_reordered:
                self.records.mark_file_changed(file.id)
            if file.rank != rank:
                self.save_file(replace(file, rank=rank))
