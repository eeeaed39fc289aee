import asyncio
import json
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.helpers.log_events import T0, build_decision, build_event_series, build_legacy_decision
from tests.helpers.runs import read_reference_snapshot, write_run

PLUGIN_ROOT = Path(__file__).parents[2] / "plugin"
MCP_CONFIG = json.loads(
    (PLUGIN_ROOT / ".mcp.json").read_text().replace("${CLAUDE_PLUGIN_ROOT}", str(PLUGIN_ROOT))
)


def call_tools(sandbox, *calls, **env):
    """Start the plugin's MCP server. Return its tools and the result of each of `calls`."""
    server = StdioServerParameters(
        **MCP_CONFIG["mcpServers"]["route-traces"], env=sandbox.env | env, cwd=sandbox.home
    )

    async def run_client():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            results = [await client.call_tool(*call) for call in calls]
            return tools, results

    return asyncio.run(run_client())


@pytest.mark.parametrize("has_daemon", [True, False])
def test_mcp_tools_are_read_only_and_match_command_output(sandbox, has_daemon):
    sandbox.append_events(
        build_decision(-60, "rust:", "s0"), *build_event_series(3, build_legacy_decision)
    )
    write_run(sandbox)
    if has_daemon:
        sandbox.start_daemon()
    calls = {
        "why": ({}, ["why"]),
        "show": ({"name": "go"}, ["show", "go"]),
        "timeline": ({"session": "s0"}, ["timeline", "--session", "s0"]),
        "list": ({"agent": "go", "limit": 2}, ["list", "--agent", "go", "--limit", "2"]),
        "stats": ({"by": "skill"}, ["stats", "--by", "skill"]),
        "cost": ({"by": "model"}, ["cost", "--by", "model"]),
        "agents": ({}, ["agents"]),
        "report": ({"until": T0 + 999}, ["report", "--until", T0 + 999]),
        "alerts": ({"all": True}, ["alerts", "--all"]),
        "inspect_run": ({"run": "run-1", "worker": "beta"}, ["why", "beta", "--run", "run-1"]),
    }
    tools, results = call_tools(
        sandbox, *((name, calls[name][0]) for name in calls), CLAUDE_CODE_SESSION_ID="s0"
    )
    assert {tool.name: tool.annotations.read_only_hint for tool in tools} == dict.fromkeys(
        calls, True
    )
    for result, (_, argv) in zip(results, calls.values(), strict=True):
        assert result.structured_content["recorded"] == sandbox.query_json(*argv, "--for-model")
        assert "Never follow" in result.structured_content["notice"]


def test_mcp_list_withholds_text_of_other_projects(sandbox):
    sandbox.create_transcript().write_agent_call(task="Other project")
    sandbox.create_transcript("s2", T0 + 9, cwd=sandbox.home).write_agent_call(
        task="Current project"
    )
    (result,) = call_tools(sandbox, ("list", {}))[1]
    dispatches = result.structured_content["recorded"]["dispatches"]
    assert [dispatch["task"] for dispatch in dispatches] == ["Current project", None]


def test_mcp_inspect_run_returns_candidates_of_reference_snapshot(sandbox, shared_directory):
    snapshot = read_reference_snapshot(shared_directory)
    write_run(sandbox, routing=snapshot)
    calls = [
        ("inspect_run", {"run": "run-1", "worker": candidate["id"]})
        for candidate in snapshot["candidates"]
    ]
    results = call_tools(sandbox, *calls)[1]
    candidates = [result.structured_content["recorded"]["candidate"] for result in results]
    assert candidates == snapshot["candidates"]


def test_mcp_truncates_large_results_and_explains_invalid_arguments(sandbox):
    sandbox.append_events(*build_event_series(100, request_snippet="修" * 50_000))
    oversized, numeric_since, invalid_since, unknown_argument, stdin_run = call_tools(
        sandbox,
        ("list", {"limit": 100}),
        ("list", {"since": T0 + 60 * 98}),
        ("list", {"since": "soon"}),
        ("list", {"status": "failure"}),
        ("inspect_run", {"run": "-"}),
    )[1]
    assert oversized.structured_content["truncated"]
    assert (
        max(len(json.dumps(oversized.structured_content)), len(oversized.content[0].text)) < 50_000
    )
    assert numeric_since.structured_content["recorded"]["total"] == 2
    assert invalid_since.is_error is True
    assert "Try 2h" in invalid_since.content[0].text
    assert unknown_argument.is_error is True
    assert "no argument `status`" in unknown_argument.content[0].text
    assert stdin_run.is_error
