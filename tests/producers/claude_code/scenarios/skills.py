"""Skills and commands: called or typed, inline or forked."""

from tests.producers.claude_code.builder import Builder
from tests.producers.claude_code.project_files import create_skill_definition
from tests.producers.claude_code.scenarios.api_errors import API_ERRORS
from tests.producers.claude_code.scenarios.registry import register_scenario
from tests.producers.claude_code.script import Conversation, Dispatch, Scenario


@register_scenario
def build_skill_inline(builder: Builder) -> Scenario:
    calls = [
        builder.call_skill("release"),
        builder.call_skill("missing", status="error", ending="not-found"),
    ]
    return Scenario(builder.create_main(*calls), files=create_skill_definition("release"))


@register_scenario
def build_forked_skill(builder: Builder) -> Scenario:
    conversation = builder.create_conversation(*builder.create_work())
    files = create_skill_definition("audit", conversation.prompts[0], context="fork")
    return Scenario(builder.create_main(builder.call_skill("audit", conversation)), files=files)


@register_scenario
def build_forked_skill_fails(builder: Builder) -> Scenario:
    conversation = builder.create_conversation(
        *builder.create_failing_work(API_ERRORS["rate-limit"])
    )
    call = builder.call_skill("audit", conversation, status="error", ending="rate-limit")
    files = create_skill_definition("audit", conversation.prompts[0], context="fork")
    return Scenario(builder.create_main(call), files=files)


@register_scenario
def build_slash_skill(builder: Builder) -> Scenario:
    main = builder.create_main(builder.call_agent())
    main.prompts[0] = f"/release {main.prompts[0]}"
    return Scenario(
        main,
        files=create_skill_definition("release"),
        typed_commands=[Dispatch("skill", "release", None, [])],
    )


@register_scenario
def build_slash_command_file(builder: Builder) -> Scenario:
    main = builder.create_main(builder.call_agent())
    main.prompts[0] = f"/deploy {main.prompts[0]}"
    files = {".claude/commands/deploy.md": "Deploy $ARGUMENTS\n"}
    return Scenario(main, files=files, typed_commands=[Dispatch("skill", "deploy", None, [])])


@register_scenario
def build_slash_forked_skill(builder: Builder) -> Scenario:
    conversation = builder.create_conversation(*builder.create_work())
    files = create_skill_definition("audit", conversation.prompts[0], context="fork")
    typed = Dispatch("skill", "audit", None, [conversation])
    return Scenario(Conversation(["/audit"], []), files=files, typed_commands=[typed])
