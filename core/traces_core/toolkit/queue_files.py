"""Reads the toolkit's queue files, which list the dispatches that still await an outcome."""

import os
import re
import stat
from typing import Literal

from msgspec import Struct

from traces_core.fileio.files import ParsedFileCache, decode_json
from traces_core.model.time_matching import ROW_LATE_SECONDS

QueueState = Literal["waiting", "taken"]

ENQUEUE_DELAY_SECONDS = 2  # an entry is normally written this soon after its decision line


class QueueEntry(Struct):
    key: str = ""
    created: float = 0


class QueueFile(Struct):
    pending: list[QueueEntry]


_load_queue = ParsedFileCache(lambda data: decode_json(data, QueueFile), limit_mib=4)


def get_queue_state(
    queue_directory: str, session: str, route_key: str, decision_ts: float, now: float
) -> QueueState | None:
    """Return the state of a decision in the queue of `session`, or None if it is inconclusive."""
    safe_session = re.sub(r"[^\w-]", "_", session or "nosession")[:64]
    path = f"{queue_directory}/claude-routing-outcomes-{safe_session}.json"
    try:
        file_stat = os.lstat(path)
        # The directory is shared between users.
        is_trusted = stat.S_ISREG(file_stat.st_mode) and file_stat.st_uid == os.geteuid()
        queue = _load_queue(path) if is_trusted else None
    except (OSError, ValueError):
        return None
    if queue is None:
        return None
    entries = [entry for entry in queue.pending if entry.key.lower() == route_key]
    delays = [entry.created - decision_ts for entry in entries]
    if any(-0.001 <= delay <= ENQUEUE_DELAY_SECONDS for delay in delays):
        return "waiting"
    if now - decision_ts <= ROW_LATE_SECONDS:
        return None  # the entry may not have been written yet
    if any(-1 <= delay <= ROW_LATE_SECONDS for delay in delays):
        return None  # a late entry may belong to this decision or to another on the same route
    return "taken"
