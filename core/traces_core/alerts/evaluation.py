"""Evaluates the rules. An alert that was announced resolves only on evidence, not on silence."""

import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from traces_core.alerts.registry import RULES
from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.alerts.state import DaemonState, read_state
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import RANK_BY_SEVERITY, Alert, Severity

MIN_LATER_DISPATCHES = 20  # to resolve an alert whose own records were deleted


class EvaluationResult(Struct):
    firing: dict[str, Alert] = {}  # by id
    ended: list[Alert] = []


def find_alerts(
    snapshot: Snapshot, at_least: Severity = "info", history: bool = False
) -> list[Alert]:
    """Return the alerts of severity `at_least`, ordered by state, severity and recency."""
    state = read_state(snapshot.settings.state_file)[0].memory
    result = evaluate_alerts(snapshot, state, state.firing.values(), at_least, history)
    return sorted(
        [*result.firing.values(), *(result.ended if history else ())],
        key=lambda a: (a.state != "firing", -RANK_BY_SEVERITY[a.severity], -(a.since or 0), a.id),
    )


def find_past_alerts(snapshot: Snapshot, rule_names: Iterable[str]) -> list[Alert]:
    """Return the resolved episodes of only the rules in `rule_names`."""
    state = read_state(snapshot.settings.state_file)[0].memory
    context = RuleContext(snapshot=snapshot, state=state, includes_history=True)
    alerts = (alert for name in rule_names for alert in _evaluate_rule(RULES[name], context))
    return [alert for alert in alerts if alert.state == "resolved"]


def list_warnings(snapshot: Snapshot) -> list[Alert]:
    """Return the firing alerts that are not muted and are warnings or worse."""
    return [alert for alert in find_alerts(snapshot, "warning") if not alert.muted]


def evaluate_alerts(
    snapshot: Snapshot,
    state: DaemonState,
    announced_alerts: Iterable[Alert],
    at_least: Severity = "info",
    history: bool = False,
) -> EvaluationResult:
    """`announced_alerts` were firing at the last evaluation. `history` adds all past episodes."""
    context = RuleContext(snapshot=snapshot, state=state, includes_history=history)
    rules = (
        rule
        for rule in RULES.values()
        if RANK_BY_SEVERITY[rule.severity] >= RANK_BY_SEVERITY[at_least]
    )
    alerts = [alert for rule in rules for alert in _evaluate_rule(rule, context)]
    firing = {alert.id: alert for alert in alerts if alert.state == "firing"}
    ended = [alert for alert in alerts if alert.state == "resolved"]
    ended_episodes = {(alert.id, alert.since) for alert in ended}
    for alert in announced_alerts:
        is_skipped = (
            alert.rule in RULES and RANK_BY_SEVERITY[alert.severity] < RANK_BY_SEVERITY[at_least]
        )
        if is_skipped or alert.id in firing or (alert.id, alert.since) in ended_episodes:
            continue
        if (resolved_alert := _resolve_missing_alert(snapshot, alert)) is None:
            firing[alert.id] = alert
        elif not history:
            ended.append(resolved_alert)
    mutes = read_state(snapshot.settings.state_file)[0].mutes

    def complete_alert(alert: Alert) -> Alert:
        is_muted = alert.rule in mutes and mutes[alert.rule].is_muting(alert, snapshot.now)
        return replace(alert, muted=is_muted, host=snapshot.settings.host)

    firing = {alert_id: complete_alert(alert) for alert_id, alert in firing.items()}
    return EvaluationResult(firing, list(map(complete_alert, ended)))


def _evaluate_rule(rule: Rule, context: RuleContext) -> list[Alert]:
    def list_alerts() -> list[Alert]:
        return list(rule.find_alerts(rule, context))

    if not rule.is_cacheable:
        return list_alerts()
    inputs = (context.thresholds, context.snapshot.max_valid_ts // 3600)
    return context.snapshot.get_cached((rule.name, context.includes_history), list_alerts, inputs)


def _resolve_missing_alert(snapshot: Snapshot, alert: Alert) -> Alert | None:
    """Return the resolution of an `alert` that its rule no longer finds; None without evidence."""
    evidence = RULES[alert.rule].evidence if alert.rule in RULES else None
    if evidence is None:
        return replace(alert, state="resolved")
    if evidence.is_unavailable(snapshot):
        return None
    since = alert.since or snapshot.find_time(evidence.dispatch_filter, oldest=True) or math.inf
    later = replace(evidence.dispatch_filter, since=since, until=snapshot.max_valid_ts)
    earlier = replace(evidence.dispatch_filter, until=math.nextafter(since, math.inf))
    route = alert.subject if evidence.is_per_route else None
    if all(snapshot.has_dispatch(replace(period, name=route)) for period in (earlier, later)):
        return replace(alert, state="resolved")
    if len(snapshot.list_row_ids(later, MIN_LATER_DISPATCHES)) == MIN_LATER_DISPATCHES:
        return replace(
            alert, state="resolved", summary=f"{alert.summary} (its records no longer exist)"
        )
    return None
