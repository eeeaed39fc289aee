"""The alerts `model-changed` and `budget-exceeded`."""

import time
from datetime import datetime, timedelta

import pytest

from examples.sandbox import wait_until
from examples.transcript import OPUS
from tests.helpers.exports import export_to_file, import_files
from tests.helpers.log_events import DAY_SECONDS, T0
from tests.helpers.spend import HAIKU, write_dispatch, write_model_runs, write_output_cost
from tests.helpers.time_zones import get_midday_zone

NOON = datetime.fromisoformat("2026-09-03T12:00+09:00")


def list_states(sandbox, rule, now, *flags):
    alerts = sandbox.query_json("alerts", "--now", now, *flags)["alerts"]
    return [alert["state"] for alert in alerts if alert["rule"] == rule]


@pytest.mark.parametrize("pause_seconds", [0, 5 * 3600, 3 * DAY_SECONDS])
def test_model_changed_fires_at_third_run_for_one_day(sandbox, pause_seconds):
    session = sandbox.create_transcript()
    write_model_runs(session, [HAIKU, OPUS, OPUS])
    session.at += pause_seconds
    assert list_states(sandbox, "model-changed", session.at, "--all") == []
    write_model_runs(session, [OPUS])
    for delay_seconds in (0, DAY_SECONDS - 60):
        assert list_states(sandbox, "model-changed", session.at + delay_seconds) == ["firing"]
    assert list_states(sandbox, "model-changed", session.at + DAY_SECONDS, "--all") == ["resolved"]


def test_model_changed_resolves_when_agent_moves_back(sandbox):
    write_model_runs(sandbox.create_transcript(), [HAIKU, *[OPUS] * 3, *[HAIKU] * 3])
    assert list_states(sandbox, "model-changed", T0 + 600, "--all") == ["resolved"]


def test_daemon_announces_model_change_and_budget(sandbox):
    sandbox.env["TZ"] = get_midday_zone()
    sandbox.write_config("[thresholds]\ndaily_budget_usd = 10")
    session = sandbox.create_transcript(at=time.time() - 3 * DAY_SECONDS)
    write_model_runs(session, [HAIKU])
    sandbox.start_daemon()
    session.at = time.time()
    write_model_runs(session, [OPUS] * 3)
    session.at = time.time() - 1
    write_output_cost(session, 11)
    for rule in ("model-changed", "budget-exceeded"):
        wait_until(lambda rule=rule: rule in sandbox.daemon_log.read_text())


def test_budget_counts_main_thread_and_agents_in_local_day(sandbox):
    sandbox.env["TZ"] = "Asia/Tokyo"
    noon, next_midnight = NOON.timestamp(), (NOON + timedelta(hours=12)).timestamp()
    write_output_cost(sandbox.create_transcript("yesterday", noon - 12 * 3600 - 60), 9)
    session = sandbox.create_transcript(at=noon - 11 * 3600)
    write_output_cost(session, 9)
    write_dispatch(session, "reviewer", OPUS)
    sandbox.write_config("[thresholds]\ndaily_budget_usd = 10")
    assert list_states(sandbox, "budget-exceeded", noon, "--all") == []
    write_output_cost(session, 0.01)
    assert list_states(sandbox, "budget-exceeded", next_midnight - 1) == ["firing"]
    assert list_states(sandbox, "budget-exceeded", next_midnight) == []
    assert list_states(sandbox, "budget-exceeded", next_midnight, "--all") == ["resolved"]
    sandbox.write_config()
    assert list_states(sandbox, "budget-exceeded", noon, "--all") == []


def test_imported_dispatches_fire_neither_alert(sandbox, remote_sandbox):
    write_model_runs(remote_sandbox.create_transcript(), [HAIKU, *[OPUS] * 3])
    import_files(sandbox, export_to_file(remote_sandbox))
    sandbox.write_config("[thresholds]\ndaily_budget_usd = 1")
    assert sandbox.query_json("cost")["total"]["cost_usd"] > 1
    assert sandbox.query_json("alerts", "--all", "--now", T0 + 600)["alerts"] == []
