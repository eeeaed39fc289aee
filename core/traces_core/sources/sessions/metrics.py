"""Measures a session as a whole, for the live alerts and the agent statistics."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter

import msgspec
from msgspec import Struct

from traces_core.model.dispatch_record import DispatchRecord, FilePosition
from traces_core.model.session_data import (
    FORMAT_SUSPECT,
    FORMAT_UNRECOGNIZED,
    FORMAT_VALID,
    AvailableAgents,
    SessionMetric,
)
from traces_core.model.usage import UsageRow
from traces_core.sources.sessions.call_index import CallHistory
from traces_core.sources.sessions.events import (
    UNRECOGNIZED_CAUSE,
    AgentListing,
    UnrecognizedRecord,
)
from traces_core.sources.sessions.versions import parse_version

HOUR = 3600


class CallInterval(Struct, eq=False, gc=False):
    """A call's dispatch, and the period in which its agent was active."""

    history: CallHistory
    dispatch: DispatchRecord
    ended_at: float
    last_active_at: float
    usage: list[UsageRow]
    parent: "CallInterval | None" = None
    depth: int = 1


def measure_silence(last_active_at: float, session_activity: Sequence[float]) -> float:
    """Return for how many seconds the session was active after `last_active_at`.

    The longest interval in the sorted `session_activity` is omitted: the machine may have slept.
    """
    later_times = session_activity[bisect_right(session_activity, last_active_at) :]
    intervals = sorted(end - start for start, end in pairwise([last_active_at, *later_times]))
    return sum(interval for interval in intervals[:-1] if interval <= HOUR)


def measure_load(session: str, intervals: Sequence[CallInterval]) -> Iterator[SessionMetric]:
    """Yield each hour's peak concurrency and depth. A workflow counts as one agent."""
    agents = [interval for interval in intervals if interval.dispatch.kind != "skill"]
    depths = ((interval.dispatch.ts, interval.depth) for interval in agents)
    peaks_by_name = {
        "agents": _find_hourly_peaks(_count_concurrent_agents(agents)),
        "depth": _find_hourly_peaks(depths),
    }
    for name, peaks in peaks_by_name.items():
        yield from (SessionMetric(session, ts, name, value) for value, ts in peaks)


def _find_hourly_peaks(samples: Iterable[tuple[float, float]]) -> Iterable[tuple[float, float]]:
    """Return each hour's highest value in `samples` with its time, if it is above 1."""
    peaks: dict[float, tuple[float, float]] = {}
    for ts, value in samples:
        if value > 1:
            peaks[ts // HOUR] = max((value, ts), peaks.get(ts // HOUR, (0, 0)))
    return peaks.values()


def _count_concurrent_agents(intervals: Sequence[CallInterval]) -> Iterator[tuple[float, float]]:
    end_times: list[float] = []
    for interval in intervals:
        while end_times and end_times[0] <= interval.dispatch.ts:
            heapq.heappop(end_times)
        heapq.heappush(end_times, interval.ended_at)
        yield interval.dispatch.ts, len(end_times)


def measure_format_drift(
    session: str, intervals: Sequence[CallInterval], unrecognized: Sequence[UnrecognizedRecord]
) -> Iterator[SessionMetric]:
    """Yield whether each record about a dispatch was understood, and the newest version.

    A crash leaves many calls without an ending, so those count once in a session.
    """
    for event in unrecognized:
        level = FORMAT_UNRECOGNIZED if event.description else FORMAT_SUSPECT
        label = f"{event.version} {event.description}".rstrip()
        yield SessionMetric(session, event.ts, "format", level, label)
    has_missing_ending = False
    for interval in (each for each in intervals if each.history.call.kind == "agent"):
        call, dispatch = interval.history.call, interval.dispatch
        is_unreported = dispatch.result == "running" and dispatch.details.undelivered_since
        if dispatch.result_basis == "abandoned" or is_unreported:
            if not has_missing_ending:
                yield SessionMetric(session, call.ts, "format", FORMAT_SUSPECT, call.version)
            has_missing_ending = True
        elif dispatch.state == "finalized" and dispatch.result_basis != UNRECOGNIZED_CAUSE:
            is_blank = dispatch.result_basis == "completed" and not (call.title or call.name)
            level = FORMAT_SUSPECT if is_blank else FORMAT_VALID
            yield SessionMetric(session, call.ts, "format", level, call.version)
    if intervals:
        calls = (interval.history.call for interval in intervals)
        newest_call = max(calls, key=lambda call: parse_version(call.version))
        yield SessionMetric(session, newest_call.ts, "version", 0, newest_call.version[:40])


def list_available_agents(
    session: str, intervals: Sequence[CallInterval], recorded_listings: Sequence[AgentListing]
) -> Iterator[AvailableAgents]:
    """Yield all agents, and all skills, that were available at some time in the session."""
    listings = list(recorded_listings)
    for interval in intervals:
        call, result = interval.history.call, interval.history.result
        if result and result.offered:  # older versions list them only in this error
            listings.append(AgentListing(result.ts, "", "agent", call.project, result.offered))
    listings.sort(key=attrgetter("ts"))
    last_call_ts = intervals[-1].dispatch.ts if intervals else 0
    for kind in ("agent", "skill"):
        if matches := [listing for listing in listings if listing.kind == kind]:
            names = sorted({name.lower() for listing in matches for name in listing.names})
            last_ts = max(matches[-1].ts, last_call_ts)
            positions = [FilePosition(each.path, each.offset) for each in matches if each.path]
            yield AvailableAgents(
                session=session,
                first_ts=matches[0].ts,
                last_ts=last_ts,
                kind=kind,
                project=matches[0].project,
                names="\n".join(names),
                positions=msgspec.json.encode(positions).decode() if positions else "",
            )
