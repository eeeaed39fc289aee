"""Which notifications each target receives, and when. Only the clock is simulated."""

import gzip
import json
from pathlib import Path

import pytest

from tests.helpers import learning_db as db
from tests.helpers.hooks import install_hooks
from tests.helpers.http_servers import serve_webhook
from tests.helpers.log_events import T0, build_event_series, build_legacy_decision, parse_json_lines
from traces_core.config.settings import Caller, Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.model.statistics import Histogram
from traces_core.query.context import DaemonMetrics
from traces_daemon.alert_monitor import AlertMonitor

REGRESSION = build_event_series(3, build_legacy_decision, start=20)
RECOVERY = build_event_series(10, start=23)


class AlertHarness:
    """Steps an AlertMonitor once per simulated second. A tick is 2 s, so the debounce is 4 s."""

    def __init__(self, sandbox):
        self.sandbox, self.elapsed_seconds = sandbox, 0
        self.inbox = sandbox.home / "inbox"
        self.inbox.touch()
        self.configure_channels()
        self.restart_monitor()

    def configure_channels(self, notify_config=None):
        command = f"command = {json.dumps(['tee', '-a', str(self.inbox)])}"
        self.sandbox.write_config(f"[notify]\ndesktop = false\n{notify_config or command}", tick=2)

    def restart_monitor(self):
        metrics, settings = (
            DaemonMetrics(Histogram.create_empty()),
            Settings(Caller.capture_process()),
        )
        self.workers, self.ledger = [], SyncedLedger(settings)
        self.monitor = AlertMonitor(
            settings, metrics, lambda: self.elapsed_seconds, self.workers.append
        )

    def advance_to(self, end_seconds):
        """Advance to `end_seconds`, and return each (time, rule, state) sent to the command."""
        notifications = []
        while self.elapsed_seconds < end_seconds:
            self.ledger.read_snapshot(
                Settings(Caller.capture_process()),
                T0 + 3600 + self.elapsed_seconds,
                self.monitor.evaluate_snapshot,
            )
            for worker in self.workers:
                worker.deliver_pending()
            self.monitor.save_state()
            for alert in parse_json_lines(self.inbox.read_bytes()):
                notifications.append((self.elapsed_seconds, alert["rule"], alert["state"]))
            self.inbox.write_bytes(b"")
            self.elapsed_seconds += 1
        return notifications


@pytest.fixture
def harness(sandbox):
    sandbox.append_events(*build_event_series(10))
    return AlertHarness(sandbox)


def test_event_alert_is_sent_immediately_and_not_repeated_after_restart(sandbox, harness):
    assert harness.advance_to(10) == []
    sandbox.append_events(*REGRESSION)
    assert harness.advance_to(20) == [(10, "legacy-marker", "firing")]
    harness.restart_monitor()
    assert harness.advance_to(30) == []
    sandbox.append_events(*RECOVERY)
    assert harness.advance_to(40) == [(30, "legacy-marker", "resolved")]


def test_state_alert_is_debounced_for_two_ticks(sandbox, harness):
    hook_script = install_hooks(sandbox) / "routing-decision-recorder.py"
    assert harness.advance_to(10) == []
    hook_script.unlink()
    assert harness.advance_to(13) == []
    hook_script.touch()
    assert harness.advance_to(20) == []
    hook_script.unlink()
    assert harness.advance_to(30) == [(24, "hooks-broken", "firing")]
    hook_script.touch()
    assert harness.advance_to(40) == [(34, "hooks-broken", "resolved")]


def test_log_lost_events_fires_only_if_log_stays_empty(sandbox, harness):
    full_log = sandbox.log.read_bytes()
    assert harness.advance_to(10) == []
    sandbox.log.write_bytes(b"")
    assert harness.advance_to(13) == []
    assert sandbox.query_json("alerts", "--now", T0 + 3613)["alerts"] == []
    sandbox.log.write_bytes(full_log)
    assert harness.advance_to(20) == []
    sandbox.log.write_bytes(b"")
    assert harness.advance_to(40) == [(28, "log-lost-events", "firing")]


def test_channel_receives_no_alert_below_min_severity(sandbox, harness):
    sandbox.append_events(*build_event_series(1, start=20, health_at_decision=0.1, n=9, failure=9))
    assert harness.advance_to(10) == []
    harness.configure_channels(
        sandbox.config.read_text().split("false")[1] + '\nmin_severity = "info"'
    )
    assert harness.advance_to(20) == [(10, "demote-floor", "firing")]


def test_rejected_notification_backs_off_without_blocking_others(sandbox, harness):
    attempts = []

    def choose_status(message):
        attempts.append((harness.elapsed_seconds, message["title"].split()[-1]))
        return 500 if "legacy" in message["title"] and harness.elapsed_seconds < 40 else 200

    with serve_webhook(choose_status) as received:
        harness.configure_channels(f'urls = ["json://127.0.0.1:{received.port}"]')
        harness.advance_to(10)
        sandbox.append_events(*REGRESSION)
        harness.advance_to(20)
        assert harness.monitor.failing_channels
        sandbox.append_events(b"torn\n")
        harness.advance_to(80)
    assert [seconds for seconds, rule in attempts if rule == "legacy-marker"] == [
        10,
        11,
        13,
        17,
        25,
        41,
    ]
    assert [seconds for seconds, rule in attempts if rule == "malformed-lines"] == [20]
    assert not harness.monitor.failing_channels


def test_url_targets_each_receive_changes_once_while_one_rejects(sandbox, harness):
    rejected_topics = {"b"}
    with serve_webhook(
        lambda message: 403 if message["topic"] in rejected_topics else 200
    ) as received:

        def collect_topics(end_seconds):
            harness.advance_to(end_seconds)
            topics = sorted(
                (message["topic"], message["title"].split()[1][:-1]) for message in received
            )
            received.clear()
            return topics

        harness.configure_channels(f'urls = ["ntfy://127.0.0.1:{received.port}/a/b?mode=private"]')
        sandbox.append_events(*REGRESSION)
        assert collect_topics(10) == [("a", "warning")]
        harness.restart_monitor()
        assert collect_topics(20) == []
        sandbox.append_events(*RECOVERY)
        assert collect_topics(30) == [("a", "resolved")]
        sandbox.append_events(*build_event_series(3, build_legacy_decision, start=33))
        assert collect_topics(32) == [("a", "warning")]
        rejected_topics = set()
        assert collect_topics(40) == [("b", "warning")]
        rejected_topics = {"b"}
        sandbox.append_events(*build_event_series(10, start=36))
        assert collect_topics(44) == [("a", "resolved")]
        rejected_topics = set()
        assert collect_topics(60) == [("b", "resolved")]


def test_comma_separated_urls_are_separate_channels(sandbox, harness):
    with serve_webhook() as accepting, serve_webhook(lambda message: 500) as rejecting:
        urls = ", ".join(f"json://127.0.0.1:{server.port}" for server in (rejecting, accepting))
        harness.configure_channels(f'urls = ["{urls}"]')
        sandbox.append_events(*REGRESSION)
        harness.advance_to(10)
    assert len(accepting) == 1


def rotate_log(sandbox, suffix=".1", compress=bytes):
    Path(f"{sandbox.log}{suffix}").write_bytes(compress(sandbox.log.read_bytes()))
    sandbox.log.unlink()


@pytest.mark.parametrize(
    "apply_fault",
    [
        rotate_log,
        lambda sandbox: rotate_log(sandbox, "-20260529.gz", gzip.compress),
        lambda sandbox: rotate_log(sandbox, ".1.gz", lambda data: gzip.compress(data)[:40]),
        lambda sandbox: rotate_log(sandbox, ".1.zst"),
    ],
)
def test_log_rotation_neither_fires_nor_resolves_alerts(sandbox, harness, apply_fault):
    sandbox.append_events(*REGRESSION)
    assert harness.advance_to(10) == [(0, "legacy-marker", "firing")]
    apply_fault(sandbox)
    assert harness.advance_to(30) == []
    assert sandbox.run_command("alerts").returncode == 3
    sandbox.append_events(*build_event_series(20, start=23))
    assert [notification[1:] for notification in harness.advance_to(50)] == [
        ("legacy-marker", "resolved")
    ]


def test_log_lost_events_fires_after_backup_restore_until_lines_return(sandbox, harness):
    backup = sandbox.log.read_bytes()
    sandbox.append_events(*build_event_series(10, start=10))
    full_log = sandbox.log.read_bytes()
    harness.advance_to(10)
    sandbox.log.write_bytes(backup)
    assert harness.advance_to(30) == [(18, "log-lost-events", "firing")]
    sandbox.append_events(*build_event_series(1, start=20))
    Path(f"{sandbox.log}.1").write_bytes(full_log)
    assert harness.advance_to(50) == [(34, "log-lost-events", "resolved")]
    assert sandbox.query_json("list")["total"] == 21


@pytest.mark.parametrize("apply_fault", [lambda path: path.write_bytes(b"x" * 9999), Path.unlink])
def test_unreadable_database_resolves_no_alert(sandbox, harness, apply_fault):
    db.execute_sql(sandbox.database, db.SCHEMA)
    assert harness.advance_to(10) == [(4, "stores-disagree", "firing")]
    apply_fault(sandbox.database)
    assert harness.advance_to(30) == []
    assert sandbox.run_command("alerts").returncode == 3


def test_first_import_notifies_only_of_new_alert_intervals(sandbox, harness):
    def write_model_mismatches(agent, at):
        session = sandbox.create_transcript(agent, at)
        for number in range(3):
            call = session.write_agent_call(agent, str(number), model="haiku")
            session.write_completion(call, agent=call, resolvedModel="claude-opus-5")

    write_model_mismatches("old", T0 - 86400)
    assert harness.advance_to(10) == []
    write_model_mismatches("new", T0 + 3600)
    assert harness.advance_to(20) == [(10, "model-mismatch", "firing")]
