"""Splits a dispatch into runs, and decides how each run ended.

A message to an agent that has finished starts another run. A run is `completed` only if it is
reported complete and no record, the agent's own included, says that it failed.
"""

from bisect import bisect_right
from collections import defaultdict
from operator import attrgetter

from msgspec import Struct

from traces_core.model.dispatch import ExecutionStatus
from traces_core.sources.sessions.call_index import CallHistory
from traces_core.sources.sessions.events import AgentResponse, AgentResult


class Run(Struct, eq=False, gc=False):
    started_at: float
    endings: list[AgentResult] = []  # one ending, as each channel reported it
    handback: AgentResult | None = None
    is_waiting: bool = False  # it has sent an interim notification
    responses: list[AgentResponse] = []
    status: ExecutionStatus = "running"
    cause: str = ""
    report: str = ""
    error: str = ""
    is_empty: bool = False
    is_truncated: bool = False


def build_runs(history: CallHistory) -> list[Run]:
    """Return the runs of `history` in order. There is at least one."""
    runs = _split_runs(history)
    if len(runs) == 1:
        runs[0].responses = history.responses
    else:
        start_times = [run.started_at for run in runs[1:]]
        for response in history.responses:
            runs[bisect_right(start_times, response.ts)].responses.append(response)
    for run in runs:
        if history.is_teammate and run.endings:  # later responses only acknowledge a shutdown
            run.responses = [each for each in run.responses if each.ts <= run.endings[-1].ts]
        _resolve_status(run, history)
    if len(runs) == 1 and runs[0].status == "running":
        _resolve_missing_ending(runs[0], history)
    return runs


def _split_runs(history: CallHistory) -> list[Run]:
    runs = [Run(history.call.ts)]
    if history.result and history.result.is_ending and not _is_unmarked_launch(history):
        runs[0].endings.append(history.result)
    for update in _sort_updates(history.updates):
        run = runs[-1]
        if update.is_ending:
            _add_ending(runs, update, history.is_teammate)
        elif update.status == "reported":
            run.handback = update
        elif update.status == "interim" and update.channel == "notice" and run.endings:
            continue  # a late delivery
        elif not run.endings:
            run.is_waiting = run.is_waiting or update.status == "interim"
        elif not (
            update.tool_id and update.channel == "tool" and _is_answer_to_message(run, update)
        ):
            runs.append(Run(update.ts, is_waiting=update.status == "interim"))
    return runs


def _is_unmarked_launch(history: CallHistory) -> bool:
    """Return whether a text-only result is a launch, according to the subagent's metadata."""
    result = history.result
    if result is None or result.status != "completed" or result.is_background is not None:
        return False
    return any(link.is_background for link in history.links)


def _is_answer_to_message(run: Run, resume: AgentResult) -> bool:
    """Return whether `run` ended before the result of the call that resumed it was written."""
    return resume.tool_id in [ending.tool_id for ending in run.endings] and (
        run.endings[0].channel != "result"
    )


def _sort_updates(updates: list[AgentResult]) -> list[AgentResult]:
    """Sort by time, except that lines of one file keep their order. Drop copies."""
    if len(updates) < 2:
        return updates
    updates_by_file: dict[tuple[str, str, bool, bool], list[AgentResult]] = defaultdict(list)
    for update in updates:
        is_idle_notice = bool(update.teammate_name) and update.is_ending  # it has its own time
        file_key = (update.session, update.subagent_id, update.is_redacted, is_idle_notice)
        updates_by_file[file_key].append(update)
    timed_updates = []
    for file_updates in updates_by_file.values():
        latest_ts = 0.0
        for update in sorted(file_updates, key=attrgetter("line", "ts")):
            latest_ts = max(latest_ts, update.ts)
            timed_updates.append(((latest_ts, update.session, update.line), update))
    unique_updates: dict[tuple[float, str, str, str], AgentResult] = {}
    for _, update in sorted(timed_updates, key=lambda pair: pair[0]):
        key = (update.ts, update.channel, update.status, update.subagent_id)
        if key not in unique_updates or update.report or update.error:  # a copy may be redacted
            unique_updates[key] = update
    return list(unique_updates.values())


def _add_ending(runs: list[Run], ending: AgentResult, is_teammate: bool) -> None:
    """Add `ending` to the run that it describes, which may be a new one."""
    if ending.channel == "notice":  # it can be delivered after the agent was resumed
        for run in runs:
            is_undelivered = [each.channel for each in run.endings] == ["queue"]
            if is_undelivered and _is_same_ending(run.endings[0], ending):
                run.endings.append(ending)
                return
    run = runs[-1]
    if not run.endings or _is_same_ending(run.endings[0], ending):
        run.endings.append(ending)
    elif not (is_teammate and ending.status == "killed"):  # stopping an idle teammate ends no run
        runs.append(Run(run.endings[0].ts, [ending]))


def _is_same_ending(left: AgentResult, right: AgentResult) -> bool:
    if left.status == right.status == "killed":
        return True
    durations = (left.duration_ms, right.duration_ms)
    has_same_duration = None in durations or durations[0] == durations[1]
    return left.reported_status == right.reported_status and has_same_duration


def _resolve_status(run: Run, history: CallHistory) -> None:
    last_response = run.responses[-1] if run.responses and history.is_subagent else None
    errors = [ending for ending in run.endings if ending.status == "error"]
    if last_response and last_response.error_cause:
        run.status, run.cause, run.error = "error", last_response.error_cause, last_response.text
    elif errors:
        error = max(reversed(errors), key=lambda ending: (bool(ending.cause), bool(ending.error)))
        run.status, run.cause, run.error = "error", error.cause, error.error
    elif run.endings:
        _apply_ending(run, history)


def _apply_ending(run: Run, history: CallHistory) -> None:
    ending = run.endings[0]
    run.cause, run.error = ending.cause, ending.error
    match ending.status:
        case "refused":
            has_started = history.subagent_id or history.responses or history.links
            run.status = "interrupted" if has_started else "denied"
        case "completed" if history.call.kind == "workflow" and _has_only_failed_agents(run):
            run.status, run.cause = "error", "workflow-failed"
            run.error = run.responses[-1].text
        case "completed":
            run.status = "completed"
            _set_report(run, history)
        case "interrupted" | "denied" | "killed":
            run.status = ending.status
            run.report = next((each.report for each in run.endings if each.report), "")
        case _:
            run.status = "unknown"


def _has_only_failed_agents(run: Run) -> bool:
    last_responses = {response.workflow_agent_id: response for response in run.responses}
    return bool(last_responses) and all(each.error_cause for each in last_responses.values())


def _set_report(run: Run, history: CallHistory) -> None:
    """Set the report of a completed run, and whether it is empty or truncated."""
    run.report = next((ending.report for ending in run.endings if ending.report), "")
    if not history.is_subagent:
        return
    own_handbacks = [response for response in run.responses if response.is_handback]
    if own_handbacks or run.handback:
        delivered_report = run.handback.report if run.handback else ""
        run.report = delivered_report or (own_handbacks[-1].text if own_handbacks else "")
        return
    run.is_empty = run.endings[0].is_empty
    if run.is_empty:
        return
    if run.responses:
        last_response = run.responses[-1]
        run.is_truncated = last_response.is_incomplete
        run.report = run.report or last_response.text
    else:
        has_transcript = any(link.prompt_digest for link in history.links)
        run.is_truncated = has_transcript and not history.responses


def _resolve_missing_ending(run: Run, history: CallHistory) -> None:
    call, result = history.call, history.result
    if call.kind == "skill" and not history.is_subagent:
        run.status = "completed" if call.is_typed else "unknown"
    elif any(link.is_stopped_by_user for link in history.links):
        run.status = "killed" if result and result.is_background else "interrupted"
    if result and result.status == "abandoned" and run.status in ("running", "unknown"):
        run.status, run.cause = "unknown", "abandoned"
