"""Each alert rule fires on its trigger, and not on a near miss."""

import json
import os
from pathlib import Path

import pytest

from tests.helpers import learning_db as db
from tests.helpers.alert_rules import (
    FALLBACK,
    HEALTHY_AGENTS,
    LATER,
    build_after_baseline,
    evaluate_rule,
)
from tests.helpers.hooks import install_hooks
from tests.helpers.log_events import (
    ABSENT,
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
)
from traces_core.alerts.registry import RULES
from traces_core.config.settings import Caller, Settings


def build_turns(count, outcome_interval, start=0, **fields):
    """Return `count` decisions. One in `outcome_interval` has an outcome, or none if it is 0."""
    events = []
    for index in range(start, start + count):
        events.append(build_decision(60 * index))
        if outcome_interval and index % outcome_interval == 0:
            events.append(build_outcome(60 * index + 9, **fields))
    return events


def build_fan_out(count, build_event=build_decision, **fields):
    return [*HEALTHY_AGENTS, *(build_event(3600 + index / 100, **fields) for index in range(count))]


def prepare_rows(*minutes):
    def prepare_sandbox(sandbox):
        db.execute_sql(sandbox.database, db.SCHEMA)
        decision_rows = (db.build_decision_row(build_decision(60 * minute)) for minute in minutes)
        db.insert_rows(sandbox.database, "evidence_route_decisions", *decision_rows)

    return {"prepare": prepare_sandbox}


def prepare_state_file(setting_name, *records):
    def prepare_sandbox(sandbox):
        sandbox.state.mkdir(parents=True, exist_ok=True)
        path = getattr(Settings(Caller(str(sandbox.home), sandbox.env)), setting_name)
        Path(path).write_text("\n".join(map(json.dumps, records)))

    return {"prepare": prepare_sandbox}


def prepare_routed_calls(*minutes, has_hooks=False):
    """Return options that write one call with a marker, returning at each of `minutes`."""

    def prepare_sandbox(sandbox):
        for minute in minutes:
            session = sandbox.create_transcript(at=T0 + 60 * minute - 2)
            session.write_completion(
                session.write_agent_call(prompt=f"[do-route] agent=go skill=review\n{minute}")
            )
        if not sandbox.log.stat().st_size:
            sandbox.log.unlink()
        if has_hooks:
            install_hooks(sandbox)

    return {"prepare": prepare_sandbox}


def build_transcript_case(write_transcript, *args, now=T0 + 1800):
    return [], {
        "prepare": lambda sandbox: write_transcript(sandbox.create_transcript(), *args),
        "now": now,
    }


def write_opus_dispatches(session, requested_models):
    for index, model in enumerate(requested_models):
        tool_id = session.write_agent_call(task=str(index), model=model)
        session.write_completion(tool_id, agent=tool_id, resolvedModel="claude-opus-5")


def write_launches(session, count, should_complete=False):
    for index in range(count):
        session.write_launch(session.write_agent_call(), f"a{index}")
        if should_complete:
            session.write_task_notification(f"a{index}")


def write_nested_launches(session, depth):
    for index in range(depth):
        session.write_launch(session.write_agent_call(), f"a{index}")
        session = session.create_subagent(f"a{index}")


def write_costly_dispatch(session, cost_usd, delay_seconds):
    session.write_launch(session.write_agent_call())
    subagent = session.create_subagent("a1")
    for _ in range(2):
        subagent.write_assistant("Hm.", tokens=(0, int(cost_usd / 2 / 15e-6), 0, 0))
        subagent.at += delay_seconds


def write_idle_subagent(session, delays, has_active_child=False):
    session.write_launch(session.write_agent_call())
    subagent = session.create_subagent("a1")
    subagent.write_assistant("Working.")
    if has_active_child:
        subagent.write_launch(subagent.write_agent_call("scout"), "a2")
        scout = subagent.create_subagent("a2")
        scout.at += sum(delays)
        scout.write_assistant("Working.")
    for delay_seconds in delays:
        session.at += delay_seconds
        session.write_assistant("Meanwhile.")


def write_after_upgrade(session, count, write_record):
    write_opus_dispatches(session, ["opus"] * 5)
    session.fields["version"] = "3.0.0"
    for _ in range(count):
        write_record(session)


def fail_agents(session, count, error):
    for index in range(count):
        session.write_completion(session.write_agent_call(task=str(index)), error, f"a{index}")


OVERLOADED, NO_CREDIT, TOO_LONG = (
    "API Error: 529",
    "Credit balance is too low",
    "Prompt is too long",
)
NEW_SHAPES = [
    lambda session: session.write_tool_call("Delegate", {"subagent_type": "reviewer"}),
    lambda session: session.write_record("assistant", message={"content": {"parts": []}}),
    lambda session: session.write_completion(session.write_tool_call("Agent", {"spec": {}})),
]


def prepare_log_loss(lost_at, newest_ts):
    loss = {"at": lost_at, "before": 9, "after": 0, "newest": newest_ts}
    return prepare_state_file("state_file", {"version": 1, "memory": {"loss": loss}})


def replace_log_with_fifo(sandbox):
    sandbox.log.unlink()
    os.mkfifo(sandbox.log)


NO_GATE_INPUTS = {"gate_inputs_present": ABSENT}
INVALID = {"complexity": "", "complexity_invalid": "Low"}
FLOOR = {"health_at_decision": 0.29, "n": 5, "failure": 3}
REJECTED = {"reason": "rejection"}

# Each case is (rule, trigger, near miss). The last two are (events, options of evaluate_rule).
CASES = [
    (
        "legacy-marker",
        (build_after_baseline(3, build_legacy_decision), {}),
        (build_after_baseline(2, build_legacy_decision), {}),
    ),
    (
        "legacy-marker",
        (build_fan_out(5, build_legacy_decision), {}),
        (build_fan_out(4, build_legacy_decision), {}),
    ),
    (
        "legacy-marker",
        (build_after_baseline(3, **NO_GATE_INPUTS), {}),
        ([*build_event_series(30, start=-30, **NO_GATE_INPUTS), *HEALTHY_AGENTS], {}),
    ),
    (
        "legacy-marker",
        ([*HEALTHY_AGENTS, *build_event_series(3, start=60, session="new", **NO_GATE_INPUTS)], {}),
        (
            [
                build_decision(-60, session="old", **NO_GATE_INPUTS),
                *build_after_baseline(9, session="old", **NO_GATE_INPUTS),
            ],
            {},
        ),
    ),
    (
        "invalid-values",
        (build_after_baseline(3, **INVALID), {}),
        (build_after_baseline(2, **INVALID), {}),
    ),
    (
        "field-lost",
        (build_after_baseline(6, model=ABSENT), {}),
        (build_after_baseline(5, model=ABSENT), {}),
    ),
    (
        "field-lost",
        (build_after_baseline(6, complexity=""), {}),
        (build_event_series(90, complexity=""), {}),
    ),
    (
        "field-lost",
        (build_after_baseline(6, model=ABSENT), {}),
        (build_after_baseline(30, model=ABSENT, complexity="simple"), {}),
    ),
    (
        "fallback-spike",
        (build_after_baseline(17, **FALLBACK), {}),
        (build_after_baseline(16, **FALLBACK), {}),
    ),
    (
        "fallback-spike",
        (build_after_baseline(17, **FALLBACK), {}),
        (build_fan_out(40, **FALLBACK), {}),
    ),
    (
        "fallback-spike",
        (build_after_baseline(17, **FALLBACK), {}),
        (build_after_baseline(40, router="d", **FALLBACK), {}),
    ),
    ("never-finalized", (build_turns(50, 5), {"now": LATER}), (build_turns(50, 3), {"now": LATER})),
    ("never-finalized", (build_turns(50, 0), {"now": LATER}), (build_turns(50, 0), {})),
    (
        "outcomes-stopped",
        (build_turns(100, 1) + build_turns(40, 0, start=100), {"now": LATER}),
        (build_turns(100, 1) + build_turns(30, 0, start=100), {"now": LATER}),
    ),
    (
        "outcomes-stopped",
        (build_turns(1000, 11) + build_turns(300, 0, start=1000), {"now": LATER}),
        (build_turns(1000, 11) + build_turns(100, 0, start=1000), {"now": LATER}),
    ),
    (
        "orphan-outcomes",
        (build_after_baseline(5, build_outcome, key="x:"), {}),
        (build_after_baseline(4, build_outcome, key="x:"), {}),
    ),
    ("route-failing", (build_turns(3, 1, **REJECTED), {}), (build_turns(2, 1, **REJECTED), {})),
    (
        "demote-floor",
        (build_after_baseline(1, **FLOOR), {}),
        (build_after_baseline(1, **FLOOR | {"n": 4}), {}),
    ),
    (
        "malformed-lines",
        ([*HEALTHY_AGENTS, b"truncated\n"], {}),
        ([*HEALTHY_AGENTS, b'{"type":"deci'], {}),
    ),
    (
        "new-values",
        (build_after_baseline(1, model="haiku"), {}),
        (build_after_baseline(1, model="opus@max"), {}),
    ),
    ("new-values", (build_after_baseline(1, budget=3), {}), (build_event_series(90, budget=3), {})),
    ("log-unreadable", ([], {"prepare": replace_log_with_fifo}), ([], {})),
    (
        "log-lost-events",
        ([], prepare_log_loss(T0, T0)),
        ([], prepare_log_loss(T0 - DAY_SECONDS, T0)),
    ),
    (
        "log-lost-events",
        (HEALTHY_AGENTS, prepare_log_loss(T0, T0)),
        (HEALTHY_AGENTS, prepare_log_loss(T0, T0 + 480)),
    ),
    (
        "hooks-broken",
        ([], {"prepare": lambda sandbox: install_hooks(sandbox, matcher="Agent")}),
        ([], {"prepare": install_hooks}),
    ),
    (
        "stores-disagree",
        (HEALTHY_AGENTS, prepare_rows(*range(57))),
        (HEALTHY_AGENTS, prepare_rows(*range(58))),
    ),
    (
        "stores-disagree",
        (HEALTHY_AGENTS, prepare_rows(*range(63))),
        (HEALTHY_AGENTS, prepare_rows(*range(-50, 62))),
    ),
    (
        "model-mismatch",
        build_transcript_case(write_opus_dispatches, ["haiku", *["opus"] * 7, "haiku", "haiku"]),
        build_transcript_case(write_opus_dispatches, ["haiku", *["opus"] * 8, "haiku", "haiku"]),
    ),
    (
        "runaway",
        build_transcript_case(write_launches, 51),
        build_transcript_case(write_launches, 50),
    ),
    (
        "runaway",
        build_transcript_case(write_launches, 51),
        build_transcript_case(write_launches, 99, True),
    ),
    (
        "runaway",
        build_transcript_case(write_nested_launches, 3),
        build_transcript_case(write_nested_launches, 2),
    ),
    (
        "runaway",
        build_transcript_case(write_costly_dispatch, 260, 60),
        build_transcript_case(write_costly_dispatch, 260, 3600),
    ),
    (
        "provider-errors",
        build_transcript_case(fail_agents, 3, OVERLOADED),
        build_transcript_case(fail_agents, 2, OVERLOADED),
    ),
    (
        "provider-errors",
        build_transcript_case(fail_agents, 3, NO_CREDIT),
        build_transcript_case(fail_agents, 3, TOO_LONG),
    ),
    (
        "route-failing",
        build_transcript_case(fail_agents, 3, TOO_LONG),
        build_transcript_case(fail_agents, 3, OVERLOADED),
    ),
    (
        "transcript-format",
        build_transcript_case(
            write_after_upgrade,
            1,
            lambda session: session.write_tool_result(
                session.write_agent_call(), status="teleported"
            ),
        ),
        build_transcript_case(
            write_after_upgrade,
            1,
            lambda session: session.write_tool_result(
                session.write_agent_call(), status="teammate_spawned"
            ),
        ),
    ),
    (
        "dispatch-stalled",
        build_transcript_case(write_idle_subagent, [300] * 8),
        build_transcript_case(write_idle_subagent, [300] * 5),
    ),
    (
        "dispatch-stalled",
        build_transcript_case(write_idle_subagent, [300] * 8),
        build_transcript_case(write_idle_subagent, [60, 30_000, 60]),
    ),
    (
        "dispatch-stalled",
        build_transcript_case(write_idle_subagent, [300] * 8),
        build_transcript_case(write_idle_subagent, [300] * 8, True),
    ),
    *(
        (
            "transcript-format",
            build_transcript_case(write_after_upgrade, 3, shape),
            build_transcript_case(write_after_upgrade, 2, shape),
        )
        for shape in NEW_SHAPES
    ),
    (
        "recorder-silent",
        (HEALTHY_AGENTS, prepare_routed_calls(70, 71, 72)),
        (HEALTHY_AGENTS, prepare_routed_calls(58, 59, 70, 71)),
    ),
    (
        "recorder-silent",
        ([], prepare_routed_calls(1, 2, 3, has_hooks=True)),
        ([], prepare_routed_calls(1, 2, 3)),
    ),
    (
        "recorder-silent",
        ([], prepare_routed_calls(1, 2, 3, has_hooks=True)),
        ([], prepare_routed_calls(1, 2, 3, has_hooks=True) | {"now": T0 + 299}),
    ),
]


@pytest.mark.parametrize(("rule", "trigger", "near_miss"), CASES, ids=[case[0] for case in CASES])
def test_rule_fires_on_trigger_and_not_on_near_miss(rule, trigger, near_miss):
    assert [alert.state for alert in evaluate_rule(trigger[0], rule, **trigger[1])] == ["firing"]
    assert evaluate_rule(near_miss[0], rule, **near_miss[1]) == []


def test_cases_cover_every_rule():
    # `ledger-unwritable` needs a daemon, and is tested in tests/daemon/test_full_disk.py.
    # The rules on spend are tested in test_spend_rules.py.
    tested_elsewhere = {"ledger-unwritable", "model-changed", "budget-exceeded"}
    assert {case[0] for case in CASES} == RULES.keys() - tested_elsewhere
