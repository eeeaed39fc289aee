"""A deleted transcript's metrics are kept. Its text is erased, and is scoped to its project."""

import shutil

import pytest

from examples.sandbox import wait_until

SECRET = "zanzibarquux"


def write_session(sandbox, name="s1", cwd="/proj/shop", text=SECRET):
    session = sandbox.create_transcript(name, cwd=cwd)
    session.write_user(f"asked {text}")
    tool_id = session.write_agent_call(
        task=f"Title {name}", stated_reason=f"said {text}", prompt=text
    )
    session.create_subagent(name).write_tool_call(
        "Edit", {"file_path": f"/{text}.py"}, tokens=(10_000, 0, 0, 0)
    )
    session.write_launch(tool_id, name)
    session.write_task_notification(name, text=f"returned {text}")
    return session


@pytest.mark.parametrize("has_daemon", [True, False])
def test_transcript_deletion_erases_excerpts_and_keeps_metrics(sandbox, has_daemon):
    sandbox.write_config()
    session = write_session(sandbox)
    if has_daemon:
        sandbox.start_daemon()
    (before,) = sandbox.list_dispatches()
    assert sandbox.find_files_containing(SECRET)
    shutil.move(session.path.parent, sandbox.home / "backup")
    wait_until(
        lambda: (
            (has_daemon or sandbox.list_dispatches()) and not sandbox.find_files_containing(SECRET)
        )
    )
    (after,) = sandbox.list_dispatches()
    assert (after.task, after.result, after.execution) == (before.task, "clean", before.execution)
    assert "a transcript that has been deleted" in sandbox.run_command("why").stdout
    shutil.move(sandbox.home / "backup", session.path.parent)
    assert sandbox.list_dispatches() == [before]


def test_history_survives_change_of_learning_or_config_directory(sandbox):
    session = write_session(sandbox)
    sandbox.list_dispatches()
    shutil.rmtree(session.path.parent)
    for variable in ("CLAUDE_LEARNING_DIR", "CLAUDE_CONFIG_DIR"):
        total = sandbox.query_json("list", env={variable: str(sandbox.home / "other")})["total"]
        assert (total, len(sandbox.list_dispatches())) == (variable == "CLAUDE_LEARNING_DIR", 1)


@pytest.mark.parametrize("has_daemon", [True, False])
@pytest.mark.parametrize(
    ("setting", "expected_sessions"),
    [('exclude = ["/proj/Client"]', ["s3"]), ("enabled = false", [])],
)
def test_transcripts_config_erases_excerpts_and_keeps_history(
    sandbox, setting, expected_sessions, has_daemon
):
    sandbox.write_config()
    deleted_session = write_session(sandbox, "s1", "/proj/client")
    write_session(sandbox, "s2", "/proj/client/sub")
    write_session(sandbox, "s3", "/proj/client2", "harmless")
    sandbox.list_dispatches()
    shutil.rmtree(deleted_session.path.parent)
    if has_daemon:
        sandbox.start_daemon()
    sandbox.start_watch()  # a running watch must also apply the new config
    sandbox.write_config(f"[transcripts]\n{setting}")
    assert [
        dispatch["session"] for dispatch in sandbox.query_json("list")["dispatches"]
    ] == expected_sessions
    wait_until(lambda: not sandbox.find_files_containing(SECRET))
    sandbox.write_config()
    assert sandbox.query_json("list")["total"] == 3


@pytest.mark.parametrize("flags", [["--session", "s1"], ["--project", SECRET]])
def test_forget_erases_forked_copies_and_project_name(sandbox, flags):
    session = write_session(sandbox, cwd=f"/proj/{SECRET}")
    session.copy_session("s2")
    write_session(sandbox, "s3", text="harmless")
    assert sandbox.query_json("forget", *flags, "--yes")["dispatches"] == 1
    assert [dispatch.session for dispatch in sandbox.list_dispatches()] == ["s3"]
    assert sandbox.find_files_containing(SECRET) == []
    next(sandbox.data.glob("*.db")).unlink()
    assert [dispatch.session for dispatch in sandbox.list_dispatches()] == ["s3"]
    assert sandbox.find_files_containing(SECRET) == []


def test_for_model_withholds_text_of_other_projects_unless_configured(sandbox):
    write_session(sandbox, "s1", f"/proj/{SECRET}")
    write_session(sandbox, "s2", sandbox.home, "harmless")
    for argv in (["list"], ["why", "--session", "s1"], ["stats", "--by", "project"]):
        for flags in ([], ["--json"]):
            output = sandbox.run_command(*argv, *flags, "--for-model").stdout
            assert SECRET not in output
            assert "Title s1" not in output
            assert "s" in output
    assert "asked harmless" in sandbox.run_command("why", "--session", "s2", "--for-model").stdout
    assert sandbox.query_json("list", "--search", "title", "--for-model")["total"] == 1
    assert (
        SECRET
        in sandbox.run_command("why", "--for-model", env={"CLAUDE_CODE_SESSION_ID": "s1"}).stdout
    )
    sandbox.write_config("[mcp]\nall_projects = true")
    assert SECRET in sandbox.run_command("why", "--session", "s1", "--for-model").stdout
