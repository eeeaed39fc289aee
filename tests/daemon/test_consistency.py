"""After any change to the source files, the daemon's answers equal those from a new ledger."""

import gzip
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from examples.sandbox import wait_until
from tests.conftest import SandboxFixture
from tests.helpers.log_events import (
    DAY_SECONDS,
    HOUR,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
    encode_events,
)
from traces_client.api import Alerts, Check, Client, List, Stats, Why
from traces_core.config.settings import Caller
from traces_core.fileio.cursor import BLOCK_BYTES

EVENT_BUILDERS = [
    build_decision,
    build_decision,
    build_legacy_decision,
    build_outcome,
    build_outcome,
    build_report,
]
EVENT = st.tuples(
    st.sampled_from(EVENT_BUILDERS),
    st.sampled_from([0.01, 30, 7 * HOUR, -3]),
    st.sampled_from(["a:x", "b:"]),
    st.sampled_from(["s1", "s2", ""]),
)
EVENTS = st.lists(EVENT, min_size=1, max_size=6)
FRACTION = st.floats(0, 1)
QUERIES = [List(limit=0), Check(), Alerts(all=True), Stats(by="skill"), Why(name="a")]
INGEST_STEPS = [
    ("transaction", "IngestTransaction.store_chunk"),
    ("rebuild", "Rebuilder.rebuild_changed_groups"),
    ("rebuild", "write_metadata"),
]
KILLED_DURING_INGEST = """
import os
from traces_core.ingest import {0}
step = {0}.{1}
{0}.{1} = lambda *args, **options: (step(*args, **options), os.kill(os.getpid(), 9))
from traces_client.main import main; main()
"""


class FileFaultMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.sandbox = self.stack.enter_context(SandboxFixture.create_temporary())
        # The stored alert state depends on the timing of the daemon's scans, so it is excluded.
        stateless_env = {"XDG_STATE_HOME": str(self.sandbox.home / "no-state")}
        # Answers name this path, which would otherwise depend on the data directory.
        stateless_env["OPENCODE_DB"] = str(self.sandbox.home / "opencode.db")
        self.caller = Caller(str(self.sandbox.home), self.sandbox.env | stateless_env)
        self.client = self.stack.enter_context(Client(caller=self.caller))
        self.daemon = self.sandbox.start_daemon()
        self.elapsed_seconds = 0
        self.clock_offset_seconds = 0
        self.unwritten = b""

    def teardown(self):
        self.stack.close()

    def encode_next_events(self, events):
        built_events = []
        for build_event, delay_seconds, key, session in events:
            self.elapsed_seconds += delay_seconds
            built_events.append(build_event(self.elapsed_seconds, key, session))
        return encode_events(*built_events)

    def read_log(self):
        return self.sandbox.log.read_bytes() if self.sandbox.log.exists() else b""

    @rule(events=EVENTS, fraction=st.just(1) | FRACTION, is_torn=st.booleans())
    def append_events(self, events, fraction, is_torn):
        data = (b"" if is_torn else self.unwritten) + self.encode_next_events(events)
        split_offset = int(len(data) * fraction)
        self.sandbox.append_events(data[:split_offset])
        self.unwritten = data[split_offset:]

    @rule(data=st.sampled_from([b"\n", b"\0" * 99, b"junk\n", b"\xef\xbb\xbf", b"\r\n"]))
    def append_noise(self, data):
        self.sandbox.append_events(data)

    @rule(should_copy=st.booleans(), archive_count=st.integers(1, 3))
    def rotate_log(self, should_copy, archive_count):
        log = self.sandbox.log
        for number in range(archive_count - 1, 0, -1):
            with suppress(FileNotFoundError):
                os.replace(f"{log}.{number}", f"{log}.{number + 1}")
        if should_copy:
            Path(f"{log}.1").write_bytes(self.read_log())
            self.assert_answers_match()
            log.write_bytes(b"")
        elif log.exists():
            log.replace(f"{log}.1")

    @rule(name=st.sampled_from([".bak", "-20260101", ".9.gz"]), fraction=st.just(1) | FRACTION)
    def copy_log(self, name, fraction):
        data = self.read_log()[: int(len(self.read_log()) * fraction)]
        Path(f"{self.sandbox.log}{name}").write_bytes(gzip.compress(data) if "gz" in name else data)

    @rule(events=EVENTS, step=st.sampled_from(INGEST_STEPS))
    def kill_during_ingest(self, events, step):
        self.daemon.kill()
        self.daemon.wait()
        self.sandbox.append_events(b"\n", self.encode_next_events(events))
        process = self.sandbox.run_command(
            "-c", KILLED_DURING_INGEST.format(*step), "why", program=sys.executable
        )
        assert process.returncode == -signal.SIGKILL
        self.daemon = self.sandbox.start_daemon()

    @rule(events=EVENTS)
    def query_concurrently(self, events):
        def query_directly():
            with Client(daemon=False, caller=self.caller) as client:
                return client.ask(Why())

        with ThreadPoolExecutor() as executor:
            futures = []
            for event in events:
                self.sandbox.append_events(self.encode_next_events([event]))
                futures.append(executor.submit(query_directly))
        assert [future.exception() for future in futures] == [None] * len(events)

    @rule(fraction=FRACTION, new_events=st.lists(EVENT, max_size=9))
    def truncate_log(self, fraction, new_events):
        self.sandbox.log.touch()
        os.truncate(self.sandbox.log, int(len(self.read_log()) * fraction))
        self.sandbox.append_events(self.encode_next_events(new_events))

    @rule(events=EVENTS, should_keep_content=st.booleans(), should_delete_first=st.booleans())
    def replace_log(self, events, should_keep_content, should_delete_first):
        data = self.encode_next_events(events)
        if should_keep_content:
            data += self.read_log()
        if should_delete_first:  # the new file usually gets the old inode
            self.sandbox.log.unlink(missing_ok=True)
            self.sandbox.log.write_bytes(data)
        else:
            (self.sandbox.home / "new").write_bytes(data)
            (self.sandbox.home / "new").replace(self.sandbox.log)

    @rule(fraction=FRACTION, new_events=st.lists(EVENT, max_size=1))
    def edit_in_place(self, fraction, new_events):
        data = self.read_log()
        if (offset := data.find(b"a:x", int(len(data) * fraction))) >= 0:
            with self.sandbox.log.open("r+b") as file:
                os.pwrite(file.fileno(), b"c", offset)
            self.sandbox.append_events(self.encode_next_events(new_events))

    @rule(offset_seconds=st.sampled_from([0, HOUR, 2 * DAY_SECONDS, -DAY_SECONDS]))
    def move_clock(self, offset_seconds):
        self.clock_offset_seconds = offset_seconds

    @rule(signal_number=st.sampled_from([signal.SIGKILL, signal.SIGTERM]))
    def restart_daemon(self, signal_number):
        self.daemon.send_signal(signal_number)
        self.daemon.wait()
        self.daemon = self.sandbox.start_daemon()

    @invariant()
    def assert_answers_match(self):
        with TemporaryDirectory() as data_directory:
            fresh_caller = Caller(
                self.caller.cwd, self.caller.env | {"XDG_DATA_HOME": data_directory}
            )
            with Client(daemon=False, caller=fresh_caller) as fresh_client:
                for query in QUERIES:
                    query.now = T0 + self.elapsed_seconds + self.clock_offset_seconds
                    direct = msgspec.to_builtins(fresh_client.ask(query)) | {"served_by": "daemon"}
                    assert msgspec.to_builtins(self.client.ask(query)) == direct


def test_daemon_answers_match_fresh_read_after_any_fault_sequence():
    """`--hypothesis-profile long` runs fifty times as many."""
    example_count = settings().max_examples // 10
    machine_settings = settings(
        max_examples=example_count, stateful_step_count=30, phases=[Phase.generate]
    )
    run_state_machine_as_test(seed(20270102)(FileFaultMachine), settings=machine_settings)


@pytest.mark.parametrize("should_use_daemon", [True, False])
def test_early_edit_is_detected_in_log_that_also_grew(sandbox, should_use_daemon):
    """The edit is after the first block, and before the tail that the first scans verify."""
    filler = build_event_series(150, padding="x" * BLOCK_BYTES)
    sandbox.append_events(*filler[:2], build_decision(90, "before:"), *filler[2:])
    assert sandbox.query_json("list", "--agent", "before")["total"] == 1
    with sandbox.log.open("r+b") as file:
        file.seek(sandbox.log.read_bytes().index(b"before"))
        file.write(b"edited")
    sandbox.append_events(build_decision(DAY_SECONDS))
    if should_use_daemon:
        sandbox.write_config()
        sandbox.start_daemon()
    wait_until(lambda: sandbox.query_json("list", "--agent", "edited")["total"] == 1)


WRITER = """
import json, sys
path, name, count = sys.argv[1:]
for n in range(int(count)):
    event = {"type": "decision", "ts": 1780000000 + n, "session": f"{name}-{n // 20}",
             "request_snippet": f"{name} {n}", "agent": name, "skill": ""}
    with open(path, "ab", buffering=0) as log:
        log.write(json.dumps(event).encode() + b"\\n")
    if n % 1000 == 0:
        print(flush=True)
        sys.stdin.readline()
"""


@pytest.mark.soak
def test_concurrent_writes_are_stored_once_through_rotations_and_kills(sandbox):
    daemon, stop_event, totals = sandbox.start_daemon(), threading.Event(), []

    def query_until_done():
        with Client() as client:
            while not stop_event.is_set():
                answer = client.ask(Stats())
                totals.append(answer.total.dispatches if answer.total else 0)
                assert sum(group.dispatches for group in answer.groups) == totals[-1]

    query_thread = threading.Thread(target=query_until_done)
    query_thread.start()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    writers = [
        sandbox.spawn_process(sys.executable, "-c", WRITER, sandbox.log, name, 10_000, **pipes)
        for name in "abcd"
    ]
    try:
        for iteration in range(10):  # each iteration resumes the writers, so faults occur mid-write
            for writer in writers:
                writer.stdout.readline()
            for writer in writers:
                writer.stdin.write(b"\n")
            for number in range(iteration, 0, -1):
                os.rename(f"{sandbox.log}.{number}", f"{sandbox.log}.{number + 1}")
            wait_until(sandbox.log.exists)  # a writer creates it after the previous rotation
            sandbox.log.rename(f"{sandbox.log}.1")
            if iteration % 3 == 1:
                daemon.kill()
                daemon.wait()
                daemon = sandbox.start_daemon(wait=False)
        assert [writer.wait() for writer in writers] == [0] * 4
        assert query_thread.is_alive()
    finally:
        stop_event.set()
        query_thread.join()
    assert totals == sorted(totals)
    wait_until(lambda: sandbox.query_json("why")["served_by"] == "daemon")
    with Client() as client:
        pages = [
            client.ask(List(since=T0 + index, until=T0 + index + 2000, limit=0))
            for index in range(0, 10_000, 2000)
        ]
    assert {page.served_by for page in pages} == {"daemon"}
    snippets = sorted(dispatch.request_snippet for page in pages for dispatch in page.dispatches)
    assert snippets == sorted(f"{name} {index}" for name in "abcd" for index in range(10_000))
    assert sandbox.query_json("check")["malformed_lines"] == []


@pytest.mark.usefixtures("linux")
@pytest.mark.soak
def test_daemon_memory_and_descriptors_stay_constant_over_12_000_queries(sandbox):
    sandbox.append_events(*build_event_series(3))
    proc_directory = Path(f"/proc/{sandbox.start_daemon().pid}")

    def measure_memory_after_queries(connection_count):
        """Send 20 queries on each connection, and return the daemon's resident bytes."""
        for number in range(connection_count):
            names = [f"n{number}-0", *["go"] * 19]
            requests = [
                b'{"command":"why","args":{"name":"%s"}}\n' % name.encode() for name in names
            ]
            with sandbox.connect_socket() as peer, peer.makefile("rb") as replies:
                peer.sendall(b"".join(requests))
                assert all(b'"error":null' in replies.readline() for _ in requests)
        return int((proc_directory / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    baseline_bytes = measure_memory_after_queries(100)
    descriptor_count = len(os.listdir(proc_directory / "fd"))
    assert measure_memory_after_queries(500) - baseline_bytes < 1 << 20
    wait_until(lambda: len(os.listdir(proc_directory / "fd")) <= descriptor_count)


def test_daemon_detects_mid_file_edit_followed_by_append(sandbox):
    sandbox.write_config()
    sandbox.append_events(*build_event_series(15_000))
    daemon = sandbox.start_daemon()
    daemon.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    with sandbox.log.open("r+b") as file:
        file.seek(5000 * len(encode_events(build_decision())))
        file.write(b"#")
    sandbox.append_events(build_decision())
    daemon.send_signal(signal.SIGCONT)
    assert wait_until(lambda: sandbox.query_json("check")["malformed_lines"]) == [5001]
