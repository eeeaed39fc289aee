"""The one internal representation of a dispatch. Sources build it, and the ledger stores it."""

from typing import Any, Literal

from msgspec import Raw, Struct

from traces_core.model.dispatch import Candidate, Evidence, Execution, ExecutionStatus, Transcript
from traces_core.model.result import Result, ResultEvidence

Kind = Literal["agent", "workflow", "skill", "run"]
Concern = Literal[
    "empty-result", "model-mismatch", "never-delivered", "recovered", "repeated", "truncated"
]


class Tag(Struct, frozen=True, gc=False):
    """A further name by which a dispatch can be found."""

    role: str  # alternate, candidate, stack, pipeline or "dispatch reason"
    name: str


class RepairedLine(Struct, omit_defaults=True, gc=False):
    fields: dict[str, Any]  # the usable ones
    original: dict[str, Any] | None  # the line as written
    unreadable: dict[str, Any] | None = None  # its fields of the wrong type


class LoggedLine(Struct, array_like=True, omit_defaults=True, gc=False):
    """A reference to the stored record of a decision or outcome line of the toolkit's log."""

    file_id: int
    line: int
    checksum: int  # the CRC-32 of the record's event, since a damaged line can hold several
    repaired: RepairedLine | None = None


class DecisionTraits(Struct, omit_defaults=True, gc=False):
    """What the toolkit's alert rules test. Each field is a column of `toolkit_decisions`."""

    is_fan_out_member: bool = False  # it follows the first decision of a fan-out within seconds
    is_legacy: bool = False  # `gate_inputs_present` is false, or has vanished within the session
    lacks_gate_fields: bool = False  # it has neither a health value nor `gate_inputs_present`
    is_invalid: bool = False  # it has `complexity_invalid`
    lacks_complexity: bool = False
    needs_model: bool = False  # its complexity is medium or complex
    lacks_model: bool = False
    is_fallback: bool = False  # its agent is general-purpose
    lacks_outcome: bool = False
    meets_floor: bool = False  # the router's demote floor
    has_database_row: bool = False
    line_due_at: float = 0  # when a transcript shows that its line should have been written


class ImportOrigin(Struct, frozen=True, gc=False):
    """The installation that exported a dispatch."""

    install: str
    host: str  # "" for this installation
    exported_at: float
    sources: tuple[str, ...]  # that saw the dispatch there
    has_text: bool


class FilePosition(Struct, frozen=True, array_like=True, gc=False):
    path: str
    offset: int  # of a line, in bytes; in a database, of a message


class RunRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One run of an agent. Its texts are identified by the digests of their excerpts."""

    started_at: float
    ended_at: float | None
    status: ExecutionStatus
    cause: str = ""  # a `result_basis` that is more specific than `status`
    report_digest: str = ""
    error_digest: str = ""
    endings: tuple[FilePosition, ...] = ()
    delivery: FilePosition | None = None  # where its parent was told the ending


class ContentIndex(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Where the whole texts of a dispatch are. A position is dropped when its file loses it."""

    tool_id: str
    request_id: str = ""  # of the response that holds the call
    subagent_id: str = ""
    skill: str = ""  # of the call itself, which its usage counts under
    call: FilePosition | None = None
    agent_files: tuple[FilePosition, ...] = ()
    # The period of `agent_files` that belongs to this call. Several calls can share an agent.
    since: float
    until: float | None = None
    next_prompt: FilePosition | None = None


class DispatchDetails(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The parts of a dispatch that no query filters by. They are stored as one JSON object."""

    earlier_ids: tuple[str, ...] = ()  # the ids that it would have with fewer sources
    tags: tuple[Tag, ...] = ()
    record_keys: tuple[str, ...] = ()  # of the records that it was built from
    ambiguity: str | None = None  # why those records may not belong together
    agent_name: str = ""  # in the producer's letter case
    agent_version: str = ""  # digests of its description and of its body, as DESCRIPTION-BODY
    router_fields: dict[str, Any] | None = None  # shown as top-level keys
    candidates: tuple[Candidate, ...] = ()
    execution: Execution | None = None
    concerns: tuple[str, ...] = ()
    overruled: ResultEvidence | None = None  # the result without the recorder's verdict

    # From an agent CLI's session.
    transcript: Transcript | None = None
    user_prompt: str = ""
    prompt_ts: float = 0  # of `user_prompt`
    stated_reason: str = ""
    parent_model: str = ""  # that made the call
    first_context_tokens: int = 0  # the input of its first request, cached or not
    runs: tuple[RunRecord, ...] = ()
    content_index: ContentIndex | None = None
    offered_agents: tuple[str, ...] = ()
    offered_skills: tuple[str, ...] = ()
    has_route_marker: bool = False  # the toolkit's recorder is expected to log the call
    undelivered_since: float = 0  # when its result started waiting for its parent
    silent_seconds: float = 0  # for how long its session has been active without it

    # From the toolkit.
    decision_line: LoggedLine | None = None
    outcome_line: LoggedLine | None = None
    report_lines: tuple[LoggedLine, ...] = ()
    evidence: Evidence | None = None
    traits: DecisionTraits | None = None

    # From the recorder.
    recorder_locations: tuple[str, ...] = ()  # each as FILE:LINE
    verdict: dict[str, Any] | None = None
    recorded_reports: tuple[dict[str, Any], ...] = ()
    error: str | None = None

    # From cyberine, and from imports.
    run: Raw = Raw()  # a routing snapshot, as JSON
    origin: ImportOrigin | None = None  # also set on a local dispatch that a backup duplicates
    backup: Raw = Raw()  # the `details` of an export with text


class DispatchRecord(Struct, kw_only=True, gc=False):
    """A dispatch. Each field up to `profile` is a column of `dispatches`; "" means unknown.

    `state` and `result` are stored as of `last_active_at`. Queries apply expiry.
    """

    id: str
    ts: float
    session: str
    kind: Kind
    agent: str  # in lower case, like the other names
    skill: str
    sources: str  # source names, separated by spaces; the first is the primary source
    state: str = ""
    result: str = Result.UNKNOWN.value
    result_basis: str = ""  # of `fallback_result`, if `result` is running
    fallback_result: str = Result.UNKNOWN.value  # what `running` expires to
    last_active_at: float = 0  # set while it is pending, running or undelivered
    outcome: str = "none"
    outcome_basis: str = ""
    outcome_delay: float | None = None  # seconds from its decision line to its outcome line
    log_time: float = 0  # its order in the toolkit's log, if the toolkit's own router wrote it
    is_imported: bool = False
    host: str = ""  # "" for this installation
    project: str = ""
    model: str = ""  # that was requested
    unexpected_model: str = ""  # that responded, if it is not the requested one
    complexity: str = ""
    router: str = ""
    health_state: str = ""
    flags: str = ""  # concerns and other counted properties, separated by spaces
    scope: str = ""  # the scopes in which it is visible, separated by spaces; "" for all
    profile: str = ""  # the id of the agent CLI profile that recorded it

    group_key: str
    task: str = ""
    details: DispatchDetails

    @property
    def model_used(self) -> str:
        execution = self.details.execution
        return (execution.model or "") if execution else ""

    @property
    def effort(self) -> str:
        execution = self.details.execution
        return (execution.effort or "") if execution else ""

    @property
    def agent_version(self) -> str:
        return self.details.agent_version

    @property
    def all_ids(self) -> tuple[str, ...]:
        return (self.id, *self.details.earlier_ids)

    @property
    def result_evidence(self) -> ResultEvidence:
        return ResultEvidence(Result(self.result), self.result_basis)
