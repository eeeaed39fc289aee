"""Rules on spend: a more expensive model, and the daily budget."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby

from msgspec.structs import replace

from traces_core.alerts import model_changes
from traces_core.alerts.model_changes import ModelChange
from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.ledger.budget_queries import list_slot_costs
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.model_queries import ModelRun, RunSeries
from traces_core.ledger.schema import HISTORY_AGE_SECONDS
from traces_core.model.alert import Alert
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.times import get_midnight
from traces_core.render.formatting import format_dollars

CACHE_INTERVAL_SECONDS = 600


def _list_model_changes(context: RuleContext) -> list[ModelChange]:
    """Return the changes of the last day, or all with `includes_history`.

    A write to the ledger invalidates only the part after `history_end`, about an hour.
    """
    snapshot, includes_history = context.snapshot, context.includes_history
    interval = DAY_SECONDS if includes_history else CACHE_INTERVAL_SECONDS
    history_end = (min(snapshot.now, time.time()) - HISTORY_AGE_SECONDS) // interval * interval
    since = None if includes_history else history_end + HISTORY_AGE_SECONDS - DAY_SECONDS
    older_filter = DispatchFilter(is_local=True, since=since, until=history_end)
    recent_filter = replace(older_filter, since=history_end, until=snapshot.max_valid_ts)

    def load_older_part() -> tuple[list[ModelChange], dict[RunSeries, list[ModelRun]]]:
        return model_changes.find_model_changes(snapshot, older_filter), {}

    older_changes, preceding_runs = snapshot.get_versioned(
        ("older model changes", includes_history),
        load_older_part,
        (snapshot.metadata.history_revision, snapshot.viewpoint.hidden_scopes, history_end),
    )
    return older_changes + snapshot.get_cached(
        ("recent model changes", includes_history),
        lambda: model_changes.find_model_changes(snapshot, recent_filter, preceding_runs),
        (history_end, snapshot.max_valid_ts // CACHE_INTERVAL_SECONDS),
    )


def find_expensive_model_changes(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    next_change_times: dict[RunSeries, float] = {}
    for change in reversed(_list_model_changes(context)):
        next_change_at = next_change_times.get(change.series, math.inf)
        next_change_times[change.series] = change.confirmed_at
        ends_at = min(change.confirmed_at + DAY_SECONDS, next_change_at)
        is_resolved = next_change_at < math.inf or ends_at < context.snapshot.now
        if (ratio := model_changes.compute_price_increase(change)) is None:
            continue
        yield rule.create_alert(
            f"{change.series.agent} moved from {change.previous_run.model} to "
            f"{change.runs[0].model}, at {model_changes.format_price_ratio(ratio)}",
            subject=change.series.agent,
            state="resolved" if is_resolved else "firing",
            since=change.runs[0].ts,
            last_at=change.confirmed_at,
            resolved_at=ends_at if is_resolved else None,
        )


def find_exceeded_budgets(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    """Yield an alert for today, and with `includes_history` for each earlier day."""
    snapshot, budget_usd = context.snapshot, context.thresholds.daily_budget_usd
    if budget_usd is None:
        return
    today = get_midnight(snapshot.now, zone=None)
    since = 0 if context.includes_history else today.timestamp()
    until = (today + timedelta(days=1)).timestamp()
    slot_costs = snapshot.get_cached(
        ("slot costs", context.includes_history),
        lambda: list_slot_costs(snapshot, since, until),
        (since, until),
    )
    days = (
        groupby(slot_costs, lambda slot_cost: get_midnight(slot_cost[0], zone=None))
        if context.includes_history
        else [(today, iter(slot_costs))]
    )
    for day, day_costs in days:
        total_usd, exceeded_at = 0.0, None
        for slot, cost_usd in day_costs:
            total_usd += cost_usd
            if exceeded_at is None and round(total_usd, 6) > budget_usd:
                exceeded_at = slot
        if exceeded_at is not None:
            yield rule.create_alert(
                f"Spend on {day.date()} is at least {format_dollars(total_usd)}, "
                f"over the daily budget of {format_dollars(budget_usd)}",
                subject=str(day.date()),
                state="firing" if day == today else "resolved",
                since=exceeded_at,
                resolved_at=None if day == today else (day + timedelta(days=1)).timestamp(),
            )


RULES = [
    Rule(
        "model-changed",
        "warning",
        find_expensive_model_changes,
        cause="The agent's definition, its parent's model or the agent CLI's default has changed.",
        advice="`traces-client report --since 7d` shows what coincided with it. "
        + model_changes.MODEL_CHANGE_ACTION,
    ),
    Rule(
        "budget-exceeded",
        "warning",
        find_exceeded_budgets,
        cause="Main threads and agents together cost more than `daily_budget_usd`, at list prices.",
        advice="`traces-client cost --by session --since today` shows the cost per session. Stop "
        "that work, or raise the budget under [thresholds].",
    ),
]
