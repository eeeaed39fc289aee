"""Builds a dispatch for each call in a set of linked sessions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from traces_core.model.dispatch import Execution, State, Transcript
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord
from traces_core.model.result import Result
from traces_core.sources.base import BuildContext, BuildResult, FileRecords, RoutedCall
from traces_core.sources.sessions import activity, metrics, usage
from traces_core.sources.sessions.call_index import CallHistory
from traces_core.sources.sessions.content_index import build_content_index, build_run_records
from traces_core.sources.sessions.events import AnyEvent
from traces_core.sources.sessions.metrics import HOUR, CallInterval
from traces_core.sources.sessions.runs import Run, build_runs
from traces_core.sources.sessions.session_index import SessionIndex

if TYPE_CHECKING:
    from traces_core.sources.sessions.source import SessionSource

RESULTS_BY_STATUS = {
    "error": Result.FAILED,
    "completed": Result.CLEAN,
    "running": Result.RUNNING,
    "unknown": Result.UNKNOWN,
}
MODEL_FAMILY = re.compile(r"\b(opus|sonnet|haiku|fable|mythos)\b")
VERSION_DIGEST_LENGTH = 6


def build_sessions(
    source: "SessionSource", parts: Sequence[FileRecords[AnyEvent]], context: BuildContext
) -> BuildResult:
    """A call that several sessions have belongs to the one that made it."""
    events_by_session: dict[str, list[AnyEvent]] = defaultdict(list)
    for part in parts:
        events_by_session[part.group_key] += part.records
    index = SessionIndex(events_by_session, context.first_decision_times)
    histories_by_session: dict[str, list[CallHistory]] = defaultdict(list)
    for history in index.histories:
        histories_by_session[history.call.session].append(history)
    result = BuildResult()
    for session in events_by_session:
        intervals = _build_intervals(source, index, histories_by_session[session])
        _propagate_activity(intervals, sorted(index.activity_times[session]))
        result.metrics += metrics.measure_load(session, intervals)
        result.metrics += metrics.measure_format_drift(
            session, intervals, index.unrecognized[session]
        )
        result.available_agents += metrics.list_available_agents(
            session, intervals, index.listings[session]
        )
        for interval in intervals:
            result.dispatches.append(interval.dispatch)
            result.usage += interval.usage
            if not interval.history.call.subagent_id and interval.history.call.kind != "skill":
                result.calls.append(_build_routed_call(interval))
    result.usage += usage.build_session_rows(source.name, index, result.usage)
    result.metrics += usage.compare_reported_totals(index, result.usage)
    return result


def _build_intervals(
    source: "SessionSource", index: SessionIndex, histories: list[CallHistory]
) -> list[CallInterval]:
    earlier_tasks: set[tuple[str, str, str]] = set()
    intervals: dict[CallHistory, CallInterval] = {}
    for history in histories:
        call, parent = history.call, index.find_parent(history)
        task = (_get_agent_name(index, history).lower(), call.title, call.prompt_digest)
        is_repeated = call.kind == "agent" and task in earlier_tasks
        interval = intervals[history] = _build_interval(source, index, history, is_repeated)
        if parent in intervals and parent is not None:
            interval.parent, interval.depth = intervals[parent], intervals[parent].depth + 1
        earlier_tasks.add(task)
    return list(intervals.values())


def _build_routed_call(interval: CallInterval) -> RoutedCall:
    call, result = interval.history.call, interval.history.result
    returned_at = result.ts if result and result.status != "abandoned" else None
    is_successful = result is not None and result.status in ("completed", "launched", "teammate")
    return RoutedCall(interval.dispatch, call.markers, call.title, returned_at, is_successful)


def _propagate_activity(intervals: list[CallInterval], session_activity: list[float]) -> None:
    """Count a nested agent's activity as its parent's, and measure each running agent's silence."""
    for interval in reversed(intervals):
        dispatch, history = interval.dispatch, interval.history
        is_running = dispatch.result == Result.RUNNING
        if parent := interval.parent:
            parent.last_active_at = max(parent.last_active_at, interval.last_active_at)
            if is_running and parent.dispatch.result == Result.RUNNING:
                parent.dispatch.details.undelivered_since = 0  # it is waiting for this one
        if is_running:
            dispatch.last_active_at = max(dispatch.last_active_at, interval.last_active_at)
            is_working = history.responses and not history.responses[-1].is_end_of_turn
            if is_working and history.result:
                silence = metrics.measure_silence(dispatch.last_active_at, session_activity)
                dispatch.details.silent_seconds = silence


def _get_agent_name(index: SessionIndex, history: CallHistory) -> str:
    """Return the agent type that ran, or for a loaded skill the agent that loaded it."""
    call, result = history.call, history.result
    if call.kind == "workflow":
        return "workflow"
    if not history.is_subagent:
        parent = index.find_parent(history)
        if parent and (parent.is_subagent or parent.call.kind == "workflow"):
            return _get_agent_name(index, parent)
        return "subagent" if call.subagent_id else "main"
    requested_type = call.name.strip() if call.kind == "agent" else ""
    recorded_types = [link.agent_type for link in history.links]
    recorded_types.append(result.agent_type if result else "")
    for recorded_type in filter(None, recorded_types):
        # A teammate's metadata has its name in place of its type.
        is_name = history.is_teammate or recorded_type == call.teammate_name
        if not is_name and recorded_type.lower() != requested_type.lower():
            return recorded_type
    return requested_type or "general-purpose"


def _compute_agent_version(history: CallHistory, agent_name: str) -> str:
    """Return DESCRIPTION-BODY, without a digest that was not recorded. A fork has no definition."""
    call = history.call
    if not history.is_subagent or agent_name.lower() == "fork":
        return ""
    is_requested = agent_name.lower() == (call.name.strip().lower() or "general-purpose")
    description = call.description_digest if is_requested else ""
    bodies = sorted((link.ts, link.definition_digest) for link in history.links)
    body = next((digest for _, digest in bodies if digest), "")
    if not (description or body):
        return ""
    return f"{description[:VERSION_DIGEST_LENGTH]}-{body[:VERSION_DIGEST_LENGTH]}"


def _get_skill_name(history: CallHistory) -> str:
    call = history.call
    if call.kind == "skill":
        return call.name.lower()
    if call.kind == "agent" and call.markers and not call.subagent_id:
        return call.markers[0].key.partition(":")[2]
    return ""


def _build_interval(
    source: "SessionSource", index: SessionIndex, history: CallHistory, is_repeated: bool
) -> CallInterval:
    call, result, runs = history.call, history.result, build_runs(history)
    last_run = runs[-1]
    last_active_at = max(last_run.started_at, history.last_active_at)
    if last_run.status == "running" and index.has_process_exited(
        call.session, last_run.started_at, last_active_at
    ):
        last_run.status, last_run.cause = "unknown", "process-exit"
    agent_name = _get_agent_name(index, history)
    details = _build_details(history, runs, source.returns_first_report)
    details.content_index = build_content_index(index, history, last_run)
    execution = details.execution = _build_execution(index, history, runs)
    requests = []
    if history.responses:
        requests = activity.add_activity(details, history.responses, history.tool_errors)
    unexpected_model = _find_unexpected_model(history, runs, execution.models)
    details.concerns = _list_concerns(runs, bool(unexpected_model), is_repeated)
    flags = (
        [*details.concerns, "never-delivered"] if details.undelivered_since else details.concerns
    )
    dispatch = DispatchRecord(
        id=history.dispatch_id,
        ts=call.ts,
        session=call.session,
        kind="agent" if history.is_subagent else call.kind,
        agent=agent_name.lower(),
        skill=_get_skill_name(history),
        sources=source.name,
        last_active_at=details.undelivered_since,
        project=call.project,
        model=call.model.lower(),
        unexpected_model=unexpected_model,
        flags=" ".join(flags),
        group_key=call.session,
        task=(result.title if result else "") or call.title,
        details=details,
    )
    details.agent_name = agent_name if dispatch.kind == "agent" else ""
    details.agent_version = _compute_agent_version(history, agent_name)
    details.content_index.skill = dispatch.skill
    rows = usage.build_dispatch_rows(source.name, dispatch, requests)
    _set_state(dispatch, last_run)
    if dispatch.state == State.PENDING:
        dispatch.last_active_at = max(last_active_at, result.ts if result else 0)
        ended_at = dispatch.last_active_at + HOUR
    else:
        ended_at = last_run.endings[0].ts if last_run.endings else last_active_at
    return CallInterval(history, dispatch, ended_at, history.last_active_at, rows)


def _list_concerns(runs: list[Run], has_other_model: bool, is_repeated: bool) -> tuple[str, ...]:
    last_run = runs[-1]
    concerns = {
        "empty-result": last_run.is_empty,
        "model-mismatch": has_other_model,
        "recovered": last_run.status == "completed" and any(r.status == "error" for r in runs),
        "repeated": is_repeated,
        "truncated": last_run.is_truncated,
    }
    return tuple(name for name, is_present in concerns.items() if is_present)


def _set_state(dispatch: DispatchRecord, last_run: Run) -> None:
    status = last_run.status
    is_open = status == "running" or (status == "unknown" and not last_run.endings)
    if not is_open:
        dispatch.state = State.FINALIZED.value
    elif dispatch.kind != "skill":  # loading a skill is no work that could be pending
        dispatch.state = State.PENDING.value
    dispatch.result = RESULTS_BY_STATUS.get(status, Result.STOPPED).value
    dispatch.result_basis = last_run.cause or ("" if is_open else status)


def _build_details(
    history: CallHistory, runs: list[Run], returns_first_report: bool
) -> DispatchDetails:
    call, result, report = history.call, history.result, runs[-1].report
    if report and returns_first_report:
        report = next(run.report for run in runs if run.report)
    events = [call, *filter(None, [result]), *(ending for run in runs for ending in run.endings)]
    details = DispatchDetails(
        record_keys=tuple(dict.fromkeys(event.record_key for event in events)),
        transcript=Transcript(
            file=call.path or None,
            line=call.line,
            version=call.version or None,
            typed=call.is_typed,
            said_earlier=call.is_reason_earlier,
            returned=report or None,
            error=runs[-1].error or None,
            also_in=sorted(history.sessions - {call.session}),
        ),
        user_prompt=call.user_prompt,
        prompt_ts=call.prompt_ts,
        parent_model=call.parent_model,
        runs=build_run_records(history, runs),
        stated_reason=call.stated_reason,
        has_route_marker=bool(call.markers) and not call.subagent_id,
        undelivered_since=_get_undelivered_time(history, runs[-1]),
    )
    offered_names = tuple((result.offered if result else None) or call.offered)
    if call.kind == "skill":
        details.offered_skills = offered_names
    else:
        details.offered_agents = offered_names
    return details


def _build_execution(index: SessionIndex, history: CallHistory, runs: list[Run]) -> Execution:
    call, result, endings = history.call, history.result, runs[0].endings
    status_source = endings[0] if endings else result
    usage_source = next((ending for ending in endings if ending.channel != "tool"), None)
    if result and result.is_background is not None:
        is_background = result.is_background
    else:
        is_background = call.is_background or any(link.is_background for link in history.links)
    parent, models = index.find_parent(history), activity.list_models(history)
    return Execution(
        status=runs[0].status,
        final_status=runs[-1].status,
        reported_status=(status_source.reported_status or None) if status_source else None,
        background=is_background,
        parent=parent.dispatch_id if parent else None,
        duration_ms=usage_source.duration_ms if usage_source else None,
        model=models[0] if models else None,
        models=models,
        effort=next((each.effort for each in history.responses if each.effort), None),
        tool_calls=usage_source.tool_calls if usage_source else None,
    )


def _get_undelivered_time(history: CallHistory, run: Run) -> float:
    """Return since when the result of `run` has been waiting for its parent, or 0."""
    if history.is_teammate or run.handback or run.status in ("killed", "interrupted"):
        return 0
    if run.endings:
        parent_id = history.call.subagent_id
        is_delivered = any(
            ending.channel != "queue"
            and (ending.channel != "notice" or ending.subagent_id == parent_id)
            for ending in run.endings
        )
        return 0 if is_delivered else run.endings[0].ts
    is_launched = history.is_subagent and history.result and history.result.status == "launched"
    has_finished = run.responses and run.responses[-1].is_end_of_turn and not run.is_waiting
    return run.responses[-1].ts if is_launched and has_finished else 0


def _find_unexpected_model(history: CallHistory, runs: list[Run], models: list[str]) -> str:
    """Return a model of another family than the requested one, or one that a run switched to."""
    if requested_family := MODEL_FAMILY.search(history.call.model.lower()):
        for model in models:
            family = MODEL_FAMILY.search(model.lower())
            if family and family[1] != requested_family[1]:
                return model
    if len(models) < 2 or not history.is_subagent:
        return ""
    for run in runs:
        run_models = [response.model for response in run.responses if response.model]
        if not history.responses:
            run_models = models
        for model in run_models:
            if model.removesuffix("[1m]") != run_models[0].removesuffix("[1m]"):
                return model
    return ""
