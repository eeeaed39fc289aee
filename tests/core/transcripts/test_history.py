"""A dispatch stays when its transcript loses it, and its excerpts follow the file."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from examples.sandbox import wait_until
from examples.transcript import TranscriptBuilder
from tests.helpers.log_events import T0
from tests.helpers.sessions import list_titles, write_dispatch
from traces_core.fileio.cursor import BLOCK_BYTES


def count_records(sandbox):
    with closing(sqlite3.connect(sandbox.data / "ledger-2.db")) as connection:
        return connection.execute("SELECT COUNT(*) FROM records").fetchone()[0]


@pytest.mark.parametrize("kept_line_count", [0, 4, 7])
def test_truncated_transcript_keeps_dispatches_until_it_is_restored(sandbox, kept_line_count):
    session = sandbox.create_transcript()
    for name in ("first", "second"):
        write_dispatch(session, name)
    before, content = sandbox.list_dispatches(), session.path.read_bytes()
    record_count = count_records(sandbox)
    session.path.write_bytes(b"".join(content.splitlines(keepends=True)[:kept_line_count]))
    after = sandbox.list_dispatches()
    assert [(d.id, d.result, d.execution) for d in after] == [
        (d.id, "clean", d.execution) for d in before
    ]
    assert bool(sandbox.find_files_containing("prompt-second")) == (kept_line_count == 7)
    session.path.write_bytes(content)
    assert (sandbox.list_dispatches(), count_records(sandbox)) == (before, record_count)


def test_truncated_subagent_file_keeps_its_cost(sandbox):
    write_dispatch(sandbox.create_transcript(), "first")
    (before,) = sandbox.list_dispatches()
    next(sandbox.projects.rglob("agent-*")).write_bytes(b"")
    assert sandbox.list_dispatches()[0].execution == before.execution


def test_recreated_transcript_continues_an_agent_from_its_history(sandbox):
    session = sandbox.create_transcript()
    session.write_launch(session.write_agent_call())
    session.write_task_notification(status="failed")
    assert sandbox.list_dispatches()[0].result == "failed"
    session.path.unlink()
    session.write_task_notification(status="completed")
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.result, dispatch.concerns) == ("clean", ["recovered"])


@pytest.mark.parametrize("has_agent_file", [False, True])
def test_removed_call_without_result_is_retracted_unless_it_has_an_agent(sandbox, has_agent_file):
    session = sandbox.create_transcript()
    write_dispatch(session, "first")
    content = session.path.read_bytes()
    session.write_agent_call(task="title-second.", prompt="Another prompt.")
    if has_agent_file:
        session.create_subagent("a2", "Another prompt.")
    assert list_titles(sandbox) == ["first", "second"]
    session.path.write_bytes(content)
    assert list_titles(sandbox) == ["first", "second"][: 1 + has_agent_file]
    assert bool(sandbox.find_files_containing("second")) == has_agent_file


@pytest.mark.parametrize("setting", ['exclude = ["/proj"]', "enabled = false"])
def test_transcript_deleted_while_excluded_keeps_its_dispatches(sandbox, setting):
    session = sandbox.create_transcript()
    write_dispatch(session, "first")
    session.write_agent_call(task="title-unfinished.")
    before = [each.execution for each in sandbox.list_dispatches()]
    sandbox.write_config(f"[transcripts]\n{setting}")
    assert list_titles(sandbox) == sandbox.find_files_containing("prompt-first") == []
    shutil.rmtree(sandbox.projects)
    assert list_titles(sandbox) == []
    sandbox.write_config()
    assert [each.execution for each in sandbox.list_dispatches()] == before


def test_moving_transcripts_away_and_back_adds_no_records(sandbox):
    write_dispatch(sandbox.create_transcript(), "first")
    before, record_count = sandbox.list_dispatches(), count_records(sandbox)
    for _ in range(2):
        sandbox.projects.rename(sandbox.home / "away")
        assert list_titles(sandbox) == ["first"]
        (sandbox.home / "away").rename(sandbox.projects)
        assert (sandbox.list_dispatches(), count_records(sandbox)) == (before, record_count)


@pytest.mark.parametrize("has_live_session", [False, True])
@pytest.mark.parametrize("move", ["symlink", "rename", "copy"])
def test_history_follows_moved_profile(sandbox, move, has_live_session):
    expired = sandbox.create_transcript("expired")
    write_dispatch(expired, "expired")
    expected = ["expired"]
    if has_live_session:
        write_dispatch(sandbox.create_transcript("live", T0 + 60, cwd="/proj/live"), "live")
        expected.append("live")
    assert list_titles(sandbox) == expected
    shutil.rmtree(expired.path.parent)
    assert list_titles(sandbox) == expected
    old_directory, new_directory = sandbox.projects.parent, sandbox.home / "moved"
    if move == "copy":
        shutil.copytree(old_directory, new_directory)
        shutil.rmtree(old_directory)
    else:
        old_directory.rename(new_directory)
    env = {"CLAUDE_CONFIG_DIR": str(new_directory)}
    if move == "symlink":
        old_directory.symlink_to(new_directory)
        env = {}
    if has_live_session or move == "symlink":
        os.utime(new_directory / "projects")
    assert list_titles(sandbox, env=env) == list_titles(sandbox, "--profile=all") == expected


def test_retargeted_link_does_not_merge_two_existing_profiles(sandbox):
    for name in ("work", "private"):
        write_dispatch(TranscriptBuilder(sandbox.home / name / "projects", T0, name), name)
    for name in ("work", "private", "work"):
        sandbox.projects.parent.unlink(missing_ok=True)
        sandbox.projects.parent.symlink_to(sandbox.home / name)
        assert list_titles(sandbox) == [name]


@pytest.mark.parametrize("change", ["delete", "exclude"])
def test_excerpts_of_another_profile_are_erased_too(sandbox, change):
    directory = sandbox.home / "work"
    write_dispatch(TranscriptBuilder(directory / "projects", T0), "work")
    assert list_titles(sandbox, "--profile", directory) == ["work"]
    if change == "delete":
        shutil.rmtree(directory)
    else:
        sandbox.write_config('[transcripts]\nexclude = ["/proj"]')
    assert list_titles(sandbox) == sandbox.find_files_containing("prompt-work") == []
    sandbox.write_config()
    assert list_titles(sandbox, "--profile", directory) == ["work"]


@pytest.mark.parametrize("is_deleted_first", [False, True])
def test_own_backup_keeps_no_excerpt_of_deleted_transcript(sandbox, is_deleted_first):
    write_dispatch(sandbox.create_transcript(), "first")
    backup = sandbox.run_command("export", "--with-text").stdout.encode()
    if is_deleted_first:
        shutil.rmtree(sandbox.projects)
    assert sandbox.run_command("import", "-", input=backup).returncode == 0
    shutil.rmtree(sandbox.projects, ignore_errors=True)
    assert list_titles(sandbox) == ["first"]
    for part in ("prompt", "reason", "report"):
        assert sandbox.find_files_containing(f"{part}-first") == []


@pytest.mark.parametrize("has_daemon", [False, True])
@pytest.mark.parametrize("part", ["prompt", "title", "reason"])
def test_text_overwritten_in_the_middle_of_a_growing_transcript_is_erased(
    sandbox, part, has_daemon
):
    sandbox.write_config()
    session = sandbox.create_transcript()
    session.write_user("x" * 2 * BLOCK_BYTES)
    write_dispatch(session, "zanzibar")
    session.write_user("x" * 8 * BLOCK_BYTES)
    assert list_titles(sandbox) == ["zanzibar"]
    text = f"{part}-zanzibar"
    with session.path.open("r+b") as file:
        os.pwrite(file.fileno(), b"*" * len(text), session.path.read_bytes().index(text.encode()))
    session.write_user("Continue.")
    if has_daemon:
        sandbox.start_daemon()
    wait_until(lambda: list_titles(sandbox) and not sandbox.find_files_containing(text))
    assert sandbox.query_json("list", "--search", "zanzibar")["total"] == (part != "title")


@pytest.mark.parametrize(("megabytes", "expected"), [(5, "planner"), (65, "not up to date")])
def test_statusline_never_shows_an_earlier_dispatch_as_current(sandbox, megabytes, expected):
    session = sandbox.create_transcript()
    write_dispatch(session, "first")
    assert "reviewer" in sandbox.run_command("statusline", input=b'{"session_id":"s1"}').stdout
    for _ in range(megabytes):
        session.write_user("x" * (1 << 20))
    session.write_agent_call("planner")
    assert expected in sandbox.run_command("statusline", input=b'{"session_id":"s1"}').stdout
