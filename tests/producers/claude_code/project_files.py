"""Constructors for the agents, skills and hooks that a scenario's project defines."""

import json
from typing import Any

from tests.producers.truth_format import Json


def format_markdown(body: str, **frontmatter: Any) -> str:
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in frontmatter.items())
    return f"---\n{lines}---\n{body}\n"


def create_agent_definition(name: str, **frontmatter: Any) -> dict[str, str]:
    content = format_markdown("Do the task.", name=name, description=f"The {name}.", **frontmatter)
    return {f".claude/agents/{name}.md": content}


def create_skill_definition(
    name: str, body: str = "Follow the checklist.", **frontmatter: Any
) -> dict[str, str]:
    content = format_markdown(body, name=name, description=f"The {name} skill.", **frontmatter)
    return {f".claude/skills/{name}/SKILL.md": content}


def create_hook_definition(event: str, matcher: str, command: str) -> Json:
    return {
        "hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}
    }
