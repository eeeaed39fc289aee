"""Finds Codex's rollouts."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from traces_core.config.paths import compute_directory_digest
from traces_core.config.settings import SessionFilter, Settings
from traces_core.fileio.files import describe_error, get_file_stat
from traces_core.model.dispatch_record import FilePosition
from traces_core.model.source_files import ReadFailure
from traces_core.sources.base import (
    BuildContext,
    BuildResult,
    Chunk,
    FileInfo,
    FileListing,
    FileRecords,
    ReadRequest,
    Root,
)
from traces_core.sources.codex import paths
from traces_core.sources.sessions.source import SessionSource

if TYPE_CHECKING:
    from traces_core.sources.sessions.entries import Entry
    from traces_core.sources.sessions.events import AnyEvent

RECENT_THREAD_SECONDS = 600  # the caller's subagents may be threads that are this new


class CodexSource(SessionSource):
    name = "codex"
    label = "codex"
    producer_name = "Codex"
    newest_tested_version = "0.177.4"
    returns_first_report = True  # it answers the task, and later ones answer follow-ups
    environment_variables = ("CODEX_HOME", "CODEX_THREAD_ID")

    def __init__(self) -> None:
        # By home directory and thread id: the root thread's id, and both threads' rollouts.
        self._callers: dict[tuple[str, str], tuple[str, list[str]]] = {}

    def get_roots(self, settings: Settings) -> list[Root]:
        return [self.get_profile_root(_get_home(settings))]

    def get_profile_root(self, location: str) -> Root:
        scope = compute_directory_digest(location)
        return Root(f"{location}/{paths.SESSIONS}", "tree", scope, location)

    def get_caller_session(self, settings: Settings) -> str | None:
        thread_id = settings.caller.env.get("CODEX_THREAD_ID")
        return self._find_caller(_get_home(settings), thread_id)[0] if thread_id else None

    def list_caller_paths(self, root: Root, settings: Settings) -> list[str] | None:
        thread_id = settings.caller.env.get("CODEX_THREAD_ID")
        if not thread_id:
            return None
        home = root.profile_directory
        return [*self._find_caller(home, thread_id)[1], *_list_recent_paths(home)]

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        home, walker, listing = root.profile_directory, paths.RolloutWalker(), FileListing()
        starts = [root.path, f"{home}/{paths.ARCHIVE}"] if changed is None else changed
        files: dict[str, FileInfo] = {}
        for path in (path for start in starts for path in walker.walk_path(start)):
            key = paths.compute_file_key(path)
            is_only_variant = changed is None and key not in files
            try:
                stat = get_file_stat(path) if is_only_variant else None
                files[key] = FileInfo(key, path, stat) if stat else _find_variant(home, key, path)
            except OSError:
                listing.unlisted_key_prefixes.append(key)
        listing.files = list(files.values())
        for directory, error in walker.errors.items():
            listing.failures.append(ReadFailure(self.name, directory, describe_error(error)))
            listing.unlisted_key_prefixes.append("")  # a key does not identify its directory
        return listing

    def read_events(self, request: ReadRequest) -> Iterator[Chunk]:
        from traces_core.sources.codex.reader import read_rollout

        return read_rollout(request)

    def read_entries(
        self, position: FilePosition, session_filter: SessionFilter
    ) -> Iterator[list["Entry"]]:
        from traces_core.sources.codex.entries import read_entries

        return read_entries(position, session_filter.is_excluded)

    def build_dispatches(
        self, parts: Sequence[FileRecords["AnyEvent"]], context: BuildContext
    ) -> BuildResult:
        from traces_core.sources.codex.reconciliation import reconcile_threads

        return super().build_dispatches(reconcile_threads(parts), context)

    def _find_caller(self, home: str, thread_id: str) -> tuple[str, list[str]]:
        if (home, thread_id) not in self._callers:
            from traces_core.sources.codex.threads import find_root_thread

            own_paths = paths.find_thread_paths(home, thread_id)
            if not own_paths:
                return thread_id, []
            root_id = find_root_thread(home, thread_id)
            root_paths = paths.find_thread_paths(home, root_id) if root_id != thread_id else []
            self._callers[home, thread_id] = (root_id, [*own_paths, *root_paths])
        return self._callers[home, thread_id]


def _get_home(settings: Settings) -> str:
    return settings.caller.resolve_path(settings.caller.env.get("CODEX_HOME") or "~/.codex")


def _find_variant(home: str, key: str, path: str) -> FileInfo:
    """Return the rollout `path` wherever it is now. Its `stat` is None if it was deleted."""
    for variant in paths.list_variants(home, path):
        if stat := get_file_stat(variant):
            return FileInfo(key, variant, stat)
    return FileInfo(key, path, None)


def _list_recent_paths(home: str) -> Iterator[str]:
    """Yield the rollouts of new threads. A subagent's path does not identify its session."""
    now, walker = time.time(), paths.RolloutWalker()
    for directory in paths.list_date_directories(home, now):
        for path in walker.walk_path(directory, 0):
            started_at = paths.parse_uuid_time(paths.parse_thread_id(path)) or 0
            if started_at > now - RECENT_THREAD_SECONDS:
                yield path
