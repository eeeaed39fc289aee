"""`cost`: what whole sessions cost, main threads beside delegated work."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from traces_core.commands.cost_answer import (
    CacheRebuilds,
    CostAnswer,
    CostGroup,
    CostTotal,
    ReportedTotals,
)
from traces_core.commands.filters import StateFilteredQuery
from traces_core.ledger import usage_queries
from traces_core.ledger.agent_queries import find_display_name
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.usage import UsageTotal
from traces_core.query.base import Limit, describe_flag
from traces_core.query.context import Context
from traces_core.render.formatting import PERIOD_FORMATS

CostGrouping = Literal["agent", "skill", "model", "project", "session", "source", "day", "week"]
COST_DECIMALS = 8


class Cost(StateFilteredQuery[CostAnswer], kw_only=True):
    """Show the cost of sessions at list prices, including the main thread.

    A filter that only a dispatch can match, such as --result, excludes the main thread.

    Example: traces-client cost --by model --since 7d
    """

    by: Annotated[CostGrouping, describe_flag("the field to group by")] = "agent"
    reprice: Annotated[
        str | None, describe_flag("also price the same tokens on this model", "MODEL")
    ] = None
    limit: Limit = 30

    def build_answer(self, context: Context) -> CostAnswer:
        snapshot, dispatch_filter = context.snapshot, self.build_filter(context, self.state)
        field = "slot" if self.by in PERIOD_FORMATS else self.by
        get_name = self._create_name_function(context)
        totals = usage_queries.sum_usage(snapshot, dispatch_filter, field, "rebuild_cause")
        groups = usage_queries.merge_totals(totals, lambda total: get_name(total.group[0]))
        context.check_answer_size(len(groups))
        if self.by in PERIOD_FORMATS:
            groups.sort(key=lambda total: total.group)
        else:
            groups.sort(key=lambda total: (-total.cost_usd, total.group))
        total = UsageTotal.create_sum("all", groups)
        answer = CostAnswer(
            by=self.by,
            limit=self.limit,
            groups=[CostGroup(name=each.group[0], **_convert_sums(each)) for each in groups],
            total=CostTotal(**_convert_sums(total)),
            cache_rebuilds=_list_cache_rebuilds(totals),
            notes=[] if groups else ["No recorded request matches."],
        )
        if self.by == "agent":
            names = (group.name for group in answer.groups)
            answer.display_names = {name: find_display_name(snapshot, name) for name in names}
        counts = snapshot.count_groups(dispatch_filter) if groups else []
        answer.dispatches_without_cost = sum(c.dispatch_count - c.priced_count for c in counts)
        if total.unpriced_count:
            by_model = usage_queries.sum_usage(snapshot, dispatch_filter, "model")
            answer.unpriced_models = sorted(m.group[0] for m in by_model if m.unpriced_count)
        if self.reprice is not None:
            from traces_core.commands.model_selection import resolve_model

            answer.reprice = resolve_model(context, self.reprice, answer.notes)
            _add_repriced_costs(answer, context, dispatch_filter, field, get_name)
        _add_reported_totals(answer, context, dispatch_filter)
        return answer

    def _create_name_function(self, context: Context) -> Callable[[str], str]:
        """Return a function from a value of the grouped field to the name of its group."""
        if name_format := PERIOD_FORMATS.get(self.by):
            get_date = cache(lambda date: date.strftime(name_format))
            return lambda slot: get_date(datetime.fromtimestamp(float(slot), context.zone).date())
        if self.by == "project":
            return lambda path: path if context.snapshot.may_show_text(path) else "(withheld)"
        return lambda name: name.removeprefix("\0")  # a run is a session of its own


def _convert_sums(total: UsageTotal) -> dict[str, Any]:
    is_priced = total.unpriced_count < total.request_count or not total.request_count
    return {
        "cost_usd": round(total.cost_usd, COST_DECIMALS) if is_priced else None,
        "main_thread_usd": round(total.main_thread_usd, COST_DECIMALS),
        "dispatches_usd": round(max(0.0, total.cost_usd - total.main_thread_usd), COST_DECIMALS),
        "cache_rebuild_usd": round(total.rebuild_usd, COST_DECIMALS),
        "requests": total.request_count,
        "unpriced_requests": total.unpriced_count,
        "tokens": total.tokens,
    }


def _list_cache_rebuilds(totals: list[UsageTotal]) -> list[CacheRebuilds]:
    """`totals` are grouped by any field, and then by `rebuild_cause`."""
    rebuilds = (total for total in totals if total.group[1])
    by_cause = usage_queries.merge_totals(rebuilds, lambda total: total.group[1])
    return [
        CacheRebuilds(total.group[0], total.rebuild_count, round(total.rebuild_usd, COST_DECIMALS))
        for total in sorted(by_cause, key=lambda total: -total.rebuild_usd)
    ]


def _add_repriced_costs(
    answer: CostAnswer,
    context: Context,
    dispatch_filter: DispatchFilter,
    field: str,
    get_name: Callable[[str], str],
) -> None:
    from traces_core.sources.sessions.pricing import reprice_requests

    costs: dict[str, float] = defaultdict(float)
    for row in usage_queries.iter_usage_rows(context.snapshot, dispatch_filter):
        cost = reprice_requests(row.requests, answer.reprice or "")
        costs[get_name(getattr(row.key, field))] += cost or 0
    for group in answer.groups:
        group.repriced_usd = round(costs[group.name], COST_DECIMALS)
    answer.total.repriced_usd = round(math.fsum(costs.values()), COST_DECIMALS)


def _add_reported_totals(
    answer: CostAnswer, context: Context, dispatch_filter: DispatchFilter
) -> None:
    """Add the agent CLI's own totals, for the sessions that the answer covers whole."""
    reported_totals = usage_queries.list_reported_totals(context.snapshot)
    if not reported_totals:
        return
    matches = usage_queries.sum_usage(context.snapshot, dispatch_filter, "session")
    request_counts = usage_queries.count_reporting_requests(context.snapshot)
    covered_sessions = {
        total.group[0]
        for total in matches
        if total.request_count == request_counts.get(total.group[0])
    }
    by_session: dict[str, ReportedTotals] = defaultdict(lambda: ReportedTotals(sessions=1))
    for session, _, reported_usd, counted_usd in reported_totals:
        if session in covered_sessions:
            by_session[session].reported_usd += reported_usd
            by_session[session].counted_usd += counted_usd
    for group in answer.groups if answer.by == "session" else ():
        if group.name in by_session:
            group.reported_usd = round(by_session[group.name].reported_usd, COST_DECIMALS)
    if by_session:
        answer.reported = ReportedTotals(
            len(by_session),
            round(sum(each.reported_usd for each in by_session.values()), COST_DECIMALS),
            round(sum(each.counted_usd for each in by_session.values()), COST_DECIMALS),
        )
