"""Reconciles the rollouts of parents and of their subagents, which record the same dispatches.

The result has one call for each thread, and one sequence of runs. A subagent's own rollout decides
how each run ended. Its parent's rollout adds whether the parent stopped it and received the result.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from traces_core.sources.base import FileRecords
from traces_core.sources.sessions.events import AgentCall, AgentResponse, AgentResult, AnyEvent
from traces_core.sources.sessions.subagents import CLOCK_SKEW_SECONDS

MAX_START_DELAY_SECONDS = 60  # between a call and the start of its thread


def reconcile_threads(parts: Sequence[FileRecords[AnyEvent]]) -> list[FileRecords[AnyEvent]]:
    calls: list[AgentCall] = []
    call_results: list[AgentResult] = []
    updates: dict[str, list[AgentResult]] = defaultdict(list)  # by thread id
    last_active_times: dict[str, float] = defaultdict(float)
    events: dict[str, list[AnyEvent]] = {part.group_key: [] for part in parts}
    for part in parts:
        for event in part.records:
            if event.is_activity:
                events[part.group_key].append(event)
                if isinstance(event, AgentResponse):
                    thread_id = event.subagent_id
                    last_active_times[thread_id] = max(last_active_times[thread_id], event.ts)
            elif isinstance(event, AgentCall):
                calls.append(event)
            elif isinstance(event, AgentResult) and event.channel != "result":
                updates[event.task_id].append(event)
            else:
                events[part.group_key].append(event)
                if isinstance(event, AgentResult):
                    call_results.append(event)
    for call in _merge_calls(calls, call_results):
        events[call.session].append(call)
    launched_ids = {result.task_id for result in call_results}
    for thread_id, results in updates.items():
        results.sort(key=attrgetter("ts", "line"))
        merged = _merge_updates(results, last_active_times[thread_id], thread_id in launched_ids)
        for index, result in enumerate(merged):  # `line` sets their order
            ordered = replace(result, line=index, subagent_id=thread_id, is_redacted=False)
            events[result.session].append(ordered)
    files = {part.group_key: part.file for part in parts}
    return [FileRecords(key, files[key], records) for key, records in events.items()]


def _merge_calls(calls: list[AgentCall], results: list[AgentResult]) -> list[AgentCall]:
    """Return the parents' calls, and the call that a thread implies if no parent has its own."""
    implied_calls: dict[str, AgentCall] = {}  # by thread id
    parent_calls: dict[str, AgentCall] = {}  # by call id
    for call in sorted(calls, key=lambda call: (call.ts, not call.path, not call.title)):
        (implied_calls if call.resumed_subagent_id else parent_calls).setdefault(call.tool_id, call)
    thread_ids = {result.tool_id: result.task_id for result in results if result.task_id}
    for call_id, thread_id in thread_ids.items():
        implied = implied_calls.pop(thread_id, None) if call_id in parent_calls else None
        if implied and call_id == thread_id:  # only the thread records a script's choice of role
            parent_calls[call_id] = replace(parent_calls[call_id], name=implied.name)
    closed_ids = {*thread_ids, *(result.tool_id for result in results if result.is_ending)}
    open_calls = [
        call
        for call in parent_calls.values()
        if call.kind == "agent" and call.tool_id not in closed_ids
    ]
    unmatched_calls = []
    for implied in implied_calls.values():
        if open_call := _find_open_call(open_calls, implied):
            open_calls.remove(open_call)
            parent_calls[open_call.tool_id] = replace(
                open_call, resumed_subagent_id=implied.tool_id
            )
        else:
            unmatched_calls.append(implied)
    return [*parent_calls.values(), *unmatched_calls]


def _find_open_call(open_calls: list[AgentCall], implied: AgentCall) -> AgentCall | None:
    """Return the call of a thread that started before its parent recorded the thread's id."""
    candidates = (
        call
        for call in (open_calls if implied.is_tentative else ())
        if (call.session, call.subagent_id) == (implied.session, implied.subagent_id)
        and -CLOCK_SKEW_SECONDS <= implied.ts - call.ts <= MAX_START_DELAY_SECONDS
    )
    return min(candidates, key=lambda call: call.title != implied.title, default=None)


def _merge_updates(
    results: list[AgentResult], last_active_at: float, is_launched: bool
) -> Iterator[AgentResult]:
    """Yield the starts and endings of one thread's runs. `is_launched`: its parent is known."""
    own_results = [result for result in results if result.subagent_id == result.task_id]
    reports = [result for result in results if result.subagent_id != result.task_id]
    started_at = -math.inf
    for result in own_results:
        if result.is_ending:
            later_reports = [each for each in reports if each.is_ending and each.ts >= started_at]
            yield _apply_reports(result, later_reports, is_launched)
        else:
            yield result
        started_at = result.ts
    if not own_results:
        yield from _remove_idle_stops(reports)
    elif not own_results[-1].is_ending:  # the rollout can end before the run did
        known_endings = {(each.status, each.report, each.error) for each in own_results}
        yield from _remove_idle_stops(
            [
                report
                for report in reports
                if report.ts >= max(started_at, last_active_at)
                and (report.status, report.report, report.error) not in known_endings
            ]
        )


def _apply_reports(
    ending: AgentResult, reports: list[AgentResult], is_launched: bool
) -> AgentResult:
    """Return `ending`, with what the parent's `reports` since the start of its run add to it."""
    if delivery := next((each for each in reports if each.channel != "queue"), None):
        ending = replace(ending, channel="message", path=delivery.path, offset=delivery.offset)
    elif not is_launched:  # it is not waiting for delivery
        ending = replace(ending, channel="message", path="")
    if ending.status == "interrupted":
        stop_times = (each.ts for each in reports if each.status == "killed")
        if min(stop_times, default=math.inf) <= ending.ts + CLOCK_SKEW_SECONDS:
            return replace(ending, status="killed")
    if ending.status == "error" and not ending.cause and reports and reports[0].status == "error":
        return replace(ending, cause=reports[0].cause, error=reports[0].error)
    return ending


def _remove_idle_stops(reports: list[AgentResult]) -> Iterator[AgentResult]:
    """Yield `reports`, except the shutdown of an agent whose run had already ended."""
    is_idle = False
    for report in reports:
        if not (is_idle and report.status == "killed"):
            yield report
        is_idle = report.is_ending
