"""`show` quotes whole texts from the files of each agent CLI, and stores none of them."""

import os
import pty
import shutil
import time

import pytest

from examples.codex_rollout import RolloutBuilder
from examples.current_transcript import CurrentTranscriptBuilder
from examples.opencode_database import DatabaseBuilder
from tests.helpers.credentials import generate_token
from tests.helpers.log_events import T0, build_decision
from traces_client.api import Show


def build_text(name):
    """Return several lines that are longer than an excerpt, and end with a unique word."""
    return "\n".join([*[f"A line of the {name}, with some more words."] * 30, f"end-of-{name}"])


PROMPT, REPORT, RESPONSE, NEXT_PROMPT = map(build_text, ("prompt", "report", "response", "request"))


@pytest.fixture
def session(sandbox):
    transcript = CurrentTranscriptBuilder(sandbox.projects, T0)
    transcript.write_user("Check the export.")
    return transcript


def write_foreground_dispatch(session, prompt=PROMPT, report=REPORT):
    agent = session.start_subagent(session.write_agent_call(prompt=prompt), prompt)
    agent.write_tool_result(agent.write_tool_call("Read", {"file_path": "/proj/shop/a.py"}))
    command_id = agent.write_tool_call("Bash", {"description": "Test", "command": "pytest -x"})
    agent.at += 4
    agent.write_tool_result(command_id, "2 tests failed", error=True)
    agent.write_final_response(report)
    session.write_foreground_result(agent, report)
    return agent


def list_steps(answer):
    return [(step.tool, step.target, step.is_error) for step in answer.steps]


@pytest.mark.parametrize("served_by", ["direct", "daemon"])
def test_show_gives_whole_texts_and_stores_none(sandbox, session, served_by):
    write_foreground_dispatch(session)
    session.write_assistant(RESPONSE)
    session.write_user("<system-reminder>Not typed.</system-reminder>", isMeta=True)
    session.write_user(NEXT_PROMPT)
    session.write_assistant("A later message.")
    if served_by == "daemon":
        sandbox.start_daemon()
    answer = sandbox.query_json("show")
    texts = [answer[key] for key in ("prompt", "report", "parent_response", "next_prompt")]
    assert (answer["served_by"], texts) == (served_by, [PROMPT, REPORT, RESPONSE, NEXT_PROMPT])
    keys = ("tool", "target", "duration_ms", "is_error", "error")
    assert [[step[key] for key in keys] for step in answer["steps"]] == [
        ["Read", "/proj/shop/a.py", 1000, False, None],
        ["Bash", "pytest -x", 5000, True, "2 tests failed"],
    ]
    assert sandbox.find_files_containing("end-of-") == []
    assert sandbox.find_files_containing("pytest -x") == []


def test_text_output_is_shortened_unless_full_is_given(sandbox, session):
    agent = session.start_subagent(session.write_agent_call(prompt=PROMPT), PROMPT)
    for number in range(40):
        tool_id = agent.write_tool_call("Read", {"file_path": f"file-{number}.py"})
        agent.write_tool_result(tool_id, "No such file", error=number == 20)
    short_text, full_text = (sandbox.run_command("show", *f).stdout for f in ([], ["--full"]))
    names = ["file-0.py", "file-20.py", "file-39.py", "file-21.py", "end-of-prompt"]
    assert [name in short_text for name in names] == [True, True, True, False, False]
    assert "19 more steps; --full" in short_text
    assert all(name in full_text for name in names)


def test_recorded_text_is_masked_and_cannot_control_terminal(sandbox, session):
    token = generate_token()
    text = f"{build_text('x')} {token} \x1b[2J\nReport"
    agent = write_foreground_dispatch(session, text, text)
    agent.write_tool_result(agent.write_tool_call("Bash", {"command": text}), text, error=True)
    session.write_assistant(text)
    session.write_user(text)
    output = sandbox.run_command("show", "--full").stdout
    assert (output.count("end-of-x"), output.splitlines().count("Report")) == (6, 1)
    assert token not in output + sandbox.run_command("show", "--json").stdout
    assert "\x1b" not in output


def test_each_run_has_its_report_and_parent_response(sandbox, session):
    agent = session.launch_subagent()
    session.write_assistant("Waiting for it.")
    agent.write_api_error("Credit balance is too low", "billing_error")
    session.write_notification(agent.agent_id, "failed", summary="Credit balance is too low")
    session.write_assistant("I will resume it.")
    session.write_user("Yes, do.")
    session.resume_subagent(agent)
    agent.write_final_response(REPORT)
    session.write_notification(agent.agent_id, result=REPORT)
    session.write_assistant("It worked.")
    answer = sandbox.execute_query(Show())
    assert [(run.status, run.report, run.error, run.parent_response) for run in answer.runs] == [
        ("error", None, "Credit balance is too low", "I will resume it."),
        ("completed", REPORT, None, "It worked."),
    ]
    assert (answer.report, answer.next_prompt) == (REPORT, None)


def test_nested_dispatch_is_listed_and_its_parent_is_the_agent(sandbox, session):
    outer = session.start_subagent(session.write_agent_call("planner"))
    inner = write_foreground_dispatch(outer)
    outer.write_final_response("The reviewer is right.")
    session.write_foreground_result(outer, "The reviewer is right.")
    session.write_assistant("The plan is ready.")
    session.write_user("Build it.")
    assert sandbox.execute_query(Show(name="planner")).children == [inner.tool_id]
    answer = sandbox.execute_query(Show(name=inner.tool_id))
    assert (answer.parent_response, answer.next_prompt) == ("The reviewer is right.", "Build it.")


def test_running_agent_ends_with_current_step_and_its_age(sandbox, session):
    agent = session.launch_subagent()
    tool_id = agent.write_tool_call("Bash", {"command": "make test"})
    output = sandbox.run_command("show", "--now", agent.at + 75).stdout
    assert output.splitlines()[-1] == "Current step: Bash make test, for 1 min 15 s"
    agent.write_tool_result(tool_id)
    output = sandbox.run_command("show", "--now", agent.at + 3).stdout
    assert output.splitlines()[-1] == "Current step: waiting for the model, for 3 s"
    assert sandbox.execute_query(Show(now=agent.at + 7 * 86400)).current_step is None


def test_deleted_files_are_reported(sandbox, session):
    write_foreground_dispatch(session)
    sandbox.list_dispatches()
    shutil.rmtree(session.path.with_suffix(""))
    answer = sandbox.execute_query(Show())
    assert (answer.prompt, answer.steps, answer.report) == (PROMPT, [], REPORT)
    assert "agent's session file is missing" in answer.notes[0]
    session.path.unlink()
    process = sandbox.run_command("show")
    assert (process.returncode, "Review the export" in process.stdout) == (0, True)
    assert "Its session file is missing" in process.stdout
    assert sandbox.find_files_containing(str(session.path.parent)) == []


def test_other_project_is_withheld_from_model(sandbox, session):
    write_foreground_dispatch(session)
    session.write_assistant(RESPONSE)
    output = sandbox.run_command("show", "--for-model", "--json").stdout
    assert ("line of the" in output, "pytest" in output, "withheld" in output) == (
        False,
        False,
        True,
    )
    env = {"CLAUDE_PROJECT_DIR": "/proj/shop"}
    assert sandbox.query_json("show", "--for-model", env=env)["prompt"] == PROMPT


def test_lines_from_excluded_directory_are_not_shown(sandbox, session):
    agent = write_foreground_dispatch(session)
    agent.cwd = session.cwd = "/proj/private"
    agent.write_tool_call("Read", {"file_path": "secret.txt"})
    session.write_assistant("A secret response.")
    session.write_user("A secret prompt.")
    assert sandbox.run_command("show", "--json").stdout.count("secret") >= 3
    sandbox.write_config('[transcripts]\nexclude = ["/proj/private"]')
    output = sandbox.run_command("show", "--json").stdout
    assert ("end-of-prompt" in output, "secret" in output) == (True, False)


def test_forgotten_session_is_not_shown(sandbox, session):
    agent = write_foreground_dispatch(session)
    assert sandbox.run_command("forget", "--session", "s1", "--yes").returncode == 0
    process = sandbox.run_command("show", agent.tool_id, "--json")
    assert (process.returncode, "line of the" in process.stdout) == (1, False)


def test_dispatch_without_session_file_shows_ledger_fields(sandbox):
    sandbox.append_events(build_decision(request_snippet="Fix the tax table"))
    output = sandbox.run_command("show").stdout
    assert "Fix the tax table" in output
    assert "steps are not recorded" in output


@pytest.mark.parametrize("is_legacy", [False, True])
def test_codex_dispatch_has_each_report_and_no_encrypted_prompt(sandbox, is_legacy):
    thread = RolloutBuilder(sandbox.home / ".codex", time.time() - 3600, is_legacy=is_legacy)
    thread.start_turn("Speed up the import.")
    child, encrypted_child = thread.spawn_agent(message=PROMPT), thread.spawn_agent("audit")
    for report in (REPORT, "A second report."):
        child.ts = thread.ts
        child.start_turn(PROMPT)
        child.call_tool("exec_command", "Exit code: 1\nOutput:\nno such file", cmd="cat a.py")
        child.end_turn(report)
        thread.receive_state(child, {"completed": report})
        thread.add_message(f"Read {len(report)} characters.")
    thread.start_turn(NEXT_PROMPT)
    answer = sandbox.execute_query(Show(id=child.call_id))
    assert (answer.prompt, answer.report, answer.next_prompt) == (PROMPT, REPORT, NEXT_PROMPT)
    assert [run.report for run in answer.runs] == [REPORT, "A second report."]
    assert answer.parent_response == "Read 16 characters."
    assert list_steps(answer) == [("exec_command", "cat a.py", True)] * 2
    process = sandbox.run_command("show", encrypted_child.call_id, "--json")
    assert ('"prompt":null' in process.stdout, "gAAAAA" in process.stdout) == (True, False)


@pytest.mark.parametrize("version", [1, 2])
def test_opencode_calls_that_share_an_agent_have_their_own_steps(sandbox, version):
    with DatabaseBuilder(sandbox.home / "data/opencode/opencode.db", T0, version) as database:
        session, child = database.create_session(), None
        for number in range(25):  # more messages than one page
            session.add_prompt(f"Prompt {number}")
        for title in ("first", "second"):
            message, child = session.start_subagent(title, child=child)
            child.add_response(child.create_tool_call("read", filePath=f"{title}.py"))
            child.add_response(build_text(title))
            session.finish_call(message, child, build_text(title))
            session.add_response(f"After the {title}.")
            session.add_prompt(f"Prompt after the {title}.")
    for title in ("first", "second"):
        answer = sandbox.execute_query(Show(name=title))
        assert (answer.prompt, answer.report) == (f"Task: {title}", build_text(title))
        assert list_steps(answer) == [("read", f"{title}.py", False)]
        assert answer.parent_response == f"After the {title}."
        assert answer.next_prompt == f"Prompt after the {title}."


@pytest.mark.parametrize(("pager", "is_paged"), [("cat > paged.txt", True), ("no-such", False)])
def test_terminal_gets_pager_if_one_runs(sandbox, session, pager, is_paged):
    write_foreground_dispatch(session, prompt="word\n" * 50, report="Done.")
    master_fd, slave_fd = pty.openpty()
    env = {"PAGER": pager, "TERM": "xterm"}
    process = sandbox.spawn_process("traces-client", "show", stdout=slave_fd, env=env)
    assert process.wait(60) == 0
    os.write(slave_fd, b".")
    terminal_output = os.read(master_fd, 1 << 16)
    os.close(slave_fd)
    os.close(master_fd)
    paged_path = sandbox.home / "paged.txt"
    assert (paged_path.exists(), b"reviewer" in terminal_output) == (is_paged, not is_paged)
