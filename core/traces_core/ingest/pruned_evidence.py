"""Keeps the records that a producer has pruned from a mirrored file, while a dispatch uses them.

They belong to the *history file* of their source. They count as mirrored for `forget` and
`exclude`, and they are deleted when a live file has them again or no dispatch refers to them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import evidence_records, records
from traces_core.sources.base import Chunk
from traces_core.sources.registry import load_source


def collect_pruned_records(
    update: LedgerUpdate, file: TrackedFile, removed_rows: list[tuple[int, bytes]]
) -> Chunk:
    """Return the records in `removed_rows` that were pruned from `file`, which was just read.

    Each row has a group id and a body.
    """
    source, chunk = load_source(file.source), Chunk(records=defaultdict(list))
    group_keys = records.read_group_keys(update.connection, {id_ for id_, _ in removed_rows})
    decoded = decode_records(source, (body for _, body in removed_rows))
    is_pruned = source.create_prune_predicate(file.cursor)
    for (group_id, _), record in zip(removed_rows, decoded, strict=True):
        if file.error or is_pruned(record):  # a failed read does not show what was pruned
            chunk.records[group_keys[group_id]].append(record)
    return chunk


def delete_duplicate_evidence(update: LedgerUpdate) -> None:
    """Delete from the changed groups what a live file has again, and all but the newest copy."""
    for group_id, history_file, files in _iter_parts(update, update.records.changed_group_ids):
        known_keys = {
            record.history_key
            for file in files
            if file.source == history_file.source and file.key != HISTORY_KEY
            for record in update.load_records(file, group_id).values()
        }
        duplicate_ids = []
        for record_id, record in reversed(update.load_records(history_file, group_id).items()):
            if record.history_key in known_keys:
                duplicate_ids.append(record_id)
            known_keys.add(record.history_key)
        if duplicate_ids:
            update.records.delete_by_ids(duplicate_ids)


def delete_unused_evidence(update: LedgerUpdate, group_ids: Collection[int]) -> None:
    """Delete from `group_ids` what no dispatch refers to. Call this after they were built."""
    session_filter = update.settings.session_filter
    for group_id, history_file, files in _iter_parts(update, group_ids):
        if any(load_source(file.source).is_disabled(session_filter) for file in files):
            continue  # its calls are still stored, and are listed when sessions are enabled again
        used_keys = evidence_records.read_used_record_keys(update.connection, group_id)
        history = update.load_records(history_file, group_id)
        if unused_ids := [id_ for id_, each in history.items() if each.record_key not in used_keys]:
            update.records.delete_by_ids(unused_ids)


def _iter_parts(
    update: LedgerUpdate, group_ids: Collection[int]
) -> Iterator[tuple[int, TrackedFile, list[TrackedFile]]]:
    """Yield each of `group_ids` that has pruned records, their history file, and all its files."""
    files = update.files.by_id
    history_ids = {
        file.id
        for file in files.values()
        if file.key == HISTORY_KEY and load_source(file.source).keeps_pruned_evidence
    }
    if not history_ids:
        return
    for group_id, file_ids in records.list_group_files(update.connection, group_ids).items():
        for history_id in history_ids.intersection(file_ids):
            yield group_id, files[history_id], [files[file_id] for file_id in file_ids]
