"""The daemon's socket: request handling, the client's fallback, and isolation between clients."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from benchmarks import synthetic
from examples.sandbox import wait_until
from tests.helpers.log_events import (
    T0,
    build_decision,
    build_event_series,
    build_outcome,
    encode_events,
)
from traces_client.api import Client, Why
from traces_core.protocol import transport
from traces_core.query.context import MAX_DAEMON_ITEMS
from traces_daemon.server import MAX_CLIENTS


def read_response(peer):
    with peer.makefile("rb") as replies:
        return json.loads(replies.readline())


def send_request(peer, request):
    """Send `request`, which is raw bytes or a JSON object, and return the decoded response."""
    peer.sendall(request if isinstance(request, bytes) else json.dumps(request).encode() + b"\n")
    return read_response(peer)


@contextmanager
def keep_reader_blocked(fifo_path):
    """Wait until a process opens `fifo_path` to read. On exit, delete the FIFO and send EOF."""

    def try_open_writer():
        with suppress(OSError):  # ENXIO until there is a reader
            return os.open(fifo_path, os.O_WRONLY | os.O_NONBLOCK)

    descriptor = wait_until(try_open_writer)
    try:
        yield
    finally:
        fifo_path.unlink()
        os.close(descriptor)


QUERIES = ["why", "why reviewer", "why nobody", "timeline", "list --limit 0", "pending", "stale"]
QUERIES += ["failures", "check", "stats --by day", "compare 30d", "report", "alerts --all", "runs"]


@pytest.mark.parametrize("source", ["synthetic", "capture"])
def test_daemon_and_direct_answers_are_equal(sandbox, request, source):
    now = T0
    if source == "capture":
        now = (request.getfixturevalue("capture") / "now.txt").read_text().strip()
    else:
        sandbox.append_events(
            *synthetic.generate_events(1000, end=T0), b"torn\n", build_outcome(key="orphan:")
        )
    sandbox.start_daemon(env={"TZ": "America/New_York", "COLUMNS": "30"})
    env = {"TZ": "Asia/Kolkata", "COLUMNS": "90"}
    for query in QUERIES:
        argv = [*query.split(), "--now", now]
        served = sandbox.query_json(*argv, env=env)
        direct = sandbox.query_json(*argv, "--no-daemon", env=env)
        assert (served.pop("served_by"), direct.pop("served_by")) == ("daemon", "direct")
        assert served == direct
        served = sandbox.run_command(*argv, env=env)
        direct = sandbox.run_command(*argv, "--no-daemon", env=env)
        assert (served.returncode, served.stdout) == (direct.returncode, direct.stdout)


def test_answer_includes_every_line_written_before_request(sandbox):
    sandbox.write_config(tick=3600)
    sandbox.start_daemon()
    with sandbox.connect_socket() as peer:
        for line in range(1, 200):
            sandbox.append_events(build_decision(line))
            assert send_request(peer, {"command": "why"})["answer"]["dispatch"]["line"] == line


def test_client_falls_back_when_daemon_declines_or_is_dead(sandbox):
    sandbox.append_events(build_decision())
    other_directory = sandbox.home / "other"
    other_directory.mkdir()
    (other_directory / sandbox.log.name).write_bytes(encode_events(build_decision(key="other:")))
    daemon = sandbox.start_daemon()

    def query_why(*argv, **env):
        answer = sandbox.query_json("why", *argv, env=env)
        return answer["served_by"], answer["dispatch"]["key"]

    assert query_why() == ("daemon", "go:review")
    assert (
        query_why(CLAUDE_LEARNING_DIR=str(other_directory))
        == query_why("--learning-dir", "other")
        == ("direct", "other:")
    )
    assert (
        "another directory"
        in sandbox.run_command("status", "--learning-dir", other_directory).stdout
    )
    assert query_why(TZ="XYZ-9:30") == ("direct", "go:review")
    daemon.kill()
    daemon.wait()
    assert query_why() == ("direct", "go:review")
    assert sandbox.query_json("status")["daemon"] is None


@pytest.mark.parametrize("reply", [b"", b"0 99\ncut short", b"\xff\xfe", b'{"protocol":2}\n'])
def test_client_falls_back_on_incomplete_response(sandbox, reply):
    sandbox.append_events(build_decision())
    sandbox.socket.parent.mkdir()
    with socket.create_server(str(sandbox.socket), family=socket.AF_UNIX) as server:

        def send_reply():
            with server.accept()[0] as peer:
                peer.recv(1 << 16)
                peer.sendall(reply)

        threading.Thread(target=send_reply, daemon=True).start()
        assert sandbox.query_json("why")["served_by"] == "direct"


@pytest.mark.parametrize(
    ("bad_request", "code", "expected_text"),
    [
        (b"\xff garbage\n", "bad_request", "Send one line"),
        (b"[" * 60_000 + b"\n", "bad_request", "at most 64 objects"),
        (b" " * 10 + b"x" * transport.MAX_REQUEST_BYTES, "bad_request", "64 KiB"),
        ({"command": "nonsense"}, "bad_request", "one of: why"),
        ({"command": "list", "args": {"limit": -1}}, "bad_request", "`limit`"),
        ({"command": "list", "args": {"since": "soon"}}, "bad_request", "not a time"),
        ({"command": "why", "args": {"learning_dir": "/a\0"}}, "bad_request", "NUL"),
        ({"command": "why", "protocol": 2}, "bad_request", "protocol 1"),
        ({"command": "why", "version": "0.0.0"}, "declined", "version"),
        ({"command": "why", "args": {"run": "/dev/zero"}}, "declined", "own process"),
        ({"command": "alerts mute", "args": {"rule": "x"}}, "declined", "own process"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_request_is_rejected_without_affecting_other_clients(
    sandbox, bad_request, code, expected_text
):
    sandbox.start_daemon()
    with sandbox.connect_socket() as peer, sandbox.connect_socket() as other_peer:
        error = send_request(peer, bad_request)["error"]
        assert (error["code"], expected_text in error["message"]) == (code, True)
        assert send_request(other_peer, {"command": "status"})["answer"]["daemon"]["ready"]


# Blocks `stats` inside its snapshot until the FIFO `stats.fifo` reaches EOF.
BLOCK_STATS = """
from pathlib import Path
from traces_core.commands.stats import Stats
build_answer = Stats.build_answer
def build_answer_after_eof(query, context):
    assert context.has_snapshot
    Path("stats.fifo").read_bytes()
    return build_answer(query, context)
Stats.build_answer = build_answer_after_eof
"""


def test_why_is_served_during_blocked_query_and_stalled_clients(sandbox):
    sandbox.append_events(*build_event_series(MAX_DAEMON_ITEMS))
    fifo_path = sandbox.home / "stats.fifo"
    os.mkfifo(fifo_path)
    sandbox.start_daemon_with(BLOCK_STATS)
    with (
        sandbox.connect_socket() as partial_peer,
        sandbox.connect_socket() as stalled_subscriber,
        sandbox.connect_socket() as bulk_peer,
        sandbox.connect_socket() as blocked_peer,
    ):
        partial_peer.sendall(b'{"command":"wh')
        stalled_subscriber.sendall(b'{"command":"watch","args":{"since":1000}}\n')
        bulk_peer.sendall(b'{"command":"list","args":{"limit":0}}\n')
        blocked_peer.sendall(b'{"command":"stats"}\n')
        barrier = threading.Barrier(200)

        def query_latest_line(_):
            with sandbox.connect_socket() as peer:
                barrier.wait()
                return send_request(peer, {"command": "why"})["answer"]["dispatch"]["line"]

        with keep_reader_blocked(fifo_path), ThreadPoolExecutor(200) as pool:
            assert set(pool.map(query_latest_line, range(200))) == {MAX_DAEMON_ITEMS}
        assert read_response(blocked_peer)["answer"]["total"]["dispatches"] == MAX_DAEMON_ITEMS
        assert send_request(partial_peer, b'y"}\n')["exit"] == 0


BLOCK_WHY_UNTIL_STATUS = """
import os
from traces_core.commands.why import Why
from traces_core.commands.status import Status
build_why, build_status = Why.build_answer, Status.build_answer
read_end, write_end = os.pipe()
Why.build_answer = lambda *arguments: os.read(read_end, 1) and build_why(*arguments)
def release_why(*arguments):
    if os.path.exists("release-enabled"):
        os.write(write_end, b".")
    return build_status(*arguments)
Status.build_answer = release_why
"""


def test_client_waits_for_slow_daemon_but_not_for_stopped_daemon(sandbox, monkeypatch):
    """The daemon blocks each `why` until the client's liveness probe sends `status`."""
    sandbox.append_events(build_decision())
    daemon = sandbox.start_daemon_with(BLOCK_WHY_UNTIL_STATUS)
    (sandbox.home / "release-enabled").touch()
    assert sandbox.query_json("why")["served_by"] == "daemon"
    daemon.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    monkeypatch.setattr(transport, "PROBE_INTERVAL_SECONDS", 0.05)
    assert Client().ask(Why()).served_by == "direct"


def test_stalled_subscriber_is_disconnected(sandbox):
    sandbox.append_events(*build_event_series(5000))
    sandbox.start_daemon_with("from traces_daemon import server; server.SEND_TIMEOUT_SECONDS = 0.2")
    with sandbox.connect_socket() as stalled_subscriber:
        stalled_subscriber.sendall(b'{"command":"watch","args":{"since":1000}}\n')

        def is_disconnected():
            try:
                stalled_subscriber.send(b"")
            except BrokenPipeError:
                return True

        wait_until(is_disconnected)
    assert sandbox.query_json("why")["served_by"] == "daemon"


@pytest.mark.usefixtures("linux")
def test_client_over_connection_limit_is_rejected_and_falls_back(sandbox):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    with ExitStack() as stack:
        for _ in range(MAX_CLIENTS):
            stack.enter_context(sandbox.connect_socket())
        with sandbox.connect_socket() as extra_peer, extra_peer.makefile("rb") as replies:
            assert b"clients already" in replies.readline()
        assert sandbox.query_json("why")["dispatch"]["line"] == 1
    wait_until(lambda: sandbox.query_json("why")["served_by"] == "daemon")


def test_bulk_query_falls_back_to_client(sandbox):
    sandbox.append_events(*build_event_series(MAX_DAEMON_ITEMS + 1))
    sandbox.start_daemon()
    answer = sandbox.query_json("list", "--limit", "0")
    assert (answer["served_by"], len(answer["dispatches"])) == ("direct", MAX_DAEMON_ITEMS + 1)


# While the FIFO `load.fifo` exists, blocks each open of the log until the FIFO reaches EOF.
BLOCK_LOAD = """
import os, sys
from pathlib import Path
def block_log_open(event, arguments):
    is_log_open = event == "open" and str(arguments[0]).endswith("route-events.jsonl")
    if is_log_open and os.path.exists("load.fifo"):
        Path("load.fifo").read_bytes()
sys.addaudithook(block_log_open)
"""


def test_initial_load_allows_status_and_declines_other_queries(sandbox):
    sandbox.log.write_bytes(encode_events(build_decision(), build_outcome(9)) * 2000)
    fifo_path = sandbox.home / "load.fifo"
    os.mkfifo(fifo_path)
    sandbox.start_daemon_with(BLOCK_LOAD, wait=False)
    with keep_reader_blocked(fifo_path), sandbox.connect_socket() as peer:
        assert send_request(peer, {"command": "status"})["answer"]["daemon"]["ready"] is False
        assert send_request(peer, {"command": "check"})["error"]["code"] == "declined"
    with sandbox.connect_socket() as peer:
        while (reply := send_request(peer, {"command": "check"}))["error"]:
            assert reply["error"]["code"] == "declined"
    assert reply["answer"]["decisions"] == 2000


def test_socket_is_accessible_only_to_owner(sandbox):
    sandbox.start_daemon(umask=0)
    assert sandbox.socket.stat().st_mode & 0o777 == 0o600
    assert sandbox.socket.parent.stat().st_mode & 0o777 == 0o700
