"""A transcript's call and the toolkit's line for it are one dispatch."""

import pytest

from tests.helpers import learning_db as db
from tests.helpers.hooks import install_hooks
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision, build_outcome
from traces_client.api import Alerts

MARKER = "[do-route] agent=go skill=review complexity=Medium health=-"


def write_routed_call(session, task="Fix the importer", prompt="Do it."):
    return session.write_agent_call("go", task, prompt=f"{MARKER}\n{prompt}")


def append_decision(sandbox, session, task="Fix the importer", key="go:review"):
    """Log a decision 0.9 s after the session's clock, as the recorder does when a call returns."""
    event = build_decision(session.at + 0.9 - T0, key, request_snippet=task)
    sandbox.append_events(event)
    return event


def list_firing_rules(sandbox):
    return [alert.rule for alert in sandbox.execute_query(Alerts(now=T0 + 9999)).alerts]


def test_call_and_log_line_merge_in_any_order_and_keep_earlier_id(sandbox):
    session = sandbox.create_transcript()
    tool_id = write_routed_call(session)
    session.at += 600
    event = append_decision(sandbox, session)
    earlier_id = sandbox.query_json("list", env={"CLAUDE_CONFIG_DIR": "/none"})["dispatches"][0][
        "id"
    ]
    assert [dispatch.id for dispatch in sandbox.list_dispatches()] == [tool_id]
    session.write_completion(tool_id, "API Error: 500")
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(sandbox.database, "evidence_route_decisions", db.build_decision_row(event))
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.sources, dispatch.line) == (["log", "database", "transcript"], 1)
    assert (dispatch.key, dispatch.result, dispatch.ambiguous) == ("go:review", "failed", None)
    assert sandbox.query_json("why", "--id", earlier_id)["dispatch"]["id"] == tool_id


def test_sibling_calls_pair_by_return_time_and_ties_are_ambiguous(sandbox):
    session = sandbox.create_transcript()
    slow, quick, *tied_calls = (write_routed_call(session, prompt=str(index)) for index in range(4))
    for tool_id, delay_seconds in (
        (quick, 30),
        (slow, 30),
        (tied_calls[0], 30),
        (tied_calls[1], 0),
    ):
        session.at += delay_seconds
        append_decision(sandbox, session)
        session.write_completion(tool_id, agent=tool_id)
    assert [
        (dispatch.id, dispatch.line, bool(dispatch.ambiguous))
        for dispatch in sandbox.list_dispatches()
    ] == [
        (quick, 1, False),
        (slow, 2, False),
        (tied_calls[0], 3, True),
        (tied_calls[1], 4, True),
    ]


def test_workflow_yields_dispatch_per_marker_and_counts_cost_once(sandbox):
    session = sandbox.create_transcript()
    markers = [f"[do-route] agent=a{index} skill=-" for index in range(3)]
    tool_id = session.write_tool_call("Workflow", {"script": "`\n" + "\nGo.\n".join(markers)})
    for index, marker in enumerate(markers):
        append_decision(sandbox, session, marker, f"a{index}:")
    session.write_tool_result(
        tool_id, status="async_launched", taskId="w1", runId="wf", summary="Sweep"
    )
    session.create_subagent("wf").write_assistant("Hi.", tokens=(10_000, 0, 0, 0))
    session.write_task_notification("w1", "failed")
    assert [
        (dispatch.id, dispatch.kind, dispatch.task, dispatch.result)
        for dispatch in sandbox.list_dispatches()
    ] == [
        (dispatch_id, "workflow", "Sweep", "failed")
        for dispatch_id in (tool_id, f"{tool_id}-2", f"{tool_id}-3")
    ]
    assert sandbox.query_json("stats")["total"]["cost_usd"] == 0.03


def test_unfinished_launch_falls_back_to_log_result(sandbox):
    session = sandbox.create_transcript()
    tool_id = write_routed_call(session)
    append_decision(sandbox, session)
    session.write_launch(tool_id)
    sandbox.append_events(build_outcome(60, reason="neutral-new-topic"))
    for age, result in ((99, "running"), (2 * DAY_SECONDS, "clean")):
        dispatches = sandbox.list_dispatches(now=T0 + age, result=result)
        assert [dispatch.result for dispatch in dispatches] == [result]
        results = sandbox.query_json("stats", "--now", T0 + age)["total"]["results"]
        assert {name for name in results if results[name]} == {result}


def test_unrouted_dispatch_raises_no_alert_and_is_excluded_by_source_filter(sandbox):
    install_hooks(sandbox)
    session = sandbox.create_transcript()
    append_decision(sandbox, session, key="main:plan")
    for index in range(30):
        session.write_completion(session.write_agent_call("general-purpose", f"Task {index}"))
    assert len(sandbox.list_dispatches()) == 31
    assert len(sandbox.list_dispatches(source="log")) == 1
    assert list_firing_rules(sandbox) == []


def write_interrupted_call(session, index):
    session.write_tool_result(
        write_routed_call(session, f"Task {index}"), "[Request interrupted by user]", error=True
    )


def write_nested_call(session, index):
    subagent = session.create_subagent(f"a{index}")
    subagent.write_tool_result(write_routed_call(subagent, f"Task {index}"))


@pytest.mark.parametrize(
    ("write_call", "should_fire"),
    [
        (
            lambda session, index: session.write_completion(
                write_routed_call(session, f"Task {index}")
            ),
            True,
        ),
        (
            lambda session, index: session.write_launch(
                write_routed_call(session, f"Task {index}")
            ),
            True,
        ),
        (
            lambda session, index: session.write_completion(
                session.write_tool_call("Workflow", {"script": f"{MARKER} n={index}"})
            ),
            True,
        ),
        (write_interrupted_call, False),
        (write_nested_call, False),
        (lambda session, index: write_routed_call(session, f"Task {index}"), False),
        (
            lambda session, index: session.write_completion(
                write_routed_call(session, prompt=f"{'x' * 200}{index}")
            ),
            False,
        ),
        (
            lambda session, index: session.write_completion(
                session.write_tool_call("Workflow", {"script": f"{MARKER}\nstep {index}"})
            ),
            False,
        ),
        (
            lambda session, index: session.write_completion(
                session.write_agent_call(task=f"Task {index}", prompt=f"See {MARKER}")
            ),
            False,
        ),
        (
            lambda session, index: session.write_completion(
                session.write_tool_call("Workflow", {"script": f"[do-route] agent=${index}"})
            ),
            False,
        ),
    ],
)
def test_recorder_silent_counts_only_calls_that_recorder_must_log(sandbox, write_call, should_fire):
    install_hooks(sandbox)
    session = sandbox.create_transcript()
    for index in range(5):
        write_call(session, index)
    assert list_firing_rules(sandbox) == (["recorder-silent"] if should_fire else [])
