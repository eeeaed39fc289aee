"""One home with the sessions of all three agent CLIs gives one history."""

import re

import pytest

from examples.codex_rollout import RolloutBuilder
from examples.opencode_database import DatabaseBuilder, add_sample_sessions
from tests.helpers.log_events import T0
from tests.helpers.sessions import write_dispatch

PROGRAMS_BY_SOURCE = {"transcript": "Claude Code", "codex": "Codex", "opencode": "OpenCode"}


@pytest.fixture(autouse=True)
def sessions(sandbox):
    write_dispatch(sandbox.create_transcript(), "first")
    thread = RolloutBuilder(sandbox.home / ".codex", T0 + 100)
    thread.start_turn("Review it.")
    child = thread.spawn_agent("review")
    child.start_turn()
    child.add_usage()
    child.end_turn("No defects.")
    with DatabaseBuilder(sandbox.home / "data/opencode/opencode.db", T0 + 200) as database:
        add_sample_sessions(database, 2)


def count_by_source(sandbox):
    groups = sandbox.query_json("stats", "--by", "source")["groups"]
    return {group["name"]: group["dispatches"] for group in groups}


@pytest.mark.parametrize("has_daemon", [False, True])
def test_list_stats_and_report_count_each_dispatch_once(sandbox, has_daemon):
    if has_daemon:
        sandbox.start_daemon()
    backup = sandbox.run_command("export", "--with-text").stdout
    assert sandbox.query_json("import", "-", input=backup.encode())["new"] == 0
    assert count_by_source(sandbox) == dict.fromkeys(PROGRAMS_BY_SOURCE, 1)
    total = sandbox.query_json("report")["total"]
    assert (total["results"]["clean"], total["priced"]) == (3, 3)
    for dispatch in sandbox.list_dispatches():
        program = PROGRAMS_BY_SOURCE[dispatch.sources[0]]
        assert f"{program} session" in sandbox.run_command("why", "--id", dispatch.id).stdout
    assert sandbox.run_command("doctor").returncode == 0


def test_sources_setting_hides_other_programs_until_it_is_removed(sandbox):
    assert len(count_by_source(sandbox)) == 3
    sandbox.write_config('[transcripts]\nsources = ["codex"]')
    assert count_by_source(sandbox) == {"codex": 1}
    assert sandbox.find_files_containing("prompt-first") == []
    sandbox.write_config()
    assert len(count_by_source(sandbox)) == 3


def test_history_of_another_codex_home_is_shown_only_with_all_profiles(sandbox):
    assert len(count_by_source(sandbox)) == 3
    env = {"CODEX_HOME": str(sandbox.home / "other")}
    assert sandbox.query_json("list", env=env)["total"] == 2
    assert sandbox.query_json("list", "--profile", "all", env=env)["total"] == 3


def test_printed_session_id_selects_its_session(sandbox):
    RolloutBuilder(sandbox.home / ".codex", T0 + 100).call_tool("spawn_agent", "unsupported call")
    for dispatch in sandbox.list_dispatches():
        output = sandbox.run_command("why", "--id", dispatch.id).stdout
        printed_id = re.search(r" session (\S+)\n", output)[1]
        assert sandbox.list_dispatches(session=printed_id) == [dispatch]


@pytest.mark.parametrize(
    ("output", "expected"),
    [("agent thread limit reached", "agent-limit"), ("unknown agent_type 'x'", "not-found")],
)
def test_rejected_codex_call_has_its_cause(sandbox, output, expected):
    thread = RolloutBuilder(sandbox.home / ".codex", T0 + 900)
    thread.start_turn("Review it.")
    thread.call_tool("spawn_agent", output, message="Review it.")
    assert sandbox.list_dispatches()[-1].result_basis == expected


def test_unknown_source_in_config_names_the_valid_ones(sandbox):
    sandbox.write_config('[transcripts]\nsources = ["claude"]')
    assert "transcript, codex, opencode" in sandbox.run_command("why").stderr
