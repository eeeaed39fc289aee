"""The lines of an export, as docs/team.md describes them. An import stores them as records."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from traces_core.formats.dispatch_identity import RECORDER_ONLY, is_call
from traces_core.formats.export_details import Timestamp, remove_excerpts
from traces_core.formats.recorder_entries import DISPATCH_GROUP_PREFIX, RecorderEntry
from traces_core.formats.routing import Run
from traces_core.model.call_ids import compute_call_key, get_tool_id
from traces_core.model.dispatch import Candidate, Execution, HealthState, State
from traces_core.model.dispatch_record import Concern, Kind, Tag
from traces_core.model.record import Record
from traces_core.model.result import OutcomeName, Result, ResultEvidence
from traces_core.model.usage import ApiRequest, RebuildCause

EXPORT_VERSION = 2
VERSION_WITHOUT_USAGE = 1  # written where possible, so that earlier releases can import it
IMPORT_SOURCE = "import"

Label = Annotated[str, Meta(min_length=1, max_length=255)]
OutcomeBasis = Literal["tool_errors", "rejection", "acceptance", "silence", "not_recorded"]


class StartLine(Struct, tag="start"):
    route_traces_export: int  # the format's version


class EndLine(Struct, tag="end"):
    lines: int  # between the start line and this one


class DataLine(Record):
    ts: Timestamp
    install: Label  # the id of the installation that recorded it
    host: Label
    exported_at: Timestamp

    @property
    def group_key(self) -> str:
        """The key of its group in its own installation's ledger."""
        raise NotImplementedError


class DispatchLine(DataLine, tag="dispatch"):
    id: Annotated[str, Meta(min_length=1)]
    earlier_ids: tuple[str, ...]
    kind: Kind
    agent: str
    skill: str
    session: str | None
    sources: tuple[str, ...]
    result: Result
    result_basis: str | None
    lapses_to: ResultEvidence | None  # the fallback result of a running dispatch
    state: State | None
    cause: Literal["expired", "passed_over"] | None
    alive_at: Timestamp | None  # the time of its last activity
    outcome: OutcomeName
    outcome_basis: OutcomeBasis | None
    model: str | None
    complexity: str | None
    router: str | None
    health_state: HealthState | None
    marks: tuple[str, ...]  # its flags that are not concerns
    mentions: tuple[Tag, ...]
    candidates: tuple[Candidate, ...]
    execution: Execution | None
    concerns: tuple[Concern, ...]
    overruled: ResultEvidence | None
    ambiguous: str | None
    agent_version: Label | None = None
    task: str | None = None
    project: str | None = None
    details: Raw = Raw()  # the other keys of the dispatch, or a run's routing snapshot

    @property
    def group_key(self) -> str:
        if self.kind == "run":
            return Run(id=self.id, path="", ts=self.ts).group_key
        if self.sources == RECORDER_ONLY:
            return DISPATCH_GROUP_PREFIX + self.id
        return self.session or ""

    @property
    def record_key(self) -> str:
        return f"{self.install} {self.id}"

    @property
    def identifiers(self) -> tuple[str, ...]:
        return (self.id, *self.earlier_ids)

    def list_link_keys(self) -> Iterable[str]:
        # A fork has a call in another session. A recorder's dispatch moves to its session's group
        # once a transcript has it too.
        keys = [get_tool_id(self.id)] if is_call(self) else []
        return [*keys, self.id] if "recorder" in self.sources else keys

    @property
    def call_key(self) -> str:
        return compute_call_key(self.id, self.ts)

    def get_project(self) -> str:
        return self.project or ""

    def redact_text(self) -> bool:
        if self.kind == "run" or not (redacted := self.details and remove_excerpts(self.details)):
            return False
        self.details = redacted
        return True

    def build_run(self) -> Run:
        """Return the routing snapshot of a line whose `kind` is `run`."""
        if self.details:
            return msgspec.json.decode(self.details, type=Run)
        picked = [each.id for each in self.candidates if each.status == "picked"]
        routing = {"picked": picked, "candidates": msgspec.to_builtins(list(self.candidates))}
        return Run(id=self.id, path="", ts=self.ts, routing=routing)


class OfferLine(DataLine, tag="offer"):
    """The agents, or the skills, that a session could have picked."""

    last: Timestamp
    session: str
    kind: Literal["agent", "skill"]
    project: str
    offered: list[str]

    @property
    def group_key(self) -> str:
        return self.session

    @property
    def record_key(self) -> str:
        return f"{self.install} \0offer {self.kind}"

    def get_project(self) -> str:
        return self.project


class RecordLine(DataLine, tag="record"):
    """An entry of the recorder, for the `db` reports."""

    record_type: str
    record_file: str
    line: int
    fields: dict[str, Any]

    def get_project(self) -> str:
        return self.entry.get_project()

    @property
    def entry(self) -> RecorderEntry:
        return RecorderEntry(self.ts, self.record_type, self.record_file, self.line, self.fields)

    @property
    def group_key(self) -> str:
        return self.entry.group_key

    @property
    def record_key(self) -> str:
        return f"{self.install} \0{self.record_type} {self.ts} {self.line}"


class UsageLine(DataLine, tag="usage"):
    """The API requests of one thread in 15 minutes. `ts` is that of the first."""

    session: str
    dispatch: str  # its id; "" for a main thread
    agent: str
    skill: str
    model: str
    rebuild_cause: RebuildCause
    requests: Annotated[list[ApiRequest], Meta(min_length=1)]
    project: str = ""

    @property
    def group_key(self) -> str:
        return self.session

    @property
    def record_key(self) -> str:
        return f"{self.install} \0usage {self.requests[0].id} {bool(self.project)}"

    @property
    def call_key(self) -> str:
        return "" if self.dispatch else self.requests[0].id

    def list_link_keys(self) -> Iterable[str]:
        return [get_tool_id(self.dispatch)] if self.dispatch else [r.id for r in self.requests]

    def get_project(self) -> str:
        return self.project


AnyDataLine = DispatchLine | OfferLine | RecordLine | UsageLine
