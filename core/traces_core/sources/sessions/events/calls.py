"""The call of an agent, and what its parent is told about it."""

from collections.abc import Hashable, Iterable
from typing import Literal

from msgspec.structs import replace

from traces_core.formats.marker import Marker, rehash_markers
from traces_core.model.call_ids import UNIQUE_TOOL_ID_PREFIX, compute_call_key
from traces_core.model.dispatch_record import Kind
from traces_core.sources.sessions.events.base import (
    PositionedEvent,
    SessionEvent,
    list_subagent_keys,
)

EndingStatus = Literal[
    "completed",
    "error",
    "interrupted",
    "denied",
    "killed",
    "unknown",
    "refused",  # the user rejected the call, either before or after the agent started
]
ProgressStatus = Literal[
    "launched",  # the agent started in the background
    "teammate",  # the agent started as a teammate
    "abandoned",  # the user typed another prompt while the call had no result
    "interim",  # the agent is waiting for background work of its own
    "resumed",  # a message was sent to the agent
    "reported",  # the agent handed its report back, and has not ended yet
]
PROGRESS_STATUSES = frozenset(
    {"launched", "teammate", "abandoned", "interim", "resumed", "reported"}
)
Channel = Literal[
    "result",  # the call's tool result
    "queue",  # a notification that was enqueued, and may not have been delivered
    "notice",  # a notification that was delivered
    "tool",  # the result of a tool that queries, stops or resumes the agent
    "message",  # a message between agents
]

UNRECOGNIZED_CAUSE = "new-status"  # of a result whose status the parser does not know


class AgentCall(PositionedEvent, tag="agent_call"):
    """A call of an agent, a workflow or a skill."""

    tool_id: str
    kind: Kind
    session: str
    project: str
    line: int
    version: str
    name: str  # of the agent or the skill; "" if the call names none
    title: str = ""
    model: str = ""
    is_background: bool = False
    request_id: str = ""  # of the API response that holds the call
    prompt_digest: str = ""
    resumed_subagent_id: str = ""
    user_prompt: str = ""
    stated_reason: str = ""
    is_reason_earlier: bool = False  # `stated_reason` is from a response before `request_id`
    offered: list[str] = []
    markers: list[Marker] = []
    is_copy: bool = False  # the line says that it was copied from another session
    is_typed: bool = False  # the user typed it as a command
    teammate_name: str = ""
    is_tentative: bool = False  # other records decide whether it is a dispatch
    directory: str = ""  # the working directory, if it is not `project`
    prompt_ts: float = 0  # of the line that `user_prompt` is from
    reason_ts: float = 0  # likewise for `stated_reason`
    parent_model: str = ""  # that made the call
    description_digest: str = ""  # of the named agent, as it was offered
    is_title_excerpt: bool = False  # `title` quotes the task, so it is erased with the excerpts

    @property
    def record_key(self) -> str:
        return self.call_key

    @property
    def call_key(self) -> str:
        return compute_call_key(self.tool_id, self.ts)

    def list_link_keys(self) -> Iterable[str]:
        return [self.tool_id] if self.tool_id else []

    def encode_masked(self) -> bytes:
        """A call that was stored unmasked must still match its decision, which is masked too."""
        markers = rehash_markers(self.markers, self.title)
        return SessionEvent.encode_masked(replace(self, markers=markers))

    def get_project(self) -> str:
        return self.directory or self.project

    def get_title(self) -> str:
        return "" if self.is_title_excerpt else self.title

    def redact_text(self) -> bool:
        kept_title = self.get_title()
        had_text = bool(self.user_prompt or self.stated_reason) or self.title != kept_title
        self.user_prompt, self.stated_reason, self.title = "", "", kept_title
        return super().redact_text() or had_text

    def erase_quotes(self, cutoff: float) -> bool:
        quotes = (self.user_prompt, self.stated_reason)
        if self.prompt_ts <= cutoff:
            self.user_prompt = ""
        if self.reason_ts <= cutoff:
            self.stated_reason = ""
        return quotes != (self.user_prompt, self.stated_reason)


class AgentResult(PositionedEvent, tag="agent_result"):
    """A record that tells an agent's parent about the agent: an ending, or progress."""

    session: str
    line: int
    channel: Channel
    status: EndingStatus | ProgressStatus
    tool_id: str = ""
    task_id: str = ""  # the subagent's id, or the workflow's task id
    cause: str = ""  # a `result_basis` that is more specific than `status`
    reported_status: str = ""  # the producer's own value
    report: str = ""
    is_empty: bool = False
    duration_ms: int | None = None
    tool_calls: int | None = None
    is_background: bool | None = None  # None if the result has no structured part
    model: str = ""
    agent_type: str = ""
    workflow_run_id: str = ""
    title: str = ""
    offered: list[str] = []
    error: str = ""
    teammate_name: str = ""  # identifies the agent where `task_id` is not given
    is_forked_skill: bool = False
    models: list[str] = []  # every model that responded, if the result lists them
    is_redacted: bool = False  # its file no longer has it, so `line` may be another record's now

    @property
    def record_key(self) -> str:
        agent = self.task_id or self.teammate_name
        return f"{self.channel == 'result'} {self.tool_id} {agent} {self.status}"

    @property
    def history_key(self) -> Hashable:
        agent, is_abandoned = self.task_id or self.teammate_name, self.status == "abandoned"
        return super().history_key, self.channel, agent, is_abandoned

    @property
    def call_key(self) -> str:
        return self.tool_id if self.tool_id.startswith(UNIQUE_TOOL_ID_PREFIX) else ""

    @property
    def is_ending(self) -> bool:
        return self.status not in PROGRESS_STATUSES

    def list_link_keys(self) -> Iterable[str]:
        tool_ids = [self.tool_id] if self.channel == "queue" and self.tool_id else []
        return [*list_subagent_keys(self.task_id), *tool_ids]

    def get_title(self) -> str:
        return self.title

    def redact_text(self) -> bool:
        had_text = bool(self.report or self.error)
        self.report, self.error, self.is_redacted = "", "", True
        return super().redact_text() or had_text
