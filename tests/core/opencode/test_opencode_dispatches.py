"""What a dispatch in an OpenCode session shows, in both schemas."""

import subprocess
import sys

import pytest

from examples.opencode_database import MODEL
from traces_core.model.dispatch import Tokens


@pytest.mark.parametrize("name", ["1.18.18", "1.18.18-upgraded", "1.19.6", "2.2.5"])
def test_capture_matches_its_truth(shared_directory, name):
    scorer = shared_directory / "tools/score_sessions.py"
    argv = [sys.executable, scorer, shared_directory / "captures/opencode" / name]
    process = subprocess.run(argv, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_dispatch_has_prompt_reason_usage_and_edits(sandbox, session):
    message, child = session.start_subagent("Find the cause", reason="This needs a search.")
    patch = "*** Begin Patch\n*** Add File: b.py\n+x\n*** Update File: c.py\n*** End Patch"
    child.add_response(
        child.create_tool_call("edit", filePath="/projects/shop/a.py"),
        child.create_tool_call("apply_patch", patchText=patch),
        child.create_tool_call("write", "error", path="d.py"),
    )
    child.add_response("The fixture is stale.")
    session.finish_call(message, child, "The fixture is stale.")
    [dispatch] = sandbox.list_dispatches()
    execution, transcript = dispatch.execution, dispatch.transcript
    assert (dispatch.session, dispatch.result, dispatch.agent) == (session.id, "clean", "general")
    assert (dispatch.asked, dispatch.stated_reason) == ("Fix the checkout", "This needs a search.")
    assert (execution.model, execution.tokens) == (MODEL, Tokens(200, 50, 2000, 20))
    assert execution.cost_usd == pytest.approx((200 * 3 + 50 * 15 + 2000 * 0.3 + 20 * 3.75) / 1e6)
    assert (execution.tool_calls, execution.tool_errors) == (3, 1)
    assert transcript.edited == [f"/projects/shop/{name}.py" for name in "abc"]
    assert transcript.returned == "The fixture is stale."


def test_child_error_overrides_a_completed_call(sandbox, session):
    errors = {
        "rate-limit": ("Slow down", 429),
        "overloaded": ("Overloaded", None),
        "billing": ("You exceeded your current quota", 429),
        "prompt-too-long": ("Too many tokens", 400, "ContextOverflowError"),
        "authentication": ("No", 401),
        "api-error": ("Internal error", 500),
    }
    for cause, error in errors.items():
        message, child = session.start_subagent(cause)
        child.add_api_error(*error)
        session.finish_call(message, child, "")
    assert [(d.result, d.result_basis, d.transcript.error) for d in sandbox.list_dispatches()] == [
        ("failed", cause, error[0]) for cause, error in errors.items()
    ]


def test_interrupted_denied_empty_and_abandoned_calls(sandbox, session):
    message, child = session.start_subagent("Interrupted")
    child.add_api_error("Aborted", error_type="aborted")
    session.finish_call(message, child, error="It stopped")
    message, child = session.start_subagent("Denied")
    child.delete_session()
    session.finish_call(message, None, error="The user rejected permission to use this tool.")
    session.run_subagent("Empty", report="")
    session.start_subagent("Killed")
    session.add_prompt("Continue")
    session.add_response("Continuing.")
    interrupted, denied, empty, abandoned = sandbox.list_dispatches()
    assert (interrupted.execution.status, denied.execution.status) == ("interrupted", "denied")
    assert (empty.result, list(empty.concerns)) == ("clean", ["empty-result"])
    assert (abandoned.result, abandoned.result_basis) == ("unknown", "abandoned")


def test_background_endings(sandbox, session):
    children = []
    for title in ("Completes", "Interrupted", "Runs"):
        message, child = session.start_subagent(title, background=True)
        session.finish_call(message, child, "Started", state="running")
        children.append(child)
    children[0].add_response("All good.")
    session.add_notification(children[0], text="All good.")
    children[1].add_api_error("Aborted", error_type="aborted")
    dispatches = sandbox.list_dispatches()
    assert [d.execution.status for d in dispatches] == ["completed", "interrupted", "running"]
    assert all(d.execution.background for d in dispatches)
    assert dispatches[0].transcript.returned == "All good."


def test_resumes_forks_nesting_and_skills(sandbox, session):
    message, child = session.start_subagent("Outer")
    child.run_subagent("Inner")
    child.add_response("Done.")
    session.finish_call(message, child)
    session.run_subagent("Resumed", child=child)
    session.add_response(session.create_tool_call("skill", name="release-notes"))
    fork = session.create_fork()
    fork.run_subagent("In the fork")
    outer, inner, resumed, forked = sandbox.list_dispatches()
    assert [d.session for d in (outer, inner, resumed, forked)] == [session.id] * 3 + [fork.id]
    assert (inner.execution.parent, inner.asked) == (outer.id, None)
    assert [d.execution.tokens.input for d in (outer, inner, resumed)] == [200, 100, 100]
    assert [d.skill for d in sandbox.list_dispatches(kind="skill")] == ["release-notes"]


def test_unknown_status_is_named(sandbox, session):
    message, child = session.start_subagent("Paused")
    session.finish_call(message, child, state="paused")
    [dispatch] = sandbox.list_dispatches()
    assert (dispatch.result, dispatch.result_basis) == ("unknown", "new-status")
    [fault] = sandbox.query_json("check")["transcript_faults"]
    assert 'unrecognized status "paused"' in fault["what"]


def test_unknown_status_puts_no_free_text_in_alert(sandbox, session):
    message, child = session.start_subagent("Paused")
    session.finish_call(message, child, state="see @all <now>")
    [dispatch] = sandbox.list_dispatches()
    [alert] = sandbox.query_json("alerts", "--now", dispatch.ts + 60)["alerts"]
    assert alert["summary"].endswith('unrecognized status "see??all??now?"')


def test_why_in_a_subagent_answers_for_its_root_session(sandbox, database, session):
    child = session.run_subagent("Own task")
    database.create_session().run_subagent("Later task")
    assert "Later task" in sandbox.run_command("why").stdout
    assert "Own task" in sandbox.run_command("why", env={"OPENCODE_SESSION_ID": child.id}).stdout
