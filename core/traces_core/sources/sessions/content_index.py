"""Records where the content of a dispatch is in its files, so that it can be read on demand."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from traces_core.model.dispatch_record import ContentIndex, FilePosition, RunRecord
from traces_core.sources.sessions.call_index import CallHistory
from traces_core.sources.sessions.events import AgentResult, PositionedEvent
from traces_core.sources.sessions.excerpts import compute_excerpt_digest
from traces_core.sources.sessions.runs import Run
from traces_core.sources.sessions.session_index import SessionIndex


def build_run_records(history: CallHistory, runs: Sequence[Run]) -> tuple[RunRecord, ...]:
    return tuple(
        RunRecord(
            started_at=run.started_at,
            ended_at=_get_end_time(history, run),
            status=run.status,
            cause=run.cause,
            report_digest=compute_excerpt_digest(run.report),
            error_digest=compute_excerpt_digest(run.error),
            endings=_list_positions([run.handback, *run.endings]),
            delivery=_get_position(_find_delivery(run)),
        )
        for run in runs
    )


def build_content_index(index: SessionIndex, history: CallHistory, last_run: Run) -> ContentIndex:
    call, end_time = history.call, _get_end_time(history, last_run)
    content_index = ContentIndex(
        tool_id=call.tool_id,
        request_id=call.request_id,
        subagent_id=history.subagent_id,
        call=_get_position(call),
        agent_files=_list_positions(index.agent_files.get(history.subagent_id, ())),
        since=history.responses[0].ts if history.responses else call.ts,
        until=index.find_next_call_time(history),
    )
    if end_time is not None:
        delivery = _find_delivery(last_run)
        prompts = index.user_prompts.get((delivery or call).session, [])
        start = bisect_left(prompts, max(end_time, call.prompt_ts + 1e-3), key=attrgetter("ts"))
        content_index.next_prompt = _get_position(next(iter(prompts[start : start + 1]), None))
    return content_index


def _get_end_time(history: CallHistory, run: Run) -> float | None:
    """Return None while `run` is active. Without an ending, it ended with its last activity."""
    if run.status == "running":
        return None
    return run.endings[0].ts if run.endings else max(run.started_at, history.last_active_at)


def _find_delivery(run: Run) -> AgentResult | None:
    """Return the first record that told the parent how `run` ended."""
    reports = [each for each in (run.handback, *run.endings) if each and each.channel != "queue"]
    return min(reports, key=attrgetter("ts"), default=None)


def _get_position(event: PositionedEvent | None) -> FilePosition | None:
    return FilePosition(event.path, event.offset) if event and event.path else None


def _list_positions(events: Sequence[PositionedEvent | None]) -> tuple[FilePosition, ...]:
    return tuple(dict.fromkeys(filter(None, map(_get_position, events))))
