"""Agents and sessions that are resumed, forked or compacted."""

from functools import partial

from tests.producers.claude_code.builder import Builder, get_conversation
from tests.producers.claude_code.launcher import Launcher
from tests.producers.claude_code.project_files import format_markdown
from tests.producers.claude_code.scenarios.api_errors import API_ERRORS
from tests.producers.claude_code.scenarios.registry import SCENARIOS, register_scenario
from tests.producers.claude_code.script import AgentIdOf, Reply, Scenario
from tests.producers.truth_format import Status


def build_send_message(builder: Builder, status: Status, final_status: Status) -> Scenario:
    """The agent ends with `status`, is resumed by SendMessage, and ends with `final_status`."""
    replies: list[Reply] = []
    for each in (status, final_status):
        failing = [builder.create_shell_reply(), Reply(error=API_ERRORS["credit-balance"])]
        replies += failing if each == "error" else builder.create_work()
    call = builder.call_agent(replies, status=status, final_status=final_status, ending="resumed")
    load = builder.create_tool_reply("ToolSearch", query="select:SendMessage")
    message = builder.create_tool_reply(
        "SendMessage",
        to=AgentIdOf(get_conversation(call)),
        message=builder.create_prompt(),
        summary="Continue",
    )
    return Scenario(builder.create_conversation(builder.create_reason_reply(call), load, message))


SCENARIOS["send-message"] = partial(
    build_send_message, status="completed", final_status="completed"
)
SCENARIOS["send-message-fails"] = partial(
    build_send_message, status="completed", final_status="error"
)
SCENARIOS["send-message-recovers"] = partial(
    build_send_message, status="error", final_status="completed"
)


@register_scenario
def build_resume_and_fork_session(builder: Builder) -> Scenario:
    calls = [builder.call_agent(is_background=False) for _ in range(3)]
    replies = [
        reply
        for call in calls
        for reply in (builder.create_reason_reply(call), builder.create_result_reply())
    ]
    main = builder.create_conversation(*replies, prompt_count=3)

    def run_session(launcher: Launcher) -> None:
        launcher.run_print(main.prompts[0])
        launcher.run_print(main.prompts[1], "--resume", launcher.session_id)
        launcher.run_print(main.prompts[2], "--resume", launcher.session_id, "--fork-session")

    return Scenario(main, run_session)


@register_scenario
def build_edited_definition(builder: Builder) -> Scenario:
    """Five processes call one agent: unchanged twice, with an edit of each part, and restored."""
    definitions = [("Reviews.", "Be strict.")] * 2
    definitions += [("Reviews.", "Be brief."), ("Audits.", "Be brief."), definitions[0]]
    calls = [builder.call_agent(subagent_type="edited-agent") for _ in definitions]
    replies = [
        reply
        for call in calls
        for reply in (builder.create_reason_reply(call), builder.create_result_reply())
    ]
    main = builder.create_conversation(*replies, prompt_count=len(calls))

    def run_session(launcher: Launcher) -> None:
        path = launcher.project_directory / ".claude/agents/edited-agent.md"
        path.parent.mkdir(exist_ok=True)
        for index, (description, body) in enumerate(definitions):
            path.write_text(format_markdown(body, name="edited-agent", description=description))
            launcher.session_id = f"{launcher.session_id[:-1]}{index}"
            launcher.run_print(main.prompts[index])

    return Scenario(main, run_session)


@register_scenario
def build_compaction(builder: Builder) -> Scenario:
    calls = [builder.call_agent() for _ in range(2)]
    replies = [
        reply
        for call in calls
        for reply in (builder.create_reason_reply(call), builder.create_result_reply())
    ]
    main = builder.create_conversation(*replies, prompt_count=2)

    def run_session(launcher: Launcher) -> None:
        launcher.run_print(main.prompts[0])
        launcher.run_print("/compact", "--resume", launcher.session_id)
        launcher.run_print(main.prompts[1], "--resume", launcher.session_id)

    return Scenario(main, run_session)


@register_scenario
def build_subagent_compaction(builder: Builder) -> Scenario:
    replies = [builder.create_shell_reply() for _ in range(3)]
    replies[-1].input_tokens = 975_000
    return Scenario(builder.create_main(builder.call_agent([*replies, *builder.create_work()])))
