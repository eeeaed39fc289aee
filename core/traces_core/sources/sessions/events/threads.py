"""Events about a thread as a whole: its origin, prompts, listings, activity and end."""

from collections.abc import Hashable, Iterable

from traces_core.sources.sessions.events.base import (
    PositionedEvent,
    SessionEvent,
)

CLEAR_SECONDS = 1  # between the end of a session and the `/clear` that replaces it


class SubagentLink(SessionEvent, tag="subagent_link"):
    """Evidence of which call started a subagent: its metadata, first prompt or progress."""

    tool_id: str = ""
    prompt_digest: str = ""
    model: str = ""
    last_active_at: float = 0  # of its progress records
    agent_type: str = ""
    teammate_name: str = ""
    title_digest: str = ""
    is_background: bool = False
    is_skill: bool = False  # its first prompt is a skill's body
    is_stopped_by_user: bool = False
    definition_digest: str = ""  # of the agent's own system prompt

    @property
    def history_key(self) -> Hashable:
        """`ts` is omitted, since it can be a file's time or depend on how the file was read."""
        kind = map(bool, (self.prompt_digest, self.last_active_at, self.definition_digest))
        return self.subagent_id, self.tool_id, *kind

    def list_link_keys(self) -> Iterable[str]:
        return [self.tool_id] if self.tool_id else []


class AgentFile(PositionedEvent, tag="agent_file"):
    """The first of a subagent's own lines in a file."""

    project: str = ""
    directory: str = ""  # the working directory, if it is not `project`

    def get_project(self) -> str:
        return self.directory or self.project

    @property
    def history_key(self) -> Hashable:
        return type(self), self.subagent_id


class UserPrompt(PositionedEvent, tag="user_prompt"):
    """A person typed a prompt. Its text is not stored."""

    project: str

    def get_project(self) -> str:
        return self.project


class AgentListing(PositionedEvent, tag="agent_listing"):
    """The agents, or the skills, that were available to the session."""

    kind: str
    project: str
    names: list[str]

    @property
    def history_key(self) -> Hashable:
        return super().history_key, self.kind

    def get_project(self) -> str:
        return self.project


class SessionActivity(SessionEvent, tag="session_activity"):
    """The session was active while an agent ran in the background. At most one a minute."""


class SessionEnd(SessionEvent, tag="session_end"):
    """The session ended while an agent was active. `ts` is that of its last record."""

    ended_at: float | None  # None if the exact time is not recorded

    def list_link_keys(self) -> Iterable[str]:
        return [f"clear {int(self.ended_at)}"] if self.ended_at else []


class SessionTotal(SessionEvent, tag="session_total"):
    """What the producer says that the session has cost. `ts` is that of its last record."""

    started_at: float
    cost_usd: float


class SessionCleared(SessionEvent, tag="session_cleared"):
    """The session replaced another in the same process, whose agents go on running."""

    def list_link_keys(self) -> Iterable[str]:
        return [f"clear {int(self.ts) + offset}" for offset in (-CLEAR_SECONDS, 0, CLEAR_SECONDS)]


class UnrecognizedRecord(SessionEvent, tag="unrecognized_record"):
    """A record about a dispatch that the parser does not understand."""

    version: str
    description: str = ""  # names the unrecognized value; "" if the line could not be decoded
