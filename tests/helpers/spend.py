"""Writes sessions with known costs. On OPUS, a million input tokens cost $5 and output $25."""

from examples.transcript import OPUS

HAIKU = "claude-haiku-4-5"


def write_dispatch(
    session, agent, model_used, tokens=(0, 40_000, 0, 0), parent_model=OPUS, report="Done.", **call
):
    """Write a dispatch of `agent` with one request. `call` has further arguments of the call."""
    arguments = {"subagent_type": agent, "description": f"Task {session.at}", "prompt": "Do it."}
    tool_id = session.write_tool_call("Agent", arguments | call, model=parent_model)
    session.create_subagent(tool_id).write_assistant("Hm.", model_used, tokens=tokens)
    session.write_completion(tool_id, report, tool_id)


def write_model_runs(session, models, **call):
    for model in models:
        write_dispatch(session, "Explore", model, **call)


def write_output_cost(session, cost_usd):
    session.write_assistant("Hm.", OPUS, tokens=(0, round(cost_usd * 40_000), 0, 0))


def write_cache_rebuilds(session, rebuild_count, pause_seconds=600):
    """Write a context of 200,000 tokens to a 5-minute cache, and again after each pause."""
    for _ in range(rebuild_count + 1):
        session.write_user("Go on.")
        session.write_assistant("Hm.", OPUS, tokens=(0, 0, 0, 200_000), stop="end_turn")
        session.at += pause_seconds
