"""How each kind of run ends in the current transcript format."""

import pytest

from examples.current_transcript import CurrentTranscriptBuilder, wrap_report
from tests.helpers.log_events import T0

REWORDED_ERROR = "The service declined."


def get_ending(dispatch):
    return dispatch.result, dispatch.result_basis


@pytest.mark.parametrize(
    ("error_type", "http_status", "expected_basis"),
    [
        ("rate_limit", 429, "rate-limit"),
        ("server_error", 529, "overloaded"),
        ("server_error", 500, "api-error"),
        ("billing_error", 400, "billing"),
        ("authentication_failed", None, "authentication"),
        ("not_invented_yet", None, "api-error"),
    ],
)
@pytest.mark.parametrize("is_background", [False, True])
def test_own_api_error_overrides_completed_status(
    session, get_dispatch, error_type, http_status, expected_basis, is_background
):
    subagent = (
        session.launch_subagent()
        if is_background
        else session.start_subagent(session.write_agent_call())
    )
    subagent.write_assistant("Starting.")
    subagent.write_api_error(REWORDED_ERROR, error_type, http_status)
    if is_background:
        session.write_notification(subagent.agent_id, result="Starting.")
    else:
        session.write_foreground_result(subagent, "Starting.", ["Something happened."])
    dispatch = get_dispatch()
    assert get_ending(dispatch) == ("failed", expected_basis)
    assert (dispatch.transcript.error, dispatch.transcript.returned) == (REWORDED_ERROR, None)


def test_api_error_followed_by_response_is_no_failure(session, get_dispatch):
    subagent = session.start_subagent(session.write_agent_call())
    subagent.write_api_error(REWORDED_ERROR, "server_error", 529)
    subagent.write_final_response()
    session.write_foreground_result(subagent, "API Error: 500 is what the log shows.")
    assert get_ending(get_dispatch()) == ("clean", "completed")


@pytest.mark.parametrize(
    ("status", "fields", "expected_basis", "expected_error"),
    [
        ("completed", {"origin": {"turnLimit": {"turns": 7}}}, "turn-limit", "7-turn limit"),
        ("completed", {"summary": 'Agent "x" stopped at its 9-turn limit'}, "turn-limit", "9-turn"),
        ("failed", {"summary": 'Agent "x" failed: Agent stalled: 60s'}, "stalled", "stalled: 60s"),
        ("failed", {"summary": 'Agent "x" failed: a &lt; b'}, "error", "a < b"),
        (
            "failed",
            {"origin": {"failure": {"message": "No.", "details": "error type billing_error"}}},
            "billing",
            "No.",
        ),
    ],
)
def test_notification_gives_cause_without_subagent_file(
    sandbox, session, get_dispatch, status, fields, expected_basis, expected_error
):
    session.write_launch(session.write_agent_call())
    session.write_notification("a1", status, result="Progress so far.", **fields)
    assert get_ending(get_dispatch()) == ("failed", expected_basis)
    output = sandbox.run_command("why").stdout
    assert expected_error in output
    assert "Progress so far." not in output


def test_foreground_turn_limit_is_failure(session, get_dispatch):
    subagent = session.start_subagent(session.write_agent_call())
    session.write_foreground_result(subagent, "Half done.", ["A note."], turnLimit={"turns": 2})
    assert get_ending(get_dispatch()) == ("failed", "turn-limit")


def test_fork_placeholder_is_no_ending(session, get_dispatch):
    arguments = {"subagent_type": "fork", "description": "Fix it", "prompt": "Fix it."}
    tool_id = session.write_tool_call("Agent", arguments)
    fork = session.start_subagent(tool_id, prompt=None, agentType="fork")
    call_copy = {"type": "tool_use", "id": tool_id, "name": "Agent", "input": arguments}
    fork.write_assistant(call_copy, tokens=(9000, 0, 0, 0))
    fork.write_tool_result(tool_id, "You are the fork.")
    session.write_launch(tool_id, fork.agent_id)
    fork.write_assistant("Working.", tokens=(7, 0, 0, 0))
    assert (get_dispatch().result, get_dispatch().execution.tokens.input) == ("running", 7)
    session.write_notification(fork.agent_id, "failed")
    assert get_dispatch().result == "failed"


def test_interim_notification_is_no_ending(session, get_dispatch):
    subagent = session.launch_subagent()
    subagent.write_final_response("Waiting.")
    note = "the result below may be interim."
    session.write_notification(subagent.agent_id, note=note, result="Waiting.")
    dispatch = get_dispatch()
    assert dispatch.result == "running"
    assert dispatch.concerns == []
    assert dispatch.transcript.returned is None


def test_reworded_launch_in_subagent_file_is_no_ending(session, list_dispatches):
    parent = session.launch_subagent()
    child = parent.start_subagent(parent.write_agent_call("scout"), requestShape="background")
    parent.write_tool_result(child.tool_id, "Off it goes.")
    assert [dispatch.result for dispatch in list_dispatches()] == ["running", "running"]


def test_result_follows_last_run(session, get_dispatch):
    def get_state():
        dispatch = get_dispatch()
        execution = dispatch.execution
        return dispatch.result, execution.status, execution.final_status, dispatch.concerns

    subagent = session.launch_subagent()
    subagent.write_api_error(REWORDED_ERROR, "rate_limit")
    session.write_notification(subagent.agent_id, "failed")
    session.resume_subagent(subagent)
    assert get_state() == ("running", "error", "running", [])
    subagent.write_final_response()
    session.write_notification(subagent.agent_id, result="Done.")
    assert get_state() == ("clean", "error", "completed", ["recovered"])
    session.resume_subagent(subagent)
    session.write_notification(subagent.agent_id, "killed")
    assert get_state() == ("stopped", "error", "killed", [])


def test_late_delivery_does_not_end_next_run(session, get_dispatch):
    session.write_launch(session.write_agent_call())
    session.write_task_notification(status="failed", via=["queue"])
    session.write_tool_result(session.write_tool_call("SendMessage", {}), resumedAgentId="a1")
    session.write_task_notification(status="failed", via=["attachment"])
    assert get_dispatch().result == "running"


def test_transcript_without_final_response_is_truncated(session, list_dispatches):
    for task, report in (("cut", "Done."), ("empty", "")):
        subagent = session.start_subagent(session.write_agent_call(task=task))
        subagent.write_tool_result(subagent.write_tool_call("Read", {}))
        session.write_foreground_result(subagent, report)
    assert [(dispatch.result, dispatch.concerns) for dispatch in list_dispatches()] == [
        ("clean", ["truncated"]),
        ("clean", ["empty-result"]),
    ]


@pytest.mark.parametrize("report_location", ["subagent file", "message", "nested result"])
def test_returned_is_report_without_wrapper(session, list_dispatches, report_location):
    report, subagent = "Two defects.\nBoth fixed.", session.launch_subagent()
    if report_location == "nested result":
        subagent.write_tool_result(
            subagent.write_agent_call("scout"), f"  A note.\n  \n{wrap_report(report)}"
        )
    elif report_location == "message":
        origin = {"kind": "peer", "handback": True, "senderTaskId": subagent.agent_id}
        session.write_user("A message.", isMeta=True, origin=origin | {"body": wrap_report(report)})
    else:
        subagent.write_tool_result(
            subagent.write_tool_call("SubagentHandback", {"message": report})
        )
    session.write_notification(subagent.agent_id, result="This agent's report was delivered to you")
    dispatch = list_dispatches()[-1]
    assert (dispatch.transcript.returned, dispatch.concerns) == ("Two defects. Both fixed.", [])


def test_teammate_runs_end_at_idle_notifications(session, get_dispatch):
    teammate = session.start_subagent(
        session.write_agent_call(name="ada"), agentType="ada", name="ada"
    )
    session.write_tool_result(teammate.tool_id, status="teammate_spawned", name="ada")
    assert (get_dispatch().agent, get_dispatch().result) == ("reviewer", "running")
    idle = {"type": "idle_notification", "from": "ada"}
    session.write_teammate_message("ada", idle | {"idleReason": "failed", "failureReason": "No."})
    assert (get_dispatch().result, get_dispatch().transcript.error) == ("failed", "No.")
    teammate.write_teammate_message("team-lead", "Try again.")
    assert get_dispatch().result == "running"
    teammate.write_final_response()
    session.write_teammate_message("ada", idle | {"idleReason": "available"})
    session.write_tool_call("SendMessage", {"to": "ada", "message": {"type": "shutdown_request"}})
    teammate.write_teammate_message("team-lead", {"type": "shutdown_request"})
    teammate.write_tool_call("SendMessage", {})
    session.write_notification(teammate.agent_id, "killed")
    assert (get_dispatch().result, get_dispatch().concerns) == ("clean", ["recovered"])


@pytest.mark.parametrize(
    ("done_count", "has_files", "expected_result"),
    [(0, False, "failed"), (1, False, "clean"), (None, True, "failed")],
)
def test_workflow_fails_if_all_agents_failed(
    session, get_dispatch, done_count, has_files, expected_result
):
    tool_id = session.write_tool_call("Workflow", {"script": "run()"})
    session.write_tool_result(tool_id, status="async_launched", taskId="w1", runId="wf_1")
    if has_files:
        for agent_id in ("a1", "a2"):
            subagent = session.open_subagent(agent_id)
            subagent.path = subagent.path.parent / "workflows/wf_1" / subagent.path.name
            subagent.write_api_error(REWORDED_ERROR, "rate_limit")
    usage = f"<agents_done>{done_count}</agents_done><agents_error>2</agents_error>"
    session.write_notification("w1", result="[]", usage=usage)
    expected_basis = "workflow-failed" if expected_result == "failed" else "completed"
    assert get_ending(get_dispatch()) == (expected_result, expected_basis)


@pytest.mark.parametrize("is_typed", [False, True])
def test_forked_skill_is_one_agent_dispatch(sandbox, session, get_dispatch, is_typed):
    session.write_attachment("skill_listing", content="- audit: Audits.", isInitial=True)
    tool_id = (
        session.write_user("/audit now")
        if is_typed
        else session.write_tool_call("Skill", {"skill": "audit"})
    )
    subagent = session.open_subagent("a1")
    subagent.write_user("The body of the skill.", isMeta=True)
    subagent.write_api_error(REWORDED_ERROR, "rate_limit")
    if is_typed:
        output = f"<local-command-stdout>{REWORDED_ERROR}</local-command-stdout>"
        session.write_record("system", subtype="local_command", content=output)
    else:
        session.write_tool_result(
            tool_id, status="forked", success=True, agentId="a1", result=REWORDED_ERROR
        )
    dispatch = get_dispatch()
    assert dispatch.kind == "agent"
    assert dispatch.skill == "audit"
    assert dispatch.transcript.typed == is_typed
    assert get_ending(dispatch) == ("failed", "rate-limit")
    assert sandbox.list_dispatches(kind="skill") == []
    assert sandbox.query_json("why", "audit")["chances"] is None


def test_session_end_stops_agent_from_running(session, get_dispatch):
    subagent = session.launch_subagent()
    subagent.write_tool_call("Read", {})
    session.write_session_totals(started_at=T0)
    assert get_ending(get_dispatch()) == ("unknown", "process-exit")
    session.write_notification(subagent.agent_id, "stopped")
    assert get_ending(get_dispatch()) == ("stopped", "process-exit")


def test_resumed_session_end_stops_only_earlier_agents(session, list_dispatches):
    session.launch_subagent(task="earlier").write_tool_call("Read", {})
    session.write_session_totals(started_at=session.at - 100_000)
    session.launch_subagent(task="later").write_tool_call("Read", {})
    assert [dispatch.result for dispatch in list_dispatches()] == ["unknown", "running"]


def test_agent_continues_after_clear(session, get_dispatch):
    subagent = session.launch_subagent()
    subagent.write_assistant("Before.", tokens=(1, 0, 0, 0))
    session.write_session_totals(started_at=T0)
    next_session = CurrentTranscriptBuilder(session.projects, session.at - 1, "s2")
    next_session.write_user("<command-name>/clear</command-name>")
    assert get_dispatch().result == "running"
    next_session.open_subagent(subagent.agent_id).write_final_response(tokens=(20, 0, 0, 0))
    next_session.write_notification(subagent.agent_id, result="Done.")
    dispatch = get_dispatch()
    assert dispatch.session == "s1"
    assert dispatch.result == "clean"
    assert dispatch.execution.tokens.input == 21


@pytest.mark.parametrize("is_delivered", [True, False])
def test_nested_result_must_reach_its_parent(session, list_dispatches, is_delivered):
    parent = session.launch_subagent()
    child = parent.launch_subagent("scout")
    child.write_final_response()
    recipient = parent if is_delivered else None
    session.write_notification(child.agent_id, result="Done.", recipient=recipient)
    assert list_dispatches()[1].concerns == ([] if is_delivered else ["never-delivered"])


def test_metadata_gives_agent_type_and_user_stop(session, get_dispatch):
    subagent = session.launch_subagent("Explore")
    subagent.write_metadata(toolUseId=subagent.tool_id, agentType="Plan")
    assert (get_dispatch().agent, get_dispatch().result) == ("Plan", "running")
    subagent.write_metadata(toolUseId=subagent.tool_id, agentType="Plan", stoppedByUser=True)
    assert get_ending(get_dispatch()) == ("stopped", "killed")


def test_oversized_result_line_is_unknown_not_running(sandbox, session, get_dispatch):
    session.write_completion(session.write_agent_call(), "x" * (33 << 20))
    assert get_ending(get_dispatch()) == ("unknown", "unreadable-result")
    assert "over 32 MiB" in sandbox.run_command("why").stdout
