"""Transcripts as files: copied, cut, damaged, many, and arriving in any order."""

import random
import shutil
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.sandbox import wait_until
from tests.conftest import SandboxFixture
from tests.helpers.log_events import T0, build_decision, build_outcome
from traces_client.api import Client, List
from traces_core.config.settings import Caller
from traces_core.ingest.scanner import SMALL_ROOT_FILE_COUNT


def test_copied_call_counts_once_and_can_end_in_copy(sandbox):
    session = sandbox.create_transcript("s2")
    session.write_launch(session.write_agent_call())
    session.create_subagent("a1").write_assistant("Hi.", tokens=(5, 0, 0, 0))
    assert sandbox.list_dispatches()[0].result == "unknown"
    session.copy_session("s1").write_task_notification(status="failed")
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.session, dispatch.result, dispatch.transcript.also_in) == (
        "s2",
        "failed",
        ["s1"],
    )
    assert dispatch.execution.tokens.input == 5


def write_random_sessions(sandbox, rng):
    sessions = [sandbox.create_transcript()]
    for n in range(14):
        session, agent = rng.choice(sessions), f"a{n}"
        session.write_user(f"prompt {n} é")
        session.write_agent_listing(*rng.sample("abcd", 2))
        marked = rng.random() < 0.5
        call = session.write_agent_call(
            stated_reason=f"said {n}",
            prompt=f"[do-route] agent=go\n{n % 9}" if marked else str(n % 9),
        )
        session.write_record("progress", parentToolUseID=call, data={"type": "agent_progress"})
        inner = session.create_subagent(agent)
        for output in (1, 50):
            inner.write_tool_call(
                "Edit", {"file_path": f"/{n}"}, id=f"m{n}", tokens=(9, output, 0, 0)
            )
        inner.write_tool_result(inner.write_agent_call("nested"), error=rng.random() < 0.5)
        if marked:
            at, task = session.at + 1 - T0, {"request_snippet": "Review the export"}
            sandbox.append_events(
                build_decision(at, "go:", session.session, **task),
                build_outcome(at + 9, "go:", session.session),
            )
        rng.choice([session.write_completion, session.write_launch])(call, agent=agent)
        if rng.random() < 0.3:
            sessions.append(session := session.copy_session(f"fork{n}"))
        session.write_task_notification(
            agent, rng.choice(["completed", "failed"]), via=rng.sample(["queue", "user"], 1)
        )


@settings(max_examples=settings().max_examples // 5)
@given(st.integers())
def test_dispatches_are_independent_of_write_order_and_boundaries(seed):
    rng = random.Random(seed)
    with (
        SandboxFixture.create_temporary() as sandbox,
        Client(daemon=False, caller=Caller(str(sandbox.home), sandbox.env)) as client,
    ):
        write_random_sessions(sandbox, rng)
        expected = sandbox.list_dispatches(now=T0)
        assert len(expected) == 28
        unwritten = {path: path.read_bytes() for path in sorted(sandbox.home.rglob("*.jsonl"))}
        for path in unwritten:
            path.unlink()
        shutil.rmtree(sandbox.data)
        while unwritten:
            data = unwritten.pop(path := rng.choice(list(unwritten)))
            cut = rng.choice([len(data), rng.randrange(len(data)), data.index(b"\n")])
            with path.open("ab") as file:
                file.write(data[:cut])
            unwritten |= {path: data[cut:]} if data[cut:] else {}
            client.ask(List(limit=1))
        assert client.ask(List(limit=0, now=T0)).dispatches[::-1] == expected


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data[:-1],
        lambda data: data + b'\n\n{"type":"novel","message":7,"data":"x"}\n',
        lambda data: data.replace(b"Do it.", b"\\ud83d \xff"),
    ],
)
def test_encoding_variant_gives_same_dispatches(sandbox, transform):
    session = sandbox.create_transcript()
    session.write_user("Please.")
    session.write_completion(session.write_agent_call())
    clean = sandbox.list_dispatches()
    session.path.write_bytes(transform(session.path.read_bytes()))
    assert (sandbox.list_dispatches(), sandbox.run_command("check").returncode) == (clean, 0)


def test_rewritten_file_updates_its_dispatch(sandbox):
    session = sandbox.create_transcript()
    call = session.write_agent_call()
    start = session.path.read_bytes()
    session.write_completion(call, "API Error: 500")
    assert sandbox.list_dispatches()[0].result == "failed"
    session.path.write_bytes(start)
    session.write_completion(call, "A longer and a happier ending.")
    assert sandbox.list_dispatches()[0].result == "clean"
    session.path.write_bytes(session.path.read_bytes().replace(b"reviewer", b"REVIEWED"))
    assert sandbox.list_dispatches()[0].agent == "REVIEWED"


def test_invalid_line_or_file_is_isolated_and_reported(sandbox):
    session = sandbox.create_transcript()
    session.write_user("x" * (33 << 20))
    session.write_tool_call("Agent", {"subagent_type": ["odd"], "description": 7, "model": None})
    (foreign_path := session.path.with_name("alien.jsonl")).write_text("a,b\n1,2\n")
    assert [each.agent for each in sandbox.list_dispatches()] == ["general-purpose"]
    process = sandbox.run_command("check")
    assert (process.returncode, f"{session.path}:1: skipped line" in process.stdout) == (1, True)
    assert "Skipped 1 line of its transcript" in sandbox.run_command("why").stdout
    assert list(sandbox.query_json("check")["unread"]) == [str(foreign_path)]


NO_WATCHES = """
from watchdog.observers.api import BaseObserver
def refuse(*_, **__): raise OSError(28, "inotify watch limit reached")
BaseObserver.schedule = refuse
"""
NO_FULL_LISTINGS = (
    "from traces_core.ingest import scanner; scanner.MIN_SCAN_INTERVAL_SECONDS = 9999"
)


def write_many_transcripts(sandbox):
    for number in range(SMALL_ROOT_FILE_COUNT + 1):
        sandbox.create_transcript(f"old{number}").write_agent_call("old")


def test_caller_session_is_current_among_many_files(sandbox):
    write_many_transcripts(sandbox)
    sandbox.write_config(tick=3600)
    sandbox.start_daemon_with(NO_WATCHES)
    session, own = sandbox.create_transcript("mine"), {"CLAUDE_CODE_SESSION_ID": "mine"}
    call = session.write_agent_call()
    assert sandbox.query_json("why", env=own)["dispatch"]["id"] == call
    session.create_subagent("a1").write_assistant("Hi.", tokens=(5, 0, 0, 0))
    assert sandbox.query_json("why", env=own)["dispatch"]["execution"]["tokens"]["input"] == 5


@pytest.mark.parametrize("patch_script", [NO_WATCHES, NO_FULL_LISTINGS], ids=["timer", "events"])
def test_file_events_or_timer_alone_detect_changes_among_many_files(sandbox, patch_script):
    write_many_transcripts(sandbox)
    sandbox.write_config()
    sandbox.start_daemon_with(patch_script)
    changes = sandbox.start_watch()
    session = sandbox.create_transcript("new", time.time(), cwd="/proj/new")
    session.write_launch(call := session.write_agent_call())
    wait_until(lambda: [c for c in changes("dispatch") if c["dispatch"]["id"] == call])
    session.write_task_notification(status="failed")
    assert wait_until(lambda: changes("ended"))[0]["dispatch"]["result"] == "failed"
    shutil.rmtree(session.path.parent)
    wait_until(lambda: sandbox.query_json("why")["dispatch"]["transcript"]["file"] is None)
    assert len(changes("ended")) == 1


def test_doctor_passes_with_only_claude_code_and_does_not_ask_for_the_toolkit(sandbox):
    for _ in range(2):
        process = sandbox.run_command("doctor")
        checks = process.stdout.partition("Paths")[0]
        assert (process.returncode, "toolkit" in checks, "hooks" in checks) == (0, False, False)
        sandbox.create_transcript().write_agent_call()


@pytest.mark.parametrize("worker_behavior", ["live", "die", "be refused"])
def test_worker_failure_does_not_change_result(sandbox, monkeypatch, worker_behavior):
    for number in range(5):
        session = sandbox.create_transcript(f"s{number}")
        call = session.write_agent_call(stated_reason="Now.")
        session.create_subagent("a1").write_assistant("Done.", tokens=(1, 2, 3, 4))
        session.write_completion(call)
    expected = sandbox.list_dispatches()
    shutil.rmtree(sandbox.data)
    # The shell must end too: while it holds the output pipe, the reader sees no end of file.
    cut = "| { head -c 300; kill $$; }" if worker_behavior == "die" else ""
    worker = sandbox.create_script("worker", f'echo >> ~/started; {sys.executable} "$@" {cut}')
    monkeypatch.setattr(
        "sys.executable", "/nowhere" if worker_behavior == "be refused" else str(worker)
    )
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("traces_core.ingest.transaction.BYTES_PER_WORKER", 1)
    if worker_behavior == "live":  # so that only they can have read it
        monkeypatch.setattr("traces_core.sources.claude_code.reader.TranscriptParser", None)
    assert (len(expected), sandbox.list_dispatches()) == (5, expected)
    assert (sandbox.home / "started").exists() == (worker_behavior != "be refused")
