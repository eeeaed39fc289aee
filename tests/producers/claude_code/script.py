"""The data model of a scenario: the mock model's replies, and the dispatches that they cause."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import TYPE_CHECKING, Literal

from tests.producers.truth_format import Json, Status

if TYPE_CHECKING:
    from tests.producers.claude_code.launcher import Launcher

Kind = Literal["agent", "workflow", "skill"]


@dataclass(frozen=True)
class ApiError:
    http_status: int
    error_type: str
    message: str


@dataclass(frozen=True)
class AgentIdOf:
    """A tool argument that the server replaces with the agent id of `conversation`."""

    conversation: Conversation


@dataclass(eq=False)
class ToolCall:
    id: str
    name: str
    arguments: Json
    is_error_expected: bool = False
    dispatch: Dispatch | None = None


@dataclass(eq=False)
class Reply:
    """One response of the Messages API."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stop_reason: str | None = None  # default: tool_use if there are calls, else end_turn
    error: ApiError | None = None
    is_repeated: bool = False  # also served for every later request of the conversation
    is_blocked: bool = False  # no response is sent until the scenario ends
    precondition: Event | None = None  # no response is sent until this event is set
    input_tokens: int | None = None  # default: a seeded random count
    requested: Event = field(default_factory=Event)  # set when the request arrives
    streamed: Event = field(default_factory=Event)  # set when the whole response has been sent


@dataclass(eq=False)
class Conversation:
    """The replies to one agent, in order. A request is matched to it by one of `prompts`."""

    prompts: list[str]
    replies: list[Reply]


@dataclass(eq=False)
class Dispatch:
    """The expected values of one Agent, Workflow or Skill call, or of one typed slash command."""

    kind: Kind
    name: str
    description: str | None
    conversations: list[Conversation]
    status: Status = "completed"
    ending: str = "returned"  # a finer classification than `status`
    is_background: bool = False
    requested_model: str | None = None
    concerns: list[str] = field(default_factory=list)
    final_status: Status | None = None  # after SendMessage has resumed the agent


@dataclass
class Scenario:
    main: Conversation
    run: Callable[[Launcher], None] | None = None  # default: `claude -p` with the first prompt
    files: dict[str, str] = field(default_factory=dict)  # by path relative to the project
    settings: Json = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    typed_commands: list[Dispatch] = field(default_factory=list)
    name: str = ""

    def list_conversations(self) -> list[Conversation]:
        dispatches = [site.dispatch for site in walk_dispatches(self.main)] + self.typed_commands
        return [self.main, *(each for dispatch in dispatches for each in dispatch.conversations)]


@dataclass(frozen=True)
class CallSite:
    """A dispatch, and its position in the tree of conversations."""

    call: ToolCall
    dispatch: Dispatch
    reply: Reply
    parent_id: str | None
    depth: int


def walk_dispatches(
    conversation: Conversation, parent_id: str | None = None, depth: int = 1
) -> Iterator[CallSite]:
    for reply in conversation.replies:
        for call in reply.calls:
            if call.dispatch:
                yield CallSite(call, call.dispatch, reply, parent_id, depth)
                for child in call.dispatch.conversations:
                    yield from walk_dispatches(child, call.id, depth + 1)
