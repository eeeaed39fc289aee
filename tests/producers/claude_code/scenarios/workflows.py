"""Workflow calls."""

from tests.producers.claude_code.builder import Builder
from tests.producers.claude_code.scenarios.api_errors import API_ERRORS
from tests.producers.claude_code.scenarios.registry import register_scenario
from tests.producers.claude_code.script import Scenario


@register_scenario
def build_workflow(builder: Builder) -> Scenario:
    return Scenario(
        builder.create_main(builder.call_workflow([builder.create_work() for _ in range(3)]))
    )


@register_scenario
def build_workflow_agents_fail(builder: Builder) -> Scenario:
    agents = [builder.create_failing_work(API_ERRORS["rate-limit"]) for _ in range(2)]
    return Scenario(
        builder.create_main(
            builder.call_workflow(agents, status="error", ending="all-agents-failed")
        )
    )


@register_scenario
def build_workflow_script_throws(builder: Builder) -> Scenario:
    call = builder.call_workflow(
        [builder.create_work()],
        status="error",
        ending="script-error",
        last_statement="throw new Error('no result')",
    )
    return Scenario(builder.create_main(call))
