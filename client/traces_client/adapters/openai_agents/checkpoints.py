"""Stores a paused dispatch, so that the process which resumes its run can finish it."""

import functools
import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from traces_client.recorder import Dispatch
from traces_core.config import paths

RETENTION_SECONDS = 90 * 86400  # of a checkpoint whose run never completes


class ResumableDispatch(Dispatch):
    """A checkpoint has the id, usage and duration of the dispatch, and no text."""

    def save_checkpoint(self, path: Path) -> None:
        elapsed_seconds = time.monotonic() - (self._started_at or 0)
        checkpoint = {"id": self.id, "usage": self._usage, "elapsed_seconds": elapsed_seconds}
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.write_text(json.dumps(checkpoint))
        _delete_expired_checkpoints(path.parent)

    @classmethod
    def load_checkpoint(cls, path: Path, agent: str) -> Self | None:
        """Return the started dispatch that was saved at `path`, or None if there is none."""
        try:
            checkpoint = json.loads(path.read_text())
        except FileNotFoundError:
            return None
        dispatch = cls(agent, id=checkpoint["id"])
        dispatch._usage = checkpoint["usage"]
        dispatch._started_at = time.monotonic() - checkpoint["elapsed_seconds"]
        return dispatch


def get_checkpoint_path(trace_id: str, agent: str, call_ids: Iterable[str | None]) -> Path:
    """Return the path for `agent`, paused in `trace_id` until `call_ids` are approved."""
    key = json.dumps([trace_id, agent, sorted(map(str, call_ids))])
    file_name = hashlib.sha256(key.encode()).hexdigest()[:32] + ".json"
    return Path(paths.get_state_directory(os.environ), "paused-runs", file_name)


@functools.cache  # once for each process
def _delete_expired_checkpoints(directory: Path) -> None:
    for path in directory.glob("*.json"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - RETENTION_SECONDS:
                path.unlink()
