"""A query starts a daemon that only serves queries, exits by itself and yields to any other."""

import json
import os
import pty
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from examples.sandbox import wait_until
from tests.helpers.http_servers import find_free_port, serve_collector
from tests.helpers.log_events import (
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    parse_json_lines,
)
from traces_client.api import Client, List
from traces_core.commands.status import probe_daemon
from traces_core.config.on_demand_lock import OnDemandLock

ENABLED = {"TRACES_AUTOSTART": "1"}
DEFAULT = {"TRACES_AUTOSTART": ""}


@pytest.fixture(autouse=True)
def decision(sandbox):
    sandbox.append_events(build_decision())


def is_running(sandbox):
    return OnDemandLock(sandbox.env).is_daemon_running()


def wait_until_ready(sandbox):
    def get_ready_daemon():
        daemon = probe_daemon([str(sandbox.socket)], [])
        return daemon if daemon and daemon.ready else None

    return wait_until(get_ready_daemon, 30)


def start_on_demand(sandbox, **env):
    assert sandbox.query_json("list", env=ENABLED | env)["served_by"] == "direct"
    return wait_until_ready(sandbox)


def run_on_terminal(sandbox, *argv, env=DEFAULT):
    master_fd, slave_fd = pty.openpty()
    process = sandbox.spawn_process(
        "traces-client", *argv, env=env, stdout=subprocess.PIPE, stderr=slave_fd
    )
    output = process.communicate(timeout=30)[0]  # it blocks if the daemon inherits the pipe
    os.close(slave_fd)
    os.close(master_fd)
    return output


def write_startup_code(sandbox, code):
    """Return an environment in which the spawned daemon first runs the Python source `code`."""
    text = f"import os, sys\nif '--on-demand' in sys.orig_argv:\n    {code}\n"
    (sandbox.home / "sitecustomize.py").write_text(text)
    return {"PYTHONPATH": str(sandbox.home)}


def test_terminal_query_starts_daemon_and_stop_ends_it(sandbox):
    assert json.loads(run_on_terminal(sandbox, "why", "--json"))["served_by"] == "direct"
    assert wait_until_ready(sandbox).kind == "on-demand"
    assert sandbox.query_json("why")["served_by"] == "daemon"
    assert "sends no alert" in sandbox.run_command("status").stdout
    checks = sandbox.query_json("doctor")["checks"]
    assert [check["verdict"] for check in checks if check["topic"] == "daemon"] == ["note"]
    assert "has stopped" in sandbox.run_command("stop", program="traces-daemon").stdout
    assert not is_running(sandbox) and not sandbox.socket.exists()
    process = sandbox.run_command("stop", program="traces-daemon")
    assert (process.returncode, process.stdout) == (0, "No daemon is running.\n")


@pytest.mark.parametrize(
    "command_line",
    [
        *("why --no-daemon", "why --learning-dir other", "list --profile all", "status", "doctor"),
        *("forget --session s1", "hook session-start", "list --since never", "why --unknown"),
    ],
)
def test_excluded_command_starts_no_daemon(sandbox, command_line):
    run_on_terminal(sandbox, *command_line.split(), env=ENABLED)
    assert not is_running(sandbox)


@pytest.mark.parametrize(
    ("command", "config", "env", "expected"),
    [
        ("why", "", DEFAULT, False),
        ("statusline", "", DEFAULT, True),
        ("statusline", "", DEFAULT | {"CI": "true"}, False),
        ("statusline", "autostart = false", DEFAULT, False),
        ("why", "autostart = true", DEFAULT, True),
        ("why", "autostart = true", {"TRACES_AUTOSTART": "0"}, False),
        ("why", "autostart = false", ENABLED, True),
        ("why", "", ENABLED | {"XDG_DATA_HOME": os.devnull}, False),
    ],
)
def test_variable_overrides_setting_and_default(sandbox, command, config, env, expected):
    sandbox.write_config(config)
    sandbox.run_command(command, env=env)
    assert is_running(sandbox) == expected


def test_api_starts_daemon_only_if_explicitly_enabled(sandbox, monkeypatch):
    for value in ("", "1"):
        monkeypatch.setenv("TRACES_AUTOSTART", value)
        with Client() as client:
            client.ask(List())
        assert is_running(sandbox) == bool(value)


def test_installed_service_prevents_start(sandbox):
    unit_path = sandbox.home / ".config/systemd/user/route-traces.service"
    unit_path.parent.mkdir(parents=True)
    unit_path.touch()
    sandbox.run_command("why", env=ENABLED)
    assert not is_running(sandbox)


def test_daemon_is_detached_and_has_no_secret(sandbox, linux):
    pid = start_on_demand(sandbox, API_KEY="secret", CLAUDE_CODE_SESSION_ID="secret").pid
    assert os.getsid(pid) == pid
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    assert b"secret" not in Path(f"/proc/{pid}/environ").read_bytes()
    log_path = sandbox.state / "on-demand.log"
    streams = [os.readlink(f"/proc/{pid}/fd/{number}") for number in range(3)]
    assert streams == [os.devnull, os.devnull, str(log_path)]
    assert log_path.stat().st_mode & 0o777 == 0o600
    os.truncate(log_path, 2 << 20)
    wait_until(lambda: log_path.stat().st_size < 1 << 20)


def test_concurrent_clients_spawn_once_and_again_after_sigkill(sandbox):
    spawn_log = sandbox.home / "spawns"
    env = write_startup_code(sandbox, f"open({str(spawn_log)!r}, 'a').write('x')")
    clients = [
        sandbox.spawn_process("traces-client", "why", env=ENABLED | env, stdout=subprocess.DEVNULL)
        for _ in range(8)
    ]
    assert [client.wait() for client in clients] == [0] * 8
    pid = wait_until_ready(sandbox).pid
    assert spawn_log.read_text() == "x"
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(sandbox))
    assert start_on_demand(sandbox).pid != pid


def test_failed_start_is_retried_only_after_backoff(sandbox):
    sandbox.run_command("why", env=ENABLED | write_startup_code(sandbox, "os._exit(1)"))
    wait_until(lambda: not is_running(sandbox))
    sandbox.run_command("why", env=ENABLED)
    assert not is_running(sandbox)
    os.utime(OnDemandLock(sandbox.env).path, (T0, T0))
    start_on_demand(sandbox)


def test_daemon_exits_when_idle_but_not_during_watch(sandbox):
    # SIGUSR1 shortens the timeout, so that it cannot expire before the watch has started.
    code = (
        "import signal; from traces_daemon import activity; "
        "signal.signal(signal.SIGUSR1, lambda *_: setattr(activity, 'IDLE_TIMEOUT_SECONDS', 0.1))"
    )
    pid = start_on_demand(sandbox, **write_startup_code(sandbox, code)).pid
    with sandbox.connect_socket() as peer, peer.makefile("rb") as responses:
        peer.sendall(b'{"command":"watch"}\n')
        assert b"heartbeat" in responses.readline()
        os.kill(pid, signal.SIGUSR1)
        assert all(b"heartbeat" in responses.readline() for _ in range(4))
    wait_until(lambda: not is_running(sandbox), 30)
    assert "idle timeout" in (sandbox.state / "on-demand.log").read_text()


@pytest.mark.parametrize("name", ["socket", "data", "home"])
def test_daemon_exits_after_deletion_and_recreates_nothing(sandbox, name):
    start_on_demand(sandbox)
    path = getattr(sandbox, name)
    with sandbox.connect_socket() as peer, TemporaryDirectory(dir=sandbox.home.parent) as directory:
        peer.sendall(b'{"command":"status"}\n')
        assert peer.recv(1)  # The daemon has accepted the connection, so only its exit closes it.
        path.rename(f"{directory}/deleted")  # `rmtree` fails if the daemon changes a file meanwhile
        with suppress(ConnectionError):  # The daemon can exit before it reads the request.
            peer.sendall(b'{"command":"list"}\n')
            while peer.recv(1 << 16):  # until the process exits
                pass
    assert not path.exists()


def test_foreground_daemon_replaces_it_and_delivers_what_it_did_not(sandbox):
    inbox, port, now = sandbox.home / "inbox", find_free_port(), time.time()
    with serve_collector() as requests:
        sandbox.write_config(
            f'[metrics]\nport = {port}\n[otlp]\nendpoint = "http://127.0.0.1:{requests.port}"\n'
            f'[notify]\ndesktop = false\ncommand = ["tee", "-a", "{inbox}"]'
        )
        start_on_demand(sandbox)
        list_changes = sandbox.start_watch()
        sandbox.append_events(
            build_decision(-60, session="s2", origin=now),
            build_outcome(-50, session="s2", origin=now),
            *build_event_series(3, build_legacy_decision, start=-20, origin=now),
        )
        wait_until(lambda: list_changes("alert"))
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)) != 0
        assert not (requests or inbox.exists() or list(sandbox.state.glob("alerts-*")))
        sandbox.start_daemon()
        assert not is_running(sandbox)
        wait_until(lambda: requests and inbox.exists() and inbox.read_bytes())
    assert parse_json_lines(inbox.read_bytes())[0]["rule"] == "legacy-marker"
    process = sandbox.run_command("stop", program="traces-daemon")
    assert process.returncode == 1 and "Ctrl-C" in process.stderr
    assert sandbox.query_json("status")["daemon"]["kind"] == "foreground"


def test_install_stops_it(sandbox, linux):
    start_on_demand(sandbox)
    sandbox.create_script("systemctl", '[ "$2" != enable ] || touch "$HOME/enabled"')
    installer = sandbox.spawn_process("traces-daemon", "install", stdout=subprocess.DEVNULL)
    wait_until((sandbox.home / "enabled").exists)
    assert not is_running(sandbox)
    sandbox.start_daemon()
    assert installer.wait(30) == 0


def test_caller_with_another_learning_directory_stops_it(sandbox):
    start_on_demand(sandbox)
    env = ENABLED | {"CLAUDE_LEARNING_DIR": str(sandbox.home / "other")}
    assert sandbox.query_json("list", env=env)["dispatches"] == []
    assert not is_running(sandbox)


def test_caller_with_another_profile_shortens_idle_timeout(sandbox):
    code = "from traces_daemon import activity; activity.CONTENDED_IDLE_TIMEOUT_SECONDS = 0"
    start_on_demand(sandbox, **write_startup_code(sandbox, code))
    sandbox.run_command("list", env={"CLAUDE_CONFIG_DIR": str(sandbox.home / "other")})
    wait_until(lambda: not is_running(sandbox), 30)


@pytest.mark.parametrize("env", [ENABLED, DEFAULT])
def test_first_query_is_a_preview_only_if_a_daemon_completes_the_import(sandbox, env):
    sandbox.log.unlink()
    for number in range(20):
        session = sandbox.create_transcript(f"s{number}", T0 + number * 200_000)
        session.write_user("x" * (1 << 20))
        session.write_completion(session.write_agent_call(f"agent-{number}"), agent=f"a{number}")
    answer = sandbox.query_json("why", env=env)
    assert answer["dispatch"]["agent"] == "agent-19"
    assert any("being imported" in note for note in answer["notes"]) == (env == ENABLED)
    assert len(sandbox.query_json("list", "--limit", "0")["dispatches"]) == 20


def test_statusline_with_large_backlog_starts_daemon(sandbox):
    sandbox.append_events(*build_event_series(6, padding="x" * 900_000))
    assert sandbox.query_json("statusline", env=DEFAULT)["outdated"]
    wait_until_ready(sandbox)
    assert not sandbox.query_json("statusline")["outdated"]


def test_status_reports_starting_daemon_and_session_directory(sandbox):
    sandbox.create_transcript().write_assistant("Hello.")
    descriptor = OnDemandLock(sandbox.env).acquire_for_spawn("configuration")
    output = sandbox.run_command("status").stdout
    os.close(descriptor)
    assert output.startswith("The daemon is starting\n")
    assert f"Sessions  {sandbox.projects}\n" in output
