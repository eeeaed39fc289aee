"""Reads the roles and the skills that are offered to the model."""

import re
from typing import Literal

from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.schema import (
    Payload,
    RolloutLine,
    decode_text,
    get_string,
    get_value,
)
from traces_core.sources.sessions.decoding import decode_value
from traces_core.sources.sessions.events import AgentListing

ListingKind = Literal["agent", "skill"]

ROLE_ENTRY = re.compile(r"^([\w.-][\w. -]{0,99}): (?:\{$|no description$)", re.M)
SKILL_ENTRY = re.compile(r"^- ([\w.:-]{1,100}): (.*)", re.M)


def add_listing(context: ParserContext, kind: ListingKind, line: RolloutLine) -> None:
    if names := list(parse_offers(kind, line.payload)):
        context.save_line(kind, line)
        if context.cursor.is_own and not context.subagent_id:
            listing = AgentListing(context.get_time(), "", kind, context.project, names)
            context.add_event(context.set_position(listing))


def list_offered_names(context: ParserContext, kind: ListingKind) -> list[str]:
    return list(parse_offers(kind, context.get_payload(kind)))


def parse_offers(kind: ListingKind, payload: Payload) -> dict[str, str]:
    """Return the description of each role or skill in `payload`, by name."""
    if kind == "agent":
        roles = _find_role_description(decode_value(payload.tools)).partition("Available roles:")[2]
        _, *parts = ROLE_ENTRY.split(roles)
        descriptions = (text.strip().removesuffix("}") for text in parts[1::2])
        return dict(zip(parts[::2], descriptions, strict=True))
    section = decode_text(payload.content).partition("### Available skills")[2]
    return dict(SKILL_ENTRY.findall(section.partition("\n#")[0].partition("</skills_instr")[0]))


def _find_role_description(tools: object) -> str:
    """Return the description of `spawn_agent`'s `agent_type`. Namespaces nest their tools."""
    for tool in tools if isinstance(tools, list) else ():
        if get_string(tool, "name") == "spawn_agent":
            return get_string(tool, "parameters", "properties", "agent_type", "description")
        if description := _find_role_description(get_value(tool, "tools")):
            return description
    return ""
