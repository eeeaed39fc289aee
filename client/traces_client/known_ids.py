"""Detects an unknown id for the recorder. Routers import it, so its imports are lazy."""

import json
import os
import time

MAX_CACHED_IDS = 10_000
TAIL_BYTES = 256 << 10  # of the recorder's latest file
LOOKUP_TIMEOUT_SECONDS = 0.5
# Lookups stop while their total time exceeds this allowance plus this share of the elapsed time.
ALLOWANCE_SECONDS, ELAPSED_TIME_SHARE = 2, 0.01


class KnownIds:
    """Each `record_type` is that of the record which introduces an id."""

    def __init__(self) -> None:
        self._cached_ids: set[tuple[str, str]] = set()
        self._created_at, self._lookup_seconds = time.monotonic(), 0.0

    def add_id(self, record_type: str, record_id: str) -> None:
        if len(self._cached_ids) >= MAX_CACHED_IDS:
            self._cached_ids.clear()
        self._cached_ids.add((record_type, record_id))

    def is_unknown(self, record_type: str, record_id: str, recorder_directory: str) -> bool:
        """Return True only if no source has `record_id`. If that is uncertain, return False."""
        if (record_type, record_id) in self._cached_ids:
            return False
        started_at = time.monotonic()
        allowance = ALLOWANCE_SECONDS + (started_at - self._created_at) * ELAPSED_TIME_SHARE
        if self._lookup_seconds > allowance:
            return False
        try:
            is_recent = _is_recently_recorded(record_type, record_id, recorder_directory)
            return not is_recent and _is_absent_from_sources(record_type, record_id)
        except Exception:  # a failed lookup must not fail the router, whose record is written
            return False
        finally:
            self._lookup_seconds += time.monotonic() - started_at


def _is_recently_recorded(record_type: str, record_id: str, directory: str) -> bool:
    """Find the id of another process in the usual case, without importing the ledger."""
    file_name = max(name for name in os.listdir(directory) if name.endswith(".jsonl"))
    fd = os.open(f"{directory}/{file_name}", os.O_RDONLY | os.O_NONBLOCK)
    try:
        tail = os.pread(fd, TAIL_BYTES, max(0, os.fstat(fd).st_size - TAIL_BYTES))
    finally:
        os.close(fd)
    id_field, type_field = f'"id":{json.dumps(record_id)}', f'"type":"{record_type}"'
    index = len(tail)
    while (index := tail.rfind(id_field.encode(), 0, index)) >= 0:
        if type_field.encode() in tail[tail.rfind(b"\n", 0, index) + 1 : index]:
            return True
    return False


def _is_absent_from_sources(record_type: str, record_id: str) -> bool:
    """Return whether `record_id` is certainly unknown."""
    from traces_core.config.settings import Caller, Settings
    from traces_core.ingest.id_lookup import is_unknown_id

    settings = Settings(Caller.capture_process())
    return is_unknown_id(settings, record_type, record_id, LOOKUP_TIMEOUT_SECONDS)
