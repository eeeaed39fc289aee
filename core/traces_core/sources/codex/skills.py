"""Detects the loading of a skill: a `$name` mention, or a shell command that reads its file."""

import re

from traces_core.model.json_values import compute_digest
from traces_core.sources.codex.calls import create_call
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.schema import Item, Payload, decode_arguments, get_string
from traces_core.sources.sessions.decoding import decode_value

MENTION = re.compile(r"<skill>\s*<name>([^<\n]{1,200})</name>")
SKILL_PATH = re.compile(r"([\w.:-]{1,100})[/\\]SKILL\.md$")
READ_COMMAND = re.compile(r"(?:cat|head|nl|sed -n) [^|;&><\n]{0,1000}")


def add_mention(context: ParserContext, text: str) -> None:
    if match := MENTION.match(text):
        _add_skill(context, match[1], is_typed=True)


def add_parsed_reads(context: ParserContext, command: Item) -> None:
    """Add the skills that a successful command has read, according to Codex's parse of it."""
    if b"SKILL.md" not in bytes(command.parsed_cmd):
        return
    steps = decode_value(command.parsed_cmd)
    for step in steps if isinstance(steps, list) else ():
        match = SKILL_PATH.search(get_string(step, "path"))
        if match and get_string(step, "type") == "read":
            _add_skill(context, match[1], is_typed=False)


def list_requested_reads(call: Payload) -> list[str]:
    """Return the skills that a shell call reads. Legacy rollouts can lack the parsed command."""
    if b"SKILL.md" not in bytes(call.arguments):
        return []
    arguments = decode_arguments(call)
    command = READ_COMMAND.match(get_string(arguments, "cmd") or get_string(arguments, "command"))
    words = command[0].split() if command else []
    return [match[1] for word in words if (match := SKILL_PATH.search(word.strip("'\"")))]


def add_requested_reads(context: ParserContext) -> None:
    for name in list_requested_reads(context.get_payload("skill-read")):
        _add_skill(context, name, is_typed=False)


def _add_skill(context: ParserContext, name: str, is_typed: bool) -> None:
    """Add a load of the skill `name`, once per turn: a long file is read in several parts."""
    cursor = context.cursor
    digest = compute_digest(f"{context.thread_id} {cursor.turn_id} {name}".encode())
    if digest in cursor.turn_skills:
        return
    cursor.turn_skills.add(digest)
    call = create_call(context, f"skill_{digest}", "skill", name)
    call.is_typed = is_typed
    context.add_event(call)
    if not is_typed:
        result = context.create_result("result", "", call.tool_id)
        result.status = "completed"
        context.add_result(result)
