"""`forgotten.json`, which keeps erased data from being read again. It holds no text."""

import fcntl
import math
import os
from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec import Struct

from traces_core.fileio.files import ParsedFileCache, describe_error, open_private, write_atomically
from traces_core.model.errors import TracesError
from traces_core.model.json_values import compute_digest

MAX_FILE_MIB = 64


class Tombstones(Struct, dict=True):
    """The times up to which records are erased. The field names are a released format."""

    version: int = 1
    before: float = 0  # for all groups
    # By the digest of a group key. Another installation's key is prefixed with its id.
    sessions: dict[str, float] = {}
    # By the digest of a call key: the time up to which a session with a copy of the call is erased.
    calls: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self.before or self.sessions)

    @cached_property
    def digest(self) -> str:
        """Identifies what must be erased from stored records. `calls` applies only to new ones."""
        fields = {"version": self.version, "before": self.before, "sessions": self.sessions}
        return compute_digest(msgspec.json.encode(fields)) if self else ""

    def get_cutoff(self, group_key: str) -> float:
        """Return the time up to which the group's records are erased; -inf if none is."""
        group_cutoff = self.sessions.get(compute_digest(group_key.encode()), -math.inf)
        return max(self.before or -math.inf, group_cutoff)

    def get_call_cutoff(self, call_key: str) -> float:
        """Return the time up to which a session with that call is erased; -inf if it is not."""
        if not (call_key and self.calls):
            return -math.inf
        return self.calls.get(compute_digest(call_key.encode()), -math.inf)

    def extend_tombstones(
        self, before: float, group_cutoffs: Mapping[str, float], call_cutoffs: Mapping[str, float]
    ) -> "Tombstones":
        """Return a copy that also erases everything up to `before`, and those groups and calls."""
        return Tombstones(
            before=max(before, self.before),
            sessions=_merge_cutoffs(self.sessions, group_cutoffs),
            calls=_merge_cutoffs(self.calls, call_cutoffs),
        )


def _merge_cutoffs(by_digest: dict[str, float], by_key: Mapping[str, float]) -> dict[str, float]:
    merged = by_digest.copy()
    for key, cutoff in by_key.items():
        digest = compute_digest(key.encode())
        merged[digest] = max(cutoff, merged.get(digest, cutoff))
    return merged


def read_tombstones(directory: str) -> Tombstones:
    path = f"{directory}/forgotten.json"
    try:
        return _read_file(path) or Tombstones()
    except PermissionError:  # the ledger beside it cannot be written either
        return Tombstones()
    except (OSError, ValueError, RecursionError) as error:
        raise TracesError(
            f"{path} cannot be read ({describe_error(error)}), so forgotten data would be "
            "imported again. Restore it, or delete it to allow that."
        ) from None


def add_tombstones(
    directory: str,
    before: float,
    group_cutoffs: Mapping[str, float],
    call_cutoffs: Mapping[str, float],
) -> None:
    """Store the result of `Tombstones.extend_tombstones`. Raise OSError."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    with open(f"{directory}/forgotten.lock", "wb", opener=open_private) as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        tombstones = read_tombstones(directory).extend_tombstones(
            before, group_cutoffs, call_cutoffs
        )
        write_atomically(f"{directory}/forgotten.json", msgspec.json.encode(tombstones))


_read_file = ParsedFileCache(lambda data: msgspec.json.decode(data, type=Tombstones), MAX_FILE_MIB)
