"""Finds OpenCode's sessions. To ingest, each session is a file."""

import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from traces_core.config.paths import compute_directory_digest
from traces_core.config.settings import SessionFilter, Settings
from traces_core.model.dispatch_record import FilePosition
from traces_core.model.source_files import ReadFailure
from traces_core.sources.base import Chunk, FileInfo, FileListing, ReadRequest, Root
from traces_core.sources.opencode import paths
from traces_core.sources.sessions.source import SessionSource

if TYPE_CHECKING:
    from traces_core.sources.sessions.entries import Entry


class OpenCodeSource(SessionSource):
    name = "opencode"
    label = "opencode"
    producer_name = "OpenCode"
    newest_tested_version = "2.2.5"  # `make test-producers` runs this release
    environment_variables = ("OPENCODE_DB", "OPENCODE_SESSION_ID", "XDG_DATA_HOME")

    def get_roots(self, settings: Settings) -> list[Root]:
        return [_create_root(paths.get_database_path(settings.caller.env))]

    def get_profile_root(self, location: str) -> Root:
        is_database = os.path.isfile(location)
        return _create_root(location if is_database else f"{location}/{paths.DEFAULT_NAME}")

    def get_caller_session(self, settings: Settings) -> str | None:
        """Version 2 sets the variable, and version 1 does not."""
        env = settings.caller.env
        if not (session_id := env.get("OPENCODE_SESSION_ID")):
            return None
        from traces_core.sources.opencode.ancestry import find_root_session

        try:
            database_paths = paths.list_database_paths(paths.get_database_path(env))
        except OSError:
            return session_id
        return find_root_session(database_paths, session_id)

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        result = FileListing()
        for path in paths.list_database_paths(root.path):
            self._add_sessions(result, path)
        if changed is None or root.path in changed:
            return result
        result.files = [file for file in result.files if file.path in changed]
        for path in set(changed) - {file.path for file in result.files}:
            key = paths.compute_file_key(*paths.split_session_path(path))
            if not key.startswith(tuple(result.unlisted_key_prefixes)):
                result.files.append(FileInfo(key, path, None))
        return result

    def list_caller_paths(self, root: Root, settings: Settings) -> list[str] | None:
        """Any session can be the caller's, so return the root if a database has changed."""
        try:
            if not (database_paths := paths.list_database_paths(root.path)):
                return []
            from traces_core.sources.opencode.listing import is_listing_current

            return [] if all(map(is_listing_current, database_paths)) else [root.path]
        except OSError:
            return None

    def read_events(self, request: ReadRequest) -> Iterator[Chunk]:
        from traces_core.sources.opencode.reader import read_session

        yield read_session(request)

    def read_entries(
        self, position: FilePosition, session_filter: SessionFilter
    ) -> Iterator[list["Entry"]]:
        from traces_core.sources.opencode.entries import read_entries

        return read_entries(position)

    def _add_sessions(self, result: FileListing, database_path: str) -> None:
        from traces_core.sources.opencode.connections import close_databases
        from traces_core.sources.opencode.listing import list_sessions

        close_databases()
        listing = list_sessions(database_path)
        result.files += listing.files.values()
        if listing.error:
            result.failures.append(ReadFailure(self.name, database_path, listing.error))
            result.unlisted_key_prefixes.append(paths.compute_key_prefix(database_path))


def _create_root(database_path: str) -> Root:
    """The profile is the directory of all release channels, or a database with another name."""
    directory, name = os.path.split(database_path)
    location = directory if name == paths.DEFAULT_NAME else database_path
    return Root(database_path, "file", compute_directory_digest(location), location)
