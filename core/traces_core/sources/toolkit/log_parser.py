"""Parses what was appended to one file of the log into records, diagnostics and changes."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Raw

from traces_core.fileio import archives
from traces_core.fileio.files import describe_error, open_regular
from traces_core.fileio.lines import (
    BLOCKS_PER_READ,
    BLOCKS_PER_VERIFICATION,
    LineBatch,
    read_lines,
    resume_cursor,
    split_lines,
)
from traces_core.formats.route_log import Decision, Outcome, SkippedLine
from traces_core.model.credentials import mask_text
from traces_core.model.json_values import DAY_SECONDS, compute_digest
from traces_core.model.source_files import ChangeEvent, ChangeType, Diagnostic
from traces_core.model.time_matching import MAX_CLOCK_SKEW_SECONDS
from traces_core.sources.base import ALL_POSITIONS, Chunk, ReadRequest, ReadState
from traces_core.sources.toolkit.event_summary import (
    classify_event,
    count_events,
    get_event_shape,
    list_counter_names,
    list_notable_values,
)
from traces_core.sources.toolkit.framing import MAX_LINE_BYTES, Frames, parse_batch
from traces_core.sources.toolkit.log_cursor import LogCursor, decode_log_cursor, is_live_log
from traces_core.sources.toolkit.records import LogLine

MAX_REPORTED_VALUES = 200  # per diagnostic kind and file


class LogParser:
    def __init__(self, request: ReadRequest) -> None:
        self._request, self._path = request, request.file.path
        self._cursor = decode_log_cursor(request.cursor)
        self._is_live = is_live_log(self._path)
        self._max_valid_ts = request.now + MAX_CLOCK_SKEW_SECONDS

    def read_chunks(self) -> Iterator[Chunk]:
        """A file that fails partway keeps what was read from it, and gets an error."""
        state = ReadState(cursor=b"")
        try:
            with open_regular(self._path) as file:
                yield from self._read_file(file)
        except FileNotFoundError:  # it is being rotated, and the next scan finds its new name
            state.needs_retry = True
        except OSError as error:
            state.error = describe_error(error)
        cursor = self._cursor
        state.cursor = msgspec.msgpack.encode(cursor)
        state.needs_verification = not state.error and cursor.lines.prefix.unverified_count > 0
        state.sort_key = (float(self._is_live), cursor.last_ts, cursor.first_ts)
        yield Chunk(state=state)

    def _read_file(self, file: BinaryIO) -> Iterator[Chunk]:
        stat = self._request.file.stat
        if stat is None or os.fstat(file.fileno()).st_ino != stat.inode:
            raise FileNotFoundError
        if not self._can_resume(file):
            self._cursor = LogCursor()
            yield Chunk(replaces=ALL_POSITIONS)
        report_after = self._get_report_threshold()
        for batch in self._read_batches(file):
            yield self._parse_batch(batch, report_after)

    def _can_resume(self, file: BinaryIO) -> bool:
        request, cursor = self._request, self._cursor
        if archives.is_archive(self._path):  # it can only be renamed, never continued
            is_same_size = os.fstat(file.fileno()).st_size == cursor.lines.prefix.size
            is_complete = cursor.is_complete_archive and is_same_size
            return is_complete and cursor.lines.prefix.verify_prefix(file)
        block_count = BLOCKS_PER_VERIFICATION if request.is_verification else BLOCKS_PER_READ
        return not cursor.is_complete_archive and resume_cursor(
            cursor.lines, file, request.is_modified, block_count
        )

    def _read_batches(self, file: BinaryIO) -> Iterator[LineBatch]:
        cursor = self._cursor
        if not archives.is_archive(self._path):
            yield from read_lines(file, cursor.lines, MAX_LINE_BYTES)
        elif not cursor.is_complete_archive:
            for _ in cursor.lines.prefix.read_appended(file):
                pass  # this computes the checksums of the compressed bytes
            blocks = archives.decompress_file(self._path, file)
            yield from split_lines(blocks, cursor.lines, MAX_LINE_BYTES)
            cursor.is_complete_archive = True

    def _get_report_threshold(self) -> float:
        """Return the time after which events are reported as changes; -1 for all of them.

        Everything appended to the live log is new. Restored or copied history is not.
        """
        latest_ts, cursor = self._request.latest_event_ts, self._cursor
        if self._is_live and cursor.lines.prefix.size > 0 and cursor.last_ts >= (latest_ts or 0):
            return -1
        return min(latest_ts or math.inf, self._request.now - DAY_SECONDS)

    def _parse_batch(self, batch: LineBatch, report_after: float) -> Chunk:
        cursor = self._cursor
        frames = parse_batch(batch, cursor.extra_fields)
        cursor.extra_fields = frames.extra_fields
        chunk = Chunk(records=defaultdict(list), byte_count=sum(map(len, batch.lines)))
        log_times = self._add_records(chunk, frames)
        self._update_time_range(chunk)
        for index, kind, name in self._find_diagnostics(frames):
            line_number, key = frames.line_numbers[index], compute_digest(frames.texts[index])
            chunk.diagnostics.append(Diagnostic(kind, name, line_number, log_times[index], key))
        is_first_import = self._is_live and self._request.latest_event_ts is None
        if max(cursor.last_ts, cursor.log_time) > report_after:
            chunk.changes = _list_changes(frames, report_after, is_counted=not is_first_import)
        if is_first_import:
            chunk.counters = count_events(frames.events)
        elif report_after < 0:
            skipped_lines = [event for event in frames.events if isinstance(event, SkippedLine)]
            chunk.counters = count_events(skipped_lines) if skipped_lines else Counter()
        return chunk

    def _add_records(self, chunk: Chunk, frames: Frames) -> list[float]:
        """Add a record for each event to `chunk`, and return the log time of every frame."""
        log_time, log_times = self._cursor.log_time, []
        for index, event in enumerate(frames.events):
            if not isinstance(event, SkippedLine):
                # If the clock steps back by over a day, the earlier time was the wrong one.
                is_set_back = log_time - DAY_SECONDS < event.ts <= log_time
                log_time = math.nextafter(log_time, math.inf) if is_set_back else event.ts
                text = frames.texts[index]
                record = LogLine(event.ts, frames.line_numbers[index], Raw(text))
                if is_set_back:
                    record.adjusted_ts = log_time
                if index in frames.repairs:
                    record.event, record.damaged_text = Raw(msgspec.json.encode(event)), text
                if (
                    event.session
                    or isinstance(event, Decision)
                    or not classify_event(event).is_report
                ):
                    chunk.records[event.session].append(record)
                else:
                    route = mask_text(event.key).strip().lower()
                    chunk.sessionless_records.append((route, record))
            log_times.append(log_time)
        self._cursor.log_time = log_time
        return log_times

    def _update_time_range(self, chunk: Chunk) -> None:
        cursor, max_valid_ts = self._cursor, self._max_valid_ts
        times = [r.ts for records in chunk.records.values() for r in records if r.ts < max_valid_ts]
        if times:
            cursor.first_ts = min(cursor.first_ts or math.inf, *times)
            chunk.latest_event_ts = cursor.last_ts = max(cursor.last_ts, *times)

    def _find_diagnostics(self, frames: Frames) -> list[tuple[int, str, str]]:
        """Return the frame index, the kind and the name of each diagnostic."""
        diagnostics: list[tuple[int, str, str]] = []
        values: list[tuple[int, str, str]] = []  # of which only the first occurrence is reported
        first_indexes: dict[object, int] = {}  # by the shape of the event
        for index, event in enumerate(frames.events):
            if isinstance(event, SkippedLine):
                if event.is_malformed:
                    diagnostics.append((index, "malformed", event.cause))
                continue
            first_indexes.setdefault(get_event_shape(event), index)
            if isinstance(event, Decision) and event.ts < self._max_valid_ts:
                self._cursor.decision_count += 1
        for index, repair in frames.repairs.items():
            for diagnostic in repair.diagnostics:
                target = values if diagnostic.kind == "new field" else diagnostics
                target.append((index, diagnostic.kind, diagnostic.name[:60]))
        for index in first_indexes.values():
            values += [(index, *value) for value in list_notable_values(frames.events[index])]
        for index, kind, name in sorted(values):
            reported_names = self._cursor.reported_values.setdefault(kind, set())
            if name not in reported_names and len(reported_names) < MAX_REPORTED_VALUES:
                reported_names.add(name)
                diagnostics.append((index, kind, name))
        return diagnostics


def _list_changes(frames: Frames, report_after: float, is_counted: bool) -> list[ChangeEvent]:
    changes = []
    for event, text in zip(frames.events, frames.texts, strict=True):
        if isinstance(event, SkippedLine) or event.ts <= report_after:
            continue
        change_type: ChangeType = "dispatch"
        if isinstance(event, Outcome):
            change_type = "report" if classify_event(event).is_report else "outcome"
        counter_names = list_counter_names(event) if is_counted else ()
        changes.append(
            ChangeEvent(change_type, event.session, compute_digest(text), event.ts, counter_names)
        )
    return changes
