"""What the handlers of a transcript's lines share: the position, the cursor and the output."""

import os
import re
from collections import defaultdict
from functools import lru_cache, reduce
from typing import BinaryIO

from traces_core.model.dispatch_record import Kind
from traces_core.model.json_values import compute_digest
from traces_core.model.source_files import Diagnostic
from traces_core.sources.claude_code.cursor import TranscriptCursor
from traces_core.sources.claude_code.paths import TranscriptPath
from traces_core.sources.claude_code.schema import (
    LINE_DECODER,
    Attachment,
    TranscriptLine,
    join_text_blocks,
)
from traces_core.sources.claude_code.user_messages import parse_user_message
from traces_core.sources.sessions.decoding import NULL, decode_json, parse_timestamp, sanitize_name
from traces_core.sources.sessions.events import (
    UNRECOGNIZED_CAUSE,
    AgentCall,
    AgentFile,
    AgentListing,
    AgentResult,
    AnyEvent,
    Channel,
    UnrecognizedRecord,
    UserPrompt,
)
from traces_core.sources.sessions.excerpts import extract_start
from traces_core.sources.sessions.jsonl import (
    MAX_DIAGNOSTICS,
    MAX_DIRECTORY_LENGTH,
    LineSpan,
    parse_optional_timestamp,
)

SKILL_LISTING_ENTRY = re.compile(r"^- (\S+?):?(?: |$)", re.M)


class ParserContext:
    def __init__(self, file: BinaryIO, path: TranscriptPath, cursor: TranscriptCursor) -> None:
        self.file, self.path, self.cursor = file, path, cursor
        self.span: LineSpan = (0, 0)  # of the current line
        self.line_number = 0
        self.events: dict[str, list[AnyEvent]] = defaultdict(list)  # by session
        self.diagnostics: list[Diagnostic] = []
        self._cached_lines: dict[LineSpan, TranscriptLine] = {}
        # By kind and name: the digest of an agent's description, or "".
        self._offers: dict[str, dict[str, str]] = {}

    def get_time(self) -> float:
        """Return the time of the current line, or of the last that had one. Raise ValueError."""
        cursor = self.cursor
        ts = parse_timestamp(cursor.timestamp)
        cursor.valid_timestamp = cursor.timestamp
        return ts

    def discard_invalid_timestamp(self) -> None:
        """Make `get_time` succeed, provided that it has succeeded before in this file."""
        try:
            self.get_time()
        except ValueError:
            self.cursor.timestamp = self.cursor.valid_timestamp

    def get_session(self, line: TranscriptLine) -> str:
        return line.session_id or self.path.session

    def get_subagent_id(self, line: TranscriptLine) -> str:
        if self.path.subagent_id or not line.is_sidechain:
            return self.path.subagent_id
        subagent_ids, uuid = self.cursor.inline_subagent_ids, line.uuid or ""
        return subagent_ids.setdefault(uuid, subagent_ids.get(line.parent_uuid or "", uuid))

    def get_directories(self, line: TranscriptLine) -> tuple[str, str]:
        """Return the project of `line`, and its working directory if that is another."""
        cwd = (line.cwd or "")[:MAX_DIRECTORY_LENGTH]
        project = _find_project(cwd, self.path.project)
        return project, "" if cwd == project else cwd

    def read_line(self, span: LineSpan) -> TranscriptLine:
        """Read an earlier line of the file again."""
        if span not in self._cached_lines:
            self._cached_lines = dict(list(self._cached_lines.items())[-2:])
            data = os.pread(self.file.fileno(), span[1], span[0])
            self._cached_lines[span] = decode_json(data, LINE_DECODER)
        return self._cached_lines[span]

    def add_event(self, line: TranscriptLine, event: AnyEvent) -> None:
        self.events[self.get_session(line)].append(event)

    def add_diagnostic(self, kind: str) -> None:
        self.cursor.diagnostic_count += 1
        if self.cursor.diagnostic_count <= MAX_DIAGNOSTICS:
            self.diagnostics.append(Diagnostic(kind, self.path.full_path, self.line_number))

    def add_unrecognized(self, line: TranscriptLine, description: str) -> None:
        """Report format drift. `description` names the value, as in `status "paused"`."""
        version = sanitize_name(self.cursor.version)
        self.add_event(line, UnrecognizedRecord(self.get_time(), "", version, description))
        producer = f"Claude Code {version}".strip()
        self.add_diagnostic(f"unrecognized {description} from {producer}")

    def create_call(
        self, line: TranscriptLine, subagent_id: str, tool_id: str, kind: Kind, name: str
    ) -> AgentCall:
        ts, cursor = self.get_time(), self.cursor
        project, directory = self.get_directories(line)
        call = AgentCall(
            ts=ts,
            subagent_id=subagent_id,
            tool_id=tool_id or line.uuid or f"{name}-{ts}",
            kind=kind,
            session=self.get_session(line),
            project=project,
            directory=directory,
            path=self.path.full_path,
            offset=self.span[0],
            line=self.line_number,
            version=line.version or "",
            name=name[:200],
            offered=list(self._get_offers(kind)),
            is_copy=line.forked_from != NULL,
        )
        if cursor.prompt_span and not subagent_id:
            prompt_line = self.read_line(cursor.prompt_span)
            call.user_prompt = extract_start(parse_user_message(prompt_line).typed_text)
            call.prompt_ts = parse_optional_timestamp(prompt_line.timestamp)
        return call

    def create_result(
        self, line: TranscriptLine, subagent_id: str, channel: Channel, tool_id: str = ""
    ) -> AgentResult:
        session, line_number = self.get_session(line), self.line_number
        result = AgentResult(
            self.get_time(), subagent_id, session, line_number, channel, "unknown", tool_id
        )
        result.path, result.offset = self.path.full_path, self.span[0]
        return result

    def add_prompt(self, line: TranscriptLine, span: LineSpan) -> None:
        project, _ = self.get_directories(line)
        prompt = UserPrompt(self.get_time(), "", project, path=self.path.full_path, offset=span[0])
        self.add_event(line, prompt)

    def add_agent_file(self, line: TranscriptLine) -> None:
        """Record where a subagent's lines start, if that is at `line`."""
        is_file_start = bool(self.path.subagent_id) and not self.cursor.has_agent_line
        if is_file_start or (line.is_sidechain and self.get_subagent_id(line) == line.uuid):
            subagent_id = self.get_subagent_id(line)
            event = AgentFile(self.get_time(), subagent_id, *self.get_directories(line))
            event.path, event.offset = self.path.full_path, self.span[0]
            self.add_event(line, event)
            self.cursor.has_agent_line = True

    def add_result(self, line: TranscriptLine, result: AgentResult) -> None:
        """Add `result` if it names a call or an agent, and track which tasks are active."""
        task = result.teammate_name or result.task_id
        if not (result.tool_id or task):
            return
        self.add_event(line, result)
        active_tasks = self.cursor.active_tasks
        # Shell commands notify too, and their task ids start with "b".
        is_shell_task = result.channel != "result" and task[:1] == "b" and task not in active_tasks
        if result.cause == UNRECOGNIZED_CAUSE and not is_shell_task:
            status = sanitize_name(result.reported_status)
            self.add_unrecognized(line, f'status "{status}"' if status else "result without status")
        if not (result.subagent_id or is_shell_task or result.channel == "queue"):
            self.cursor.set_idle_cause("subagent")
        if result.is_ending:
            active_tasks.discard(task)
        elif result.status in ("launched", "teammate", "resumed") and task != self.path.subagent_id:
            active_tasks.add(task)

    def add_listing(self, line: TranscriptLine, attachment: Attachment) -> None:
        """Apply an `agent_listing_delta` or a `skill_listing`."""
        kind, listing_spans = attachment.type.partition("_")[0], self.cursor.listing_spans
        self._offers[kind] = _apply_listing(self._get_offers(kind), attachment)
        names = list(self._offers[kind])
        earlier_spans = [] if attachment.is_initial else listing_spans.get(kind, [])
        listing_spans[kind] = [*earlier_spans, self.span]
        project, _ = self.get_directories(line)
        listing = AgentListing(self.get_time(), self.path.subagent_id, kind, project, names)
        listing.path, listing.offset = self.path.full_path, self.span[0]
        self.add_event(line, listing)

    def find_description_digest(self, agent_name: str) -> str:
        offers = self._get_offers("agent").items()
        return next((digest for name, digest in offers if name.lower() == agent_name.lower()), "")

    def _get_offers(self, kind: str) -> dict[str, str]:
        if kind not in self._offers:
            spans = self.cursor.listing_spans.get(kind, ())
            attachments = (self.read_line(span).attachment for span in spans)
            self._offers[kind] = reduce(_apply_listing, filter(None, attachments), {})
        return self._offers[kind]


def _apply_listing(offers: dict[str, str], listing: Attachment) -> dict[str, str]:
    skills = SKILL_LISTING_ENTRY.findall(join_text_blocks(listing.content))
    merged = {} if listing.is_initial else offers.copy()
    merged.update(dict.fromkeys([*listing.added_types, *skills], ""))
    for name, description in listing.decode_descriptions().items():
        merged[name] = compute_digest(description.encode())
    return {name: digest for name, digest in merged.items() if name not in listing.removed_types}


@lru_cache(maxsize=256)
def _find_project(cwd: str, project_directory_name: str) -> str:
    """Return the ancestor of `cwd` that `project_directory_name` encodes, or else `cwd`."""
    for separator in re.finditer(r"[/\\]", cwd):
        ancestor = cwd[: separator.start()]
        if re.sub(r"[\W_]", "-", ancestor) == project_directory_name:
            return ancestor
    return cwd
