"""Dispatches that fail."""

from functools import partial

from tests.producers.claude_code.builder import Builder
from tests.producers.claude_code.project_files import create_agent_definition
from tests.producers.claude_code.scenarios.api_errors import API_ERRORS
from tests.producers.claude_code.scenarios.registry import (
    register_both_modes,
    register_scenario,
    register_with_modes,
)
from tests.producers.claude_code.script import Reply, Scenario

PROGRESS_TEXTS = ["I will start with the README.", "Reading the project first.", "Let me look."]


def build_api_error(builder: Builder, is_background: bool, ending: str) -> Scenario:
    replies = builder.create_failing_work(API_ERRORS[ending])
    replies[0].text = builder.generator.choice(PROGRESS_TEXTS)
    call = builder.call_agent(replies, is_background=is_background, status="error", ending=ending)
    return Scenario(builder.create_main(call))


for error_name in API_ERRORS:
    register_both_modes(error_name, partial(build_api_error, ending=error_name))


@register_scenario
def build_rate_limit_on_first_request(builder: Builder) -> Scenario:
    replies = [Reply(error=API_ERRORS["rate-limit"], is_repeated=True)]
    return Scenario(
        builder.create_main(builder.call_agent(replies, status="error", ending="rate-limit"))
    )


@register_scenario
def build_nested_failure(builder: Builder) -> Scenario:
    failing = builder.create_failing_work(API_ERRORS["server-error"])
    inner = builder.call_agent(failing, status="error", ending="server-error")
    inner.is_error_expected = True
    outer = builder.call_agent([builder.create_reason_reply(inner), builder.create_result_reply()])
    return Scenario(builder.create_main(outer))


@register_with_modes
def build_max_turns(builder: Builder, is_background: bool) -> Scenario:
    replies = [builder.create_shell_reply() for _ in range(4)]
    replies[0].text = builder.generator.choice(PROGRESS_TEXTS)
    call = builder.call_agent(
        replies,
        subagent_type="planner",
        is_background=is_background,
        status="error",
        ending="max-turns",
    )
    return Scenario(builder.create_main(call), files=create_agent_definition("planner", maxTurns=2))


@register_with_modes
def build_refusal(builder: Builder, is_background: bool) -> Scenario:
    replies = [builder.create_shell_reply(), Reply(stop_reason="refusal", is_repeated=True)]
    call = builder.call_agent(
        replies, is_background=is_background, status="error", ending="refusal"
    )
    return Scenario(builder.create_main(call))


@register_scenario
def build_output_limit(builder: Builder) -> Scenario:
    replies = [Reply("The first finding is", stop_reason="max_tokens", is_repeated=True)]
    return Scenario(
        builder.create_main(builder.call_agent(replies, status="error", ending="output-limit"))
    )


@register_scenario
def build_unknown_agent_type(builder: Builder) -> Scenario:
    call = builder.call_agent(
        [], subagent_type="cobol-engineer", status="error", ending="not-found"
    )
    return Scenario(builder.create_main(call))


@register_scenario
def build_invalid_arguments(builder: Builder) -> Scenario:
    return Scenario(
        builder.create_main(builder.call_agent([], model="gpt", status="error", ending="bad-call"))
    )
