"""Finds Claude Code's transcripts."""

import glob
import os
import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from traces_core.config import paths
from traces_core.config.claude_settings import get_initial_config_directory, load_user_layers
from traces_core.config.settings import SessionFilter, Settings, is_same_directory
from traces_core.fileio.files import describe_error, get_file_stat
from traces_core.model.dispatch_record import FilePosition
from traces_core.model.source_files import ReadFailure
from traces_core.sources.base import Chunk, FileInfo, FileListing, ReadRequest, Root
from traces_core.sources.claude_code.paths import TranscriptWalker, compute_file_key
from traces_core.sources.sessions.source import SessionSource, UnreadLocation

if TYPE_CHECKING:
    from traces_core.sources.sessions.entries import Entry
    from traces_core.sources.sessions.recency import SessionFiles


class ClaudeCodeSource(SessionSource):
    name = "transcript"
    label = "transcripts"
    producer_name = "Claude Code"
    newest_tested_version = "2.1.359"  # `make test-producers` runs this release
    environment_variables = ("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_SESSION_ID")

    def __init__(self) -> None:
        self._session_paths: dict[tuple[str, str], str] = {}  # by root and session id

    def get_roots(self, settings: Settings) -> list[Root]:
        return [self.get_profile_root(settings.claude_dir)]

    def get_profile_root(self, location: str) -> Root:
        return Root(
            f"{location}/projects", "tree", paths.compute_directory_digest(location), location
        )

    def get_caller_session(self, settings: Settings) -> str | None:
        return settings.caller.env.get("CLAUDE_CODE_SESSION_ID") or None

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        walker, listing = TranscriptWalker(root.path), FileListing()
        for start in [root.path] if changed is None else changed:
            for path in walker.walk_path(start):
                key = compute_file_key(root.path, path)
                try:
                    listing.files.append(FileInfo(key, path, get_file_stat(path)))
                except OSError:
                    listing.unlisted_key_prefixes.append(key)
        for directory, error in walker.errors.items():
            listing.failures.append(ReadFailure(self.name, directory, describe_error(error)))
            project_key = compute_file_key(root.path, directory).partition("/")[0]
            listing.unlisted_key_prefixes.append("" if directory == root.path else project_key)
        return listing

    def list_caller_paths(self, root: Root, settings: Settings) -> list[str] | None:
        session = self.get_caller_session(settings)
        if not session:
            return None
        if (root.path, session) not in self._session_paths and session.replace("-", "").isalnum():
            for project in TranscriptWalker(root.path).list_names(root.path):
                if os.path.exists(f"{root.path}/{project}/{session}.jsonl"):
                    self._session_paths[root.path, session] = f"{root.path}/{project}/{session}"
                    break
        directory = self._session_paths.get((root.path, session))
        return [f"{directory}.jsonl", directory] if directory else []

    def read_events(self, request: ReadRequest) -> Iterator[Chunk]:
        from traces_core.sources.claude_code.reader import read_file

        return read_file(request)

    def read_entries(
        self, position: FilePosition, session_filter: SessionFilter
    ) -> Iterator[list["Entry"]]:
        from traces_core.sources.claude_code.entries import read_entries

        return read_entries(position, session_filter.is_excluded)

    def list_newest_sessions(
        self, root: Root, settings: Settings
    ) -> tuple[int, Iterator["SessionFiles"]]:
        from traces_core.sources.claude_code.recency import list_newest_sessions

        return list_newest_sessions(root, self.get_caller_session(settings))

    def list_unread_locations(self, settings: Settings) -> list[UnreadLocation]:
        return [*self._list_replaced_profiles(settings), *self._list_cowork_tasks(settings)]

    def _list_replaced_profiles(self, settings: Settings) -> list[UnreadLocation]:
        """Return the profiles that CLAUDE_CONFIG_DIR in a settings file has replaced."""
        env, cwd = settings.caller.env, settings.caller.cwd
        user_layers = load_user_layers(settings.claude_dir, env, cwd)
        directories = [get_initial_config_directory(env, cwd)]
        directories += [os.path.dirname(layer.path) for layer in user_layers]
        return [
            UnreadLocation(
                f"the history of {directory}, because Claude Code's settings set "
                f"CLAUDE_CONFIG_DIR to {settings.claude_dir}.",
                f"To query it, pass --profile {directory}.",
            )
            for directory in dict.fromkeys(directories)
            if os.path.isdir(directory) and not is_same_directory(directory, settings.claude_dir)
        ]

    def _list_cowork_tasks(self, settings: Settings) -> list[UnreadLocation]:
        """Claude Desktop's Cowork mode has a separate profile for each task."""
        env = settings.caller.env
        if sys.platform == "darwin":
            application_directory = f"{paths.get_home_directory(env)}/Library/Application Support"
        else:
            application_directory = paths.get_config_home(env)
        root = f"{application_directory}/Claude/local-agent-mode-sessions"
        task_count = len(glob.glob(f"{glob.escape(root)}/*/*/*/.claude/projects"))
        if not task_count:
            return []
        tasks = "1 Cowork task" if task_count == 1 else f"{task_count:,} Cowork tasks"
        advice = "To query a task, pass its `.claude` directory to --profile."
        return [UnreadLocation(f"the transcripts of {tasks} in {root}", advice)]
