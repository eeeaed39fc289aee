"""Daemon start-up, shutdown and upgrade."""

import os
import signal
import subprocess

import pytest

import traces_core
from examples.sandbox import wait_until
from tests.conftest import MOVABLE_CLOCK
from tests.helpers.log_events import (
    build_decision,
    build_event_series,
    build_legacy_decision,
    encode_events,
)
from tests.helpers.packages import copy_package


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_daemon_stops_cleanly_with_clients_connected(sandbox, signal_number):
    daemon = sandbox.start_daemon()
    with sandbox.connect_socket(), sandbox.connect_socket() as subscriber:
        subscriber.sendall(b'{"command":"watch"}\n')
        daemon.send_signal(signal_number)
        assert daemon.wait(30) == 0
    assert not sandbox.socket.exists()
    assert sandbox.list_log_entries("stopped")


def test_daemon_stops_during_initial_load(sandbox):
    sandbox.log.write_bytes(encode_events(build_decision()) * 400_000)
    daemon = sandbox.start_daemon(wait=False)
    wait_until(lambda: sandbox.list_log_entries("started"))
    daemon.terminate()
    assert daemon.wait(30) == 0
    assert not sandbox.list_log_entries("ready")


def test_concurrent_starts_over_stale_socket_leave_one_daemon(sandbox):
    killed = sandbox.start_daemon()
    killed.kill()
    killed.wait()
    assert sandbox.socket.exists()
    daemons = [sandbox.start_daemon(wait=False) for _ in range(3)]
    wait_until(lambda: [daemon.poll() for daemon in daemons].count(1) == 2)
    (survivor,) = (daemon for daemon in daemons if daemon.poll() is None)
    assert wait_until(lambda: sandbox.query_json("status")["daemon"])["pid"] == survivor.pid
    assert sandbox.daemon_log.read_text().count("already running") == 2


def test_daemon_recreates_deleted_socket(sandbox):
    sandbox.write_config()
    daemon = sandbox.start_daemon()
    sandbox.socket.parent.rename(sandbox.home / "swept")
    assert wait_until(lambda: sandbox.query_json("status")["daemon"])["pid"] == daemon.pid


def test_daemon_reports_unusable_socket_path(sandbox):
    user_file = sandbox.home / "notes.txt"
    user_file.write_text("mine")
    for path, expected_text in (
        (sandbox.home / ("x" * 120), "bytes long"),
        (user_file, "not a socket that you own"),
    ):
        env = {"TRACES_SOCKET": str(path)}
        process = sandbox.run_command(program="traces-daemon", env=env)
        assert process.returncode == 1
        assert expected_text in process.stderr
        assert "TRACES_SOCKET" in process.stderr
        assert sandbox.query_json("why", env=env)["served_by"] == "direct"
    assert user_file.read_text() == "mine"


CRON_ENV = dict.fromkeys(("XDG_RUNTIME_DIR", "XDG_STATE_HOME"), "")


@pytest.mark.parametrize(("daemon_env", "client_env"), [({}, CRON_ENV), (CRON_ENV, {})])
def test_daemon_is_discovered_and_unique_across_environments(sandbox, daemon_env, client_env):
    daemon = sandbox.start_daemon(env=daemon_env, wait=False)
    wait_until(lambda: sandbox.list_log_entries("ready"))
    assert sandbox.query_json("status", env=client_env)["daemon"]["pid"] == daemon.pid
    assert "route_traces_daemon_up 1" in sandbox.run_command("metrics", env=client_env).stdout
    for env in (client_env, {"TRACES_SOCKET": str(sandbox.home / "another.sock")}):
        assert "already running" in sandbox.run_command(program="traces-daemon", env=env).stderr


def test_daemon_survives_removal_of_runtime_directory(sandbox):
    sandbox.write_config()
    daemon = sandbox.start_daemon()
    (sandbox.home / "run").rename(sandbox.home / "gone")
    assert wait_until(lambda: sandbox.query_json("status")["daemon"])["pid"] == daemon.pid


def test_relative_xdg_path_is_ignored(sandbox):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    sandbox.run_command("alerts", "mute", "legacy-marker", env={"XDG_STATE_HOME": "~/.state"})
    assert [path.parent for path in sandbox.home.rglob("alerts-*.json")] == [
        sandbox.home / ".local/state/route-traces"
    ]


@pytest.mark.parametrize("stderr_state", ["closed", "broken pipe", "full"])
@pytest.mark.usefixtures("linux")
def test_daemon_runs_without_writable_stderr(sandbox, stderr_state):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    redirect = {"closed": "2>&-", "broken pipe": "", "full": "2>/dev/full"}[stderr_state]
    reader, writer = os.pipe()
    os.close(reader)
    daemon = sandbox.start_daemon("sh", "-c", f"exec traces-daemon {redirect}", stderr=writer)
    os.close(writer)
    assert sandbox.query_json("why")["served_by"] == "daemon"
    daemon.terminate()
    assert daemon.wait(30) == 0


def test_daemon_restarts_as_new_version_after_upgrade(sandbox):
    site = sandbox.home / "site"
    copy_package(traces_core, site)
    sandbox.env["PYTHONPATH"] = str(site)
    sandbox.write_config()
    sandbox.append_events(build_decision())
    daemon = sandbox.start_daemon()
    (site / "new.py").write_text('__version__ = "99.0"\n')
    (site / "new.py").replace(site / "traces_core/__init__.py")
    assert sandbox.query_json("why")["dispatch"]["line"] == 1
    wait_until(lambda: sandbox.list_log_entries("started", version="99.0"))
    wait_until(lambda: sandbox.query_json("why")["served_by"] == "daemon")
    assert sandbox.query_json("status")["daemon"]["pid"] == daemon.pid


def test_invalid_config_is_logged_once_and_last_valid_config_is_kept(sandbox):
    sandbox.write_config()
    sandbox.start_daemon()
    sandbox.write_config("nonsense = 1")
    wait_until(lambda: sandbox.list_log_entries("config_ignored"))
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    wait_until(lambda: sandbox.list_log_entries("alert", rule="legacy-marker"))
    assert len(sandbox.list_log_entries("config_ignored")) == 1


def test_daemon_recomputes_staleness_after_clock_jumps(sandbox):
    sandbox.write_config()
    sandbox.append_events(build_decision(origin=sandbox.home.stat().st_mtime))
    sandbox.start_daemon_with(MOVABLE_CLOCK)
    sandbox.move_clock(2 * 86400)
    wait_until(lambda: sandbox.list_log_entries("decisions_stale"))
    sandbox.move_clock(-30 * 86400)
    answer = sandbox.query_json("why")
    assert (answer["served_by"], answer["dispatch"]["state"]) == ("daemon", "pending")
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    wait_until(lambda: sandbox.list_log_entries("alert", rule="legacy-marker"))


def test_help_and_version_need_no_daemon(sandbox):
    for program in ("traces-client", "traces-daemon"):
        version = subprocess.check_output([program, "--version"], text=True)
        assert version == f"{program} {traces_core.__version__}\n"
        assert sandbox.run_command("--help", program=program).stdout.startswith(f"usage: {program}")
