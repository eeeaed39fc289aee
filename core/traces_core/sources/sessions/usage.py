"""Builds the usage rows of linked sessions, in which each request counts once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.session_data import REPORTED_COST, SessionMetric
from traces_core.model.usage import (
    MAIN_AGENT,
    UNLINKED_AGENT,
    ApiRequest,
    UsageKey,
    UsageRow,
    compute_slot,
)
from traces_core.sources.sessions.events import MainRequest, SessionTotal
from traces_core.sources.sessions.requests import (
    PricedRequest,
    price_agent_requests,
    price_main_requests,
)
from traces_core.sources.sessions.session_index import SessionIndex


def build_dispatch_rows(
    source: str, dispatch: DispatchRecord, requests: Iterable[PricedRequest]
) -> list[UsageRow]:
    names = (dispatch.id, dispatch.agent, dispatch.skill, dispatch.project)
    return build_rows(source, dispatch.group_key, requests, *names)


def build_rows(
    source: str,
    session: str,
    requests: Iterable[PricedRequest],
    dispatch_id: str = "",
    agent: str = MAIN_AGENT,
    skill: str = "",
    project: str = "",
) -> list[UsageRow]:
    """Group one thread's `requests`. `skill` and `project` apply where an event has none."""
    requests_by_key: dict[tuple[int, str, str, str, str], list[ApiRequest]] = defaultdict(list)
    for each in requests:
        event = each.event
        own_project = event.project if isinstance(event, MainRequest) else project
        own_skill = event.skill.lower() if event and event.skill else skill
        key = (
            compute_slot(each.request.ts),
            own_skill,
            each.model,
            own_project,
            each.rebuild_cause,
        )
        requests_by_key[key].append(each.request)
    return [
        UsageRow(session, UsageKey(source, session, key[0], dispatch_id, agent, *key[1:]), group)
        for key, group in requests_by_key.items()
    ]


def build_session_rows(
    source: str, index: SessionIndex, dispatch_rows: Sequence[UsageRow]
) -> list[UsageRow]:
    """Return the rows of the main threads, and of the subagents that no call is known for."""
    rows: list[UsageRow] = []
    counted_ids: set[str] = set()

    def remove_counted(requests: Iterable[PricedRequest]) -> list[PricedRequest]:
        new_requests = [each for each in requests if each.request.id not in counted_ids]
        counted_ids.update(each.request.id for each in new_requests)
        return new_requests

    for session in _sort_originals_first(index):
        lines = index.main_requests[session]
        if not all(line.request_id in counted_ids for line in lines):
            rows += build_rows(source, session, remove_counted(price_main_requests(lines)))
    if index.unlinked_responses:
        counted_ids.update(request.id for row in dispatch_rows for request in row.requests)
    for subagent_id, responses in sorted(index.unlinked_responses.items()):
        # Without its first line, the subagent's project may be excluded or forgotten.
        for first_line in index.agent_files.get(subagent_id, [])[:1]:
            requests = remove_counted(price_agent_requests(sorted(responses, key=attrgetter("ts"))))
            session, project = index.agent_sessions[subagent_id], first_line.project
            rows += build_rows(source, session, requests, agent=UNLINKED_AGENT, project=project)
    return rows


def _sort_originals_first(index: SessionIndex) -> list[str]:
    """Return the sessions with a main thread, so that each precedes the forks that copied it."""
    if len(index.main_requests) < 2:
        return list(index.main_requests)
    session_counts = Counter(
        request_id
        for lines in index.main_requests.values()
        for request_id in {line.request_id for line in lines}
    )
    first_call_times: dict[str, float] = {}
    for history in index.histories:
        if len(history.copies) > 1:
            first_call_times.setdefault(history.call.session, history.call.ts)

    def get_session_rank(session: str) -> tuple[bool, float, float, str]:
        lines = index.main_requests[session]
        own_times = (line.ts for line in lines if session_counts[line.request_id] == 1)
        has_copies = any(line.is_copy for line in lines)
        first_call_ts = first_call_times.get(session, math.inf)
        return has_copies, first_call_ts, min(own_times, default=0), session

    return sorted(index.main_requests, key=get_session_rank)


def compare_reported_totals(
    index: SessionIndex, rows: Sequence[UsageRow]
) -> Iterator[SessionMetric]:
    """Yield each process's own total, labelled with the cost of the same period in `rows`."""
    latest_totals: dict[float, tuple[str, SessionTotal]] = {}  # by start time; a fork copies them
    for session, total in sorted(index.totals, key=lambda each: (each[1].cost_usd, each[0])):
        latest_totals[total.started_at] = (session, total)
    for session, total in latest_totals.values():
        later_times = (
            line.ts for line in index.main_requests.get(session, ()) if line.ts > total.ts
        )
        until = min(later_times, default=math.inf)
        counted_usd = math.fsum(
            request.cost_usd or 0
            for row in rows
            if row.group_key == session
            for request in row.requests
            if total.started_at <= request.ts < until
        )
        yield SessionMetric(session, total.ts, REPORTED_COST, total.cost_usd, f"{counted_usd:.8f}")
