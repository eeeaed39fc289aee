"""Sessions that offer an agent with a given description."""

from tests.helpers.log_events import T0


def write_definitions(sandbox, definitions):
    for index, (project, description) in enumerate(definitions):
        session = sandbox.create_transcript(f"s{index}", T0 + index * 3600, cwd=f"/proj/{project}")
        session.write_attachment(
            "agent_listing_delta",
            addedTypes=["reviewer"],
            addedLines=[f"- reviewer: {description}"],
            isInitial=True,
        )
        session.write_completion(session.write_agent_call("reviewer"))
