"""Sums what a subagent did: its tokens, cost, models, tool calls and edits."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from traces_core.model.dispatch import Tokens
from traces_core.model.dispatch_record import DispatchDetails
from traces_core.sources.sessions.call_index import CallHistory
from traces_core.sources.sessions.events import (
    NO_TOKENS,
    REDACTED_PATH_PREFIX,
    AgentResponse,
    ToolErrorEvent,
    redact_path,
)
from traces_core.sources.sessions.pricing import count_context_tokens
from traces_core.sources.sessions.requests import (
    PricedRequest,
    price_agent_requests,
)

MAX_EDITED_PATHS = 50


def add_activity(
    details: DispatchDetails,
    responses: Sequence[AgentResponse],
    tool_errors: Sequence[ToolErrorEvent],
) -> list[PricedRequest]:
    """Set the usage and edits of the non-empty `responses` in `details`. Return the requests."""
    assert details.execution and details.transcript
    requests = price_agent_requests(responses)
    failed_calls = _find_failed_tool_calls(responses, tool_errors)
    file_count, paths = _list_edited_files(responses, failed_calls)
    tokens = [each.request.tokens for each in requests if not each.is_extra_usage]
    details.first_context_tokens = count_context_tokens(tokens[0]) if tokens else 0
    details.transcript = replace(details.transcript, edited=paths[:MAX_EDITED_PATHS])
    details.execution = replace(
        details.execution,
        tokens=Tokens(*[sum(counts) for counts in zip(*tokens or [NO_TOKENS], strict=True)][:4]),
        cost_usd=_sum_costs(requests, responses),
        tool_calls=len({(each.request_id, id_) for each in responses for id_ in each.tool_ids}),
        tool_errors=len(failed_calls),
        files_edited=file_count,
    )
    return requests


def _sum_costs(
    requests: Sequence[PricedRequest], responses: Sequence[AgentResponse]
) -> float | None:
    """Return None unless every request has a price."""
    costs = [each.request.cost_usd for each in requests]
    is_free = not costs and all(each.error_cause for each in responses)  # errors are not billed
    if None in costs or not (costs or is_free):
        return None
    return round(math.fsum(filter(None, costs)), 8)


def list_models(history: CallHistory) -> list[str]:
    """Return the models that responded, in order. The agent's own records take precedence."""
    models = [response.model for response in history.responses if response.model]
    if not models and history.result:
        models = history.result.models or list(filter(None, [history.result.model]))
    if not models:
        links = sorted(history.links, key=lambda link: (link.ts, link.model))
        models = [link.model for link in links if link.model]
    return list(dict.fromkeys(models))


def _find_failed_tool_calls(
    responses: Sequence[AgentResponse], tool_errors: Sequence[ToolErrorEvent]
) -> set[tuple[str, str]]:
    """Return the request id and the tool id of each tool call that gave an error."""
    if not tool_errors:
        return set()
    requests_by_tool_id: dict[str, list[AgentResponse]] = {}
    for response in responses:
        for tool_id in response.tool_ids:
            requests_by_tool_id.setdefault(tool_id, []).append(response)
    failed_calls = set()
    for error in tool_errors:
        requests = requests_by_tool_id.get(error.tool_id, [])
        request = next((each for each in reversed(requests) if each.ts <= error.ts), None)
        failed_calls.add((request.request_id if request else "", error.tool_id))
    return failed_calls


def _list_edited_files(
    responses: Sequence[AgentResponse], failed_calls: set[tuple[str, str]]
) -> tuple[int, list[str]]:
    """Return the number of files that were edited, and those paths that are not redacted."""
    paths = {
        path
        for response in responses
        for tool_id, path in response.edited_paths.items()
        if (response.request_id, tool_id) not in failed_calls
    }
    known_paths = sorted(path for path in paths if not path.startswith(REDACTED_PATH_PREFIX))
    return len(set(map(redact_path, paths))), known_paths
