"""Prepares the chunks of a parser for ingest: shortens their reports and lists their changes."""

from collections.abc import Iterable, Iterator

from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.source_files import ChangeEvent
from traces_core.sources.base import Chunk, ReadRequest
from traces_core.sources.sessions.events import AgentCall, AgentResult
from traces_core.sources.sessions.excerpts import extract_start


def prepare_chunks(request: ReadRequest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    # In a file that is read from its start, only the last day is reported as changes.
    history_end = request.now - DAY_SECONDS
    report_after = -1 if request.cursor else history_end
    for chunk in chunks:
        report_after = history_end if chunk.replaces else report_after
        _shorten_reports(chunk)
        chunk.changes = list(_generate_changes(chunk, report_after))
        yield chunk


def _shorten_reports(chunk: Chunk) -> None:
    for events in chunk.records.values():
        for event in events:
            if isinstance(event, AgentResult):
                event.report = event.report and extract_start(event.report)
                event.error = event.error and extract_start(event.error)


def _generate_changes(chunk: Chunk, report_after: float) -> Iterator[ChangeEvent]:
    for session, events in chunk.records.items():
        for event in (event for event in events if event.ts > report_after):
            if isinstance(event, AgentCall) and event.kind != "skill" and not event.is_tentative:
                yield ChangeEvent("dispatch", session, event.record_key, event.ts)
            elif isinstance(event, AgentResult) and event.is_ending:
                yield ChangeEvent("ended", session, event.record_key, event.ts)
