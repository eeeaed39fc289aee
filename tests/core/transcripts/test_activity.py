"""Tool calls, tokens and cost, derived from a subagent's own records."""

import json
import shutil
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from msgspec.structs import astuple

from examples.transcript import OPUS, SONNET, TranscriptBuilder
from tests.helpers.log_events import T0
from traces_core.sources.sessions.pricing import get_price_list


def test_why_shows_summed_subagent_activity(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("planner", "reviewer", "retired")
    session.write_agent_listing("tester", removed=["retired"], initial=False)
    session.write_user("<ide_opened_file>a.py</ide_opened_file>check it before I merge")
    session.write_assistant({"type": "thinking", "thinking": "Never quoted."})
    tool_id = session.write_agent_call(stated_reason="This touches billing.", model="haiku")
    subagent = session.create_subagent("a1")
    subagent.write_assistant("Reading.", OPUS, "m1", (1000, 2, 100_000, 0))
    subagent.write_tool_result(
        subagent.write_tool_call(
            "Edit", {"file_path": "/a.py"}, model=OPUS, id="m1", tokens=(1000, 4000, 100_000, 0)
        )
    )
    subagent.write_tool_result(
        subagent.write_tool_call(
            "Write", {"file_path": "/b.py"}, model=OPUS, tokens=(0, 0, 0, 8000)
        ),
        error=True,
    )
    subagent.write_assistant("You've hit your limit", "<synthetic>")
    session.write_completion(tool_id, "You've hit your limit", totalTokens=7)
    assert sandbox.run_command("why", "--now", T0 + 845, env={"TZ": "UTC"}).stdout == (
        "reviewer → failed: rate limited, though Claude Code marked it completed\n"
        "  Concern  it ran on a different model than requested\n"
        "  When     2026-05-28 20:26:46 (13 min ago), Claude Code session s1\n"
        "  Task     Review the export\n"
        "  Project  /proj/shop\n"
        '  Prompt   "check it before I merge"\n'
        '  Reason   "This touches billing."\n'
        "  Offered  reviewer, planner, tester\n"
        "  Ran      3 min 10 s on claude-opus-4-6 (requested haiku); 2 tool calls, 1 error\n"
        "  Cost     at least $0.20, estimated at list prices; tokens: 1,000 in, 4,000 out, "
        "100,000 cache read, 8,000 cache write\n"
        "  Edited   /a.py\n"
        '  Error    "You\'ve hit your limit"\n'
        "  History  1 dispatch on this route: 1 failed\n"
        f"  Source   id {tool_id}; {session.path}: call line 6\n"
    )


def test_user_prompt_and_stated_reason_exclude_injected_text_and_earlier_turns(sandbox):
    session = sandbox.create_transcript()
    session.write_user("first")
    session.write_assistant("Of the first.")
    session.write_user([{"type": "image"}, {"type": "text", "text": "second " * 99}])
    session.write_user("a skill's body", isMeta=True)
    session.write_user("a summary", isCompactSummary=True)
    session.write_user("<bash-input>ls</bash-input>")
    session.write_user("from a machine", origin={"kind": "channel"})
    session.write_completion(session.write_agent_call())
    session.write_attachment("queued_command", prompt="third", commandMode="prompt")
    session.write_assistant("Of the third.")
    session.write_agent_call()
    first, second = sandbox.list_dispatches()
    assert first.asked[:13] == "second second"
    assert len(first.asked) <= 301
    assert first.stated_reason is None
    assert second.asked == "third"
    assert second.stated_reason == "Of the third."
    assert second.transcript.said_earlier is True


@pytest.mark.parametrize("model", [SONNET, OPUS, "claude-haiku-4-5", "gpt-5.5"])
@pytest.mark.parametrize("cache_read_tokens", [0, 199_000, 300_000])
@pytest.mark.parametrize("ts", [T0 - 9_000_000, T0])
def test_price_tokens_matches_genai_prices(model, cache_read_tokens, ts):
    usage = {
        "input_tokens": cache_read_tokens + 1000,
        "output_tokens": 500,
        "cache_read_tokens": cache_read_tokens,
    }
    usage |= {"cache_write_tokens": 900, "cache_write_1h_tokens": 400}
    expected_price = calc_price(
        Usage(**usage), model, genai_request_timestamp=datetime.fromtimestamp(ts, UTC)
    )
    tokens = (100, 500, cache_read_tokens, 900, 400)
    cost = get_price_list(model, ts).select_rates(tokens).compute_cost(tokens)
    assert cost == pytest.approx(float(expected_price.total_price))


def test_cost_is_absent_for_unknown_model_or_missing_file(sandbox):
    session = sandbox.create_transcript()
    for agent, model in (("a1", SONNET), ("a2", "claude-unlisted"), ("a3", None)):
        session.write_completion(session.write_agent_call(task=agent), agent=agent)
        if model:
            session.create_subagent(agent).write_assistant("Hi.", model, tokens=(10_000, 0, 0, 0))
    assert [dispatch.execution.cost_usd for dispatch in sandbox.list_dispatches()] == [
        0.03,
        None,
        None,
    ]
    assert "covers 1 of 3 dispatches" in sandbox.run_command("stats").stdout


def test_nested_dispatch_has_parent_and_ends_in_parent_file(sandbox):
    session = sandbox.create_transcript()
    parent_id = session.write_agent_call()
    subagent = session.create_subagent("a1")
    subagent.path.with_suffix(".meta.json").write_text(json.dumps({"toolUseId": parent_id}))
    subagent.write_tool_result(
        subagent.write_agent_call("scout", prompt="Look."),
        "Async agent launched.\nagentId: a2 (internal)",
    )
    subagent.create_subagent("a2", "Look.").write_assistant("Seen.", tokens=(5, 0, 0, 0))
    subagent.write_task_notification("a2")
    subagent.write_tool_result(subagent.write_tool_call("Skill", {"skill": "lint"}))
    first, nested = (dispatch.execution for dispatch in sandbox.list_dispatches(now=T0))
    assert (first.status, first.tokens.input, first.tool_calls) == ("running", 0, 2)
    assert (nested.status, nested.parent, nested.tokens.input) == ("completed", parent_id, 5)
    assert sandbox.list_dispatches(kind="skill")[0].agent == "reviewer"


def test_inline_sidechains_match_calls_by_prompt(sandbox):
    session = sandbox.create_transcript(version="1.0.98")
    tool_ids = [
        session.write_tool_call("Task", {"description": name, "prompt": name}) for name in "ab"
    ]
    last_uuids = {name: session.write_user(name, isSidechain=True)["uuid"] for name in "ba"}
    for name, tokens in (("a", 1), ("b", 20), ("a", 300)):
        sidechain_fields = {"isSidechain": True, "parentUuid": last_uuids[name]}
        last_uuids[name] = session.write_assistant(
            "Hm.", tokens=(tokens, 0, 0, 0), **sidechain_fields
        )["uuid"]
    for tool_id in tool_ids:
        session.write_tool_result(tool_id, totalDurationMs=5)
    assert [
        (dispatch.agent, dispatch.execution.tokens.input, dispatch.stated_reason)
        for dispatch in sandbox.list_dispatches()
    ] == [
        ("general-purpose", 301, None),
        ("general-purpose", 20, None),
    ]


def test_resumed_agent_splits_usage_and_result_between_calls(sandbox):
    session = sandbox.create_transcript()
    session.write_launch(session.write_agent_call(task="first"))
    subagent = session.create_subagent("a1")
    subagent.write_assistant("One.", tokens=(1, 0, 0, 0))
    session.write_task_notification()
    session.at = subagent.at = T0 + 100
    session.write_launch(session.write_agent_call(task="again", resume="a1"))
    subagent.at += 5
    subagent.write_assistant("Two.", tokens=(20, 0, 0, 0))
    session.write_task_notification(status="failed")
    assert [
        (dispatch.result, dispatch.execution.tokens.input) for dispatch in sandbox.list_dispatches()
    ] == [
        ("clean", 1),
        ("failed", 20),
    ]


def test_fork_usage_excludes_inherited_messages(sandbox):
    session = sandbox.create_transcript()
    session.write_assistant("Earlier.", tokens=(9000, 0, 0, 0))
    tool_id = session.write_agent_call("fork")
    subagent = TranscriptBuilder(sandbox.projects, session.at, agent="a1")
    subagent.path.parent.mkdir(parents=True)
    shutil.copy(session.path, subagent.path)
    subagent.write_assistant("Own.", tokens=(7, 0, 0, 0))
    session.write_completion(tool_id)
    (dispatch,) = sandbox.list_dispatches()
    assert (astuple(dispatch.execution.tokens), dispatch.execution.parent) == ((7, 0, 0, 0), None)


def test_workflow_sums_usage_of_its_agents(sandbox):
    session = sandbox.create_transcript()
    tool_id = session.write_tool_call("Workflow", {"script": "run()"})
    session.write_tool_result(
        tool_id, status="async_launched", taskId="w1", runId="wf_1", summary="Sweep"
    )
    for agent in ("a1", "a2"):
        subagent = TranscriptBuilder(sandbox.projects, session.at, agent=agent)
        subagent.path = subagent.path.parent / "workflows/wf_1" / subagent.path.name
        subagent.write_assistant("Hi.", tokens=(4, 0, 0, 0))
    (subagent.path.parent / "journal.jsonl").write_text("no transcript")
    session.write_task_notification("w1")
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.kind, dispatch.task, dispatch.result) == ("workflow", "Sweep", "clean")
    assert (dispatch.execution.tokens.input, sandbox.run_command("check").returncode) == (8, 0)
