"""The layout of Codex's home directory.

sessions/YYYY/MM/DD/rollout-LOCAL_TIME-THREAD[_ROLLOUT].jsonl[.zst]
archived_sessions/rollout-LOCAL_TIME-THREAD[_ROLLOUT].jsonl[.zst]
"""

import os
import re
import time
from collections.abc import Iterator

from traces_core.model.json_values import DAY_SECONDS, compute_digest
from traces_core.sources.sessions.directory_walker import DirectoryWalker

SESSIONS, ARCHIVE = "sessions", "archived_sessions"
COMPRESSED_SUFFIX = ".zst"
SUFFIXES = (".jsonl", f".jsonl{COMPRESSED_SUFFIX}")
DATE_DEPTH = 3  # of the directories below `sessions`
NAME_PATTERN = r"rollout-(\d{4})-(\d\d)-(\d\d)T[\d-]{8}-([^_.]+)"
UUID7_PATTERN = r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f-]{17}"


def compute_file_key(path: str) -> str:
    """Return a digest that neither archiving nor compressing the rollout at `path` changes."""
    return compute_digest(os.fsencode(_get_plain_name(path)))


def parse_thread_id(path: str) -> str:
    """Return the thread id in the name of the rollout at `path`, or ""."""
    match = re.match(NAME_PATTERN, _get_plain_name(path), re.ASCII)
    return match[4] if match else ""


def parse_uuid_time(uuid: str) -> float | None:
    """Return the epoch seconds in `uuid`, or None if it is not a UUIDv7."""
    match = re.fullmatch(UUID7_PATTERN, uuid)
    return int(match[1] + match[2], 16) / 1000 if match else None


def list_variants(home: str, path: str) -> list[str]:
    """Return each path that the rollout at `path` can have, the preferred one first."""
    name, directories = _get_plain_name(path), [os.path.dirname(path), f"{home}/{ARCHIVE}"]
    if directories[0] == directories[1] and (match := re.match(NAME_PATTERN, name)):
        directories[0] = f"{home}/{SESSIONS}/{match[1]}/{match[2]}/{match[3]}"
    return [f"{each}/{name}{suffix}" for suffix in ("", COMPRESSED_SUFFIX) for each in directories]


def list_date_directories(home: str, ts: float) -> list[str]:
    """Return the directories in which a thread that starts at `ts` can be, in any time zone."""
    dates = (time.gmtime(ts + days * DAY_SECONDS) for days in (0, -1, 1))
    return [f"{home}/{SESSIONS}/{time.strftime('%Y/%m/%d', date)}" for date in dates]


def find_thread_paths(home: str, thread_id: str) -> list[str]:
    """Return the rollouts of `thread_id` that are archived or are from the day it started."""
    started_at, walker = parse_uuid_time(thread_id), RolloutWalker()
    directories = [] if started_at is None else list_date_directories(home, started_at)
    for directory in [*directories, f"{home}/{ARCHIVE}"]:
        paths = (path for path in walker.walk_path(directory, 0) if thread_id in path)
        if thread_paths := [path for path in paths if parse_thread_id(path) == thread_id]:
            return sorted(thread_paths)
    return []


def _get_plain_name(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(COMPRESSED_SUFFIX)


class RolloutWalker(DirectoryWalker):
    """Finds rollouts, and collects the errors of directories that cannot be listed."""

    def walk_path(self, path: str, remaining_depth: int = DATE_DEPTH) -> Iterator[str]:
        """Yield the rollouts at `path`, or in it and `remaining_depth` levels of subdirectories."""
        if path.endswith(SUFFIXES):
            if path.rpartition("/")[2].startswith("rollout-"):
                yield path
        elif remaining_depth >= 0:
            for name in self.list_names(path):
                yield from self.walk_path(f"{path}/{name}", remaining_depth - 1)
