"""Deduplicates the calls of linked sessions, and gives each its dispatch id and its result.

A forked or resumed session starts with copies of another's lines. A call is identified by its tool
id and its timestamp, which a copy keeps. Behind a gateway, different calls can share a tool id.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import Struct

from traces_core.model.json_values import compute_digest
from traces_core.model.time_matching import ROW_LATE_SECONDS
from traces_core.sources.sessions.events import (
    AgentCall,
    AgentResponse,
    AgentResult,
    SubagentLink,
    ToolErrorEvent,
)


class CallHistory(Struct, eq=False, gc=False):
    """One call, with every event that belongs to it."""

    call: AgentCall  # the original, if it has copies
    copies: list[AgentCall]
    dispatch_id: str = ""
    result: AgentResult | None = None  # its tool result
    updates: list[AgentResult] = []  # what was reported about its agent after that
    subagent_id: str = ""
    links: list[SubagentLink] = []
    responses: list[AgentResponse] = []  # in time order
    tool_errors: list[ToolErrorEvent] = []

    @property
    def sessions(self) -> set[str]:
        return {copy.session for copy in self.copies}

    @property
    def is_teammate(self) -> bool:
        return self.result is not None and self.result.status == "teammate"

    @property
    def is_subagent(self) -> bool:
        """Whether the call runs one subagent, unlike a workflow or a skill that is only loaded."""
        if self.call.kind == "skill":
            return bool(self.subagent_id or (self.result and self.result.is_forked_skill))
        return self.call.kind == "agent"

    @property
    def last_active_at(self) -> float:
        times = [link.last_active_at for link in self.links]
        return max([self.responses[-1].ts if self.responses else 0, *times])


class CallIndex:
    def __init__(
        self,
        calls: Sequence[AgentCall],
        results: Sequence[AgentResult],
        first_own_times: Mapping[str, float],
    ) -> None:
        """`first_own_times` has each session's first record of a kind that is never copied."""
        copies: dict[tuple[str, float], list[AgentCall]] = defaultdict(list)
        for call in calls:
            copies[call.tool_id, call.ts].append(call)
        self._by_tool_id: dict[str, list[CallHistory]] = defaultdict(list)
        self._by_session: dict[tuple[str, str], list[CallHistory]] = defaultdict(list)
        self.histories = [CallHistory(copies[key][0], copies[key]) for key in sorted(copies)]
        for history in self.histories:
            self._add_history(history)
        for result in results:
            self._add_result(result)
        for history in self.histories:
            if len(history.copies) > 1:
                history.call = _find_original(history, first_own_times)
        self.histories.sort(key=attrgetter("call.ts", "call.line", "dispatch_id"))

    def find_call(self, tool_id: str, session: str, ts: float) -> CallHistory | None:
        """Return the latest call with `tool_id` up to `ts`, preferring one in `session`."""
        candidates = self._by_session.get((tool_id, session)) or self._by_tool_id.get(tool_id)
        return find_latest_call(candidates or [], ts)

    def _add_history(self, history: CallHistory) -> None:
        tool_id = history.dispatch_id = history.call.tool_id
        if self._by_tool_id[tool_id]:
            history.dispatch_id += f"~{compute_digest(repr(history.call.ts).encode())[:8]}"
        self._by_tool_id[tool_id].append(history)
        for session in history.sessions:
            self._by_session[tool_id, session].append(history)

    def _add_result(self, result: AgentResult) -> None:
        history = self.find_call(result.tool_id, result.session, result.ts)
        if history is None:
            return
        if history.result is None or _get_result_rank(result) < _get_result_rank(history.result):
            history.result = result


def find_latest_call(histories: Sequence[CallHistory], ts: float) -> CallHistory | None:
    """Return the last of the time-ordered `histories` that starts by `ts`, or else the first."""
    if len(histories) < 2:
        return histories[0] if histories else None
    return histories[max(0, bisect_right(histories, ts, key=attrgetter("call.ts")) - 1)]


def _get_result_rank(result: AgentResult) -> tuple[bool, bool, bool, float, str, int]:
    """Sort the copies of a tool result, the most informative first."""
    is_redacted = not (result.report or result.error)
    is_abandoned = result.status == "abandoned"
    return (
        is_abandoned,
        bool(result.subagent_id),
        is_redacted,
        result.ts,
        result.session,
        result.line,
    )


def _find_original(history: CallHistory, first_own_times: Mapping[str, float]) -> AgentCall:
    latest_start = (history.result or history.call).ts + ROW_LATE_SECONDS

    def get_copy_rank(copy: AgentCall) -> tuple[bool, bool, float, str, bool, str]:
        start = min(first_own_times.get(copy.session, math.inf), latest_start)
        return bool(copy.subagent_id), copy.is_copy, start, copy.session, not copy.path, copy.path

    return min(history.copies, key=get_copy_rank)
