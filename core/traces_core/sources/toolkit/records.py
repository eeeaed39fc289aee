"""The records of the toolkit's two stores: lines of the log, and rows of `learning.db`."""

import msgspec
from msgspec import Raw

from traces_core.formats.route_log import Decision, Outcome
from traces_core.model.dispatch import Execution
from traces_core.model.json_masking import mask_json
from traces_core.model.json_values import compute_digest
from traces_core.model.record import Record
from traces_core.model.result import Result, ResultEvidence

OWN_ROUTERS = (None, "do", "d")  # any other router only shares the log's format
ID_RANGE_SIZE = 64  # rows are compared and replaced in ranges of this many ids
RUN_POSITION_OFFSET = 1 << 48  # separates the positions of `telemetry_runs` from the decisions'
KEPT_KEY_COUNT = 8  # for a masked line and its repetitions

_decode_event = msgspec.json.Decoder(Decision | Outcome).decode


class LogLine(Record, tag="log_line"):
    line: int
    event: Raw  # the line as written, or its repaired form
    adjusted_ts: float = 0  # set where the clock was set back
    damaged_text: bytes = b""  # the line as written, if it needed repair
    original_keys: tuple[str, ...] = ()  # by repetition, if the line had a credential

    @property
    def log_time(self) -> float:
        """`ts`, except that it keeps increasing where the clock was set back."""
        return self.adjusted_ts or self.ts

    @property
    def text(self) -> bytes:
        return self.damaged_text or bytes(self.event)

    @property
    def record_key(self) -> str:
        return self.original_keys[0] if self.original_keys else compute_digest(self.text)

    def compute_repetition_key(self, repetition: int) -> str:
        """Return the key of a line that follows `repetition` identical lines."""
        if repetition < len(self.original_keys):
            return self.original_keys[repetition]
        text = self.record_key.encode() if self.original_keys else self.text
        return compute_digest(text + b"%d" % repetition)

    def encode_masked(self) -> bytes:
        return msgspec.json.encode(self._mask_credentials())

    def _mask_credentials(self) -> "LogLine":
        """Return the line with its credentials masked, and with the keys of the original."""
        event = mask_json(bytes(self.event), id_depth=1)
        damaged_text = mask_json(self.damaged_text, id_depth=1)
        if (event, damaged_text) == (bytes(self.event), self.damaged_text):
            return self
        keys = (self.record_key, *map(self.compute_repetition_key, range(1, KEPT_KEY_COUNT)))
        return msgspec.structs.replace(
            self, event=Raw(event), damaged_text=damaged_text, original_keys=keys
        )

    @property
    def position(self) -> int:
        return self.line

    def decode_event(self) -> Decision | Outcome:
        event: Decision | Outcome = _decode_event(self.event)
        return event


class DatabaseRow(Record, tag="database_row"):
    id: int
    is_run: bool  # from `telemetry_runs` instead of `evidence_route_decisions`
    session: str
    route: str
    has_errors: bool | None
    is_november_schema: bool
    project: str = ""
    task: str = ""
    model: str = ""
    complexity: str = ""
    outcome: str | None = None
    outcome_basis: str | None = None
    git_sha: str | None = None
    tokens: float | None = None
    wall_clock_ms: float | None = None
    execution: Execution | None = None

    @property
    def record_key(self) -> str:
        identity = f"{self.is_run} {self.id} {self.ts} {self.session} {self.route}"
        return compute_digest(identity.encode())

    @property
    def position(self) -> int:
        return self.id + (RUN_POSITION_OFFSET if self.is_run else 0)

    def get_project(self) -> str:
        return self.project

    @property
    def route_fit(self) -> str | None:
        return (self.outcome_basis or "").partition("route_fit:")[2] or None

    @property
    def is_misrouted(self) -> bool:
        return self.route_fit not in (None, "ok")

    def list_result_evidence(self, is_logged: bool) -> list[ResultEvidence]:
        """The row's outcome can be a sibling's, so it is ignored if the dispatch `is_logged`."""
        outcome = None if is_logged else self.outcome
        # A main-thread route makes no tool call, so the absence of tool errors proves nothing.
        is_error_free = self.has_errors is False and not self.route.startswith("main:")
        conditions = [
            (Result.FAILED, "error-flag", self.has_errors),
            (Result.FAILED, "route-fit", self.is_misrouted),
            (Result.FAILED, "row-outcome", outcome == "failure"),
            (Result.APPROVED, "row-outcome", outcome == "success"),
            (Result.CLEAN, "error-flag", is_error_free),
            (Result.CLEAN, "row-outcome", outcome in ("neutral", "weak_success")),
        ]
        return [ResultEvidence(result, basis) for result, basis, is_met in conditions if is_met]
