"""A synthetic session for the tests of `timeline`."""

TOKENS = (0, 10_000, 0, 0)  # $0.15 on the default model


def write_nested_session(sandbox, agent="planner", text="plan it"):
    """Write two prompts with `text`, two hours apart. Return the id of the call of `agent`.

    The first leads to `agent`, which calls explorer, and to tester, which fails without a cost.
    """
    main = sandbox.create_transcript()
    main.write_user(text)
    planner_id = main.write_agent_call(agent, text.capitalize(), prompt=text)
    planner = main.create_subagent("a1", text)
    explorer_id = planner.write_agent_call("explorer", "Explore")
    explorer = planner.create_subagent("a2")
    explorer.write_assistant("Found.", tokens=TOKENS, stop="end_turn")
    planner.at = explorer.at
    planner.write_completion(explorer_id, "Found.", "a2")
    planner.write_tool_result(planner.write_tool_call("Bash", {"command": text}), text, error=True)
    planner.write_assistant(text, tokens=TOKENS, stop="end_turn")
    main.at = planner.at
    main.write_completion(planner_id, text)
    main.write_tool_result(main.write_agent_call("tester", "Test"), "It crashed.", error=True)
    main.write_user("thanks")
    main.at += 7200
    main.write_user(text)
    reviewer_id = main.write_agent_call()
    reviewer = main.create_subagent("a3")
    reviewer.write_assistant("Done.", tokens=TOKENS, stop="end_turn")
    main.at = reviewer.at
    main.write_completion(reviewer_id, agent="a3")
    return planner_id
