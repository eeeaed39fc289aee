"""The result of a dispatch, which all commands derive in the same way."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

OutcomeName = Literal["success", "weak_success", "neutral", "failure", "other", "none"]


class Result(StrEnum):
    """In order of precedence: if sources disagree, the earliest member applies."""

    FAILED = "failed"
    STOPPED = "stopped"
    APPROVED = "approved"
    RUNNING = "running"
    CLEAN = "clean"  # no failure was recorded, which implies nothing about quality
    UNKNOWN = "unknown"


RANK_BY_RESULT = {result: rank for rank, result in enumerate(Result)}
RATED_RESULTS = (Result.FAILED, Result.APPROVED, Result.CLEAN)  # the denominator of rates
PROVIDER_CAUSES = ("rate-limit", "overloaded", "billing")  # not caused by the route


class ResultEvidence(Struct, frozen=True):
    """The result according to one record. `basis` is a fixed label, never the record's text."""

    result: Result
    basis: str = ""


def resolve_result(candidates: Iterable[ResultEvidence]) -> ResultEvidence:
    """Return the first of `candidates` with the highest precedence, or UNKNOWN if it is empty."""
    return min(
        candidates,
        key=lambda evidence: RANK_BY_RESULT[evidence.result],
        default=ResultEvidence(Result.UNKNOWN),
    )
