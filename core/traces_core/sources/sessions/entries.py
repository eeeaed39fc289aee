"""The entries of a conversation, in a form that is the same for every agent CLI.

Unlike events, entries hold whole texts and are never stored.
"""

import re
import shlex
from collections.abc import Mapping

from msgspec import Struct

# The arguments that name what a tool acts on, the most specific first.
TARGET_ARGUMENTS = (
    *("command", "cmd", "file_path", "filePath", "notebook_path", "pattern", "url", "query"),
    *("path", "skill", "description", "task_name", "subject", "to", "recipient", "target", "name"),
)
PATCHED_PATH = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)


class Entry(Struct, gc=False):
    ts: float


class Prompt(Entry):
    """A message that a person typed, or the task that a subagent received."""

    text: str


class Reply(Entry):
    """Text that the model wrote."""

    text: str
    request_id: str = ""


class ToolUse(Entry):
    tool_id: str
    tool: str
    target: str
    prompt: str = ""  # for the agent that it starts
    is_prompt_encrypted: bool = False
    is_nested: bool = False  # a script made the call, so it is no step of its own


class ToolOutput(Entry):
    tool_id: str
    is_error: bool
    text: str = ""  # needed only for an error


class Report(Entry):
    """A subagent's report or error, without the producer's wrapper."""

    text: str


class Offer(Entry):
    """An agent or a skill, as it was described to the model."""

    name: str
    description: str


def select_target(arguments: object) -> str:
    """Return what a tool call with `arguments` acts on, or "" if they hold no text."""
    values = [arguments]
    if isinstance(arguments, Mapping):
        values = [*map(arguments.get, TARGET_ARGUMENTS), *arguments.values()]
    for value in filter(None, values):
        if isinstance(value, str):
            is_patch = value.startswith("*** Begin Patch")
            return ", ".join(PATCHED_PATH.findall(value)) if is_patch else value
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            return shlex.join(value)
    return ""
