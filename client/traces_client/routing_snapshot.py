"""Builds a routing snapshot: which workers were picked, considered or skipped, and why."""

import re
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    Worker = str | Mapping[str, Any]  # a worker id, or a mapping with `id` and other keys
    Candidates = dict[str, dict[str, Any]]  # by worker id

SNAPSHOT_VERSION = 2
PATH_PREFIX_PATTERN = r"\W*(?:[/\\]|~|[A-Za-z]:[/\\])"
ID_CONTINUATION_PATTERN = r"[\w-]|[./:@]\w"


def build_routing_snapshot(
    picked: "Iterable[Worker]",
    pool: "Iterable[Worker]" = (),
    reasons: "Iterable[str]" = (),
    skipped: "Iterable[Worker]" = (),
    **fields: "Any",
) -> "dict[str, Any]":
    """Return the snapshot of one routing decision.

    `picked` is in rank order, and `pool` holds every worker that was considered. A line of
    `reasons` belongs to the worker whose id starts it, and is otherwise a general reason. `skipped`
    holds workers outside the pool, or reason lines about them. `fields` are extra snapshot keys.
    """
    candidates: Candidates = {}
    general_reasons: list[str] = []
    for worker in _ensure_iterable(picked):
        _add_candidate(candidates, "picked", worker)
    picked_ids = list(candidates)
    for rank, worker_id in enumerate(picked_ids, 1):
        candidates[worker_id]["rank"] = rank
    for worker in _ensure_iterable(pool):
        _add_candidate(candidates, "considered", worker)
    for entry in _ensure_iterable(skipped):
        if not isinstance(entry, str):
            _add_candidate(candidates, "skipped", entry)
        elif re.match(PATH_PREFIX_PATTERN, entry):  # ids are shared, so a path must not become one
            general_reasons.append(entry)
        elif entry.strip():
            worker_id = _find_leading_id(entry, candidates) or entry.split()[0].rstrip(":,")
            _add_candidate(candidates, "skipped", {"id": worker_id, "reasons": [entry]})
    for reason in _ensure_iterable(reasons):
        if not isinstance(reason, str):
            raise TypeError(f"`reasons` must contain only str, not {type(reason).__name__}")
        if leading_id := _find_leading_id(reason, candidates):
            candidates[leading_id]["reasons"].append(reason)
        else:
            general_reasons.append(reason)
    return {
        "version": SNAPSHOT_VERSION,
        "capturedAt": _format_timestamp(time.time()),
        **fields,
        "picked": picked_ids,
        "candidates": list(candidates.values()),
        "generalReasons": general_reasons,
    }


def _format_timestamp(timestamp: float) -> str:
    """Return `timestamp` in ISO 8601 format, in UTC, with milliseconds."""
    milliseconds = int(timestamp % 1 * 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(timestamp)) + f".{milliseconds:03}Z"


def _ensure_iterable(value: "Any") -> "Iterable[Any]":
    """Wrap `value` in a list if it is a single string or mapping."""
    return [value] if isinstance(value, str) or hasattr(value, "keys") else value


def _add_candidate(candidates: "Candidates", status: str, worker: "Worker") -> None:
    """Add `worker` to `candidates`. An existing entry keeps its values and gains the new keys."""
    fields = {"id": worker} if isinstance(worker, str) else dict(worker)
    worker_id = fields.pop("id", None)
    if not isinstance(worker_id, str) or not worker_id:
        raise ValueError(f"a worker's `id` must be a non-empty str, not {worker_id!r}")
    default_candidate: dict[str, Any] = {
        "id": worker_id,
        "status": status,
        "rank": None,
        "reasons": [],
    }
    candidate = candidates.get(worker_id, default_candidate)
    reasons = _ensure_iterable(fields.get("reasons", ()))
    new_reasons = [reason for reason in reasons if reason not in candidate["reasons"]]
    merged_reasons = candidate["reasons"] + new_reasons
    candidates[worker_id] = {"id": worker_id, **fields, **candidate, "reasons": merged_reasons}


def _find_leading_id(line: str, worker_ids: "Iterable[str]") -> str | None:
    """Return the longest of `worker_ids` that starts `line` as a complete id, not as a prefix."""
    line = line.lstrip()
    matching_ids = (
        worker_id
        for worker_id in worker_ids
        if line.startswith(worker_id)
        and not re.match(ID_CONTINUATION_PATTERN, line[len(worker_id) :])
    )
    return max(matching_ids, key=len, default=None)
