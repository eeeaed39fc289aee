"""The finding on built-in agents that inherit an expensive model from their parent."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from traces_core.commands.findings.base import (
    CLAUDE_CODE_SOURCE,
    FindingScope,
    ReportFinding,
    format_code,
)
from traces_core.ledger.model_queries import load_inherited_models
from traces_core.ledger.usage_queries import iter_usage_rows
from traces_core.model.usage import ApiRequest, UsageRow
from traces_core.render.formatting import format_dollars

# A custom agent's definition can name a model, which its transcript does not record.
INHERITING_AGENTS = ("general-purpose", "claude")
MIN_DISPATCH_COUNT = 3
MIN_WEEKLY_DIFFERENCE_USD = 10
# The model one tier lower in the same generation, by pattern. The first match applies.
LOWER_TIER_MODELS = {
    "fable": "claude-opus-5",
    "opus-4|[34]-opus": "claude-sonnet-4-6",
    "opus": "claude-sonnet-5",
}


class InheritedUsage(Struct, frozen=True):
    agents: list[str]
    dispatch_count: int
    cost_usd: float
    difference_usd: float  # over the same tokens on `lower_tier_models`
    lower_tier_models: list[str]  # the one that replaces the most spend first


def find_inherited_models(scope: FindingScope) -> Iterator[ReportFinding]:
    threshold_usd = MIN_WEEKLY_DIFFERENCE_USD * scope.usage.week_count
    totals = {
        agent: total
        for (source, agent), total in scope.usage.by_source_and_agent.items()
        if source == CLAUDE_CODE_SOURCE and agent in INHERITING_AGENTS
    }
    if sum(total.cost_usd for total in totals.values()) < threshold_usd:
        return
    usage = scope.get_cached(
        "inherited usage",
        lambda: _sum_inherited_usage(scope, list(totals)),
        sum(total.request_count for total in totals.values()),
    )
    if usage is None or usage.difference_usd < threshold_usd:
        return
    agents, lower_models = usage.agents, usage.lower_tier_models
    grouping = ["model", f"--agent={agents[0]}"] if len(agents) == 1 else ["agent"]
    yield ReportFinding(
        "inherited-model",
        f"{usage.dispatch_count:,} {' and '.join(map(format_code, agents))} dispatches requested "
        f"no model and ran on their parent's. They cost {format_dollars(usage.cost_usd)}, which is "
        f"{format_dollars(usage.difference_usd)} more than the same tokens one tier lower "
        f"({', '.join(map(format_code, lower_models))}). Quality on that tier is not measured.",
        scope.format_command("cost", "--by", *grouping, "--reprice", lower_models[0]),
        usage.dispatch_count,
        usage.difference_usd,
        agents[0] if len(agents) == 1 else None,
        action="Ask in `CLAUDE.md` for a `model` in calls for routine work, or set "
        "`CLAUDE_CODE_SUBAGENT_MODEL`.",
    )


def _sum_inherited_usage(scope: FindingScope, agents: list[str]) -> InheritedUsage | None:
    """Return None for fewer than MIN_DISPATCH_COUNT dispatches, or if a lower tier has no price."""
    rows = [row for agent in agents for row in _iter_inherited_usage(scope, agent)]
    dispatch_count = len({row.key.dispatch_id for row in rows})
    if dispatch_count < MIN_DISPATCH_COUNT:
        return None
    requests_by_model: dict[str, list[ApiRequest]] = defaultdict(list)
    for row in rows:
        requests_by_model[_find_lower_tier_model(row.key.model)] += row.requests
    if (repriced_usd := _compute_repriced_cost(requests_by_model)) is None:
        return None
    costs_by_model = {
        model: sum(request.cost_usd or 0 for request in requests)
        for model, requests in requests_by_model.items()
    }
    cost_usd = sum(costs_by_model.values())
    return InheritedUsage(
        sorted({row.key.agent for row in rows}),
        dispatch_count,
        cost_usd,
        round(cost_usd - repriced_usd, 6),
        sorted(costs_by_model, key=lambda model: -costs_by_model[model]),
    )


def _iter_inherited_usage(scope: FindingScope, agent: str) -> Iterator[UsageRow]:
    """Yield the priced usage of the dispatches of `agent` that inherited an Opus or a Fable."""
    agent_filter = replace(scope.filter, agent=agent)
    rows = [
        row
        for row in iter_usage_rows(scope.snapshot, agent_filter)
        if row.key.source == CLAUDE_CODE_SOURCE and _find_lower_tier_model(row.key.model)
    ]
    inherited_models = load_inherited_models(scope.snapshot, {row.key.dispatch_id for row in rows})
    for row in rows:
        is_inherited = inherited_models.get(row.key.dispatch_id) == row.key.model.removesuffix(
            "[1m]"
        )
        if is_inherited and (requests := [each for each in row.requests if each.cost_usd]):
            yield replace(row, requests=requests)


@lru_cache(maxsize=256)
def _find_lower_tier_model(model: str) -> str:
    """Return "" unless `model` is an Opus or a Fable."""
    matches = (lower for pattern, lower in LOWER_TIER_MODELS.items() if re.search(pattern, model))
    return next(matches, "")


def _compute_repriced_cost(requests_by_model: dict[str, list[ApiRequest]]) -> float | None:
    """Return the total cost of the requests on their keys' models, or None if one has no price."""
    from traces_core.sources.sessions.pricing import reprice_requests

    costs = [reprice_requests(requests, model) for model, requests in requests_by_model.items()]
    return None if None in costs else sum(filter(None, costs))
