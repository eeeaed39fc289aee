"""The finding on alerts that make a report's metrics unreliable."""

from collections.abc import Iterator

from traces_core.commands.findings.base import ReportFinding
from traces_core.model.alert import Alert
from traces_core.render import formatting

AFFECTED_STATISTICS_BY_RULE = {
    "legacy-marker": "health metrics",
    "invalid-values": "metrics by complexity",
    "field-lost": "metrics by model or complexity",
    "outcomes-stopped": "failure and approval rates",
    "orphan-outcomes": "failure and approval rates",
    "stores-disagree": "failure counts",
    **dict.fromkeys(
        ("malformed-lines", "recorder-silent", "hooks-broken", "log-lost-events", "log-unreadable"),
        "counts of routed dispatches",
    ),
    "transcript-format": "counts, results and costs",
}


def find_broken_instrumentation(alerts: list[Alert]) -> Iterator[ReportFinding]:
    relevant_alerts = [alert for alert in alerts if alert.rule in AFFECTED_STATISTICS_BY_RULE]
    if not relevant_alerts:
        return
    rules = list(dict.fromkeys(alert.rule for alert in relevant_alerts))
    statistics = "; ".join(dict.fromkeys(AFFECTED_STATISTICS_BY_RULE[rule] for rule in rules))
    alert_count = formatting.format_count(len(relevant_alerts), "time")
    text = f"Instrumentation broke {alert_count} ({formatting.format_list(rules, 4)})"
    if any(alert.state == "firing" for alert in relevant_alerts):
        text += ", and is still broken"
    yield ReportFinding(
        "instrumentation",
        f"{text}. That affects: {statistics}.",
        "traces-client alerts --all",
        dispatches=0,
        action="Apply the fix that each alert names.",
    )
