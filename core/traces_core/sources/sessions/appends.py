"""Applies appended requests to what was built, in a time that is independent of the session's size.

Each function returns None unless its result equals that of building the whole session again.
"""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.usage import UsageKey, UsageRow
from traces_core.sources.base import AppendedRecords, BuildUpdate
from traces_core.sources.sessions import activity, usage
from traces_core.sources.sessions.events import AgentResponse, MainRequest, ToolErrorEvent
from traces_core.sources.sessions.metrics import HOUR
from traces_core.sources.sessions.requests import PricedRequest, price_main_requests


def build_update(source: str, appended: AppendedRecords) -> BuildUpdate | None:
    subagent_ids = {event.subagent_id for event in appended.new_records}
    if subagent_ids == {""}:
        return _extend_main_thread(source, appended)
    return _extend_subagent(source, appended, *subagent_ids) if len(subagent_ids) == 1 else None


def _extend_main_thread(source: str, appended: AppendedRecords) -> BuildUpdate | None:
    rows = appended.load_latest_usage()
    stored = [PricedRequest(request, row.key.model) for row in rows for request in row.requests]
    stored = sorted((each for each in stored if not each.is_extra_usage), key=_get_request_time)
    lines: list[MainRequest] = appended.new_records
    if not stored or any(line.is_copy or line.ts < stored[-1].request.ts for line in lines):
        return None
    new_ids = {line.request_id for line in lines}
    if stored[-1].request.id in new_ids:  # a further line of the last request
        last_id, stored = stored[-1].request.id, stored[:-1]
        recent_lines = (each for each in appended.load_records(64) if isinstance(each, MainRequest))
        lines = [line for line in recent_lines if line.request_id in new_ids]
        if not stored or lines[0].request_id != last_id or not _has_request(rows, lines[0]):
            return None
    previous_ids = {each.request.id for each in stored}
    if new_ids & previous_ids or appended.is_shared([*new_ids, stored[-1].request.id]):
        return None
    new_rows = usage.build_rows(source, appended.group_key, price_main_requests(lines, stored[-1]))
    return BuildUpdate(removed_usage=rows, usage=_merge_rows(rows, new_rows))


def _get_request_time(priced: PricedRequest) -> float:
    return priced.request.ts


def _has_request(rows: Sequence[UsageRow], first_line: MainRequest) -> bool:
    requests = (request for row in rows for request in row.requests)
    return any((each.id, each.ts) == (first_line.request_id, first_line.ts) for each in requests)


def _merge_rows(rows: Sequence[UsageRow], new_rows: Sequence[UsageRow]) -> list[UsageRow]:
    """Return `rows` with the requests of `new_rows`, which replace those with the same id."""
    new_ids = {request.id for row in new_rows for request in row.requests}
    merged: dict[UsageKey, UsageRow] = {}
    for row in rows:
        if requests := [request for request in row.requests if request.id not in new_ids]:
            merged[row.key] = replace(row, requests=requests)
    for row in new_rows:
        key = replace(row.key, scope=rows[0].key.scope)
        merged.setdefault(key, UsageRow(row.group_key, key, [])).requests += row.requests
    return list(merged.values())


def _extend_subagent(
    source: str, appended: AppendedRecords, subagent_id: str
) -> BuildUpdate | None:
    running = appended.load_running_dispatches()
    owners = [each for each in running if _get_subagent_id(each) == subagent_id]
    if len(owners) != 1 or not (lineage := _list_lineage(owners[0], running)):
        return None
    dispatch, index = owners[0], owners[0].details.content_index
    assert index
    if dispatch.kind != "agent" or len(index.agent_files) != 1 or index.until:
        return None
    events = [
        event
        for event in appended.load_records(-1)
        if event.subagent_id == subagent_id and event.ts >= index.since
    ]
    responses = [each for each in events if isinstance(each, AgentResponse)]
    new_count = sum(isinstance(event, AgentResponse) for event in appended.new_records)
    rows = appended.load_dispatch_usage(dispatch.id)
    if rows and len(responses) > new_count:
        if not _changes_only_totals(dispatch, responses, responses[-new_count - 1 :]):
            return None
        key = rows[0].key  # a router's decision can have given the dispatch other names
        agent, project, scope = key.agent, key.project, key.scope
    elif new_count == len(responses) and _is_expected_start(source, dispatch, responses):
        _set_first_response(dispatch, responses[0])
        agent, project, scope = dispatch.agent, dispatch.project, dispatch.scope
    else:
        return None
    tool_errors = [each for each in events if isinstance(each, ToolErrorEvent)]
    requests = activity.add_activity(dispatch.details, responses, tool_errors)
    for each in lineage:
        each.last_active_at = max(each.last_active_at, responses[-1].ts)
    names = (dispatch.id, agent, index.skill, project)
    new_rows = usage.build_rows(source, appended.group_key, requests, *names)
    for row in new_rows:
        row.key = replace(row.key, scope=scope)
    return BuildUpdate(dispatches=lineage, removed_usage=rows, usage=new_rows)


def _get_subagent_id(dispatch: DispatchRecord) -> str:
    index = dispatch.details.content_index
    return index.subagent_id if index else ""


def _list_lineage(
    dispatch: DispatchRecord, running: Sequence[DispatchRecord]
) -> list[DispatchRecord]:
    """Return `dispatch` and its ancestors, or an empty list unless all are running and active."""
    by_id, lineage = {each.id: each for each in running}, [dispatch]
    while (execution := lineage[-1].details.execution) and execution.parent:
        if (parent := by_id.pop(execution.parent, None)) is None:
            return []
        lineage.append(parent)
    return [] if any(each.details.silent_seconds for each in lineage) else lineage


def _is_expected_start(
    source: str, dispatch: DispatchRecord, responses: list[AgentResponse]
) -> bool:
    """Return whether `responses` are the first of `dispatch`, and have the requested model."""
    execution = dispatch.details.execution
    return (
        bool(responses and execution and execution.tokens is None)
        and dispatch.sources == source
        and bool(responses[0].model)
        and dispatch.model in responses[0].model.lower()
        and not dispatch.unexpected_model
        and responses[0].ts <= dispatch.ts + HOUR
        and _changes_only_totals(dispatch, responses, responses)
    )


def _set_first_response(dispatch: DispatchRecord, response: AgentResponse) -> None:
    details = dispatch.details
    assert details.execution and details.content_index
    details.content_index.since = response.ts
    details.execution = replace(
        details.execution,
        model=response.model,
        models=[response.model],
        effort=response.effort or None,
    )


def _changes_only_totals(
    dispatch: DispatchRecord, responses: list[AgentResponse], recent: list[AgentResponse]
) -> bool:
    """Return whether `recent`, the end of `responses`, changes only the totals of `dispatch`."""
    index, previous = dispatch.details.content_index, recent[0]
    assert index
    return (
        responses == sorted(responses, key=attrgetter("ts"))
        and dispatch.details.runs[-1].started_at <= previous.ts
        and responses[-1].ts <= previous.ts + HOUR
        and all(each.request_id != index.request_id for each in responses)
        and not any(each.is_end_of_turn or each.error_cause for each in recent)
        and all((each.model, each.effort) == (previous.model, previous.effort) for each in recent)
    )
