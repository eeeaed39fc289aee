"""`why --result` and `show --result` select the latest dispatch with that result."""

import pytest


@pytest.fixture
def failed_id(sandbox):
    """The id of a failed dispatch, which is followed by clean ones."""
    session = sandbox.create_transcript()
    session.write_agent_listing("tester", "reviewer", "planner")
    call_id = session.write_agent_call("tester")
    session.write_tool_result(call_id, "It crashed.", error=True)
    for agent in ("tester", "reviewer"):
        session.write_completion(session.write_agent_call(agent), agent=agent)
    return call_id


@pytest.mark.parametrize("argv", [["why"], ["why", "tester"], ["why", "test"], ["show"]])
def test_latest_failure_is_selected_and_note_names_failures(sandbox, failed_id, argv):
    answer = sandbox.query_json(*argv, "--result", "failed")
    assert answer["dispatch"]["id"] == failed_id
    assert "`traces-client failures` lists the dispatches with this result." in answer["notes"]


def test_route_history_includes_other_results(sandbox, failed_id):
    assert sandbox.query_json("why", "--result", "failed")["record"]["dispatches"] == 2


@pytest.mark.parametrize("argv", [["why"], ["why", "reviewer"], ["why", "planner"], ["show"]])
def test_result_without_match_exits_with_1(sandbox, failed_id, argv):
    process = sandbox.run_command(*argv, "--result", "stopped")
    assert process.returncode == 1
    assert process.stdout.startswith("No dispatch matches")
