"""Prices, and the ids that gateways repeat."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from examples.current_transcript import CurrentTranscriptBuilder
from examples.transcript import OPUS, SONNET
from tests.helpers.log_events import DAY_SECONDS, T0

BASE_USAGE = {"input_tokens": 1000, "output_tokens": 200}  # $0.01 on OPUS
ADVISOR = {"type": "advisor_message", "model": SONNET, "input_tokens": 100_000}  # $0.30


def write_usage(subagent, usage, model=OPUS):
    message = {"id": "msg_1", "model": model, "content": [], "usage": BASE_USAGE | usage}
    subagent.write_record("assistant", message=message)


@pytest.mark.parametrize(
    ("model", "usage", "expected_cost"),
    [
        (OPUS, {"inference_geo": "global"}, 0.01),
        (OPUS, {"inference_geo": "us"}, 0.011),
        (OPUS, {"server_tool_use": {"web_search_requests": 3}}, 0.04),
        (OPUS, {"inference_geo": "us", "server_tool_use": {"web_search_requests": 1}}, 0.021),
        (OPUS, {"iterations": [{"type": "message"} | BASE_USAGE, ADVISOR]}, 0.31),
        (OPUS, {"iterations": [ADVISOR | {"model": "unlisted-model"}]}, None),
        ("anthropic/claude-sonnet-4.5", {}, 0.006),
    ],
)
def test_cost_counts_each_billed_item_once(session, get_dispatch, model, usage, expected_cost):
    subagent = session.launch_subagent()
    for _ in range(2):  # each line of a response repeats its usage
        write_usage(subagent, usage, model)
    assert get_dispatch().execution.cost_usd == expected_cost


def test_cost_uses_prices_at_time_of_request(session, list_dispatches):
    expected_costs, midnight = [], datetime(2025, 6, 2, tzinfo=UTC).timestamp()
    for ts in (
        midnight + DAY_SECONDS / 4,
        midnight + 3 * DAY_SECONDS / 4,
    ):  # standard, then off-peak
        session.at = ts
        write_usage(session.launch_subagent(), {}, "deepseek-chat")
        request_time = datetime.fromtimestamp(ts, UTC)
        price = calc_price(
            Usage(**BASE_USAGE), "deepseek-chat", genai_request_timestamp=request_time
        )
        expected_costs.append(float(price.total_price))
    assert expected_costs[0] != expected_costs[1]
    assert [dispatch.execution.cost_usd for dispatch in list_dispatches()] == pytest.approx(
        expected_costs
    )


@pytest.mark.parametrize(("message_id", "expected_tokens"), [("relay", 30), ("msg_spanning", 10)])
def test_message_id_restarts_after_tool_result_only_for_gateways(
    session, get_dispatch, message_id, expected_tokens
):
    subagent = session.launch_subagent()
    for _ in range(3):
        subagent.write_assistant("Reading.", id=message_id, tokens=(10, 0, 0, 0))
        subagent.write_tool_result(
            subagent.write_tool_call("Read", {}, id=message_id, tokens=(10, 0, 0, 0))
        )
    assert get_dispatch().execution.tokens.input == expected_tokens


def write_gateway_dispatch(session, task, token_count, status):
    arguments = {"description": task, "prompt": task}
    session.write_assistant(
        {"type": "tool_use", "id": "Agent:0", "name": "Agent", "input": arguments}
    )
    subagent = session.start_subagent("Agent:0", task)
    for is_error in (True, False):
        edit = {"type": "tool_use", "id": "Edit:0", "name": "Edit", "input": {"file_path": task}}
        subagent.write_assistant(edit, id="relay", tokens=(token_count, 0, 0, 0))
        subagent.write_tool_result("Edit:0", error=is_error)
    session.write_tool_result("Agent:0", error=status == "failed")


def test_repeated_tool_ids_keep_dispatches_apart(sandbox, session, list_dispatches):
    write_gateway_dispatch(session, "first", 1, "clean")
    write_gateway_dispatch(session, "second", 20, "failed")
    concurrent_session = CurrentTranscriptBuilder(sandbox.projects, T0 + 1.5, "s2")
    write_gateway_dispatch(concurrent_session, "other", 300, "failed")
    dispatches = list_dispatches()
    assert [
        (dispatch.task, dispatch.result, dispatch.execution.tokens.input) for dispatch in dispatches
    ] == [
        ("first", "clean", 2),
        ("other", "failed", 600),
        ("second", "failed", 40),
    ]
    for execution in (dispatch.execution for dispatch in dispatches):
        assert (execution.tool_calls, execution.tool_errors, execution.files_edited) == (2, 1, 1)
    ids = [dispatch.id for dispatch in dispatches]
    assert (ids[0], len(set(ids))) == ("Agent:0", 3)
    session.copy_session("s3")
    assert [dispatch.id for dispatch in list_dispatches()] == ids


@pytest.mark.parametrize("distinction", ["metadata", "title"])
def test_teammates_with_same_prompt_keep_their_tokens(session, list_dispatches, distinction):
    for name in ("ada", "bob"):
        session.write_tool_result(
            session.write_agent_call(task=name, name=name), status="teammate_spawned", name=name
        )
    for name, token_count in (("bob", 20), ("ada", 1)):
        teammate = session.open_subagent(f"a{token_count}")
        if distinction == "metadata":
            teammate.write_metadata(agentType=name)
        teammate.write_teammate_message("lead", "Do it.", name if distinction == "title" else "")
        teammate.write_assistant("Working.", tokens=(token_count, 0, 0, 0))
    assert [dispatch.execution.tokens.input for dispatch in list_dispatches()] == [1, 20]


def test_model_switch_during_run_is_mismatch(session, get_dispatch):
    subagent = session.launch_subagent()
    subagent.write_assistant("One.", OPUS, effort="high")
    assert get_dispatch().concerns == []
    subagent.write_assistant("Two.", SONNET)
    dispatch = get_dispatch()
    assert (dispatch.concerns, dispatch.execution.models) == (["model-mismatch"], [OPUS, SONNET])
    assert (dispatch.execution.model, dispatch.execution.effort) == (OPUS, "high")
