"""Keeps the records that a session file no longer has, without their excerpts.

They belong to the *history file* of their scope, until a live file has them again.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.formats.export_lines import IMPORT_SOURCE
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.reading import encode_record
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import records
from traces_core.model.record import Record
from traces_core.sources.registry import load_source

GroupedBody = tuple[int, bytes]  # a group id, and the body of a record


class HistoryKeeper:
    def __init__(self, update: LedgerUpdate) -> None:
        self._update = update
        # By history file id and group id: the records that were removed from a file that exists.
        self._removed_records: dict[tuple[int, int], list[Record]] = defaultdict(list)

    def retire_file(self, file: TrackedFile, scope: str) -> None:
        """Stop tracking `file`, and move its records to the history of `scope`."""
        rows = records.list_grouped_bodies(self._update.connection, file.id)
        self._update.delete_file(file)
        if rows:
            history_file = self._update.get_file(file.source, scope, HISTORY_KEY)
            self._add_history(history_file, _decode_rows(file, rows))

    def keep_removed_records(
        self, old_file: TrackedFile, file: TrackedFile, old_rows: list[GroupedBody]
    ) -> None:
        """Keep what `old_file` had in `old_rows`, and `file` lacks after being parsed again."""
        update = self._update
        rows = records.list_grouped_bodies(update.connection, file.id)
        current_rows = set(rows)
        changed = _decode_rows(file, [row for row in old_rows if row not in current_rows])
        if not changed:
            return
        current = _decode_rows(file, rows)
        current_keys = {(group_id, record.history_key) for group_id, record in current}
        removed = [each for each in changed if (each[0], each[1].history_key) not in current_keys]
        if any(record.call_key or record.redact_text() for _, record in changed):
            update.metadata.needs_vacuum = True
        if not removed or self._is_parser_change(old_file, file, removed, current):
            return
        history_file = update.get_file(file.source, file.scope, HISTORY_KEY)
        self._add_history(history_file, removed)
        if old_file.stat != file.stat:
            for group_id, record in removed:
                self._removed_records[history_file.id, group_id].append(record)

    def reconcile_groups(self) -> None:
        """Remove what need not be kept in the changed groups. Call this after all reading."""
        update = self._update
        files = update.files
        has_history = any(file.key == HISTORY_KEY for file in files.by_id.values())
        if not (has_history or files.get_files(IMPORT_SOURCE, "")):
            return
        changed_ids = update.records.changed_group_ids
        for group_id, file_ids in records.list_group_files(update.connection, changed_ids).items():
            group_files = [files.by_id[file_id] for file_id in file_ids]
            session_files = [f for f in group_files if load_source(f.source).keeps_history]
            for file in group_files:
                if file.key == HISTORY_KEY:
                    self._prune_history(group_id, file, session_files)
                elif file.source == IMPORT_SOURCE and session_files:
                    self._redact_backup(group_id, file, session_files)

    def _is_parser_change(
        self,
        old_file: TrackedFile,
        file: TrackedFile,
        removed: list[tuple[int, Any]],
        current: list[tuple[int, Any]],
    ) -> bool:
        """Return whether `removed` is only what an older parser made of lines that still exist."""
        if old_file.version == file.version or not (old_file.stat and file.stat) or file.error:
            return False
        if old_file.stat == file.stat and not self._update.settings.session_filter.prefixes:
            return True
        current_calls = {"", *(record.call_key for _, record in current)}
        has_all_calls = all(record.call_key in current_calls for _, record in removed)
        return bool(current) and has_all_calls and file.stat.size >= old_file.stat.size

    def _add_history(self, history_file: TrackedFile, removed: list[tuple[int, Any]]) -> None:
        rows = defaultdict(list)
        for group_id, record in removed:
            if record.redact_text():
                self._update.metadata.needs_vacuum = True
            rows[group_id].append((record.position, record.ts, encode_record(record)))
        self._update.records.insert_rows(history_file.id, rows)

    def _prune_history(
        self, group_id: int, history_file: TrackedFile, session_files: list[TrackedFile]
    ) -> None:
        """Delete the history that a live file has again, its duplicates, and retracted calls."""
        update = self._update
        live_files = (
            file
            for file in session_files
            if (file.source, file.scope) == (history_file.source, history_file.scope)
            and file.key != HISTORY_KEY
        )
        live_records = self._load_all(group_id, live_files)
        history = update.load_records(history_file, group_id)
        obsolete_keys = {record.history_key for record in live_records}
        if removed := self._removed_records.get((history_file.id, group_id)):
            source = load_source(history_file.source)
            retracted = source.find_retracted_records(removed, [*live_records, *history.values()])
            is_excluded = update.settings.session_filter.is_excluded
            obsolete_keys.update(
                r.history_key for r in retracted if not is_excluded(r.get_project())
            )
        latest_ids = {(each.history_key, encode_record(each)): id_ for id_, each in history.items()}
        kept_ids = {id_ for (key, _), id_ in latest_ids.items() if key not in obsolete_keys}
        if obsolete_ids := history.keys() - kept_ids:
            update.records.delete_by_ids(obsolete_ids)
            live_titles = {record.get_title() for record in live_records}
            if any(history[id_].get_title() not in ("", *live_titles) for id_ in obsolete_ids):
                update.metadata.needs_vacuum = True

    def _redact_backup(
        self, group_id: int, import_file: TrackedFile, session_files: list[TrackedFile]
    ) -> None:
        """Remove the excerpts of imported calls that are also local. Those must follow the file."""
        call_keys = {record.call_key for record in self._load_all(group_id, session_files)} - {""}
        lines = self._update.load_records(import_file, group_id).items()
        self._update.save_erased_records(
            group_id,
            (
                (id_, line)
                for id_, line in lines
                if line.call_key in call_keys and line.redact_text()
            ),
        )

    def _load_all(self, group_id: int, files: Iterable[TrackedFile]) -> list[Any]:
        load_records = self._update.load_records
        return [record for file in files for record in load_records(file, group_id).values()]


def _decode_rows(file: TrackedFile, rows: list[GroupedBody]) -> list[tuple[int, Any]]:
    decoded = decode_records(load_source(file.source), (body for _, body in rows))
    return [(group_id, record) for (group_id, _), record in zip(rows, decoded, strict=True)]
