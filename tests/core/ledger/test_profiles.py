"""One ledger holds every Claude Code profile, and a query shows the caller's."""

import shutil

import pytest

from examples.transcript import TranscriptBuilder
from tests.helpers.log_events import T0


@pytest.fixture
def work_profile(sandbox):
    """A second profile's directory. Each profile has one dispatch, and both have been read."""
    directory = sandbox.home / "work"
    for projects, agent in ((sandbox.projects, "gardener"), (directory / "projects", "auditor")):
        session = TranscriptBuilder(projects, T0, f"session-{agent}")
        session.write_completion(session.write_agent_call(agent))
        assert list_agents(sandbox, "--profile", projects.parent) == [agent]
    return directory


def list_agents(sandbox, *flags, **options):
    return sorted(d["agent"] for d in sandbox.query_json("list", *flags, **options)["dispatches"])


@pytest.mark.parametrize("has_daemon", [False, True])
def test_query_shows_only_selected_profiles(sandbox, work_profile, has_daemon):
    if has_daemon:
        sandbox.start_daemon()
    assert list_agents(sandbox) == ["gardener"]
    assert sandbox.query_json("stats")["total"]["dispatches"] == 1
    assert list_agents(sandbox, env={"CLAUDE_CONFIG_DIR": str(work_profile)}) == ["auditor"]
    assert list_agents(sandbox, "--profile", "all") == ["auditor", "gardener"]
    assert (
        sandbox.query_json("why", "auditor", "--profile", "all")["dispatch"]["agent"] == "auditor"
    )
    assert [path.name for path in sandbox.data.glob("*.db")] == ["ledger-2.db"]


def test_deleted_profile_can_still_be_selected(sandbox, work_profile):
    shutil.rmtree(work_profile)
    assert list_agents(sandbox, "--profile", work_profile) == ["auditor"]


def test_copied_profile_shows_its_calls_in_both_and_counts_them_once(sandbox, work_profile):
    copy = shutil.copytree(work_profile, sandbox.home / "copy")
    assert list_agents(sandbox, "--profile", copy) == ["auditor"]
    assert list_agents(sandbox, "--profile", work_profile) == ["auditor"]
    assert list_agents(sandbox, "--profile", "all") == ["auditor", "gardener"]


def test_forget_covers_every_profile(sandbox, work_profile):
    assert sandbox.query_json("forget", "--session", "session-auditor", "--yes")["dispatches"] == 1
    assert list_agents(sandbox, "--profile", "all") == ["gardener"]
    assert sandbox.find_files_containing("auditor") == []


def test_unknown_profile_is_rejected_with_known_ones(sandbox, work_profile):
    process = sandbox.run_command("stats", "--profile", sandbox.home / "wrok")
    assert (process.returncode, process.stdout) == (2, "")
    assert str(work_profile) in process.stderr
