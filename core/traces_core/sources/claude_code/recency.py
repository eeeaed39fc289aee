"""Orders Claude Code's sessions by their last lines, newest first."""

import heapq
import math
from collections.abc import Iterator

from traces_core.sources.base import Root
from traces_core.sources.claude_code.paths import TranscriptWalker
from traces_core.sources.sessions.recency import (
    LINKED_FILE_SECONDS,
    SessionFiles,
    read_latest_time,
)


def list_newest_sessions(root: Root, own_session: str | None) -> tuple[int, Iterator[SessionFiles]]:
    """Return the size of the main transcripts, and the sessions. `own_session` comes first."""
    walker, sessions = TranscriptWalker(root.path), []
    for project in walker.list_names(root.path):
        directory = f"{root.path}/{project}"
        names = set(walker.list_names(directory))
        for name in {name.removesuffix(".jsonl") for name in names}:
            path, latest_ts, size = f"{directory}/{name}", math.inf, 0
            if f"{name}.jsonl" in names:
                latest_ts, size = read_latest_time(f"{path}.jsonl")
            paths = [f"{path}.jsonl", path] if name in names else [f"{path}.jsonl"]
            sessions.append(
                SessionFiles(math.inf if name == own_session else latest_ts, root, paths, size)
            )
    return sum(each.byte_count for each in sessions), _iter_by_latest_file(walker, sessions)


def _iter_by_latest_file(
    walker: TranscriptWalker, sessions: list[SessionFiles]
) -> Iterator[SessionFiles]:
    """A subagent can outlive its session's last line. Its file is read only if that matters."""
    # Each entry has the negated bound of a session's time, whether that is exact, and its index.
    heap = [
        (-each.latest_ts - LINKED_FILE_SECONDS * (len(each.paths) - 1), len(each.paths) == 1, index)
        for index, each in enumerate(sessions)
    ]
    heapq.heapify(heap)
    while heap:
        _, is_exact, index = heapq.heappop(heap)
        session = sessions[index]
        if is_exact:
            yield session
            continue
        if not session.byte_count:  # it has no main transcript
            session.latest_ts = 0
        for path in walker.walk_path(session.paths[1]):
            if path.endswith(".jsonl"):
                latest_ts, size = read_latest_time(path)
                session.latest_ts = max(session.latest_ts, latest_ts)
                session.byte_count += size
        heapq.heappush(heap, (-session.latest_ts, True, index))
