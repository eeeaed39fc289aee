"""The schema of `route-events.jsonl`, for every producer version.

None means that the producer did not record the field. A line that fails to decode as one of
these structs is passed to `repair_line`.
"""

from functools import lru_cache
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from traces_core.config.paths import ROUTE_LOG_NAME
from traces_core.model.dispatch import HealthState
from traces_core.model.json_values import MAX_TS
from traces_core.model.result import Result, ResultEvidence

LOG_NAME = ROUTE_LOG_NAME

# The reasons that the outcome resolver hooks write. Any other reason may be private text.
REASONS = {
    "tool-errors": "the tool call reported an error",
    "rejection": "the next prompt complained",
    "acceptance": "the next prompt approved",
    "neutral-new-topic": "the next prompt showed no reaction",
    "reaction-ignored-multi-dispatch": "the next prompt reacted, but several dispatches waited",
    "repeat-dispatch-no-failure": "the route was used again with no complaint",
    "acceptance-shared-multi-dispatch": "the next prompt approved several routes at once",
    "reaction-scored-on-sibling": "the reaction went to another dispatch of this route",
    "stale-no-reaction": "nobody reacted within 6 hours",
    "session-end-no-reaction": "the session ended with no reaction",
}
OUTCOMES = ("success", "weak_success", "neutral", "failure")

# The router's thresholds for demoting a route.
DEMOTE_HEALTH_THRESHOLD = 0.30
DEMOTE_MIN_FAILURES = 3
DEMOTE_MIN_OBSERVATIONS = 5


class Event(Struct, tag_field="type", kw_only=True, gc=False):
    ts: Annotated[float, Meta(ge=0, le=MAX_TS)]
    session: str = ""


class Decision(Event, tag="decision", kw_only=True):
    request_snippet: str
    agent: str
    skill: str
    complexity: str | None = None
    health_at_decision: float | UnsetType | None = UNSET  # the toolkit always writes it
    n: int | None = None
    failure: int | None = None
    action: str | None = None
    alternates: list[str] | None = None
    gate_inputs_present: bool | None = None
    complexity_invalid: str | None = None
    stack: list[str] | None = None
    pipeline: str | None = None
    model: str | None = None
    router: str | None = None
    dispatch_reason: str | None = None
    d_flags: list[str] | None = None


class Outcome(Event, tag="outcome", kw_only=True):
    key: str
    outcome: str
    reason: str | None = None
    routing_relevant: bool | None = None


class SkippedLine(Struct, frozen=True):
    """A line with no usable event. `cause` never includes text from the line."""

    cause: str
    is_malformed: bool = True


ParsedLine = Decision | Outcome | SkippedLine


def get_health_state(is_numeric: bool, gate_inputs_present: bool | None) -> HealthState:
    if is_numeric:
        return HealthState.NUMERIC
    return HealthState.NO_ROW if gate_inputs_present else HealthState.LEGACY


class OutcomeClass(Struct, frozen=True, cache_hash=True, gc=False):
    """The classification of an outcome line. It contains no free text from the line."""

    outcome: str  # one of OUTCOMES, or "other"
    reason: str  # one of REASONS, "other", or "none"
    is_report: bool  # from the route-failure command; it resolves no dispatch
    is_relevant: bool
    basis: str
    evidence: ResultEvidence


@lru_cache(maxsize=256)
def classify_outcome(outcome: str, reason: str | None, is_relevant: bool | None) -> OutcomeClass:
    """Classify an outcome line by its `outcome`, `reason` and `routing_relevant` fields."""
    outcome = outcome.strip().lower()
    if outcome not in OUTCOMES:
        outcome = "other"
    if reason is None:
        reason_code = "none"
        is_from_resolver = is_relevant is None
    else:
        reason_code = reason.strip().lower()
        if reason_code not in REASONS:
            reason_code = "other"
        is_from_resolver = reason_code in ("tool-errors", "rejection") and is_relevant is not False

    if outcome == "failure" and reason and is_from_resolver:
        basis, evidence = reason_code.replace("-", "_"), ResultEvidence(Result.FAILED, reason_code)
    elif outcome == "failure":
        basis, evidence = "not_recorded", ResultEvidence(Result.FAILED, "outcome")
    elif outcome == "success" and reason is not None:
        # The earliest producers wrote no reason, and their "success" meant only "no complaint".
        basis, evidence = "acceptance", ResultEvidence(Result.APPROVED, "acceptance")
    elif outcome == "other":
        basis, evidence = "not_recorded", ResultEvidence(Result.UNKNOWN)
    else:
        basis, evidence = "silence", ResultEvidence(Result.CLEAN, "no-complaint")
    is_report = outcome == "failure" and not is_from_resolver
    return OutcomeClass(outcome, reason_code, is_report, bool(is_relevant), basis, evidence)


def meets_demote_floor(
    health: float, failure_count: int | None, observation_count: int | None
) -> bool | None:
    """Return whether the router would demote the route, or None if a missing count decides it."""
    if health >= DEMOTE_HEALTH_THRESHOLD:
        return False
    if failure_count is not None and failure_count < DEMOTE_MIN_FAILURES:
        return False
    if observation_count is not None and observation_count < DEMOTE_MIN_OBSERVATIONS:
        return False
    return None if failure_count is None or observation_count is None else True
