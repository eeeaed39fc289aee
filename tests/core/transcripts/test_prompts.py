"""Which text counts as the user's prompt, and which commands count as uses of a skill."""

import pytest

PEER = {"kind": "peer"}
INJECTIONS = {
    "queued peer message": lambda session: session.write_attachment(
        "queued_command", commandMode="prompt", prompt="Hello.", isMeta=True, origin=PEER
    ),
    "goal continuation": lambda session: session.write_attachment(
        "queued_command",
        commandMode="prompt",
        prompt="Go on.",
        origin={"kind": "auto-continuation"},
    ),
    "teammate message": lambda session: session.write_user(
        'A reworded lead-in:\n<teammate-message teammate_id="ada">\nHi.\n</teammate-message>'
    ),
    "injected skill": lambda session: (
        session.write_user("<command-name>guide</command-name>", isMeta=True),
        session.write_user("The body of the skill.", isMeta=True),
    ),
    "host preamble": lambda session: session.write_user(
        "<system_instruction>Obey.</system_instruction>"
    ),
    "system prompt source": lambda session: session.write_user("Wake up.", promptSource="system"),
}


@pytest.mark.parametrize("name", INJECTIONS)
def test_user_prompt_skips_injected_message(session, get_dispatch, list_dispatches, name):
    INJECTIONS[name](session)
    session.write_agent_call()
    assert (get_dispatch().asked, list_dispatches(kind="skill")) == ("check the export", [])


def test_user_prompt_omits_host_preamble_before_prompt(session, get_dispatch):
    session.write_user("<system_instruction>\nObey.\n</system_instruction>\n\nfix the totals")
    session.write_agent_call()
    assert get_dispatch().asked == "fix the totals"


def test_command_file_counts_as_skill_use(sandbox, session, get_dispatch):
    session.write_attachment("skill_listing", content="- deploy: Deploys.", isInitial=True)
    session.write_user("<command-name>/deploy</command-name>\n<command-args>staging</command-args>")
    session.write_user("Deploy to staging.", isMeta=True)
    skill = get_dispatch(kind="skill")
    assert (skill.skill, skill.asked, skill.result) == ("deploy", "/deploy staging", "clean")
    assert sandbox.query_json("why", "deploy")["chances"] is None


@pytest.mark.parametrize("command", ["<command-name>/context</command-name>", "/context"])
def test_built_in_command_is_no_dispatch(session, list_dispatches, command):
    session.write_user(command)
    output = "<local-command-stdout>Half full.</local-command-stdout>"
    session.write_record("system", subtype="local_command", content=output)
    session.write_user("Context usage: half full.", isMeta=True)
    assert list_dispatches() + list_dispatches(kind="skill") == []


def test_marker_gives_skill_without_toolkit_log(session, get_dispatch):
    session.write_agent_call(
        "python-engineer", prompt="[do-route] agent=python-engineer skill=test-repair\nGo."
    )
    assert get_dispatch().key == "python-engineer:test-repair"
