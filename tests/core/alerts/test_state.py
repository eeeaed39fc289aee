import fcntl
import json
import re
from pathlib import Path

import pytest

from examples.sandbox import wait_until
from tests.helpers.log_events import HOUR, T0, build_event_series, build_legacy_decision
from traces_core.alerts.state import read_state
from traces_core.config.settings import Caller, Settings

# Format 1 as released. Every later release must read all of it.
VERSION_1 = {
    "version": 1,
    "mutes": {"legacy-marker": {"since": T0, "until": None, "episodes": {"legacy-marker": T0}}},
    "memory": {
        "announced": {
            "journal": {
                "hooks-broken": {
                    "rule": "hooks-broken",
                    "severity": "warning",
                    "summary": "what",
                    "cause": "why",
                    "advice": "fix",
                }
            }
        },
        "watermark": {"live_lines": 3, "decisions": 4, "newest": T0, "rotated_at": 5.0},
        "loss": {"at": T0, "before": 9, "after": 3, "newest": T0},
        "toolkit_seen": True,
    },
}


@pytest.fixture
def state_path(sandbox):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    sandbox.state.mkdir(parents=True)
    return sandbox.state / Settings(Caller.capture_process()).state_file


def is_muted(sandbox, *argv):
    return next(
        alert["muted"]
        for alert in sandbox.query_json("alerts", *argv)["alerts"]
        if alert["rule"] == "legacy-marker"
    )


def test_read_state_loads_every_field_of_format_1(sandbox, state_path):
    state_path.write_text(json.dumps(VERSION_1))
    state, read_error = read_state(str(state_path))
    daemon_state = state.memory
    assert read_error is None
    assert daemon_state.toolkit_seen is True
    assert daemon_state.loss.before == 9
    assert daemon_state.watermark.decisions == 4
    assert daemon_state.announced["journal"]["hooks-broken"].summary == "what"
    assert is_muted(sandbox)


def test_timed_mute_ends_on_expiry_or_unmute(sandbox, state_path):
    sandbox.run_command("alerts", "mute", "legacy-marker", "--for", "2h", "--now", T0)
    assert is_muted(sandbox, "--now", T0 + HOUR)
    assert sandbox.run_command("alerts", "--now", T0 + HOUR).returncode == 3
    assert not is_muted(sandbox, "--now", T0 + 3 * HOUR)
    sandbox.run_command("alerts", "unmute", "legacy-marker")
    assert not is_muted(sandbox, "--now", T0 + HOUR)
    assert state_path.stat().st_mode & 0o777 == 0o600


def test_mute_until_resolved_does_not_cover_next_alert(sandbox, state_path):
    sandbox.run_command("alerts", "mute", "Legacy_Marker")
    assert is_muted(sandbox)
    sandbox.append_events(
        *build_event_series(10, start=3), *build_event_series(3, build_legacy_decision, start=13)
    )
    assert not is_muted(sandbox)


def test_mute_rejects_unknown_rule_and_needs_duration_for_inactive_rule(sandbox, state_path):
    assert "legacy-marker" in sandbox.run_command("alerts", "mute", "nonsense").stderr
    assert "--for" in sandbox.run_command("alerts", "mute", "field-lost").stderr


def test_corrupt_state_file_is_quarantined_and_reported(sandbox, state_path):
    state_path.write_text("{truncated")
    assert "corrupt" in sandbox.query_json("alerts")["notes"][0]
    sandbox.start_daemon()
    sandbox.run_command("alerts", "mute", "legacy-marker")
    assert state_path.with_suffix(".json.damaged").read_text() == "{truncated"
    assert sandbox.list_log_entries("state_damaged")
    assert "was renamed to" in sandbox.run_command("doctor").stdout
    assert is_muted(sandbox)


def test_mute_does_not_modify_newer_state_file(sandbox, state_path):
    state_path.write_text('{"version": 2}')
    assert "newer" in sandbox.run_command("alerts", "mute", "legacy-marker").stderr
    assert state_path.read_text() == '{"version": 2}'


@pytest.mark.usefixtures("linux")
def test_mute_waits_for_state_file_lock(sandbox, state_path):
    with open(f"{state_path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        mute_process = sandbox.spawn_process(
            "traces-client", "alerts", "mute", "field-lost", "--for", "1d"
        )
        blocked_lock_pattern = re.compile(f"-> FLOCK +ADVISORY +WRITE +{mute_process.pid} ")
        wait_until(
            lambda: (
                blocked_lock_pattern.search(Path("/proc/locks").read_text())
                or mute_process.poll() == 0
            )
        )
        state_path.write_text(json.dumps(VERSION_1))
    assert mute_process.wait() == 0
    assert json.loads(state_path.read_text())["mutes"].keys() == {"legacy-marker", "field-lost"}
