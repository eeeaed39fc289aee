"""Where `compare --agent` splits, the order of `list --sort`, and skills in `stats`."""

from examples.transcript import OPUS, SONNET
from tests.conftest import T0
from tests.helpers.agent_definitions import write_definitions


def write_dispatch(sandbox, index, model=SONNET, output_tokens=0, duration_ms=1000, **arguments):
    session = sandbox.create_transcript(
        f"s{index}", T0 + index * 3600, version=arguments.pop("version", "2.1.200")
    )
    if requested_model := arguments.pop("requested_model", None):
        arguments["model"] = requested_model
    call = session.write_agent_call("reviewer", f"Task {index}", **arguments)
    subagent = session.create_subagent(f"a{index}")
    subagent.write_assistant("Done.", model=model, tokens=(1, output_tokens, 0, 0), stop="end_turn")
    session.write_completion(call, agent=f"a{index}", totalDurationMs=duration_ms)


def test_split_names_coinciding_cli_upgrade(sandbox):
    for index in range(3):
        write_dispatch(sandbox, index, SONNET, version="2.1.200")
        write_dispatch(sandbox, index + 3, OPUS, version="2.1.201")
    answer = sandbox.query_json("compare", "--agent", "reviewer")
    expected = {"name": "CLI version", "before": "2.1.200", "after": "2.1.201"}
    assert answer["split"]["coincided_with"] == [expected]
    assert "coincided with a change of CLI version (2.1.200 to 2.1.201)" in answer["conclusion"]


def test_alternating_requested_models_are_not_a_change(sandbox):
    for index in range(12):
        requested_model, model = ("opus", OPUS) if index // 3 % 2 else ("sonnet", SONNET)
        write_dispatch(sandbox, index, model, requested_model=requested_model)
    assert sandbox.query_json("compare", "--agent", "reviewer")["split"] is None


def test_single_edit_across_projects_is_split(sandbox):
    write_definitions(sandbox, [("shop", "Old."), ("shop", "Old."), ("blog", "New.")])
    answer = sandbox.query_json("compare", "--agent", "reviewer")
    assert (answer["before"]["dispatches"], answer["after"]["dispatches"]) == (2, 1)
    assert "The project changed too" in answer["conclusion"]


def test_interleaved_project_definitions_are_not_a_change(sandbox):
    write_definitions(sandbox, [("shop", "Shop."), ("blog", "Blog."), ("shop", "Shop.")])
    assert sandbox.query_json("compare", "--agent", "reviewer")["split"] is None


def test_list_sorts_descending_with_unknown_values_last(sandbox):
    for index, (output_tokens, duration_ms) in enumerate([(900, 2000), (100, 3000), (500, 1000)]):
        write_dispatch(sandbox, index, output_tokens=output_tokens, duration_ms=duration_ms)
    sandbox.create_transcript("s3", T0 + 3 * 3600).write_agent_call("reviewer", "Task 3")
    for sort, expected_indexes in (("cost", [0, 2, 1, 3]), ("duration", [1, 0, 2, 3])):
        dispatches = sandbox.query_json("list", "--sort", sort)["dispatches"]
        assert [each["task"] for each in dispatches] == [f"Task {i}" for i in expected_indexes]


def test_stats_by_skill_includes_loaded_skills(sandbox):
    session = sandbox.create_transcript()
    session.write_completion(session.write_agent_call("reviewer"))
    for _ in range(2):
        call = session.write_tool_call("Skill", {"skill": "pdf"})
        session.write_tool_result(call, "Launching skill: pdf", success=True, commandName="pdf")
    groups = sandbox.query_json("stats", "--by", "skill")["groups"]
    assert {group["name"]: group["dispatches"] for group in groups} == {"pdf": 2, "": 1}
    assert sandbox.query_json("stats")["total"]["dispatches"] == 1
