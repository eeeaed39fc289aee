"""Parses the lines that were appended to one transcript since its cursor."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from traces_core.fileio.lines import LineBatch, read_lines
from traces_core.model.json_values import compute_digest
from traces_core.model.source_files import SKIPPED_LINE
from traces_core.sources.base import Chunk
from traces_core.sources.claude_code import notifications
from traces_core.sources.claude_code.assistant_lines import KINDS_BY_TOOL, handle_assistant_line
from traces_core.sources.claude_code.context import ParserContext
from traces_core.sources.claude_code.cursor import TranscriptCursor
from traces_core.sources.claude_code.paths import TranscriptPath
from traces_core.sources.claude_code.schema import (
    HEADER_DECODER,
    LINE_DECODER,
    SYNTHETIC_MODEL,
    Attachment,
    LazyJsonObject,
    TranscriptLine,
    decode_count,
    decode_number,
    join_text_blocks,
)
from traces_core.sources.claude_code.user_lines import (
    handle_system_line,
    handle_user_line,
    handle_user_message,
)
from traces_core.sources.claude_code.user_messages import NOTIFICATION_TAG, parse_user_message
from traces_core.sources.sessions.decoding import (
    DECODE_ERRORS,
    NULL,
    decode_json,
    decode_value,
    sanitize_name,
)
from traces_core.sources.sessions.events import (
    SessionActivity,
    SessionEnd,
    SessionTotal,
    SubagentLink,
    UnrecognizedRecord,
)
from traces_core.sources.sessions.jsonl import MAX_LINE_BYTES, PADDING, is_same_minute

MAX_SESSION_USD = 1e9
REQUIRED_TYPES = ("assistant", "user", "queue-operation", "attachment", "progress")


class TranscriptParser:
    def __init__(
        self,
        file: BinaryIO,
        path: TranscriptPath,
        cursor: TranscriptCursor,
        is_excluded: Callable[[str], bool] | None,
    ) -> None:
        """`is_excluded` tests a working directory, and is None if nothing is excluded."""
        self.context = ParserContext(file, path, cursor)
        self._is_excluded = is_excluded
        self._skipped_groups: set[tuple[str, str]] = set()
        self._progress_links: dict[str, SubagentLink] = {}  # the latest, by tool id
        self._handlers: dict[str, Callable[[TranscriptLine], None]] = {
            "assistant": partial(handle_assistant_line, self.context),
            "user": partial(handle_user_line, self.context),
            "system": partial(handle_system_line, self.context),
            "queue-operation": self._handle_queue_operation,
            "attachment": self._handle_attachment,
            "progress": self._handle_progress,
            "cost-state": self._handle_cost_state,
            "fork-context-ref": self._handle_fork_reference,
        }

    def parse_chunks(self) -> Iterator[Chunk]:
        """Parse to the end of the file."""
        context = self.context
        for batch in read_lines(context.file, context.cursor.lines, MAX_LINE_BYTES):
            byte_count = self._parse_batch(batch)
            yield Chunk(
                records=context.events,
                skipped_groups=self._skipped_groups,
                diagnostics=context.diagnostics,
                byte_count=byte_count,
            )
            context.events, context.diagnostics = defaultdict(list), []
            self._progress_links, self._skipped_groups = {}, set()

    def _parse_batch(self, batch: LineBatch) -> int:
        """Parse the lines of `batch`, and return their size."""
        context, offset = self.context, batch.offset
        for context.line_number, data in enumerate(batch.lines, batch.first_line_number):
            context.span = (offset, len(data))
            offset += len(data) + 1
            if len(data) > MAX_LINE_BYTES:
                self._close_calls_in_unreadable_line(data)
                context.add_diagnostic(SKIPPED_LINE)
                continue
            try:
                self._handle_line(decode_json(data, LINE_DECODER))
            except DECODE_ERRORS:
                self._skip_line(data)
        context.line_number = batch.first_line_number + len(batch.lines)
        if len(batch.partial) > MAX_LINE_BYTES:  # its start is about to be dropped
            self._close_calls_in_unreadable_line(batch.partial)
        elif batch.partial.rstrip().endswith(b"}"):  # only its LF may be missing
            context.span = (offset, len(batch.partial))
            with suppress(*DECODE_ERRORS):
                self._handle_line(decode_json(batch.partial, LINE_DECODER))
                batch.partial = b""
        return offset - batch.offset

    def _handle_line(self, line: TranscriptLine) -> None:
        context, cursor = self.context, self.context.cursor
        cursor.has_valid_line = True
        handler = self._handlers.get(line.type) or self._handlers.get(line.type.strip().lower())
        if handler is None:
            return
        previous_timestamp = cursor.timestamp
        cursor.timestamp = line.timestamp or cursor.timestamp
        cursor.version = line.version or cursor.version
        if self._is_excluded and self._is_line_excluded(line, self._is_excluded):
            return
        handler(line)
        may_start_agent = (
            not cursor.has_agent_line if context.path.subagent_id else line.is_sidechain
        )
        if may_start_agent and line.message:
            context.add_agent_file(line)
        if cursor.active_tasks and not is_same_minute(previous_timestamp, cursor.timestamp):
            context.add_event(line, SessionActivity(context.get_time(), context.path.subagent_id))

    def _is_line_excluded(self, line: TranscriptLine, is_excluded: Callable[[str], bool]) -> bool:
        cursor = self.context.cursor
        is_in_excluded_directory = bool(line.cwd and is_excluded(line.cwd))
        if cursor.is_excluded is None and line.cwd:
            cursor.is_excluded = is_in_excluded_directory
        if line.cwd and is_in_excluded_directory:
            self._skipped_groups.add((self.context.get_session(line), line.cwd))
        return cursor.is_excluded is not False or is_in_excluded_directory

    def _skip_line(self, data: bytes) -> None:
        """Report a line that cannot be decoded, unless its type is one that is not needed."""
        context = self.context
        try:
            header = decode_json(data, HEADER_DECODER)
            if header.type not in REQUIRED_TYPES:
                return
            version = sanitize_name(str(header.version or context.cursor.version))
            event = UnrecognizedRecord(context.get_time(), "", version)
            context.events[context.path.session].append(event)
        except DECODE_ERRORS:
            if not data.strip(PADDING):
                return
        self._close_calls_in_unreadable_line(data)
        context.add_diagnostic(SKIPPED_LINE)

    def _close_calls_in_unreadable_line(self, data: bytes) -> None:
        """Give the status `unknown` to each active call whose ending is in the undecoded `data`."""
        context, cursor = self.context, self.context.cursor
        context.discard_invalid_timestamp()
        line = TranscriptLine("user")
        for tool_id, call in list(cursor.pending_calls.items()):
            is_result = b'"tool_use_id"' in data and f'"{tool_id}"'.encode() in data
            if is_result and call.tool in KINDS_BY_TOOL:
                del cursor.pending_calls[tool_id]
                result = context.create_result(line, context.path.subagent_id, "result", tool_id)
                result.cause = "unreadable-result"
                context.add_result(line, result)
        for task_id in sorted(cursor.active_tasks):
            if f"<task-id>{task_id}</task-id>".encode() in data:
                result = context.create_result(line, context.path.subagent_id, "notice")
                result.task_id, result.cause = task_id, "unreadable-result"
                context.add_result(line, result)

    def _handle_queue_operation(self, line: TranscriptLine) -> None:
        if line.operation != "enqueue":
            return
        text = join_text_blocks(line.content).lstrip()
        if text.startswith(NOTIFICATION_TAG):
            template = self.context.create_result(line, self.context.path.subagent_id, "queue")
            for result in notifications.parse_notifications(template, text, LazyJsonObject(NULL)):
                self.context.add_result(line, result)

    def _handle_attachment(self, line: TranscriptLine) -> None:
        attachment = line.attachment
        if attachment is None:
            return
        if attachment.type == "queued_command":
            message = parse_user_message(line)
            if attachment.command_mode == "prompt" or message.is_notification:
                handle_user_message(self.context, line, message, self.context.get_subagent_id(line))
        elif attachment.type in ("agent_listing_delta", "skill_listing"):
            self.context.add_listing(line, attachment)
        elif attachment.type == "prompt_snapshot" and self.context.path.subagent_id:
            self._add_definition(line, attachment)

    def _add_definition(self, line: TranscriptLine, snapshot: Attachment) -> None:
        """The first part of a subagent's system prompt is the body of its definition."""
        parts = decode_value(snapshot.system_prompt)
        if isinstance(parts, list) and parts and isinstance(parts[0], str) and parts[0].strip():
            link = SubagentLink(self.context.get_time(), self.context.path.subagent_id)
            link.definition_digest = compute_digest(parts[0].encode())
            self.context.add_event(line, link)

    def _handle_progress(self, line: TranscriptLine) -> None:
        progress, tool_id = line.data, line.parent_tool_use_id
        if progress is None or progress.type != "agent_progress" or not tool_id:
            return
        ts, link = self.context.get_time(), self._progress_links.get(tool_id)
        if link and link.model and link.subagent_id == progress.agent_id:
            link.last_active_at = max(link.last_active_at, ts)
            return
        model = LazyJsonObject(progress.message).get_object("message").get_string("model")
        link = SubagentLink(ts, progress.agent_id, tool_id, last_active_at=ts)
        link.model = "" if model == SYNTHETIC_MODEL else model
        self._progress_links[tool_id] = link
        self.context.add_event(line, link)

    def _handle_cost_state(self, line: TranscriptLine) -> None:
        """Record the totals that Claude Code writes when a session ends, and that end."""
        cursor, cost_usd = self.context.cursor, decode_number(line.total_cost_usd)
        if not cursor.timestamp:
            return
        last_ts = self.context.get_time()
        start_ms, duration_ms = decode_count(line.start_time), decode_count(line.total_duration)
        if start_ms and cost_usd and 0 < cost_usd < MAX_SESSION_USD:
            self.context.add_event(line, SessionTotal(last_ts, "", start_ms / 1000, cost_usd))
        if not (cursor.active_tasks or cursor.pending_calls):
            return
        ended_at = ((start_ms or 0) + (duration_ms or 0)) / 1000
        # The duration omits the time between the processes of a resumed session.
        is_exact = ended_at >= last_ts
        self.context.add_event(line, SessionEnd(last_ts, "", ended_at if is_exact else None))

    def _handle_fork_reference(self, line: TranscriptLine) -> None:
        self.context.cursor.is_fork = True
