"""What the records of a Codex rollout mean."""

import subprocess
import sys

import pytest

from examples.codex_rollout import CIPHERTEXT, RolloutBuilder


def list_dispatches(sandbox, *argv):
    return sandbox.query_json("list", "--limit", "0", *argv)["dispatches"][::-1]


@pytest.mark.parametrize("name", ["0.177.4", "0.120.0", "0.145.0", "0.145.0-migrated", "real"])
def test_capture_passes_scorer(shared_directory, name):
    argv = [
        shared_directory / "tools/score_sessions.py",
        shared_directory / "captures/codex" / name,
    ]
    scorer = subprocess.run([sys.executable, *argv], capture_output=True, text=True)
    assert scorer.returncode == 0, scorer.stdout + scorer.stderr


@pytest.mark.parametrize("is_legacy", [False, True])
def test_dispatch_has_prompt_reason_usage_and_edits(sandbox, create_thread, is_legacy):
    child = create_thread(is_legacy=is_legacy).spawn_agent("profile", role="explorer")
    child.start_turn()
    call_id = child.call_tool("exec_command", "Process exited with code 1\nOutput:\n", cmd="false")
    child.add_item("CommandExecution", id=call_id, status="failed")
    child.add_item("FileChange", id="p", status="completed", changes={"/a": {}, "/b": {}})
    child.add_usage()
    child.end_turn("The index is missing.")
    (dispatch,) = list_dispatches(sandbox)
    assert (dispatch["agent"], dispatch["task"]) == ("explorer", "profile")
    assert dispatch["asked"] == "Speed up the kumquat import"
    assert dispatch["stated_reason"] == "A second agent should profile it."
    assert dispatch["transcript"]["returned"] == "The index is missing."
    expected = {"tool_calls": 1, "tool_errors": 1, "files_edited": 2, "effort": "high"}
    assert expected.items() <= dispatch["execution"].items()
    assert dispatch["execution"]["cost_usd"] == pytest.approx(0.00225)
    assert sandbox.find_files_containing(CIPHERTEXT[:20]) == []


def test_api_errors_have_causes(sandbox, create_thread):
    errors = {
        "rate-limit": ("Wait.", "usage_limit_exceeded"),
        "billing": ("Quota exceeded.", "usage_limit_exceeded"),
        "overloaded": ("Busy.", "server_overloaded"),
        "prompt-too-long": ("Full.", "context_window_exceeded"),
        "authentication": ("No.", {"http_connection_failed": {"http_status_code": 401}}),
        "api-error": ("Broken.", "other"),
    }
    thread = create_thread()
    for cause, (message, error_info) in errors.items():
        child = thread.spawn_agent(cause)
        child.start_turn()
        child.end_turn(error={"message": message, "codex_error_info": error_info})
    assert [each["result_basis"] for each in list_dispatches(sandbox)] == list(errors)


def test_fork_counts_only_own_records(sandbox, create_thread):
    thread = create_thread(is_legacy=True)
    thread.add_usage(5000)
    thread.call_tool("spawn_agent", "agent thread limit reached", message="Too many")
    thread.end_turn("Inherited answer")
    child = thread.spawn_agent(message="Continue", forked_from_id=thread.id)
    with child.path.open("a") as file:
        file.write(thread.path.read_text())
    child.start_turn("Continue")
    child.add_usage(700)
    rejected, fork = (each["execution"] for each in list_dispatches(sandbox))
    assert (rejected["status"], fork["status"]) == ("denied", "running")
    assert (fork["tokens"]["input"], fork["tool_calls"]) == (700, 0)


def test_nested_thread_without_session_id_joins_root(sandbox, create_thread):
    thread = create_thread()
    child = thread.spawn_agent(message="Outer", session_id=None)
    child.start_turn()
    grandchild = child.spawn_agent(message="Inner", session_id=None)
    grandchild.start_turn()
    grandchild.spawn_agent(message="Innermost", session_id=None)
    dispatches = list_dispatches(sandbox)
    assert {each["session"] for each in dispatches} == {thread.id}
    parents = [each["execution"]["parent"] for each in dispatches]
    assert parents == [None, child.call_id, grandchild.call_id]


def test_thread_that_precedes_call_output_is_one_dispatch(sandbox, create_thread):
    thread = create_thread()
    call_id = thread.call_tool("spawn_agent", message="Profile it")
    child = thread.create_child({"thread_spawn": {"parent_thread_id": thread.id}})
    child.start_turn("Profile it")
    child.end_turn("Done")
    assert [(each["id"], each["result"]) for each in list_dispatches(sandbox)] == [
        (call_id, "clean")
    ]


def test_follow_up_recovers_failed_run(sandbox, create_thread):
    thread = create_thread()
    child = thread.spawn_agent(message="Profile it")
    child.start_turn()
    child.end_turn()
    thread.receive_state(child, {"errored": "The usage limit was reached."})
    assert list_dispatches(sandbox)[0]["result_basis"] == "rate-limit"
    child.start_turn()
    child.end_turn("Done")
    thread.receive_state(child, {"completed": "Done"})
    thread.receive_state(child, "shutdown")
    (dispatch,) = list_dispatches(sandbox)
    assert (dispatch["execution"]["status"], dispatch["result"]) == ("error", "clean")
    assert dispatch["concerns"] == ["recovered"]


def test_unknown_status_is_format_drift(sandbox, create_thread):
    thread = create_thread()
    child = thread.spawn_agent(message="Profile it")
    thread.receive_state(child, {"paused": "Later"})
    assert list_dispatches(sandbox)[0]["result_basis"] == "new-status"
    (fault,) = sandbox.query_json("check")["transcript_faults"]
    assert 'status "paused" from Codex 0.177.4' in fault["what"]


def test_skills_and_offered_names(sandbox, create_thread):
    thread = create_thread()
    thread.add_message("### Available skills\n- notes: a\n- lint: b\n", "developer")
    role = {"description": "Available roles:\nauditor: {\nAudits.\n}\nworker: {\nWorks.\n}"}
    tool = {"name": "spawn_agent", "parameters": {"properties": {"agent_type": role}}}
    thread.add_line("response_item", type="additional_tools", tools=[{"tools": [tool]}])
    thread.add_message("<skill>\n<name>notes</name>\n</skill>", "user")
    thread.call_tool("exec_command", "text", cmd="cat skills/lint/SKILL.md")
    read = {"type": "read", "path": "skills/lint/SKILL.md"}
    thread.add_item("CommandExecution", id="c", status="completed", parsed_cmd=[read])
    thread.spawn_agent("audit")
    skills = list_dispatches(sandbox, "--kind", "skill")
    assert [(each["skill"], each["result"]) for each in skills] == [
        ("notes", "clean"),
        ("lint", "clean"),
    ]
    assert "auditor" in sandbox.run_command("why").stdout


def test_why_selects_root_session_of_calling_thread(sandbox, create_thread):
    thread = create_thread()
    child = thread.spawn_agent("earlier")
    RolloutBuilder(thread.codex_home, thread.ts + 60).spawn_agent("later")
    answer = sandbox.query_json("why", env={"CODEX_THREAD_ID": child.id})
    assert answer["dispatch"]["task"] == "earlier"


def test_legacy_output_gives_edits_and_errors(sandbox, create_thread):
    child = create_thread(is_legacy=True).spawn_agent(message="Patch it")
    child.start_turn()
    summary = "Success. Updated the following files:\nA notes.txt\n"
    child.call_tool("apply_patch", {"output": summary, "metadata": {"exit_code": 0}})
    child.call_tool("shell", {"output": "No such file", "metadata": {"exit_code": 2}})
    (dispatch,) = list_dispatches(sandbox)
    assert dispatch["transcript"]["edited"] == ["/proj/shop/notes.txt"]
    assert dispatch["execution"]["tool_errors"] == 1
