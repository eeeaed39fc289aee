"""Dispatches that return a result."""

from tests.producers.claude_code.builder import Builder, get_conversation
from tests.producers.claude_code.project_files import create_agent_definition
from tests.producers.claude_code.scenarios.api_errors import API_ERRORS
from tests.producers.claude_code.scenarios.registry import register_scenario, register_with_modes
from tests.producers.claude_code.script import Reply, Scenario


@register_with_modes
def build_basic(builder: Builder, is_background: bool) -> Scenario:
    replies = [
        builder.create_tool_reply("Bash", True, command="cat missing.txt"),
        builder.create_tool_reply("Write", file_path="notes.txt", content="notes\n"),
        *builder.create_work(),
    ]
    return Scenario(builder.create_main(builder.call_agent(replies, is_background=is_background)))


@register_scenario
def build_custom_agent(builder: Builder) -> Scenario:
    call = builder.call_agent(subagent_type="code-reviewer", is_background=True)
    return Scenario(
        builder.create_main(call), files=create_agent_definition("code-reviewer", model="sonnet")
    )


@register_scenario
def build_model_override(builder: Builder) -> Scenario:
    models = builder.generator.sample(["haiku", "sonnet", "opus", "fable"], 4)
    return Scenario(builder.create_main(*(builder.call_agent(model=model) for model in models)))


@register_scenario
def build_model_fallback(builder: Builder) -> Scenario:
    """The subagent starts on the requested model, and continues on --fallback-model."""
    errors = [Reply(error=API_ERRORS["model-not-found"])]
    replies = [builder.create_shell_reply(), *errors, *builder.create_work()]
    call = builder.call_agent(replies, model="haiku", concerns=("model-mismatch",))
    main = builder.create_main(call)
    return Scenario(
        main, lambda launcher: launcher.run_print(main.prompts[0], "--fallback-model", "sonnet")
    )


@register_scenario
def build_parallel(builder: Builder) -> Scenario:
    types = builder.generator.sample(["Explore", "Plan", "general-purpose", "claude"], 4)
    calls = [builder.call_agent(subagent_type=name, is_background=True) for name in types]
    return Scenario(builder.create_main(*calls))


@register_scenario
def build_nested(builder: Builder) -> Scenario:
    """Three levels. In print mode a nested agent runs in the foreground by default."""
    call = builder.call_agent(subagent_type="Explore")
    for _ in range(2):
        call = builder.call_agent(
            [builder.create_reason_reply(call), builder.create_result_reply()]
        )
    return Scenario(builder.create_main(call))


@register_scenario
def build_dispatch_after_notification(builder: Builder) -> Scenario:
    first, second = (builder.call_agent(is_background=True) for _ in range(2))
    main = builder.create_main(first)
    get_conversation(first).replies[0].precondition = main.replies[-1].streamed
    main.replies += [builder.create_reason_reply(second), builder.create_result_reply()]
    return Scenario(main)


@register_scenario
def build_fork(builder: Builder) -> Scenario:
    call = builder.call_agent(subagent_type="fork", is_background=True)
    replies = [
        builder.create_shell_reply(),
        builder.create_reason_reply(call),
        builder.create_result_reply(),
    ]
    return Scenario(builder.create_conversation(*replies))


@register_scenario
def build_fork_fails(builder: Builder) -> Scenario:
    failing = builder.create_failing_work(API_ERRORS["rate-limit"])
    call = builder.call_agent(
        failing, subagent_type="fork", is_background=True, status="error", ending="rate-limit"
    )
    return Scenario(builder.create_main(call))


@register_scenario
def build_worktree(builder: Builder) -> Scenario:
    nested = builder.call_agent(subagent_type="Explore")
    replies = [
        builder.create_tool_reply("Write", file_path="patch.txt", content="patch\n"),
        builder.create_reason_reply(nested),
        builder.create_result_reply(),
    ]
    return Scenario(builder.create_main(builder.call_agent(replies, isolation="worktree")))


@register_scenario
def build_do_route_marker(builder: Builder) -> Scenario:
    marker = (
        "[do-route] agent=python-engineer skill=test-repair "
        "complexity=medium health=- model=sonnet\n"
    )
    call = builder.call_agent(
        subagent_type="python-engineer", model="sonnet", prompt_prefix=marker, is_background=True
    )
    return Scenario(builder.create_main(call), files=create_agent_definition("python-engineer"))


@register_scenario
def build_error_quoted_in_result(builder: Builder) -> Scenario:
    """A successful result whose second line starts like an API error."""
    text = "The log has one failure:\nAPI Error: 500 from the payment gateway.\nI added a retry."
    return Scenario(
        builder.create_main(builder.call_agent([builder.create_shell_reply(), Reply(text)]))
    )


@register_scenario
def build_retry_succeeds(builder: Builder) -> Scenario:
    replies = [Reply(error=API_ERRORS["overloaded"]), *builder.create_work()]
    return Scenario(builder.create_main(builder.call_agent(replies)))


@register_with_modes
def build_empty_result(builder: Builder, is_background: bool) -> Scenario:
    replies = [builder.create_shell_reply(), Reply(is_repeated=True)]
    call = builder.call_agent(
        replies, is_background=is_background, ending="empty-result", concerns=("empty-result",)
    )
    return Scenario(builder.create_main(call))
