"""The parser's state for one rollout. It holds no text: earlier lines are read again by offset."""

from typing import Literal

from msgspec import Struct

from traces_core.sources.sessions.jsonl import JsonlCursor, LineSpan

# The kinds of line of which the latest is needed to parse later ones.
SavedLine = Literal["metadata", "turn", "prompt", "reason", "error", "agent", "skill", "skill-read"]
Action = Literal["spawn", "wait", "resume", "stop", "skill-read"]


class PendingCall(Struct, array_like=True, gc=False):
    """A tool call whose output has not been read yet."""

    action: Action
    ts: float
    agent_id: str = ""  # the thread that it targets


class RolloutCursor(JsonlCursor):
    path_digest: str  # calls record their path, so a rollout that has moved is parsed again
    spans: dict[SavedLine, LineSpan] = {}
    session: str = ""  # the root thread's id
    is_own: bool = False  # the history that a fork inherits has ended
    has_own_turn: bool = False
    turn_id: str = ""
    has_task: bool = False  # a subagent's first prompt has been read
    is_in_review: bool = False  # the events are copies from a review's thread
    is_reason_earlier: bool = False  # a tool's output follows the last assistant message
    is_answered: bool = False  # the last response item is an assistant message
    is_priority_tier: bool = False
    has_usage_records: bool = False
    has_command_events: bool = False
    total_usage: tuple[int, ...] = ()  # of the last `token_count`
    pending_calls: dict[str, PendingCall] = {}  # by call id
    agent_ids: dict[str, str] = {}  # thread ids, by the digest of the agent's path
    launched_agents: set[str] = set()  # thread ids
    active_agents: set[str] = set()  # those with a run in progress
    turn_skills: set[str] = set()  # the digests of the skills that this turn has loaded
