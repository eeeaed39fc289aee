import pytest

from tests.helpers.log_events import DAY_SECONDS, T0, build_decision


def write_typed_command(session, name):
    session.write_user(f"<command-name>/{name}</command-name>\n<command-args>now</command-args>")
    session.write_user("Follow these steps.", isMeta=True)


def write_skill_listing(session, content):
    session.write_attachment("skill_listing", content=content, isInitial=True)


def test_name_without_plugin_prefix_selects_offered_agent(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("codex:rescue", "rescue-planner")
    session.write_completion(session.write_agent_call("rescue-planner"))
    answer = sandbox.query_json("why", "rescue")
    assert (answer["dispatch"], answer["chances"]["name"]) == (None, "codex:rescue")
    assert sandbox.run_command("why", "rescue").returncode == 0


def test_name_in_several_plugins_selects_used_agent_and_lists_others(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("alpha:lint", "beta:lint")
    session.write_completion(session.write_agent_call("beta:lint"))
    answer = sandbox.query_json("why", "lint")
    assert answer["dispatch"]["agent"] == "beta:lint"
    assert answer["notes"] == ["The name also matches alpha:lint."]


def test_misspelled_name_suggests_offered_names(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("codex:rescue")
    process = sandbox.run_command("why", "resceu")
    assert process.returncode == 1
    assert process.stdout.startswith(
        "No agent, skill or task matches 'resceu'.\n  Nearest  codex:rescue\n"
    )


@pytest.mark.parametrize("name", ["simplify", "/simplify"])
def test_typed_commands_count_in_sessions_without_listing(sandbox, name):
    write_skill_listing(sandbox.create_transcript("listed"), "- simplify: Simplifies.")
    for session_id in ("first", "second"):
        session = sandbox.create_transcript(session_id)
        write_typed_command(session, "simplify")
        session.write_completion(session.write_agent_call(task="Review reuse"))
        session.write_user("now something else")
        session.write_completion(session.write_agent_call(task="Unrelated"), agent="a2")
    answer = sandbox.query_json("why", name)
    assert answer["uses"] == {"sessions": 2, "typed": 2, "called": 0, "started": 2}
    assert answer["chances"] is None
    assert "never picked" not in sandbox.run_command("agents").stdout


def test_agent_picked_only_without_listing_is_not_reported_as_never_picked(sandbox):
    for index in range(5):
        sandbox.create_transcript(f"listed-{index}").write_agent_listing("reviewer")
    session = sandbox.create_transcript("unlisted")
    session.write_completion(session.write_agent_call("reviewer"))
    output = sandbox.run_command("why", "reviewer").stdout
    assert output.startswith("reviewer → no failure recorded: completed\n")
    assert "reviewer was picked in 1 session: 0 of the 5 that list it" in output


@pytest.mark.parametrize(
    ("name", "expected_hint"),
    [
        ("deploy", "deploy is a skill, and was called as an agent"),
        ("rescue", "the call omits the plugin prefix of codex:rescue"),
        ("ghost", None),
    ],
)
def test_not_found_call_says_what_its_name_refers_to(sandbox, name, expected_hint):
    session = sandbox.create_transcript()
    session.write_agent_listing("codex:rescue")
    write_skill_listing(session, "- deploy: Deploys.")
    error = f"Agent type '{name}' not found"
    session.write_tool_result(session.write_agent_call(name), error, error=True)
    assert sandbox.query_json("why", name)["hint"] == expected_hint
    assert "failed: agent type not found" in sandbox.run_command("why", name).stdout


def test_unused_skill_shows_its_offered_description(sandbox):
    write_skill_listing(sandbox.create_transcript(), "- deploy: Deploys to staging.")
    assert sandbox.query_json("why", "deploy")["description"] == "Deploys to staging."
    assert "Deploys to staging." in sandbox.run_command("why", "deploy").stdout
    assert sandbox.query_json("why", "deploy", "--for-model")["description"] is None


def test_filters_restrict_search_without_selecting_another_agent(sandbox):
    early = sandbox.create_transcript("early", cwd="/src/shop")
    early.write_completion(early.write_agent_call("lint"))
    late = sandbox.create_transcript("late", T0 + DAY_SECONDS, cwd="/src/api")
    late.write_completion(late.write_agent_call("lint-fixer"))
    for flags in (["--until", T0 + 600], ["--project", "shop"]):
        assert sandbox.query_json("why", *flags)["dispatch"]["agent"] == "lint"
    for flags in (["--since", T0 + 600], ["--project", "api"]):
        process = sandbox.run_command("why", "lint", *flags)
        assert (process.returncode, process.stdout[:19]) == (1, "No dispatch matches")


def test_overview_omits_dispatches_after_its_day(sandbox):
    sandbox.append_events(build_decision(0, "early:"), build_decision(3 * DAY_SECONDS, "late:"))
    answer = sandbox.query_json("overview", "--now", T0)
    assert [dispatch["key"] for dispatch in answer["latest"]] == ["early:"]


def test_stale_shows_cause_and_age(sandbox):
    sandbox.append_events(build_decision(0, "docs:"))
    header, row = sandbox.run_command("stale", "--now", T0 + 3 * DAY_SECONDS).stdout.splitlines()[
        :2
    ]
    assert header.split() == ["time", "id", "route", "result", "cause", "age", "task"]
    assert row.split()[3:8] == ["docs", "unknown", "expired", "3", "d"]


def test_agents_abbreviates_unused_names_unless_all_is_given(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("Explore", *(f"idle-{index:02}" for index in range(12)))
    session.write_completion(session.write_agent_call("Explore"))
    output = sandbox.run_command("agents").stdout
    assert "\nExplore " in output
    assert "idle-09 (1) and 2 more; --all lists them" in output
    assert "idle-11" in sandbox.run_command("agents", "--all").stdout
    assert len(sandbox.query_json("agents")["agents"]) == 13


def test_unused_agent_is_distinguished_from_used_skill_with_same_name(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("review")
    write_skill_listing(session, "- review: Reviews.")
    write_typed_command(session, "review")
    output = sandbox.run_command("why", "review").stdout
    assert output.startswith("/review → ")
    assert "review was offered as an agent in 1 session, and never picked" in output
