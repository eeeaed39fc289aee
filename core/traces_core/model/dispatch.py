"""The released JSON form of a dispatch, and the typed values in it."""

from enum import StrEnum
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from traces_core.model.result import Result, ResultEvidence

ExecutionStatus = Literal[
    "completed", "error", "interrupted", "denied", "killed", "running", "unknown"
]


class HealthState(StrEnum):
    NUMERIC = "numeric"
    NO_ROW = "no_row"
    LEGACY = "legacy"


class State(StrEnum):
    PENDING = "pending"
    FINALIZED = "finalized"
    NEVER_FINALIZED = "never_finalized"


class RouteWeight(Struct, frozen=True):
    """The current row of a route in the table `learnings`."""

    confidence: float | None
    n: int | None
    success: int | None
    failure: int | None


class GovernanceEvent(Struct, frozen=True):
    id: str | int
    ts: float | None
    session: str | None
    event_type: str | None
    severity: str | None
    tool_name: str | None
    blocked: bool | None
    resolved: bool
    resolution: str | None
    payload: str | None

    @property
    def state(self) -> str:
        return self.resolution or ("resolved" if self.resolved else "open")


class Evidence(Struct, frozen=True, kw_only=True):
    """The values that `learning.db` has for a dispatch. None means not recorded."""

    row_id: int | None = None  # in evidence_route_decisions
    tool_errors: bool | None = None
    route_fit: str | None = None
    row_outcome: str | None = None  # can be a sibling's, so it never overrides the log
    outcome_basis: str | None = None
    run_id: int | None = None  # in telemetry_runs
    git_sha: str | None = None
    tokens: float | None = None
    wall_clock_ms: float | None = None
    weight: RouteWeight | None = None
    governance: list[GovernanceEvent] = []


class Candidate(Struct, frozen=True):
    id: str
    status: str  # picked, considered, skipped, or offered where only the offer is known
    rank: int | None = None
    reasons: list[str] = []


class Tokens(Struct, frozen=True):
    input: int
    output: int
    cache_read: int
    cache_write: int


class Execution(Struct, frozen=True, kw_only=True):
    """How a dispatch ran. None means unknown."""

    status: ExecutionStatus  # of the first run
    final_status: ExecutionStatus | None = None  # of the last run
    reported_status: str | None = None  # the producer's own value, which can hide an error
    background: bool | None = None
    parent: str | None = None
    duration_ms: int | None = None
    model: str | None = None  # the first of `models`
    models: list[str] = []
    effort: str | None = None
    tokens: Tokens | None = None
    cost_usd: float | None = None  # an estimate at list prices, without that of nested dispatches
    tool_calls: int | None = None
    tool_errors: int | None = None
    files_edited: int | None = None


class Transcript(Struct, frozen=True, kw_only=True):
    """The location of a call in its session file, and excerpts from that file."""

    file: str | None  # None once it has been deleted
    line: int
    version: str | None
    typed: bool  # the user called the skill
    said_earlier: bool  # `stated_reason` is from before the message that made the call
    returned: str | None = None  # the start of the agent's report
    error: str | None = None  # the start of the error that ended the last run
    edited: list[str] = []
    also_in: list[str] = []  # sessions with a copy of the call


class RecordMapping(dict[str, Any]):
    """A mapping with typed attributes, which can also hold a producer's unknown keys.

    Each annotated name is a property for that key, and is None if the key is absent.
    """

    recorded: dict[str, Any] | None  # the log's line, exactly as written
    unreadable: dict[str, Any] | None  # its fields of the wrong type
    file: str | None
    line: int | None
    ts: float
    session: str | None
    key: str

    def add_recorded_fields(self, fields: dict[str, Any]) -> None:
        """Copy the producer's `fields` to the top level, except those with a reserved name."""
        reserved_keys = self.get_reserved_keys()
        if not reserved_keys.isdisjoint(fields):
            fields = {key: value for key, value in fields.items() if key not in reserved_keys}
        self.update(fields)

    @classmethod
    def get_reserved_keys(cls) -> frozenset[str]:
        return frozenset({"recorded", "unreadable", "file", "line", "guess"})

    if not TYPE_CHECKING:

        def __init_subclass__(cls):
            for key in (*RecordMapping.__annotations__, *cls.__annotations__):
                setattr(cls, key, _create_property(key))


def _create_property(key: str) -> property:
    def set_value(self: RecordMapping, value: Any) -> None:
        self[key] = value

    return property(methodcaller("get", key), set_value)


class OutcomeLine(RecordMapping):
    outcome: str
    reason: str | None
    routing_relevant: bool | None
    guess: bool | None  # a report without a session, matched by its route alone


class Dispatch(RecordMapping):
    id: str
    kind: str
    sources: list[str]
    host: str
    project: str | None
    task: str | None
    result: Result
    result_basis: str | None
    state: State | None
    cause: Literal["expired", "passed_over"] | None  # why it is never finalized
    ambiguous: str | None  # why its records may not belong together
    stated_reason: str | None
    asked: str | None
    candidates: list[Candidate]
    execution: Execution | None
    concerns: list[str]
    agent_version: str | None
    transcript: Transcript | None
    verdict: OutcomeLine | None  # the decisive outcome among those given to the recorder
    overruled: ResultEvidence | None  # what the result would be without the recorder's verdict
    routing: dict[str, Any] | None  # the snapshot that was given to the recorder
    error: str | None  # from the recorder's `ending`
    records: list[str] | None  # its records in the recorder's files, as FILE:LINE
    withheld: bool | None  # its text is another project's, and the reader is a model
    health_state: HealthState | None
    outcome: OutcomeLine | None
    reports: list[OutcomeLine]
    queue: Literal["waiting", "taken"] | None  # the queue file's state for a pending dispatch
    evidence: Evidence | None

    # As the router recorded them.
    request_snippet: str | None
    agent: str | None
    skill: str | None
    complexity: str | None
    complexity_invalid: str | None
    model: str | None
    stack: list[str] | None
    pipeline: str | None
    router: str | None
    dispatch_reason: str | None
    d_flags: list[str] | None
    health_at_decision: float | None
    n: int | None
    failure: int | None
    action: str | None
    alternates: list[str] | None
    gate_inputs_present: bool | None

    @classmethod
    def get_reserved_keys(cls) -> frozenset[str]:
        return _RESERVED_KEYS

    @classmethod
    def create_empty(cls) -> "Dispatch":
        return cls(_EMPTY_DISPATCH, candidates=[], concerns=[], reports=[])

    @property
    def is_routed(self) -> bool:
        """Whether the toolkit recorded it."""
        return "log" in self.sources or "database" in self.sources

    @property
    def is_imported(self) -> bool:
        return "import" in self.sources

    def withhold_text(self) -> None:
        """Remove everything but names and numbers."""
        _remove_text(self, _RESERVED_KEYS)
        for outcome_line in filter(None, [self.outcome, self.verdict, *self.reports]):
            _remove_text(outcome_line, _OUTCOME_KEYS)
        self.withheld = True
        self.candidates = [msgspec.structs.replace(each, reasons=[]) for each in self.candidates]


_FIELD_NAMES = list(Dispatch.__annotations__)
_OWN_FIELD_NAMES = _FIELD_NAMES[: _FIELD_NAMES.index("request_snippet")]
_EMPTY_DISPATCH = dict.fromkeys([*_OWN_FIELD_NAMES, "file", "line", "recorded"])
_RESERVED_KEYS = frozenset({*_EMPTY_DISPATCH, "key", "unreadable"})
_OUTCOME_KEYS = frozenset({"file", "line", "key", "outcome", "guess"})
_NAME_KEYS = frozenset({"ts", "session", "agent", "skill", "model", "complexity"})
_TEXT_KEYS = {"recorded", "unreadable", "project", "task", "stated_reason", "asked", "transcript"}
_TEXT_KEYS |= {"routing", "error"}


def _remove_text(record: RecordMapping, kept_keys: frozenset[str]) -> None:
    """Delete the keys that are neither names nor `kept_keys`, and set those with text to None."""
    for key in record.keys() - kept_keys - _NAME_KEYS:
        del record[key]
    record.update(dict.fromkeys(record.keys() & _TEXT_KEYS))


def decode_mapping(mapping_type: type, fields: dict[str, Any]) -> Any:
    """Convert the JSON object `fields` to `mapping_type`. This is a msgspec `dec_hook`."""
    if mapping_type is not Dispatch:
        return mapping_type(fields)
    typed_fields = {
        "result": Result(fields["result"]),
        "health_state": fields["health_state"] and HealthState(fields["health_state"]),
        "state": fields["state"] and State(fields["state"]),
        "outcome": fields["outcome"] and OutcomeLine(fields["outcome"]),
        "verdict": fields["verdict"] and OutcomeLine(fields["verdict"]),
        "overruled": msgspec.convert(fields["overruled"], ResultEvidence | None),
        "reports": [OutcomeLine(report) for report in fields["reports"]],
        "candidates": msgspec.convert(fields["candidates"], list[Candidate]),
        "execution": msgspec.convert(fields["execution"], Execution | None),
        "transcript": msgspec.convert(fields["transcript"], Transcript | None),
        "evidence": msgspec.convert(fields["evidence"], Evidence | None),
    }
    return Dispatch(fields | typed_fields)
