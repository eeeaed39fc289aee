"""Reads the content of a dispatch from the positions that were recorded when it was built.

Only the agent's own files are read to their end, so the time does not depend on the session's size.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

from traces_core.fileio.files import describe_error
from traces_core.model.content import DispatchContent, RunContent, Step
from traces_core.model.credentials import mask_text
from traces_core.model.dispatch_record import ContentIndex, FilePosition, RunRecord
from traces_core.sources.sessions.entries import Entry, Prompt, Reply, Report, ToolOutput, ToolUse
from traces_core.sources.sessions.excerpts import compute_excerpt_digest, extract_start
from traces_core.sources.sessions.subagents import CLOCK_SKEW_SECONDS

EntryReader = Callable[[FilePosition], Iterator[list[Entry]]]  # it raises OSError


class ContentReader:
    def __init__(self, read_entries: EntryReader, index: ContentIndex) -> None:
        self._read_entries, self._index = read_entries, index
        self._content = DispatchContent()

    def read_content(self, runs: Sequence[RunRecord], returned: str | None) -> DispatchContent:
        """`returned` is the excerpt of the report that stands for the whole dispatch."""
        content, own_entries = self._content, self._read_own_entries()
        self._add_prompt(own_entries)
        steps, open_steps = _pair_steps(own_entries, self._index)
        content.steps, content.runs = steps, [self._read_run(run, own_entries) for run in runs]
        digest = compute_excerpt_digest(returned or "")
        pairs = zip(runs, content.runs, strict=True)
        reports = [each.report for run, each in pairs if run.report_digest == digest]
        content.report = reports[-1] if reports else None
        content.parent_response = content.runs[-1].parent_response
        for entry in self._read_line(self._index.next_prompt):
            if isinstance(entry, Prompt):
                content.next_prompt, content.next_prompt_at = _mask_content(entry.text), entry.ts
        if runs[-1].status == "running" and own_entries:
            open_steps = [step for step in open_steps if step.ts >= runs[-1].started_at]
            waiting_step = Step(ts=own_entries[-1].ts, tool=None)
            content.current_step = open_steps[-1] if open_steps else waiting_step
        return content

    def _iter_entries(self, position: FilePosition | None) -> Iterator[Entry]:
        return chain.from_iterable(self._iter_lines(position))

    def _read_line(self, position: FilePosition | None) -> list[Entry]:
        return next(self._iter_lines(position), [])

    def _iter_lines(self, position: FilePosition | None) -> Iterator[list[Entry]]:
        if position is None:
            return
        try:
            yield from self._read_entries(position)
        except OSError as error:
            message = f"{position.path} cannot be read ({describe_error(error)})."
            if message not in self._content.read_errors:
                self._content.read_errors.append(message)

    def _read_own_entries(self) -> list[Entry]:
        index = self._index
        entries = list(chain.from_iterable(map(self._iter_entries, index.agent_files)))
        self._content.has_agent_file = bool(entries)
        if len(index.agent_files) > 1:
            entries.sort(key=attrgetter("ts"))
        return [entry for entry in entries if index.until is None or entry.ts < index.until]

    def _add_prompt(self, own_entries: list[Entry]) -> None:
        """Prefer the prompt in the call. A forked skill or a review has it only in its own file."""
        index, text = self._index, ""
        call_entries = self._read_line(index.call)
        for entry in call_entries:
            if isinstance(entry, ToolUse) and entry.tool_id == index.tool_id:
                text, self._content.is_prompt_encrypted = entry.prompt, entry.is_prompt_encrypted
        if not (text or self._content.is_prompt_encrypted):
            entries = chain(own_entries, call_entries)  # a skill's call has only its arguments
            text = next((entry.text for entry in entries if isinstance(entry, Prompt)), "")
        self._content.prompt = _mask_content(text)

    def _read_run(self, run: RunRecord, own_entries: list[Entry]) -> RunContent:
        content = RunContent(started_at=run.started_at, ended_at=run.ended_at, status=run.status)
        content.report = self._find_text(run, run.report_digest, own_entries)
        content.error = self._find_text(run, run.error_digest, own_entries)
        if replies := _take_next_message(self._iter_entries(run.delivery), self._index.request_id):
            content.parent_response = _mask_content("\n\n".join(reply.text for reply in replies))
            content.parent_response_at = replies[0].ts
        return content

    def _find_text(self, run: RunRecord, digest: str, own_entries: list[Entry]) -> str | None:
        """Return the text of `run` whose excerpt has `digest`, from its parent or its agent."""
        if not digest:
            return None
        until = (run.ended_at or float("inf")) + CLOCK_SKEW_SECONDS
        own_candidates = (entry for entry in reversed(own_entries) if entry.ts <= until)
        for entry in chain(*map(self._read_line, run.endings), own_candidates):
            text = entry.text if isinstance(entry, Reply | Report) else ""
            if text and compute_excerpt_digest(extract_start(text)) == digest:
                return _mask_content(text)
        return None


def _pair_steps(entries: Iterable[Entry], index: ContentIndex) -> tuple[list[Step], list[Step]]:
    """Return the tool calls in `entries` with their outputs, and those that have no output."""
    steps: dict[tuple[str, float], Step] = {}
    latest_steps: dict[str, Step] = {}  # by tool id, which a gateway can repeat
    for entry in entries:
        if isinstance(entry, ToolUse) and entry.ts >= index.since and not entry.is_nested:
            step = Step(ts=entry.ts, tool=entry.tool, target=_mask_content(entry.target))
            latest_steps[entry.tool_id] = steps.setdefault((entry.tool_id, entry.ts), step)
        elif isinstance(entry, ToolOutput) and entry.tool_id in latest_steps:
            step = latest_steps[entry.tool_id]
            step.duration_ms = max(0, round((entry.ts - step.ts) * 1000))
            step.is_error |= entry.is_error
            if step.is_error:
                step.error = _mask_content(entry.text) or step.error
    return list(steps.values()), [step for step in steps.values() if step.duration_ms is None]


def _take_next_message(entries: Iterable[Entry], call_request_id: str) -> list[Reply]:
    """Return the parts of the first message in `entries` that did not make the call."""
    replies: list[Reply] = []
    for entry in entries:
        if replies and not (isinstance(entry, Reply) and entry.request_id == replies[0].request_id):
            break
        if isinstance(entry, Reply) and (
            not call_request_id or entry.request_id != call_request_id
        ):
            replies.append(entry)
    return replies


def _mask_content(text: str) -> str | None:
    return mask_text(text.strip()) or None
