"""Counts the dispatches of which the ledger has the only copy, in every profile."""

from msgspec import Struct

from traces_core.fileio.tracked_file import HISTORY_KEY
from traces_core.ledger.records import encode_ids
from traces_core.ledger.snapshot import Snapshot

IN_FILES = "file_id IN (SELECT value FROM json_each(:{}))"


class RetainedHistory(Struct, frozen=True):
    deleted_count: int  # whose transcripts no longer hold them
    imported_count: int


def count_retained_history(snapshot: Snapshot) -> RetainedHistory:
    files = snapshot.files.by_id.values()
    history_files = [
        file for file in files if file.key == HISTORY_KEY and file.scope
    ]  # of sessions
    sources = {file.source for file in history_files}
    existing_ids = (f.id for f in files if f.source in sources and f.key != HISTORY_KEY)
    rows = snapshot.execute_sql(
        "SELECT row_id, sources, group_id IN "
        f"(SELECT group_id FROM records WHERE {IN_FILES.format('existing_ids')}) "
        "FROM dispatches WHERE kind != 'skill' AND NOT is_imported AND group_id IN "
        f"(SELECT group_id FROM records WHERE {IN_FILES.format('history_ids')})",
        history_ids=encode_ids(file.id for file in history_files),
        existing_ids=encode_ids(existing_ids),
    )

    def has_transcript_file(row_id: int) -> bool:
        transcript = snapshot.get_dispatch(row_id).transcript
        return bool(transcript and transcript.file)

    deleted_count = sum(
        not (has_existing_file and has_transcript_file(row_id))
        for row_id, dispatch_sources, has_existing_file in rows
        if any(source in dispatch_sources for source in sources)
    )
    (imported_count,) = snapshot.execute_sql(
        "SELECT TOTAL(dispatch_count) FROM dispatch_counts "
        "WHERE grouping = 'attributes' AND is_imported AND kind != 'skill'"
    ).fetchone()
    return RetainedHistory(deleted_count, int(imported_count))
