"""Mirrors the files that `record` and the `Recorder` API append to."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from traces_core.config.settings import Settings
from traces_core.fileio.files import get_file_stat, open_regular
from traces_core.fileio.lines import LineBatch, LineCursor, read_lines, resume_cursor
from traces_core.formats import recorder_parser
from traces_core.formats.recorder_entries import (
    DISPATCH_ENTRY_TYPES,
    DISPATCH_GROUP_PREFIX,
    EntryHistory,
    RecorderEntry,
)
from traces_core.formats.recorder_tables import build_table_rows
from traces_core.model.dispatch import State
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord
from traces_core.model.result import Result
from traces_core.model.source_files import SKIPPED_RECORD, ChangeEvent, ChangeType, Diagnostic
from traces_core.sources.base import (
    ALL_POSITIONS,
    BuildContext,
    BuildResult,
    Chunk,
    FileInfo,
    FileListing,
    FileRecords,
    ReadRequest,
    ReadState,
    Root,
    Source,
)

MAX_DIAGNOSTICS = 100  # per file
RECENT_SECONDS = 60  # in a file that is read from the start, only newer entries are reported
NEWER_FORMAT_ERROR = "some of it is from a newer route-traces; upgrade"


class RecorderCursor(Struct, array_like=True):
    lines: LineCursor = field(default_factory=LineCursor)
    diagnostic_count: int = 0
    has_newer_format: bool = False


class RecorderSource(Source):
    name = "recorder"

    def get_roots(self, settings: Settings) -> list[Root]:
        return [Root(settings.recorder_directory, watch="tree")]

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        paths = recorder_parser.list_recorder_files(root.path)
        return FileListing([FileInfo(os.path.basename(p), p, get_file_stat(p)) for p in paths])

    def get_record_type(self) -> Any:
        return RecorderEntry

    def read_records(self, request: ReadRequest) -> Iterator[Chunk]:
        cursor = RecorderCursor()
        if request.cursor:
            cursor = msgspec.msgpack.decode(request.cursor, type=RecorderCursor)
        with open_regular(request.file.path) as file:
            if not resume_cursor(cursor.lines, file, request.is_modified):
                cursor = RecorderCursor()
                yield Chunk(replaces=ALL_POSITIONS)
            report_after = -1 if cursor.lines.prefix.size else request.now - RECENT_SECONDS
            for batch in read_lines(file, cursor.lines, recorder_parser.MAX_LINE_BYTES):
                yield _parse_batch(batch, request.file.key, cursor, report_after)
        error = NEWER_FORMAT_ERROR if cursor.has_newer_format else ""
        yield Chunk(state=ReadState(cursor=msgspec.msgpack.encode(cursor), error=error))

    def build_dispatches(
        self, parts: Sequence[FileRecords[RecorderEntry]], context: BuildContext
    ) -> BuildResult:
        """Build a dispatch for each decision. `ingest.merge` then applies the annotations."""
        entries_by_group: dict[str, list[RecorderEntry]] = defaultdict(list)
        for part in parts:
            entries_by_group[part.group_key] += part.records
        result = BuildResult()
        for group_key, entries in entries_by_group.items():
            result.table_rows += build_table_rows(entries)
            if group_key.startswith(DISPATCH_GROUP_PREFIX):
                result.annotations += entries
                history = EntryHistory(each for each in entries if "install" not in each.fields)
                if history.decision:
                    result.dispatches.append(_build_dispatch(group_key, history))
        return result


def _parse_batch(
    batch: LineBatch, file_name: str, cursor: RecorderCursor, report_after: float
) -> Chunk:
    lines = batch.lines
    if _lacks_only_newline(batch.partial):
        lines, batch.partial = [*lines, batch.partial], b""
    chunk = Chunk(records=defaultdict(list), byte_count=sum(map(len, lines)))
    for line_number, line in enumerate(lines, batch.first_line_number):
        for _, _, parsed in recorder_parser.split_records(line):
            if isinstance(parsed, tuple):
                entry_type, fields = parsed
                entry = RecorderEntry(fields.pop("ts"), entry_type, file_name, line_number, fields)
                _add_entry(chunk, entry, report_after)
            elif isinstance(parsed, recorder_parser.UnsupportedVersionError):
                cursor.has_newer_format = True
            elif cursor.diagnostic_count < MAX_DIAGNOSTICS:
                cursor.diagnostic_count += 1
                chunk.diagnostics.append(Diagnostic(SKIPPED_RECORD, str(parsed), line_number))
    return chunk


def _lacks_only_newline(partial_line: bytes) -> bool:
    """Return whether `partial_line` ends with a complete record."""
    if b"}" not in partial_line:
        return False
    parsed = [parsed for _, _, parsed in recorder_parser.split_records(partial_line)]
    return bool(parsed) and isinstance(parsed[-1], tuple)


def _add_entry(chunk: Chunk, entry: RecorderEntry, report_after: float) -> None:
    chunk.records[entry.group_key].append(entry)
    if entry.entry_type in DISPATCH_ENTRY_TYPES and entry.ts > report_after:
        change_type: ChangeType = "dispatch" if entry.entry_type == "decision" else "ended"
        chunk.changes.append(ChangeEvent(change_type, entry.group_key, entry.record_key, entry.ts))


def _build_dispatch(group_key: str, history: EntryHistory) -> DispatchRecord:
    decision, execution = history.decision, history.build_execution()
    is_running = execution is not None and execution.status == "running"
    return DispatchRecord(
        id=decision["id"],
        ts=decision["ts"],
        session=decision.get("session", ""),
        kind="agent",
        agent=history.get_name("agent"),
        skill=history.get_name("skill"),
        sources="recorder",
        state=State.PENDING.value,
        result=(Result.RUNNING if is_running else Result.UNKNOWN).value,
        last_active_at=max(entry.ts for entry in history.entries),
        project=decision.get("project", ""),
        model=history.get_name("model"),
        complexity=history.get_name("complexity"),
        router=history.get_name("router"),
        group_key=group_key,
        task=decision.get("task", ""),
        details=DispatchDetails(execution=execution),
    )
