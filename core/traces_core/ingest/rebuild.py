"""Rebuilds each changed group from all of its records.

The result therefore does not depend on the order in which records arrived, or on how they were
split into reads.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from traces_core.ingest.appends import apply_appends
from traces_core.ingest.build_versions import list_build_versions
from traces_core.ingest.building import BuildRequest, StoredPart, build_rows, generate_encoded_rows
from traces_core.ingest.pruned_evidence import delete_unused_evidence
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger import counters, erasure, records
from traces_core.ledger.exclusions import select_excluded_groups
from traces_core.ledger.locks import ProgressCallback, ignore_progress
from traces_core.ledger.schema import HISTORY_AGE_SECONDS, write_metadata
from traces_core.ledger.writer import DispatchWriter
from traces_core.model.credentials import MASKING_VERSION
from traces_core.model.time_matching import MAX_OUTCOME_DELAY_SECONDS

BATCH_GROUP_COUNT = 200
BULK_LOAD_GROUP_COUNT = 200  # from which an empty ledger creates its indexes afterwards
RECORDS_PER_WORKER = 15_000  # fewer are not worth a process
INDEXING_SHARE = 0.2  # of a bulk load's time


def finish_transaction(
    transaction: IngestTransaction, outdated_sources: list[str], on_progress: ProgressCallback
) -> None:
    """Rebuild what changed and all groups of `outdated_sources`, and save the metadata."""
    connection, metadata, now = transaction.connection, transaction.metadata, transaction.now
    for file in transaction.files.by_id.values() if outdated_sources else ():
        if file.source in outdated_sources:
            transaction.records.mark_file_changed(file.id)
    has_removed_text = _update_masking(transaction)
    earliest_ts = Rebuilder(transaction).rebuild_changed_groups(on_progress)
    if earliest_ts < now - HISTORY_AGE_SECONDS:
        metadata.history_revision = metadata.revision
    if not metadata.delays_counted_until and earliest_ts < now:
        counters.count_delays(connection, metadata, now)
        fallback_ts = min(now - 60, metadata.latest_event_ts or 0)
        metadata.delays_counted_until = metadata.delays_counted_until or fallback_ts
    fingerprint = transaction.settings.session_filter.fingerprint
    if has_removed_text or metadata.session_filter not in ("", fingerprint):
        erasure.purge_search_index(connection)
        metadata.needs_vacuum = True
    metadata.session_filter = fingerprint
    metadata.build_versions = list_build_versions(transaction.files)
    write_metadata(connection, metadata)


def _update_masking(transaction: IngestTransaction) -> bool:
    """Apply MASKING_VERSION to the stored text. Return whether the file can have unmasked text."""
    metadata = transaction.metadata
    if metadata.masking_version == MASKING_VERSION:
        return False
    from traces_core.ingest.stored_masking import mask_stored_records
    from traces_core.ledger.stored_text import mask_names

    metadata.masking_version = MASKING_VERSION
    has_earlier_records = bool(metadata.build_versions)  # new ones were masked when encoded
    if has_earlier_records:
        mask_stored_records(transaction)
    return mask_names(transaction.connection) or has_earlier_records


class Rebuilder:
    def __init__(self, transaction: IngestTransaction) -> None:
        self._transaction, self._connection = transaction, transaction.connection
        self._writer = DispatchWriter(self._connection)
        self._empty_group_ids: set[int] = set()
        self._built_group_ids: set[int] = set()

    def rebuild_changed_groups(self, on_progress: ProgressCallback) -> float:
        """Return the time of the earliest dispatch that changed."""
        store, writer = self._transaction.records, self._writer
        apply_appends(self._transaction, writer)
        if not store.changed_group_ids:
            writer.finish_writing()
            return math.inf
        if writer.is_empty and len(store.changed_group_ids) >= BULK_LOAD_GROUP_COUNT:
            self._load_empty_tables(on_progress)
        else:
            self._replace_pending(on_progress)
        # These records can be assigned only once the dispatches that they refer to exist.
        since = min(writer.earliest_changed_ts, writer.earliest_sessionless_ts)
        store.assign_sessionless_records(since, MAX_OUTCOME_DELAY_SECONDS)
        store.link_referenced_dispatches()
        self._replace_pending(ignore_progress)
        if not self._transaction.may_lack_records:
            delete_unused_evidence(self._transaction, self._built_group_ids)
            self._replace_pending(ignore_progress)
        writer.finish_writing()
        store.delete_empty_groups(self._empty_group_ids)
        return min(since, writer.earliest_changed_ts)

    def _load_empty_tables(self, on_progress: ProgressCallback) -> None:
        """Build in worker processes if there are many records, while this process inserts."""
        from traces_core.ingest import workers

        build_share = 1 - INDEXING_SHARE
        requests = self._generate_requests(lambda done: on_progress(build_share * done))
        useful_count = self._transaction.records.inserted_count // RECORDS_PER_WORKER
        with self._writer.defer_indexes(
            lambda done: on_progress(build_share + INDEXING_SHARE * done)
        ):
            for results in workers.run_tasks(generate_encoded_rows, requests, useful_count):
                for rows in results:
                    self._writer.insert_rows(rows)

    def _replace_pending(self, on_progress: ProgressCallback) -> None:
        for request in self._generate_requests(on_progress):
            self._writer.replace_groups(request.group_ids, build_rows(request))

    def _generate_requests(self, on_progress: ProgressCallback) -> Iterator[BuildRequest]:
        """Yield the changed groups in batches, each with the groups that are linked to it."""
        pending_ids = self._transaction.records.changed_group_ids
        ordered_ids = sorted(pending_ids)
        for start in range(0, len(ordered_ids), BATCH_GROUP_COUNT):
            batch_ids = pending_ids.intersection(ordered_ids[start : start + BATCH_GROUP_COUNT])
            components = records.find_components(self._connection, sorted(batch_ids))
            pending_ids.difference_update(*components)
            yield self._load_components(components)
            on_progress(1 - len(pending_ids) / len(ordered_ids))

    def _load_components(self, components: list[set[int]]) -> BuildRequest:
        transaction = self._transaction
        group_keys = records.read_group_keys(self._connection, set().union(*components))
        parts_by_group: dict[int, list[StoredPart]] = defaultdict(list)
        stored_rows = records.iter_group_records(self._connection, group_keys)
        for (group_id, file_id), rows in groupby(stored_rows, itemgetter(0, 1)):
            file, bodies = transaction.files.by_id[file_id], list(map(itemgetter(2), rows))
            parts_by_group[group_id].append((group_keys[group_id], file, bodies))
        self._built_group_ids.update(group_keys)
        self._empty_group_ids |= group_keys.keys() - parts_by_group.keys()
        return BuildRequest(
            group_ids={key: group_id for group_id, key in group_keys.items()},
            components=[
                [part for group_id in sorted(component) for part in parts_by_group[group_id]]
                for component in components
            ],
            session_filter=transaction.settings.session_filter,
            excluded_groups=select_excluded_groups(
                self._connection, group_keys.values(), transaction.settings.session_filter
            ),
            tombstones=transaction.tombstones,
        )
