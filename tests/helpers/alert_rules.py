"""Evaluates one alert rule on a log of given events."""

from tests.conftest import SandboxFixture
from tests.helpers.log_events import (
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
)
from traces_client.api import Alerts

SOON, LATER = T0 + DAY_SECONDS / 2, T0 + 400 * DAY_SECONDS
FALLBACK = {"key": "general-purpose:quick"}
HEALTHY_AGENTS = build_event_series(60)


def evaluate_rule(events, rule, now=SOON, prepare=lambda sandbox: None):
    """Return the alerts of `rule` in a new sandbox whose log holds `events`."""
    with SandboxFixture.create_temporary() as sandbox:
        sandbox.append_events(*events)
        prepare(sandbox)
        return [
            alert
            for alert in sandbox.execute_query(Alerts(all=True, now=now)).alerts
            if alert.rule == rule
        ]


def build_after_baseline(count, build_event=build_decision, **fields):
    return [*HEALTHY_AGENTS, *build_event_series(count, build_event, start=60, **fields)]
