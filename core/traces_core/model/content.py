"""What an agent was told, did and returned. It is read from the source files, and never stored."""

from msgspec import Struct

from traces_core.model.dispatch import ExecutionStatus


class Step(Struct, kw_only=True):
    """One tool call of an agent."""

    ts: float
    tool: str | None  # None only in a current step, while the agent waits for its model
    target: str | None = None  # the argument that says what the tool acts on
    duration_ms: int | None = None  # None until it has returned
    is_error: bool = False
    error: str | None = None


class RunContent(Struct, kw_only=True):
    started_at: float
    ended_at: float | None
    status: ExecutionStatus
    report: str | None = None
    error: str | None = None
    parent_response: str | None = None  # the parent's first message after it was told the ending
    parent_response_at: float | None = None


class DispatchContent(Struct, kw_only=True):
    """Each text is whole, or None if it is not recorded or cannot be read."""

    prompt: str | None = None
    steps: list[Step] = []
    runs: list[RunContent] = []
    report: str | None = None  # the text that `transcript.returned` is an excerpt of
    parent_response: str | None = None  # to the last run
    next_prompt: str | None = None  # the user's first after the last run
    next_prompt_at: float | None = None
    current_step: Step | None = None  # set while the agent is running
    is_prompt_encrypted: bool = False
    has_agent_file: bool = False
    read_errors: list[str] = []
