"""Keeps the text of excluded directories out of the ledger, whichever source has it.

A log line names no directory. So once any source shows that a session was in an excluded directory,
all of its mirrored records are left out. They are read again when the exclusion ends. History and
imports cannot be read again, so they stay, and `ingest.building` hides them.
"""

import math

from msgspec.structs import replace

from traces_core.fileio.tracked_file import TrackedFile
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.reading import EncodedChunk
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import exclusions, records
from traces_core.sources.registry import load_source


def apply_changed_filter(update: LedgerUpdate) -> None:
    """If `[transcripts]` has changed, exclude what is stored, and have every group rebuilt."""
    session_filter = update.settings.session_filter
    if update.metadata.session_filter in ("", session_filter.fingerprint):
        return
    for file in list(update.files.by_id.values()):
        update.records.mark_file_changed(file.id)
        if file.scope and load_source(file.source).retention == "mirror":
            update.save_file(replace(file, version=""))  # its root may not be scanned for now
    if not session_filter.prefixes:
        return
    for group_id, file_id, group_key in records.list_file_parts(update.connection):
        stored_records = update.load_records(update.files.by_id[file_id], group_id).values()
        for directory in {record.get_project() for record in stored_records}:
            _exclude_group(update, group_key, directory)


def filter_chunk(
    update: LedgerUpdate, file: TrackedFile, encoded: EncodedChunk, is_only_copy: bool
) -> None:
    """Remove from `encoded` what the configuration excludes, unless it `is_only_copy` of that."""
    session_filter, source = update.settings.session_filter, load_source(file.source)
    if not session_filter.prefixes:
        return
    chunk = encoded.chunk
    for group_key, directory in chunk.skipped_groups:
        _exclude_group(update, group_key, directory)
    for group_key, rows in encoded.rows.items():
        decoded = decode_records(source, (body for _, _, body in rows))
        directories = [chunk.project or record.get_project() for record in decoded]
        for directory in set(directories):
            _exclude_group(update, group_key, directory)
        if source.keeps_history and not is_only_copy:
            pairs = zip(rows, directories, strict=True)
            encoded.rows[group_key] = [
                r for r, each in pairs if not session_filter.is_excluded(each)
            ]
    if source.retention == "mirror":
        for key in exclusions.select_excluded_groups(
            update.connection, encoded.rows, session_filter
        ):
            encoded.rows[key] = []


def _exclude_group(update: LedgerUpdate, group_key: str, directory: str) -> None:
    """If `directory` is excluded, remember that for the group, and delete its mirrored records."""
    if not (group_key and update.settings.session_filter.is_excluded(directory)):
        return
    connection = update.connection
    exclusions.add_excluded_group(connection, group_key, directory)
    if (group_id := records.find_group_id(connection, group_key)) is None:
        return
    for file_id in records.list_group_files(connection, [group_id]).get(group_id, ()):
        retention = load_source(update.files.by_id[file_id].source).retention
        if retention == "mirror":
            update.records.delete_group_records(file_id, group_id, math.inf)
            update.metadata.needs_vacuum = True
            update.metadata.log_removal_revision = update.metadata.revision
        elif retention == "keep":
            update.records.changed_group_ids.add(group_id)
