"""Lets a source update what was built from a group whose file has only gained activity records."""

from typing import Any

from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.formats.export_lines import IMPORT_SOURCE
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import records, usage_rows
from traces_core.ledger.writer import DispatchWriter
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.usage import UsageRow
from traces_core.sources.registry import load_source


def apply_appends(update: LedgerUpdate, writer: DispatchWriter) -> None:
    """Update the groups with appended records, or else mark them as changed."""
    store = update.records
    for (group_id, file_id), record_count in store.appended_counts.items():
        if group_id in store.changed_group_ids:
            continue
        file, build_update = update.files.by_id.get(file_id), None
        if file:
            appended = _StoredAppend(update, writer, file, group_id, record_count)
            build_update = load_source(file.source).build_update(appended)
        if build_update:
            writer.update_dispatches(group_id, build_update.dispatches)
            writer.replace_usage(group_id, build_update.removed_usage, build_update.usage)
        else:
            store.changed_group_ids.add(group_id)
    store.appended_counts.clear()


def has_only_live_files(update: LedgerUpdate, file: TrackedFile, group_key: str) -> bool:
    """Return whether no history or import has a record of the group. Those need reconciling."""
    group_id = records.find_group_id(update.connection, group_key)
    history_file = update.files.get_files(file.source, file.scope).get(HISTORY_KEY)
    other_files = [
        *filter(None, [history_file]),
        *update.files.get_files(IMPORT_SOURCE, "").values(),
    ]
    return group_id is not None and not any(
        records.has_records(update.connection, group_id, each.id) for each in other_files
    )


class _StoredAppend:
    """Implements `AppendedRecords`."""

    def __init__(
        self,
        update: LedgerUpdate,
        writer: DispatchWriter,
        file: TrackedFile,
        group_id: int,
        record_count: int,
    ) -> None:
        self._connection, self._writer = update.connection, writer
        self._file, self._group_id = file, group_id
        self.group_key = records.read_group_keys(self._connection, [group_id])[group_id]
        self.new_records = self.load_records(record_count)

    def load_records(self, limit: int) -> list[Any]:
        bodies = records.list_latest_bodies(self._connection, self._file.id, self._group_id, limit)
        return decode_records(load_source(self._file.source), bodies)

    def load_running_dispatches(self) -> list[DispatchRecord]:
        return self._writer.load_running_dispatches(self._group_id)

    def load_latest_usage(self) -> list[UsageRow]:
        return usage_rows.load_latest_main_rows(self._connection, self.group_key)

    def load_dispatch_usage(self, dispatch_id: str) -> list[UsageRow]:
        return usage_rows.load_dispatch_rows(self._connection, self.group_key, dispatch_id)

    def is_shared(self, link_keys: list[str]) -> bool:
        return records.has_other_group(self._connection, link_keys, self._group_id)
