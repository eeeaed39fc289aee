"""How alert episodes start, are reported and resolve as a log grows."""

import time

from benchmarks import synthetic
from tests.conftest import SandboxFixture
from tests.helpers.alert_rules import FALLBACK, LATER, build_after_baseline, evaluate_rule
from tests.helpers.log_events import (
    DAY_SECONDS,
    HOUR,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
)
from traces_client.api import Alerts, Client


def test_legacy_marker_reports_lines_and_counts_and_resolves_after_ten_valid_markers():
    baseline = [
        *build_event_series(54),
        build_legacy_decision(54 * 60),
        *build_event_series(5, start=55),
    ]
    events = [
        *baseline,
        *build_event_series(4, build_legacy_decision, start=60),
        *build_event_series(9, start=64),
    ]
    (firing,) = evaluate_rule(events, "legacy-marker")
    assert (firing.state, firing.first_line, firing.fired_line) == ("firing", 61, 62)
    assert [(ratio.count, ratio.of) for ratio in (firing.before, firing.after)] == [(1, 60), (4, 4)]
    (resolved,) = evaluate_rule([*events, build_decision(73 * 60)], "legacy-marker")
    assert (resolved.state, resolved.resolved_line) == ("resolved", 74)


def test_config_overrides_threshold():
    assert evaluate_rule(
        build_after_baseline(1, build_legacy_decision),
        "legacy-marker",
        prepare=lambda sandbox: sandbox.write_config("[thresholds]\nlegacy_marker = 1"),
    )


def test_fallback_spike_resolves_when_specialists_are_retired():
    (alert,) = evaluate_rule(
        [*build_after_baseline(20, **FALLBACK), build_decision(9000, "main:code")], "fallback-spike"
    )
    assert alert.resolved_line == 81


def test_ordinary_changes_raise_only_info_alerts(sandbox):
    numeric_events = build_event_series(
        60, health_at_decision=0.7, n=9, failure=0, stack=["a"], pipeline="p"
    )
    later_events = build_event_series(60, start=90 * 1440, key="go:", model="haiku", novel=True)
    sandbox.append_events(*numeric_events, *later_events)
    raised_alerts = sandbox.execute_query(Alerts(all=True, now=LATER)).alerts
    assert {alert.severity for alert in raised_alerts} == {"info"}


def test_incremental_evaluation_equals_full_evaluation_under_clock_changes(sandbox):
    events = list(synthetic.generate_events(1500, seed=3, end=T0, days=60))
    events = [
        event
        for index, event in enumerate(events)
        if not (600 < index < 900 and event["type"] == "outcome")
    ]
    for event in events[300:340]:
        if "agent" in event:
            event |= {"gate_inputs_present": False, "health_at_decision": None}
    client, rules = Client(daemon=False), set()
    for step, start in enumerate(range(0, len(events), 37)):
        batch = events[start : start + 37]
        sandbox.append_events(*batch)
        query = Alerts(
            all=True, now=batch[-1]["ts"] + [0, 3 * DAY_SECONDS, -9 * DAY_SECONDS][step % 3]
        )
        incremental_alerts = client.ask(query).alerts
        with SandboxFixture.create_temporary() as fresh_sandbox:
            fresh_sandbox.append_events(*events[: start + 37])
            assert incremental_alerts == fresh_sandbox.execute_query(query).alerts
        rules |= {(alert.rule, alert.state) for alert in incremental_alerts}
    assert {("outcomes-stopped", "resolved"), ("legacy-marker", "resolved")} <= rules


def test_cached_history_follows_old_and_new_decisions(sandbox):
    def list_states():
        alerts = client.ask(Alerts(all=True)).alerts
        return [alert.state for alert in alerts if alert.rule == "legacy-marker"]

    sandbox.append_events(*build_event_series(20))
    with Client(daemon=False) as client:
        assert list_states() == []
        sandbox.append_events(*build_event_series(10, build_legacy_decision, start=20))
        assert list_states() == ["firing"]
        sandbox.append_events(*build_event_series(20, origin=time.time() - HOUR / 2))
        assert list_states() == ["resolved"]
