"""API responses with their usage, and the errors of their tool calls."""

from collections.abc import Hashable, Iterable
from typing import ClassVar

from msgspec import Struct

from traces_core.model.json_values import compute_digest
from traces_core.model.usage import RebuildCause, TokenCounts
from traces_core.sources.sessions.events.base import (
    SessionEvent,
    list_subagent_keys,
)

NO_TOKENS: TokenCounts = (0, 0, 0, 0, 0)
REDACTED_PATH_PREFIX = "\0"


class ExtraUsage(Struct, frozen=True, gc=False):
    """Tokens that are billed with a request but are not in its totals, such as an advisor's."""

    model: str
    tokens: TokenCounts


class BilledEvent(SessionEvent):
    """One line of an API response. A response can have several."""

    request_id: str
    model: str  # "" if the producer generated the line itself
    tokens: TokenCounts
    skill: str = ""  # that the producer attributes it to
    is_fast_mode: bool = False
    is_regional: bool = False
    web_searches: int = 0
    extra_usage: list[ExtraUsage] = []

    is_activity: ClassVar[bool] = True


class MainRequest(BilledEvent, tag="main_request"):
    """The usage of a request in a session's main thread."""

    project: str = ""
    directory: str = ""  # the working directory, if it is not `project`
    idle_cause: RebuildCause = "tool"  # what it had been waiting for; "" after a compaction
    is_copy: bool = False  # the line says that it was copied from another session

    @property
    def record_key(self) -> str:
        return self.request_id

    @property
    def call_key(self) -> str:
        return self.request_id

    @property
    def history_key(self) -> Hashable:
        return type(self), self.request_id, self.tokens

    def list_link_keys(self) -> Iterable[str]:
        return [self.request_id]

    def get_project(self) -> str:
        return self.directory or self.project


class AgentResponse(BilledEvent, tag="agent_response"):
    """A line in a subagent's transcript."""

    tool_ids: list[str] = []
    is_end_of_turn: bool = False
    edited_paths: dict[str, str] = {}  # by tool id
    is_incomplete: bool = False  # it calls a tool, has no text, or was cut off
    is_handback: bool = False
    text: str = ""  # the report, if this can be the agent's last response; or the API error
    error_cause: str = ""  # set if the line is an API error
    effort: str = ""
    workflow_agent_id: str = ""  # in a workflow, whose agents share one `subagent_id`

    @property
    def history_key(self) -> Hashable:
        return super().history_key, self.request_id, self.tokens, *self.tool_ids

    def list_link_keys(self) -> Iterable[str]:
        return list_subagent_keys(self.subagent_id)

    def redact_text(self) -> bool:
        redacted_paths = {tool: redact_path(path) for tool, path in self.edited_paths.items()}
        had_text = bool(self.text) or redacted_paths != self.edited_paths
        self.text, self.edited_paths = "", redacted_paths
        return had_text


class ToolErrorEvent(SessionEvent, tag="tool_error"):
    """A tool call of a subagent returned an error."""

    tool_id: str

    is_activity: ClassVar[bool] = True


def redact_path(path: str) -> str:
    """Return a digest of `path`, so that distinct files can still be counted."""
    if path.startswith(REDACTED_PATH_PREFIX):
        return path
    return REDACTED_PATH_PREFIX + compute_digest(path.encode())
