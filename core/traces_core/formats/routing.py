"""Routing snapshots: the `routing` block of cyberine's `run.json` or of a recorded decision."""

import json
import os
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.formats.timestamps import parse_stored_time
from traces_core.model.credentials import mask_text
from traces_core.model.dispatch import Candidate
from traces_core.model.json_masking import mask_json
from traces_core.model.json_values import MAX_DEPTH_MESSAGE, MAX_TS, sanitize_json

MAX_RUN_MIB = 32


class Run(Struct, frozen=True, kw_only=True):
    id: str
    path: str
    ts: float | None = None
    project: str | None = None
    routing: dict[str, Any] | None = None  # as recorded
    problem: str | None = None  # if this is set, `routing` is the last valid value

    @property
    def group_key(self) -> str:
        """A key that is unique to this run and cannot collide with a session id."""
        return f"\0run {self.id} {self.ts}"

    @property
    def candidates(self) -> list[dict[str, Any]]:
        return [entry for entry in _get_list(self.routing, "candidates") if isinstance(entry, dict)]

    @property
    def statuses(self) -> dict[str, str]:
        """The status of each worker, in lowercase. A picked worker may have no candidate entry."""
        statuses = {str(worker): "picked" for worker in _get_list(self.routing, "picked")}
        for entry in self.candidates:
            statuses[str(entry.get("id"))] = str(entry.get("status") or "no status")
        return {worker.lower(): status.lower() for worker, status in statuses.items()}

    def list_candidates(self) -> list[Candidate]:
        entries_by_worker = {str(entry.get("id")).lower(): entry for entry in self.candidates}
        candidates = []
        for worker, status in self.statuses.items():
            entry = entries_by_worker.get(worker, {})
            reasons = [str(reason) for reason in _get_list(entry, "reasons")]
            rank = entry.get("rank")
            if type(rank) is not int or abs(rank) >= 1 << 31:
                rank = None
            candidates.append(Candidate(str(entry.get("id", worker)), status, rank, reasons))
        return candidates

    def has_worker(self, worker: str) -> bool:
        return worker.strip().lower() in self.statuses

    def find_candidate(self, worker: str) -> dict[str, Any] | None:
        worker = worker.strip().lower()
        for entry in self.candidates:
            if str(entry.get("id")).lower() == worker:
                return entry
        return None


def parse_run(data: bytes, path: str, modified_at: float | None = None) -> Run:
    """Parse a `run.json`, the output of `cyberine route --json`, or a bare `routing` block.

    `path` and `modified_at` supply the id and the time if `data` has none. Raise ValueError.
    """
    try:
        document = json.loads(data)
        if not isinstance(document, dict):
            raise ValueError("not a JSON object")
        routing = sanitize_json(document if "candidates" in document else document.get("routing"))
    except RecursionError:
        raise ValueError(MAX_DEPTH_MESSAGE) from None
    if not isinstance(routing, dict | None):
        raise ValueError("`routing` is not an object")
    times = (document.get("createdAt"), (routing or {}).get("capturedAt"), modified_at)
    project = document.get("cwd")
    run_id = document["runId"] if isinstance(document.get("runId"), str) else ""
    return Run(
        id=sanitize_json(run_id or os.path.basename(os.path.dirname(path)) or path),
        path=sanitize_json(path),
        ts=next(filter(None, map(_parse_timestamp, times)), None),
        project=mask_text(sanitize_json(project)) if isinstance(project, str) else None,
        routing=msgspec.json.decode(mask_json(msgspec.json.encode(routing))),
    )


def _get_list(fields: dict[str, Any] | None, key: str) -> list[object]:
    """Return `fields[key]` if it is a list, and an empty list otherwise."""
    value = (fields or {}).get(key)
    return value if isinstance(value, list) else []


def _parse_timestamp(value: Any) -> float | None:
    """Convert a date string, epoch seconds or epoch milliseconds to epoch seconds."""
    if type(value) in (int, float) and 0 < value < MAX_TS * 1000:
        return float(value / 1000 if value > MAX_TS else value)
    ts = parse_stored_time(value)
    return ts if ts and 0 < ts < MAX_TS else None
