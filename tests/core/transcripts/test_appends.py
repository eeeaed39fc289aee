"""An appended request updates the ledger in place, with the same result as a first import."""

import shutil
import sqlite3
from contextlib import closing

import msgspec
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from examples.current_transcript import CurrentTranscriptBuilder
from tests.conftest import SandboxFixture
from tests.helpers.log_events import T0
from traces_core.ledger.dispatch_rows import RECORD_SELECT_LIST, RECORD_TABLES
from traces_core.ledger.usage_rows import KEY_COLUMNS
from traces_core.model.usage import SUM_FIELDS, ApiRequest

DECODE_REQUESTS = msgspec.msgpack.Decoder(list[ApiRequest]).decode
THREADS = st.integers(0, 2)  # the main thread, its agent, and that agent's agent
IDLE_SECONDS = st.sampled_from([0, 0, 0, 400, 4000])
KINDS = st.sampled_from(["text", "tool", "tool", "repeat", "error", "end", "model", "prompt"])


def create_threads(sandbox, response_count):
    session = CurrentTranscriptBuilder(sandbox.projects, T0)
    session.write_user("Check the export.")
    outer = session.start_subagent(session.write_agent_call("planner"))
    threads = [session, outer, outer.start_subagent(outer.write_agent_call("reviewer"))]
    for thread in threads * response_count:
        thread.write_assistant("Starting.", tokens=(1, 2, 0, 50_000))
    return threads


def read_built_rows(sandbox):
    sandbox.list_dispatches()
    with closing(sqlite3.connect(sandbox.data / "ledger-2.db")) as connection:
        connection.create_function("decode", 1, lambda blob: repr(DECODE_REQUESTS(blob)))
        return [
            sorted(row[1:] for row in connection.execute(sql))
            for sql in (
                f"SELECT 0, {RECORD_SELECT_LIST} FROM {RECORD_TABLES}",
                f"SELECT 0, {', '.join(KEY_COLUMNS + SUM_FIELDS)}, decode(requests) FROM usage",
                "SELECT * FROM session_metrics",
            )
        ]


def append_line(thread, kind, request_id, output_tokens):
    options = {"tokens": (1, output_tokens, 0, 50_000), "id": request_id}
    if kind in ("tool", "error"):
        tool_id = thread.write_tool_call("Edit", {"file_path": request_id}, **options)
        thread.write_tool_result(tool_id, error=kind == "error")
    elif kind == "prompt":
        thread.write_user("Continue.")
    else:
        options |= {"model": "claude-opus-4-6"} if kind == "model" else {}
        thread.write_assistant("Working.", stop="end_turn" if kind == "end" else None, **options)


@settings(max_examples=25, phases=[Phase.generate])
@given(
    st.integers(0, 2), st.lists(st.tuples(THREADS, KINDS, IDLE_SECONDS), min_size=1, max_size=12)
)
def test_appends_equal_first_import(response_count, steps):
    with SandboxFixture.create_temporary() as sandbox:
        threads, request_ids = create_threads(sandbox, response_count), {}
        for number, (index, kind, idle_seconds) in enumerate(steps):
            sandbox.list_dispatches()
            if kind != "repeat" or index not in request_ids:
                request_ids[index] = f"msg_step_{number}"
            threads[index].at += idle_seconds
            append_line(threads[index], kind, request_ids[index], number + 1)
        appended_rows = read_built_rows(sandbox)
        shutil.rmtree(sandbox.data)
        assert appended_rows == read_built_rows(sandbox)


def test_appended_requests_do_not_rebuild_session(sandbox, monkeypatch):
    threads = create_threads(sandbox, response_count=0)
    for parent in threads[:2] * 2:  # the innermost agent has not responded yet
        parent.write_assistant("Waiting.", tokens=(1, 2, 0, 50_000))
    sandbox.list_dispatches()
    monkeypatch.setattr("traces_core.sources.sessions.builder.build_sessions", None)
    for index, thread in enumerate(threads):
        for kind in ("error", "repeat"):
            append_line(thread, kind, f"msg_new_{index}", len(kind))
            dispatches = sandbox.list_dispatches()
    assert [dispatch.execution.tokens.output for dispatch in dispatches] == [10, 6]
