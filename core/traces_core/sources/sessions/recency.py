"""Finds out how recent a session is without parsing it. A copy resets a file's own times."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from traces_core.model.expiry import RUNNING_TIMEOUT_SECONDS
from traces_core.sources.base import FileInfo, Root
from traces_core.sources.sessions.decoding import parse_timestamp

TIMESTAMP = re.compile(rb'"timestamp": ?"(\d{4}-[^"]{10,40})"')
TAIL_SIZES = (1 << 12, 1 << 16, 1 << 20)
# By this much, a file can be older than another file of its session that belongs to one dispatch.
LINKED_FILE_SECONDS = RUNNING_TIMEOUT_SECONDS


class SessionFiles(Struct, gc=False):
    latest_ts: float  # these files cannot affect a dispatch that is later than this
    root: Root
    paths: list[str]  # for `Source.list_files`
    byte_count: int


def read_latest_time(path: str) -> tuple[float, int]:
    """Return the time of the last lines of a JSONL file, or else its own time, and its size."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            stat = os.fstat(descriptor)
            for size in TAIL_SIZES:
                tail = os.pread(descriptor, size, max(0, stat.st_size - size))
                if timestamps := TIMESTAMP.findall(tail):
                    with suppress(ValueError):
                        return parse_timestamp(max(timestamps).decode()), stat.st_size
            return stat.st_mtime, stat.st_size
        finally:
            os.close(descriptor)
    return 0, 0


def list_newest_files(root: Root, files: Iterable[FileInfo]) -> tuple[int, Iterator[SessionFiles]]:
    """Return the total size of `files`, and each as a session of its own, newest first."""
    sessions = []
    for file in files:
        if file.stat:
            latest_ts = file.stat.modified_ns / 1e9
            if file.path.endswith(".jsonl"):
                latest_ts, _ = read_latest_time(file.path)
            bound = latest_ts + LINKED_FILE_SECONDS
            sessions.append(SessionFiles(bound, root, [file.path], file.stat.size))
    sessions.sort(key=lambda session: -session.latest_ts)
    return sum(session.byte_count for session in sessions), iter(sessions)
