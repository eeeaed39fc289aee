"""Writes sessions whose excerpts are easy to find in a file."""


def write_dispatch(session, name):
    """Write a completed dispatch whose title and excerpts contain `name`, and return its id."""
    session.write_user(f"prompt-{name}.")
    call_id = session.write_agent_call(task=f"title-{name}.", stated_reason=f"reason-{name}.")
    subagent_id = f"a{call_id}"
    session.create_subagent(subagent_id).write_assistant(f"report-{name}.", tokens=(1000, 9, 0, 0))
    session.write_completion(call_id, f"report-{name}.", agent=subagent_id)
    return call_id


def list_titles(sandbox, *flags, **options):
    """Return the name in each listed dispatch's title, oldest first."""
    dispatches = sandbox.query_json("list", "--limit", 0, *flags, **options)["dispatches"]
    return [each["task"].removeprefix("title-").removesuffix(".") for each in dispatches[::-1]]
