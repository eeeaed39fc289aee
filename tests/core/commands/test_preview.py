"""On an empty ledger, `why` gives the final dispatch without reading the older sessions."""

import os
import shutil
import time

import pytest

from examples.codex_rollout import RolloutBuilder
from examples.current_transcript import CurrentTranscriptBuilder
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision
from traces_client.api import Caller, Show, Why
from traces_core.config.settings import Settings
from traces_core.ingest import reading
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.query import preview
from traces_core.query.context import Context

SESSION_COUNT = 40
NEWEST_TS = T0 + 2 * DAY_SECONDS * (SESSION_COUNT - 1)


@pytest.fixture(autouse=True)
def sessions(sandbox, monkeypatch):
    """One dispatch in each session, oldest first. The files' own times are in reverse order."""
    monkeypatch.setattr(preview, "MIN_HISTORY_BYTES", 1)
    sessions = []
    for number in range(SESSION_COUNT):
        session = CurrentTranscriptBuilder(
            sandbox.projects, T0 + 2 * DAY_SECONDS * number, f"s{number}"
        )
        session.write_user("Check the export.")
        agent = session.start_subagent(session.write_agent_call(f"agent-{number}"))
        agent.write_final_response(tokens=(1, 2, 3, 4))
        session.write_foreground_result(agent)
        os.utime(session.path, (T0 - number, T0 - number))
        sessions.append(session)
    return sessions


def run_preview(sandbox, query, **env):
    settings = Settings(Caller(str(sandbox.home), sandbox.env | env))
    return preview.preview_answer(query, Context(settings=settings, ledger=SyncedLedger(settings)))


def assert_final_dispatch(sandbox, query, expected_agent):
    answer = run_preview(sandbox, query)
    assert not sandbox.data.exists()
    assert answer.dispatch.agent == expected_agent
    assert answer.dispatch == sandbox.execute_query(query).dispatch
    return answer


def test_latest_dispatch_needs_only_its_session(sandbox, monkeypatch):
    read_file, read_paths = reading.read_file, []

    def record_read(source, request):
        read_paths.append(request.file.path)
        return read_file(source, request)

    with monkeypatch.context() as patch:
        patch.setattr(reading, "read_file", record_read)
        run_preview(sandbox, Why())
    assert {"/s39" in path for path in read_paths} == {True}
    answer = assert_final_dispatch(sandbox, Why(), "agent-39")
    assert (answer.record, answer.notes[-1]) == (None, preview.PREVIEW_NOTE)
    assert run_preview(sandbox, Why()) is None  # the ledger exists now


@pytest.mark.parametrize("query_type", [Why, Show])
def test_name_is_searched_in_older_sessions(sandbox, query_type):
    assert_final_dispatch(sandbox, query_type(name="Agent-37"), "agent-37")


@pytest.mark.parametrize("name", ["agent-1", "gent-39", "export"])
def test_old_or_partial_match_needs_whole_history(sandbox, name):
    assert run_preview(sandbox, Why(name=name)) is None


def test_session_that_ends_last_need_not_have_latest_dispatch(sandbox, sessions):
    sessions[5].at = NEWEST_TS + 100
    sessions[5].write_user("A last prompt.")
    assert_final_dispatch(sandbox, Why(), "agent-39")


def test_subagent_can_dispatch_after_last_line_of_its_session(sandbox, sessions):
    sessions[5].at = NEWEST_TS - 3600
    agent = sessions[5].launch_subagent()
    agent.at = NEWEST_TS + 100
    agent.write_agent_call("nested")
    assert_final_dispatch(sandbox, Why(), "nested")


def test_fork_does_not_take_over_dispatch(sandbox, sessions):
    sessions[-1].copy_session("z-fork").write_user("Go on.")
    assert assert_final_dispatch(sandbox, Why(), "agent-39").dispatch.session == "s39"


def test_other_sources_are_included(sandbox):
    thread = RolloutBuilder(sandbox.home / ".codex", time.time() - 3600)
    thread.start_turn("Speed it up.")
    thread.spawn_agent("audit", role="auditor")
    assert run_preview(sandbox, Why()).dispatch.agent == "auditor"
    sandbox.append_events(build_decision(0, origin=time.time() - 60))
    assert_final_dispatch(sandbox, Why(), "go")


def test_own_session_is_searched_first(sandbox):
    answer = run_preview(sandbox, Why(), CLAUDE_CODE_SESSION_ID="s38")
    assert (answer.dispatch.agent, answer.other_session) == ("agent-38", False)


def test_cached_prices_give_same_cost_without_the_library(sandbox):
    script = "import sys; sys.modules['genai_prices.types'] = None; import traces_client.__main__"
    expected_cost = sandbox.query_json("cost")["total"]["cost_usd"]
    shutil.rmtree(sandbox.data)
    answer = sandbox.query_json("-c", script, "cost", program="python")
    assert answer["total"]["cost_usd"] == expected_cost > 0
    shutil.rmtree(sandbox.data)
    for path in (sandbox.home / "cache").rglob("prices/*"):
        os.truncate(path, 20)
    assert sandbox.query_json("cost")["total"]["cost_usd"] == expected_cost
