"""The events of a session and of the sessions linked to it, arranged by call."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from traces_core.sources.sessions.call_index import CallHistory, CallIndex
from traces_core.sources.sessions.events import (
    CLEAR_SECONDS,
    AgentCall,
    AgentFile,
    AgentListing,
    AgentResponse,
    AgentResult,
    AnyEvent,
    MainRequest,
    SessionActivity,
    SessionCleared,
    SessionEnd,
    SessionTotal,
    SubagentLink,
    ToolErrorEvent,
    UnrecognizedRecord,
    UserPrompt,
)
from traces_core.sources.sessions.subagents import SubagentIndex

EventsBySession = Mapping[str, Sequence[AnyEvent]]


class SessionIndex:
    def __init__(
        self, events_by_session: EventsBySession, first_decision_times: Mapping[str, float]
    ) -> None:
        """`first_decision_times` has the time of a router's first record in each session."""
        self._session_ends: dict[str, list[SessionEnd]] = defaultdict(list)
        self._clear_times: list[float] = []
        self.activity_times: dict[str, list[float]] = defaultdict(list)  # by session
        self.user_prompts: dict[str, list[UserPrompt]] = defaultdict(list)  # likewise, by time
        self.agent_files: dict[str, list[AgentFile]] = defaultdict(list)  # by subagent id
        self.agent_sessions: dict[str, str] = {}  # by subagent id
        self.main_requests: dict[str, list[MainRequest]] = defaultdict(list)  # by session
        self.totals: list[tuple[str, SessionTotal]] = []  # each after its session
        self.listings: dict[str, list[AgentListing]] = defaultdict(list)  # by session
        self.unrecognized: dict[str, list[UnrecognizedRecord]] = defaultdict(list)  # by session
        calls: list[AgentCall] = []
        results: list[AgentResult] = []
        activity: list[AgentResponse | ToolErrorEvent] = []
        links: dict[str, list[SubagentLink]] = defaultdict(list)
        for session in sorted(events_by_session):
            for event in events_by_session[session]:
                if isinstance(event, MainRequest):
                    self.main_requests[session].append(event)
                elif isinstance(event, (AgentResponse, ToolErrorEvent)):
                    activity.append(event)
                elif isinstance(event, AgentResult):
                    results.append(event)
                elif isinstance(event, AgentCall):
                    calls.append(event)
                elif isinstance(event, SubagentLink):
                    links[session].append(event)
                else:
                    self._add_session_event(session, event)
        for prompts in self.user_prompts.values():
            prompts.sort(key=attrgetter("ts", "path"))
        for agent_files in self.agent_files.values():
            agent_files.sort(key=attrgetter("ts", "path"))
        tool_results = [result for result in results if result.channel == "result"]
        first_own_times = _get_first_own_times(events_by_session, first_decision_times)
        call_index = CallIndex(calls, tool_results, first_own_times)
        self._subagents = SubagentIndex(call_index, links)
        self.unlinked_responses = self._subagents.assign_activity(activity)
        self._subagents.assign_updates(result for result in results if result.channel != "result")
        self.histories = [
            history
            for history in call_index.histories
            if history.subagent_id or not history.call.is_tentative
        ]

    def find_parent(self, history: CallHistory) -> CallHistory | None:
        parent = self._subagents.find_owner(history.call.subagent_id, history.call.ts)
        return None if parent is history else parent

    def find_next_call_time(self, history: CallHistory) -> float | None:
        """Return when another call took over the subagent of `history`, if one did."""
        times = (each.call.ts for each in self._subagents.list_owners(history.subagent_id))
        return next((ts for ts in times if ts > history.call.ts), None)

    def has_process_exited(self, session: str, started_at: float, last_active_at: float) -> bool:
        """Return whether `session` ended during a run, which was not active afterwards."""
        for end in self._session_ends.get(session, ()):
            if end.ts < started_at and (end.ended_at or 0) < started_at:
                continue
            if end.ended_at is None:  # it was before the session's next activity
                later_times = (ts for ts in self.activity_times[session] if ts > end.ts)
                next_times = [*later_times, *(ts for ts in self._clear_times if ts > end.ts)]
                if last_active_at < min(next_times, default=math.inf):
                    return True
            elif last_active_at <= end.ended_at and not self._was_cleared_at(end.ended_at):
                return True
        return False

    def _was_cleared_at(self, ts: float) -> bool:
        return any(abs(ts - clear_time) <= CLEAR_SECONDS for clear_time in self._clear_times)

    def _add_session_event(self, session: str, event: AnyEvent) -> None:
        if isinstance(event, SessionActivity) and not event.subagent_id:
            self.activity_times[session].append(event.ts)
        elif isinstance(event, SessionEnd):
            self._session_ends[session].append(event)
        elif isinstance(event, SessionCleared):
            self._clear_times.append(event.ts)
        elif isinstance(event, UserPrompt):
            self.user_prompts[session].append(event)
        elif isinstance(event, AgentFile):
            self.agent_files[event.subagent_id].append(event)
            self.agent_sessions.setdefault(event.subagent_id, session)
        elif isinstance(event, SessionTotal):
            self.totals.append((session, event))
        elif isinstance(event, AgentListing):
            self.listings[session].append(event)
        elif isinstance(event, UnrecognizedRecord):
            self.unrecognized[session].append(event)


def _get_first_own_times(
    events_by_session: EventsBySession, first_decision_times: Mapping[str, float]
) -> dict[str, float]:
    """Return the time of each session's first record of a kind that forks do not copy."""
    if len(events_by_session) < 2:
        return {}
    first_times = {}
    for session, events in events_by_session.items():
        response_times = (event.ts for event in events if isinstance(event, AgentResponse))
        first_times[session] = min([first_decision_times.get(session, math.inf), *response_times])
    return first_times
