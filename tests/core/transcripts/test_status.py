"""Detection of each kind of call, and classification of its result."""

import pytest

from tests.helpers.log_events import DAY_SECONDS, T0

REFUSAL = "The user doesn't want to proceed with this tool use."


def get_only_dispatch(sandbox, now=T0 + 60, **filters):
    (dispatch,) = sandbox.list_dispatches(now=now, **filters)
    return dispatch


def get_ending(dispatch):
    return dispatch.execution.status, dispatch.result, dispatch.result_basis


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("All good.", ("completed", "clean", "completed")),
        ("The log shows: API Error: 500", ("completed", "clean", "completed")),
        ("API Error handling is sound.", ("completed", "clean", "completed")),
        ("API Error: 529 busy", ("error", "failed", "overloaded")),
        ("\nAPI Error (Connection reset)", ("error", "failed", "api-error")),
        ("You've hit your limit", ("error", "failed", "rate-limit")),
        ("Prompt is too long", ("error", "failed", "prompt-too-long")),
        ("[Subagent hand-back] A note.\n\nAPI Error: 429", ("error", "failed", "rate-limit")),
    ],
)
@pytest.mark.parametrize("is_background", [False, True])
def test_completed_result_is_classified_by_its_text(sandbox, text, expected, is_background):
    session = sandbox.create_transcript()
    if is_background:
        session.write_launch(session.write_agent_call())
        session.write_task_notification(text=text)
    else:
        session.write_completion(session.write_agent_call(), text)
    dispatch = get_only_dispatch(sandbox)
    assert (get_ending(dispatch), dispatch.execution.background) == (expected, is_background)
    assert dispatch.state == "finalized"


@pytest.mark.parametrize(
    ("text", "record", "expected"),
    [
        ("Agent type 'reviewer' not found.", {}, ("error", "failed", "not-found")),
        (
            "<tool_use_error>InputValidationError</tool_use_error>",
            {},
            ("error", "failed", "bad-call"),
        ),
        ("[Request interrupted by user]", {}, ("interrupted", "stopped", "interrupted")),
        (REFUSAL, {}, ("denied", "stopped", "denied")),
        ("Permission to use Agent has been denied.", {}, ("denied", "stopped", "denied")),
        ("Wait.", {"toolDenialKind": "automode-unavailable"}, ("denied", "stopped", "auto-mode")),
    ],
)
def test_error_result_is_classified_by_cause(sandbox, text, record, expected):
    session = sandbox.create_transcript()
    session.write_tool_result(
        session.write_agent_call(), text, error=True, record=record | {"toolUseResult": text}
    )
    assert get_ending(get_only_dispatch(sandbox)) == expected


def test_refusal_after_agent_progress_is_interruption(sandbox):
    session = sandbox.create_transcript()
    tool_id = session.write_agent_call()
    progress = {"message": {"message": {"model": "claude-x"}}, "agentId": "a1"}
    session.write_record(
        "progress", parentToolUseID=tool_id, data={"type": "agent_progress"} | progress
    )
    session.write_tool_result(tool_id, REFUSAL, error=True)
    execution = get_only_dispatch(sandbox).execution
    assert (execution.status, execution.model, execution.tokens) == (
        "interrupted",
        "claude-x",
        None,
    )


@pytest.mark.parametrize("via", ["queue", "user", "attachment"])
@pytest.mark.parametrize(("status", "result"), [("failed", "failed"), ("killed", "stopped")])
def test_background_result_follows_last_notification_in_line_order(sandbox, via, status, result):
    session = sandbox.create_transcript()
    session.write_launch(session.write_agent_call())
    session.write_task_notification("b1shell")
    assert (get_only_dispatch(sandbox).result, get_only_dispatch(sandbox).state) == (
        "running",
        "pending",
    )
    session.write_task_notification(status=status, via=[via])
    assert (
        get_only_dispatch(sandbox).result,
        get_only_dispatch(sandbox).execution.duration_ms,
    ) == (
        result,
        9000,
    )
    session.at -= 500
    session.write_task_notification()
    assert get_only_dispatch(sandbox).result == "clean"
    assert get_only_dispatch(sandbox).execution.status != "completed"


def test_task_output_and_task_stop_end_background_agent(sandbox):
    session = sandbox.create_transcript()
    for agent in ("a1", "a2", "a3"):
        session.write_launch(session.write_agent_call(task=agent), agent)
    for agent, status in (("a1", "completed"), ("a2", "running")):
        session.write_tool_result(
            session.write_tool_call("TaskOutput", {}), task={"task_id": agent, "status": status}
        )
    session.write_tool_result(session.write_tool_call("TaskStop", {}), task_id="a3")
    assert [dispatch.result for dispatch in sandbox.list_dispatches(now=T0)] == [
        "clean",
        "running",
        "stopped",
    ]


def test_running_status_expires_one_day_after_last_activity(sandbox):
    session = sandbox.create_transcript()
    session.write_launch(session.write_agent_call())
    subagent = session.create_subagent("a1")
    subagent.at += DAY_SECONDS
    subagent.write_assistant("Still here.")
    for days, result, state in ((1.9, "running", "pending"), (2.1, "unknown", "never_finalized")):
        dispatch = get_only_dispatch(sandbox, T0 + days * DAY_SECONDS, result=result, state=state)
        assert (dispatch.result, dispatch.execution.status, dispatch.state) == (
            result,
            result,
            state,
        )
        assert (
            sandbox.query_json("stats", "--now", T0 + days * DAY_SECONDS)["total"]["results"][
                result
            ]
            == 1
        )


def test_abandoned_call_and_unrecognized_status_are_unknown(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_call(task="2")
    session.write_user("Are you there?")
    session.write_tool_result(session.write_agent_call(task="3"), status="teleported")
    assert [(dispatch.result, dispatch.state) for dispatch in sandbox.list_dispatches(now=T0)] == [
        ("unknown", "pending"),
        ("unknown", "finalized"),
    ]


def test_concerns_are_set_only_when_their_conditions_hold(sandbox):
    session = sandbox.create_transcript()
    session.write_completion(session.write_agent_call(task="empty"), " \n", "a1")
    session.write_completion(
        session.write_agent_call(task="other", model="haiku"),
        "Ok",
        "a2",
        resolvedModel="claude-opus-5",
    )
    session.write_completion(
        session.write_agent_call(task="same", model="opus"),
        "Ok",
        "a3",
        resolvedModel="claude-opus-5",
    )
    session.write_completion(session.write_agent_call(task="same"), "Ok", "a4")
    session.write_completion(
        session.write_agent_call(task="same", prompt="Start again."), "Ok", "a5"
    )
    for agent, via in (("a6", ["queue"]), ("a7", ["queue", "attachment"]), ("a8", [])):
        session.write_launch(session.write_agent_call(task=agent), agent)
        session.write_task_notification(agent, via=via)
    session.create_subagent("a8").write_assistant("Done.", stop="end_turn")
    early_concerns = [["empty-result"], ["model-mismatch"], [], ["repeated"], []]
    assert [dispatch.concerns for dispatch in sandbox.list_dispatches(now=T0 + 60)] == [
        *early_concerns,
        [],
        [],
        [],
    ]
    late_concerns = [["never-delivered"], [], ["never-delivered"]]
    assert [dispatch.concerns for dispatch in sandbox.list_dispatches(now=T0 + 3600)] == [
        *early_concerns,
        *late_concerns,
    ]


def test_typed_and_called_skills_are_detected_and_excluded_from_list(sandbox):
    session = sandbox.create_transcript()
    session.write_user("<command-name>/model</command-name>")
    session.write_user("<local-command-stdout>Set</local-command-stdout>")
    session.write_user("<command-name>/ship</command-name>\n<command-args>now</command-args>")
    session.write_user("Base directory for this skill: /x", isMeta=True)
    tool_id = session.write_tool_call("Skill", {"skill": "tools:lint"})
    session.write_tool_result(tool_id, "Launching")
    session.write_user("Base directory for this skill: /y", isMeta=True, sourceToolUseID=tool_id)
    typed_skill, called_skill = sandbox.list_dispatches(kind="skill")
    assert (typed_skill.skill, typed_skill.agent, typed_skill.asked) == (
        "ship",
        "main",
        "/ship now",
    )
    assert (called_skill.id, called_skill.result, sandbox.list_dispatches()) == (
        tool_id,
        "clean",
        [],
    )
    assert sandbox.query_json("why", "tools:lint")["dispatch"]["id"] == tool_id
    assert sandbox.query_json("timeline")["total"] == 2
