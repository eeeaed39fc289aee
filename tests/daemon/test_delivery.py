import json
import os
import socket
import threading

import pytest

from examples.sandbox import wait_until
from tests.helpers.http_servers import serve_webhook
from tests.helpers.log_events import build_event_series, build_legacy_decision, parse_json_lines

REGRESSION = build_event_series(3, build_legacy_decision, start=20)
RECOVERY = build_event_series(10, start=23)


@pytest.fixture
def inbox(sandbox):
    """Configure a command channel, and return a function that lists its (rule, state) pairs."""
    path = sandbox.home / "in sandbox; $(no shell)"
    path.touch()
    sandbox.notify = (
        f"[notify]\ndesktop = false\ncommand = {json.dumps(['tee', '-a', str(path)])}\n"
    )
    sandbox.write_config(sandbox.notify)
    return lambda: [
        (alert["rule"], alert["state"]) for alert in parse_json_lines(path.read_bytes())
    ]


def stop_daemon(daemon):
    daemon.terminate()
    daemon.wait(30)


def test_webhook_receives_each_notification_once_across_outage_and_restarts(sandbox):
    server_available = threading.Event()
    with serve_webhook(lambda message: 200 if server_available.is_set() else 503) as received:
        sandbox.write_config(
            f'[notify]\ndesktop = false\nurls = ["json://127.0.0.1:{received.port}/SECRET"]'
        )
        daemon = sandbox.start_daemon()
        sandbox.append_events(*REGRESSION)
        wait_until(lambda: sandbox.list_log_entries("delivery_failed"))
        assert sandbox.query_json("status")["daemon"]["failing_channels"]
        stop_daemon(daemon)
        server_available.set()
        daemon = sandbox.start_daemon()
        wait_until(lambda: received)
        stop_daemon(daemon)
        sandbox.start_daemon()
        sandbox.append_events(*RECOVERY)  # a duplicate would arrive before this notification
        wait_until(lambda: len(received) > 1)
        titles = [message["title"] for message in received]
    assert titles == ["route-traces warning: legacy-marker", "route-traces resolved: legacy-marker"]
    for expected_text in ("health=", "line 1", "3 of 3", "Cause:", "Fix:"):
        assert expected_text in received[0]["message"]
    assert len(sandbox.list_log_entries("alert", state="firing")) == 1
    written_files = [sandbox.daemon_log, *sandbox.state.glob("*.json")]
    outputs = [
        sandbox.run_command(*argv).stdout
        for argv in (["doctor"], ["status"], ["alerts", "test"], ["metrics"])
    ]
    assert not any(
        "SECRET" in text for text in [*outputs, *(path.read_text() for path in written_files)]
    )


def test_first_start_on_old_log_notifies_only_of_firing_alerts(sandbox, inbox):
    sandbox.append_events(
        *REGRESSION, *RECOVERY, *build_event_series(3, start=40, complexity_invalid="Low")
    )
    sandbox.start_daemon()
    assert wait_until(inbox) == [("invalid-values", "firing")]
    assert [alert["rule"] for alert in wait_until(lambda: sandbox.list_log_entries("alert"))] == [
        "invalid-values"
    ]


def test_hanging_channel_delays_neither_queries_nor_other_channels(sandbox, inbox):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        sandbox.write_config(
            f'{sandbox.notify}urls = ["json://127.0.0.1:{unresponsive_server.getsockname()[1]}?rto=600"]'
        )
        sandbox.start_daemon()
        sandbox.append_events(*REGRESSION)
        with unresponsive_server.accept()[0]:
            assert sandbox.query_json("why")["served_by"] == "daemon"
            wait_until(lambda: ("legacy-marker", "firing") in inbox())
            sandbox.append_events(*RECOVERY)
            wait_until(lambda: ("legacy-marker", "resolved") in inbox())


def test_muted_rule_is_delivered_only_after_unmute(sandbox, inbox):
    sandbox.run_command("alerts", "mute", "legacy-marker", "--for", "1d")
    sandbox.append_events(*REGRESSION, b"torn\n")
    sandbox.start_daemon()
    assert wait_until(inbox) == [("malformed-lines", "firing")]
    sandbox.run_command("alerts", "unmute", "legacy-marker")
    wait_until(lambda: ("legacy-marker", "firing") in inbox())


def test_mute_without_duration_ends_when_alert_resolves(sandbox, inbox):
    sandbox.append_events(*REGRESSION)
    sandbox.run_command("alerts", "mute", "legacy-marker")
    sandbox.start_daemon()
    sandbox.append_events(*RECOVERY)
    (state_path,) = sandbox.state.glob("*.json")
    wait_until(lambda: json.loads(state_path.read_text())["mutes"] == {})
    assert inbox() == []


@pytest.mark.usefixtures("linux")
def test_full_disk_neither_stops_nor_duplicates_notifications(sandbox, inbox):
    sandbox.state.mkdir(parents=True)
    sandbox.append_events(*REGRESSION)
    name = sandbox.query_json("doctor")["paths"]["state"]
    (temporary_path := sandbox.state / f"{name}.new").symlink_to("/dev/full")
    sandbox.start_daemon()
    assert (
        "No space left"
        in wait_until(lambda: sandbox.list_log_entries("state_not_saved"))[0]["detail"]
    )
    wait_until(inbox)
    sandbox.append_events(*RECOVERY)
    wait_until(lambda: len(inbox()) > 1)
    assert inbox() == [("legacy-marker", "firing"), ("legacy-marker", "resolved")]
    temporary_path.unlink()
    wait_until((sandbox.state / name).exists)


@pytest.mark.usefixtures("linux")
@pytest.mark.parametrize("desktop", ["DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "the bus's socket"])
def test_desktop_channel_is_enabled_by_default_and_escapes_markup(sandbox, desktop):
    sandbox.create_script("notify-send", 'printf "%s\\n" "$@" >> "$HOME/shown"')
    sandbox.write_config('[notify]\nmin_severity = "info"')
    sandbox.append_events(
        *build_event_series(1, key="<b>:x", health_at_decision=0.1, n=9, failure=9)
    )
    if not desktop.isupper():
        (sandbox.home / "run/bus").touch()
    sandbox.start_daemon(env={desktop: "none"} if desktop.isupper() else {})
    wait_until(
        lambda: (sandbox.home / "shown").exists() and "Fix:" in (sandbox.home / "shown").read_text()
    )
    assert "&lt;b&gt;:x meets the demote floor" in (sandbox.home / "shown").read_text()


def test_slow_webhook_receives_notification_once_across_shutdown(sandbox):
    request_received, stopping = threading.Event(), threading.Event()

    def choose_status(message):
        request_received.set()
        return 200 if stopping.wait(60) else 500

    with serve_webhook(choose_status) as received:
        sandbox.write_config(
            f'[notify]\ndesktop = false\nurls = ["json://127.0.0.1:{received.port}"]'
        )
        sandbox.append_events(*REGRESSION)
        # If the daemon used Apprise's default timeout, every response would now time out.
        daemon = sandbox.start_daemon_with(
            "import apprise; apprise.URLBase.socket_read_timeout = 1e-6"
        )
        wait_until(request_received.is_set)
        daemon.terminate()
        wait_until(lambda: sandbox.list_log_entries("stopping"))
        stopping.set()
        assert daemon.wait(60) == 0
        sandbox.start_daemon()
        sandbox.append_events(*RECOVERY)
        wait_until(lambda: "resolved" in received[-1]["title"])
    assert (len(received), sandbox.list_log_entries("delivery_failed")) == (2, [])


def test_hanging_notifier_is_killed_with_its_children(sandbox):
    fifo_path = sandbox.home / "held"
    os.mkfifo(fifo_path)
    read_descriptor = os.open(fifo_path, os.O_RDONLY | os.O_NONBLOCK)
    notifier = sandbox.create_script("hang", 'exec > "$HOME/held"; sleep 600 & wait')
    sandbox.write_config(f'[notify]\ndesktop = false\ncommand = ["{notifier}"]')
    sandbox.start_daemon_with(
        "from traces_core.alerts import channels; channels.PROGRAM_TIMEOUT_SECONDS = 0.5"
    )
    assert "did not finish" in sandbox.run_command("alerts", "test").stdout
    with open(read_descriptor, "rb", buffering=0) as pipe:
        wait_until(lambda: pipe.read() == b"")  # EOF means that every writer has exited


def test_alerts_test_and_doctor_use_daemon_environment(sandbox):
    sandbox.create_script("page-me", "true")
    sandbox.write_config('[notify]\ndesktop = false\ncommand = ["page-me"]')
    direct_answer = sandbox.query_json("alerts", "test")
    assert (
        [*direct_answer["channels"].values()],
        "from this shell" in direct_answer["notes"][0],
    ) == (
        [None],
        True,
    )
    sandbox.start_daemon(env={"PATH": sandbox.env["PATH"].partition(":")[2]})
    assert "page-me cannot be run" in sandbox.run_command("alerts", "test").stdout
    assert "page-me is not installed" in sandbox.run_command("doctor").stdout
    other_env = {"XDG_CONFIG_HOME": str(sandbox.home / "other")}
    assert "reads its alert settings" in sandbox.run_command("doctor", env=other_env).stdout


def test_alerts_test_tries_each_channel(sandbox, inbox):
    assert (sandbox.run_command("alerts", "test").returncode, inbox()) == (0, [("test", "firing")])
    sandbox.write_config('[notify]\ndesktop = false\nurls = ["SECRET"]\ncommand = ["false"]')
    process = sandbox.run_command("alerts", "test")
    assert process.returncode == 1
    assert ("does not accept" in process.stdout, "exited with 1" in process.stdout) == (True, True)
    assert "SECRET" not in process.stdout + process.stderr
