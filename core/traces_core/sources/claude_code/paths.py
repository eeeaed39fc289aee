"""The layout of Claude Code's `projects` directory.

PROJECT/SESSION.jsonl
PROJECT/SESSION/subagents/[workflows/RUN/]agent-ID.jsonl, and agent-ID.meta.json
"""

import os
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from traces_core.model.json_values import compute_digest, sanitize_json
from traces_core.sources.sessions.directory_walker import DirectoryWalker

METADATA_SUFFIX = ".meta.json"
SUFFIXES = (".jsonl", METADATA_SUFFIX)
MAX_SUBAGENT_DEPTH = 3  # of directories below `subagents`

_digest_project = lru_cache(maxsize=1)(compute_digest)


class TranscriptPath(Struct, frozen=True):
    """The identifiers in a transcript's path."""

    full_path: str
    project: str  # the name of the project's directory
    session: str
    subagent_id: str  # "" for the main thread; in a workflow, the run's id
    workflow_agent_id: str = ""


def parse_path(root: str, path: str) -> TranscriptPath:
    project, *directories, name = sanitize_json(path[len(root) + 1 :]).split("/")
    stem = name.partition(".")[0]
    agent_id = stem.removeprefix("agent-") if stem.startswith("agent-") else ""
    session = directories[0] if directories else stem
    if directories[2:3] == ["workflows"] and len(directories) > 3:
        return TranscriptPath(sanitize_json(path), project, session, directories[3], agent_id)
    return TranscriptPath(sanitize_json(path), project, session, agent_id)


def compute_file_key(root: str, path: str) -> str:
    """Return `PROJECT/FILE` as digests, because a path reveals a project and a session."""
    project, _, relative_path = os.fsencode(path[len(root) + 1 :]).partition(b"/")
    return f"{_digest_project(project)}/{compute_digest(relative_path)}"


class TranscriptWalker(DirectoryWalker):
    """Finds transcripts, and collects the errors of directories that cannot be listed."""

    def __init__(self, root: str) -> None:
        self._root = root
        super().__init__()

    def walk_path(self, path: str) -> Iterator[str]:
        """Yield the transcripts at or below `path`, which is the root or inside it."""
        parts = path[len(self._root) :].split("/")[1:]
        if len(parts) < 2:
            for name in self.list_names(path):
                yield from self.walk_path(f"{path}/{name}")
        elif len(parts) == 2 and path.endswith(SUFFIXES):
            yield path
        elif len(parts) == 2:
            yield from self._walk_subagents(f"{path}/subagents", MAX_SUBAGENT_DEPTH)
        elif parts[2] == "subagents":
            yield from self._walk_subagents(path, MAX_SUBAGENT_DEPTH + 3 - len(parts))

    def _walk_subagents(self, path: str, remaining_depth: int) -> Iterator[str]:
        if path.endswith(SUFFIXES):
            name = path.rpartition("/")[2]
            if name.startswith("agent-") and not name.startswith("agent-acompact-"):
                yield path
        elif remaining_depth >= 0:
            for name in self.list_names(path):
                yield from self._walk_subagents(f"{path}/{name}", remaining_depth - 1)
