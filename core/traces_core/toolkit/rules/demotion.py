"""The rule on routes that meet the router's demote floor."""

from collections.abc import Iterator

from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.alerts.rules.routes import find_streaks
from traces_core.model.alert import Alert
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.rules.decision_windows import LOG_EVIDENCE


def find_routes_at_floor(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    log = LogQueries(context.snapshot)
    for agent, skill in log.list_routes_at_floor():
        for streak in find_streaks(context, log.load_floor_results(agent, skill), min_length=1):
            first = context.get_dispatch_location(streak.row_ids[0])
            last = context.snapshot.get_dispatch(streak.row_ids[-1])
            yield rule.create_episode(
                f"{agent}:{skill} meets the demote floor: health {last.health_at_decision:g}, "
                f"{last.failure} failures in {last.n} dispatches",
                first,
                first,
                context.get_dispatch_location(streak.next_row_id) if streak.next_row_id else None,
                subject=f"{agent}:{skill}",
            )


RULES = [
    Rule(
        "demote-floor",
        "info",
        find_routes_at_floor,
        cause="The route's confidence fell with its failures. The gate only advises, so the router "
        "continues to use it.",
        advice="`traces-client failures` shows each failure and its source.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
]
