"""The parser's state for one transcript. It holds no text: excerpts are read again by offset."""

from msgspec import Struct

from traces_core.sources.sessions.jsonl import JsonlCursor, LineSpan


class PendingCall(Struct, array_like=True, gc=False):
    """A tool call whose result has not been read yet."""

    tool: str
    is_background: bool = False
    is_abandoned: bool = False


class TranscriptCursor(JsonlCursor):
    has_agent_line: bool = False  # a subagent's `AgentFile` has been recorded
    has_subagent_prompt: bool = False
    is_fork: bool = False  # the file is a fork subagent's, which starts with a copy of its call
    valid_timestamp: str = ""  # the last `timestamp` that was parsed without an error
    version: str = ""
    last_user_line: str = ""  # its uuid, or its timestamp
    prompt_span: LineSpan | None = None
    reason_span: LineSpan | None = None
    reason_request_id: str = ""
    last_usage_digest: int = 0  # of the main thread's last line, which the next often repeats
    command_span: LineSpan | None = None  # a typed command, which may be a built-in one
    pending_calls: dict[str, PendingCall] = {}  # by tool id
    listing_spans: dict[str, list[LineSpan]] = {}  # by kind
    inline_subagent_ids: dict[str, str] = {}  # by uuid; version 1.0 has no subagent files
    active_tasks: set[str] = set()  # task ids and teammate names with a run in progress
    teammate_names: set[str] = set()
    is_excluded: bool | None = None  # by the directory in which the session started
