"""Mirrors the rows that `learning.db` has for each dispatch, and keeps those that are pruned."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from traces_core.config.settings import Settings
from traces_core.model.source_files import ReadFailure
from traces_core.sources.base import Chunk, FileInfo, FileListing, ReadRequest, Root, Source
from traces_core.sources.toolkit.database import DB_NAME, DatabaseReadError, LearningDatabase
from traces_core.sources.toolkit.records import DatabaseRow


class DatabaseSource(Source):
    name = "database"
    label = "database"
    environment_variables = ("CLAUDE_LEARNING_DIR",)
    keeps_pruned_evidence = True
    parser_version = 2
    builder = "log"
    reads_learning_directory = True
    idle_read_seconds = 60  # a reader can block the owner's backups

    def get_roots(self, settings: Settings) -> list[Root]:
        return [Root(f"{settings.learning_dir}/{DB_NAME}")]

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        try:
            stat = LearningDatabase(root.path).get_combined_stat()
        except DatabaseReadError as error:
            failure = ReadFailure(self.name, root.path, error.cause, is_fatal=True)
            return FileListing(failures=[failure], unlisted_key_prefixes=[""])
        return FileListing([FileInfo(DB_NAME, root.path, stat)])

    def create_prune_predicate(self, cursor: bytes) -> Callable[[Any], bool]:
        from traces_core.sources.toolkit.database_reader import decode_database_cursor

        return decode_database_cursor(cursor).is_pruned

    def get_record_type(self) -> Any:
        return DatabaseRow

    def read_records(self, request: ReadRequest) -> Iterator[Chunk]:
        from traces_core.sources.toolkit.database_reader import read_changed_rows

        return iter(read_changed_rows(request))
