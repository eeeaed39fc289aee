"""`agent_version` changes with the agent's definition, and with nothing else."""


def write_run(session, description, body, context="cwd: /proj/shop", agent="reviewer"):
    listing = {"addedTypes": ["reviewer"], "addedLines": [f"- reviewer: {description}"]}
    session.write_attachment("agent_listing_delta", isInitial=True, **listing)
    subagent = session.start_subagent(session.write_agent_call(agent))
    if body:
        subagent.write_attachment("prompt_snapshot", systemPrompt=[body, context])
    session.write_foreground_result(subagent)


def test_each_part_of_version_follows_its_part_of_definition(session, list_dispatches):
    write_run(session, "Reviews code.", "Be strict.")
    write_run(session, "Reviews code.", "Be strict.", context="cwd: /proj/blog")
    write_run(session, "Reviews tests.", "Be strict.")
    write_run(session, "Reviews code.", "Be brief.")
    write_run(session, "Reviews code.", None)
    write_run(session, "Reviews code.", "The parent's prompt.", agent="fork")
    first, same, described, rewritten, partial, fork = (d.agent_version for d in list_dispatches())
    description, body = first.split("-")
    assert (same, partial, fork) == (first, f"{description}-", None)
    assert (described.startswith(description), described.endswith(body)) == (False, True)
    assert (rewritten.startswith(description), rewritten.endswith(body)) == (True, False)
