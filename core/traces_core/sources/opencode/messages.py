"""A session's content, in a form that is the same for both of OpenCode's schemas."""

from msgspec import Raw, Struct

from traces_core.sources.sessions.decoding import NULL

AGENT_TOOLS = frozenset({"task", "subagent"})  # in version 1 and in version 2
SKILL_TOOL = "skill"
MESSAGE_TYPES = ("user", "assistant", "synthetic")  # those of version 2 that are decoded
UNSTARTED_STATUSES = ("pending", "streaming")  # of a tool call whose input is incomplete


class Session(Struct, frozen=True):
    id: str
    parent_id: str  # "" unless it is a subagent's
    directory: str
    title: str
    version: str
    created_at: float
    schema_version: int


class Failure(Struct, frozen=True):
    """The error of a message or of a tool call."""

    type: str = ""
    message: str = ""
    http_status: int | None = None


class CallArguments(Struct, frozen=True):
    name: str = ""  # of the agent or the skill
    description: str = ""
    prompt: str = ""
    model: str = ""
    resumed_id: str = ""
    is_background: bool = False


class ToolCall(Struct):
    id: str
    tool: str
    status: str
    started_at: float = 0
    ended_at: float = 0
    failure: Failure = Failure()
    edited_paths: list[str] = []
    input: Raw = NULL
    # These are decoded only for a call of an agent or a skill.
    arguments: CallArguments = CallArguments()
    output: str = ""
    child_id: str = ""
    is_child_running: bool = False  # when the call returned


class Text(Struct, frozen=True):
    text: str
    is_synthetic: bool = False  # OpenCode generated it
    child_id: str = ""  # with `child_state`, if the metadata says that this is a notification
    child_state: str = ""


class Message(Struct, kw_only=True):
    id: str
    number: int  # its position in the session, from 1
    role: str  # "" if a row of version 1 cannot be decoded
    created_at: float
    completed_at: float = 0
    parts: list[Text | ToolCall] = []
    model: str = ""
    effort: str = ""
    tokens: tuple[int, ...] = ()
    finish: str = ""
    failure: Failure | None = None
    is_summary: bool = False  # of a compaction
    invalid_count: int = 0  # of its rows and content items that cannot be decoded

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]
