"""Alerts and `watch` follow file changes without a query that would trigger a sync."""

import shutil
import time
from pathlib import Path

import pytest

from examples.sandbox import wait_until
from tests.conftest import MOVABLE_CLOCK
from tests.helpers.log_events import (
    DAY_SECONDS,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
    encode_events,
)
from tests.helpers.runs import write_run
from traces_client.api import Client


def replace_directory(sandbox):
    shutil.rmtree(sandbox.learning)
    sandbox.learning.mkdir()


def rename_directory(sandbox):
    sandbox.learning.rename(sandbox.home / "moved")
    sandbox.learning.mkdir()


def replace_directory_with_symlink(sandbox):
    (sandbox.home / "real").mkdir()
    shutil.rmtree(sandbox.learning)
    sandbox.learning.symlink_to("real")


def replace_log_with_symlink(sandbox):
    (sandbox.home / "real").mkdir()
    (sandbox.home / "real/other-name").touch()
    (sandbox.learning / "link").symlink_to("../real/other-name")
    (sandbox.learning / "link").replace(sandbox.log)


def simulate_editor_save(sandbox):
    data = sandbox.log.read_bytes()
    sandbox.log.rename(f"{sandbox.log}~")
    sandbox.log.write_bytes(data)


FILE_FAULTS = [
    lambda sandbox: sandbox.log.rename(f"{sandbox.log}.1"),
    lambda sandbox: sandbox.log.write_bytes(b""),
    lambda sandbox: sandbox.log.unlink(),
    simulate_editor_save,
    replace_directory,
    rename_directory,
    replace_directory_with_symlink,
    replace_log_with_symlink,
]


@pytest.mark.parametrize("apply_fault", FILE_FAULTS)
def test_watch_resumes_without_duplicates_after_log_replacement(sandbox, apply_fault):
    sandbox.write_config()
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    list_changes = sandbox.start_watch()
    apply_fault(sandbox)
    sandbox.append_events(*build_event_series(3, build_legacy_decision, start=1))
    wait_until(lambda: sandbox.list_log_entries("alert", rule="legacy-marker"))
    wait_until(
        lambda: any(change["alert"]["rule"] == "legacy-marker" for change in list_changes("alert"))
    )
    expected = [event["ts"] for event in build_event_series(4)]
    # An alert can precede the dispatches that caused it.
    wait_until(lambda: list_changes("dispatch")[-1]["dispatch"]["ts"] == expected[-1])
    assert [change["dispatch"]["ts"] for change in list_changes("dispatch")] == expected


def test_file_events_detect_log_in_directory_created_later(sandbox):
    sandbox.write_config(tick=3600)
    sandbox.learning = sandbox.home / "not/yet/there"
    sandbox.log = sandbox.learning / sandbox.log.name
    sandbox.start_daemon(env={"CLAUDE_LEARNING_DIR": str(sandbox.learning)})
    assert not (sandbox.home / "not").exists()
    sandbox.learning.mkdir(parents=True)
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    wait_until(lambda: sandbox.list_log_entries("alert", rule="legacy-marker"))


DISABLE_FILE_EVENTS = """
from watchdog.observers.api import BaseObserver
def fail_schedule(*_, **__): raise OSError(24, "inotify instance limit reached")
BaseObserver.schedule = fail_schedule
"""


def test_daemon_polls_without_file_events_and_status_reports_it(sandbox):
    sandbox.write_config()
    sandbox.start_daemon_with(DISABLE_FILE_EVENTS)
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    wait_until(lambda: sandbox.list_log_entries("alert", rule="legacy-marker"))
    assert len(sandbox.list_log_entries("file_events_unavailable")) == 1
    assert sandbox.query_json("status")["daemon"]["watching"] == "timer only"


@pytest.mark.parametrize("should_use_daemon", [True, False])
def test_watch_reports_every_change_type(sandbox, should_use_daemon):
    sandbox.write_config()
    now = time.time()
    sandbox.append_events(build_decision(-9, origin=now), build_decision(-8, origin=now))
    if should_use_daemon:
        sandbox.start_daemon()
    list_changes = sandbox.start_watch()
    sandbox.append_events(build_outcome(origin=now))
    assert wait_until(lambda: list_changes("outcome"))[0]["dispatch"]["line"] == 2
    sandbox.append_events(build_outcome(0.01, origin=now), build_report(1, origin=now))
    assert wait_until(lambda: list_changes("revised"))[0]["dispatch"]["line"] == 1
    assert wait_until(lambda: list_changes("report"))[0]["outcome"]["line"] == 5
    write_run(sandbox)
    assert wait_until(lambda: list_changes("run"))[0]["run"]["id"] == "run-1"


def test_decision_becomes_stale_without_file_change(sandbox):
    sandbox.write_config()
    sandbox.append_events(build_decision(), build_decision(origin=time.time()))
    sandbox.start_daemon_with(MOVABLE_CLOCK)
    list_changes = sandbox.start_watch()
    sandbox.move_clock(DAY_SECONDS + 60)
    assert wait_until(lambda: sandbox.list_log_entries("decisions_stale"))[0]["lines"] == [2]
    assert wait_until(lambda: list_changes("stale"))[0]["dispatch"]["state"] == "never_finalized"


def test_watch_falls_back_to_files_when_daemon_dies(sandbox):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    daemon = sandbox.start_daemon()
    list_changes = sandbox.start_watch()
    wait_until(
        lambda: any(change["alert"]["rule"] == "legacy-marker" for change in list_changes("alert"))
    )
    daemon.kill()
    sandbox.append_events(*build_event_series(10, start=3))
    wait_until(lambda: list_changes("alert")[-1]["alert"]["state"] == "resolved")
    wait_until(lambda: list_changes("dispatch")[-1]["dispatch"]["line"] == 13)
    assert [change["dispatch"]["line"] for change in list_changes("dispatch")] == list(range(1, 14))
    assert [change["alert"]["state"] for change in list_changes("alert")] == ["firing", "resolved"]


def test_watch_resumes_by_sequence_regardless_of_timestamps(sandbox):
    sandbox.append_events(build_decision(origin=time.time()))
    with Client(daemon=False) as client:
        last_sequence = next(client.watch()).sequence
        sandbox.append_events(
            build_decision(9000 * DAY_SECONDS, "future:"), build_decision(0, "past:")
        )
        changes = (change for change in client.watch(after=last_sequence) if change.dispatch)
        first, second = next(changes), next(changes)
        assert (first.dispatch.key, second.dispatch.key) == ("future:", "past:")
        resumed = client.watch(after=first.sequence)
        assert next(change for change in resumed if change.dispatch).dispatch.key == "past:"


def test_watch_omits_restored_history(sandbox):
    sandbox.append_events(build_decision(origin=time.time()))
    with Client(daemon=False) as client:
        changes = client.watch()
        next(changes)
        Path(f"{sandbox.log}.1").write_bytes(encode_events(*build_event_series(3, key="old:")))
        sandbox.append_events(build_decision(1, "new:", origin=time.time()))
        assert (
            next(change for change in changes if change.type == "dispatch").dispatch.key == "new:"
        )


def test_watch_does_not_repeat_recent_lines_after_log_rewrite(sandbox):
    first, second, third = build_event_series(3, origin=time.time() - 600)
    sandbox.append_events(first)
    with Client(daemon=False) as client:
        changes = client.watch()
        next(changes)
        timestamps = (change.dispatch.ts for change in changes if change.type == "dispatch")
        sandbox.append_events(second)
        assert next(timestamps) == second["ts"]
        sandbox.log.write_bytes(encode_events(second, third))
        assert next(timestamps) == third["ts"]


def test_watch_survives_daemon_exit_on_empty_log(sandbox):
    daemon = sandbox.start_daemon()
    with Client() as client:
        changes = client.watch()
        next(changes)
        daemon.terminate()
        daemon.wait()
        sandbox.append_events(build_decision(origin=time.time()))
        assert next(change for change in changes if change.dispatch).dispatch.line == 1
