"""Dispatches that a permission rule or a hook denies or changes."""

import json

from tests.producers.claude_code.builder import Builder, get_dispatch
from tests.producers.claude_code.project_files import create_hook_definition
from tests.producers.claude_code.scenarios.registry import (
    register_scenario,
)
from tests.producers.claude_code.script import (
    Scenario,
)


@register_scenario
def build_permission_rule_denied(builder: Builder) -> Scenario:
    call = builder.call_agent(
        [], subagent_type="Explore", status="denied", ending="permission-rule"
    )
    return Scenario(
        builder.create_main(call), settings={"permissions": {"deny": ["Agent(Explore)"]}}
    )


@register_scenario
def build_hook_denied(builder: Builder) -> Scenario:
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    output = json.dumps(
        {"hookSpecificOutput": decision | {"permissionDecisionReason": "Over budget."}}
    )
    call = builder.call_agent([], status="denied", ending="hook")
    return Scenario(
        builder.create_main(call),
        settings=create_hook_definition("PreToolUse", "Agent", f"echo '{output}'"),
    )


@register_scenario
def build_hook_exit_2(builder: Builder) -> Scenario:
    hook = create_hook_definition("PreToolUse", "Agent", "echo 'Over budget.' >&2; exit 2")
    return Scenario(
        builder.create_main(builder.call_agent([], status="denied", ending="hook")), settings=hook
    )


@register_scenario
def build_hook_rewrites_agent(builder: Builder) -> Scenario:
    """A PreToolUse hook replaces `subagent_type`, so that Plan runs instead of Explore."""
    call = builder.call_agent(subagent_type="Explore", is_background=True)
    get_dispatch(call).name = "Plan"
    decision = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow",
        "updatedInput": call.arguments | {"subagent_type": "Plan"},
    }
    files = {"decision.json": json.dumps({"hookSpecificOutput": decision})}
    return Scenario(
        builder.create_main(call),
        files=files,
        settings=create_hook_definition("PreToolUse", "Agent", "cat decision.json"),
    )


@register_scenario
def build_inner_tool_denied(builder: Builder) -> Scenario:
    replies = [
        builder.create_tool_reply("Bash", True, command="rm README.md"),
        builder.create_result_reply(),
    ]
    call = builder.call_agent(replies, is_background=True)
    return Scenario(builder.create_main(call), settings={"permissions": {"deny": ["Bash(rm *)"]}})
