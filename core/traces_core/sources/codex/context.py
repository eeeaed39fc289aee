"""What the handlers of a rollout's lines share: the thread, the cursor and the output."""

import os
from typing import BinaryIO, TypeVar

from traces_core.model.json_values import sanitize_json
from traces_core.model.source_files import Diagnostic
from traces_core.sources.base import Chunk, ReadRequest
from traces_core.sources.codex.cursor import RolloutCursor, SavedLine
from traces_core.sources.codex.paths import parse_thread_id
from traces_core.sources.codex.schema import LINE_DECODER, Payload, RolloutLine
from traces_core.sources.codex.threads import parse_origin
from traces_core.sources.sessions.decoding import decode_json, parse_timestamp, sanitize_name
from traces_core.sources.sessions.events import (
    UNRECOGNIZED_CAUSE,
    AgentResult,
    AnyEvent,
    Channel,
    PositionedEvent,
    UnrecognizedRecord,
)
from traces_core.sources.sessions.jsonl import (
    MAX_DIAGNOSTICS,
    MAX_DIRECTORY_LENGTH,
    LineSpan,
)

PositionedEventT = TypeVar("PositionedEventT", bound=PositionedEvent)


class ParserContext:
    def __init__(self, request: ReadRequest, file: BinaryIO, cursor: RolloutCursor) -> None:
        self.cursor, self.home = cursor, request.root.profile_directory
        self.path: str = sanitize_json(request.file.path)
        self.span: LineSpan = (0, 0)  # of the current line
        self.line_number = 0
        self._file, self._is_excluded = file, request.session_filter.is_excluded
        self._saved_lines: dict[SavedLine, RolloutLine] = {}
        self._chunks = [Chunk()]
        self.load_thread()

    def load_thread(self) -> None:
        """Set the attributes that come from the `session_meta`, or else from the file's name."""
        metadata = self.get_payload("metadata")
        self.thread_id = metadata.id or parse_thread_id(self.path)
        self.origin = parse_origin(metadata)
        self.subagent_id = self.thread_id if self.origin else ""
        self.version = sanitize_name(metadata.cli_version or "")
        self.is_paginated = metadata.history_mode == "paginated"
        self.load_directory()

    def load_directory(self) -> None:
        """Set the working directory. The lines of each directory go to a separate chunk."""
        initial_directory = (self.get_payload("metadata").cwd or "")[:MAX_DIRECTORY_LENGTH]
        self.directory = (self.get_payload("turn").cwd or initial_directory)[:MAX_DIRECTORY_LENGTH]
        self.project = initial_directory or self.directory
        chunk_project = self.project if self._is_excluded(self.project) else self.directory
        if chunk_project != self._chunks[-1].project:
            self._chunks.append(Chunk(project=chunk_project))

    @property
    def session(self) -> str:
        return self.cursor.session or self.thread_id

    @property
    def is_excluded(self) -> bool:
        return self._is_excluded(self._chunks[-1].project)

    def get_directories(self) -> tuple[str, str]:
        """Return the project, and the working directory if that is another."""
        return self.project, "" if self.directory == self.project else self.directory

    def take_chunks(self) -> list[Chunk]:
        chunks, self._chunks = self._chunks, [Chunk(project=self._chunks[-1].project)]
        return chunks

    def get_time(self) -> float:
        """Return the time of the current line, or of the last that had one. Raise ValueError."""
        return parse_timestamp(self.cursor.timestamp)

    def save_line(self, name: SavedLine, line: RolloutLine) -> None:
        """Keep the current `line`. A compressed file, which has no offsets, is read in one pass."""
        self.cursor.spans[name], self._saved_lines[name] = self.span, line

    def discard_lines(self, *names: SavedLine) -> None:
        for name in names:
            self.cursor.spans.pop(name, None)

    def get_line(self, name: SavedLine) -> RolloutLine | None:
        if name not in self.cursor.spans:
            return None
        if name not in self._saved_lines:
            offset, length = self.cursor.spans[name]
            data = os.pread(self._file.fileno(), length, offset)
            self._saved_lines[name] = decode_json(data, LINE_DECODER)
        return self._saved_lines[name]

    def get_payload(self, name: SavedLine) -> Payload:
        line = self.get_line(name)
        return line.payload if line else Payload()

    def add_event(self, event: AnyEvent) -> None:
        self._chunks[-1].records.setdefault(self.session, []).append(event)

    def add_diagnostic(self, kind: str) -> None:
        self.cursor.diagnostic_count += 1
        if self.cursor.diagnostic_count <= MAX_DIAGNOSTICS:
            self._chunks[-1].diagnostics.append(Diagnostic(kind, self.path, self.line_number))

    def add_unrecognized(self, field_name: str, value: str) -> None:
        """Report format drift: `field_name` has the unknown `value`."""
        description = f'{field_name} "{sanitize_name(value)}"'
        self.add_event(UnrecognizedRecord(self.get_time(), "", self.version, description))
        self.add_diagnostic(f"unrecognized {description} from Codex {self.version}".strip())

    def create_result(self, channel: Channel, agent_id: str, tool_id: str = "") -> AgentResult:
        """Return a result with the status `unknown`, about the thread `agent_id`."""
        ts, session, line = self.get_time(), self.session, self.line_number
        result = AgentResult(
            ts, self.subagent_id, session, line, channel, "unknown", tool_id, agent_id
        )
        return self.set_position(result)

    def set_position(self, event: PositionedEventT) -> PositionedEventT:
        """Return `event`, with the position of the current line."""
        event.path, event.offset = self.path, self.span[0]
        return event

    def add_result(self, result: AgentResult) -> None:
        """Add `result`, and track which of this thread's agents are active."""
        if result.cause == UNRECOGNIZED_CAUSE:
            result.reported_status = sanitize_name(result.reported_status)
            self.add_unrecognized("status", result.reported_status)
        self.add_event(result)
        if result.is_ending:
            self.cursor.active_agents.discard(result.task_id)
            self.cursor.set_idle_cause("subagent")
        elif result.task_id not in ("", self.thread_id):
            self.cursor.active_agents.add(result.task_id)
