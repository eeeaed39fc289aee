"""Mirrors the toolkit's log and every copy of it: numbered, dated, compressed or a backup.

A file is tracked by its inode. If it still starts with the bytes that were read, reading continues
there under any name; otherwise it is read again. That covers rotation, truncation, replacement and
edits without holding a file open. The builder removes lines that occur in several files.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from traces_core.config.settings import Settings
from traces_core.fileio.files import get_file_stat
from traces_core.formats.route_log import LOG_NAME
from traces_core.sources.base import (
    BuildContext,
    BuildResult,
    Chunk,
    FileInfo,
    FileListing,
    FileRecords,
    ReadRequest,
    Root,
    Source,
)
from traces_core.sources.toolkit.records import LogLine

# Also matches `route-events-2026-12.jsonl` and `route-events (copy).jsonl`, but no temporary file.
LOG_COPY_NAME = re.compile(
    r"route-events.*\.jsonl(?!.*\.(lock|swp|tmp|part|sha\d*|md5|sig|asc)$)", re.IGNORECASE
)


class LogSource(Source):
    name = "log"
    label = "log"
    environment_variables = ("CLAUDE_LEARNING_DIR",)
    reads_learning_directory = True

    def get_roots(self, settings: Settings) -> list[Root]:
        return [Root(f"{settings.learning_dir}/{LOG_NAME}", watch="file")]

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        directory = os.path.dirname(root.path)
        files: dict[int, FileInfo] = {}  # by inode; the live log, with the shortest name, is first
        try:
            names = sorted(filter(LOG_COPY_NAME.match, os.listdir(directory)), key=len)
        except FileNotFoundError:
            return FileListing()
        for name in names:
            path = f"{directory}/{name}"
            if (name == LOG_NAME or os.path.isfile(path)) and (stat := get_file_stat(path)):
                files.setdefault(stat.inode, FileInfo(str(stat.inode), path, stat))
        return FileListing(list(files.values()))

    def get_record_type(self) -> Any:
        return LogLine

    def read_records(self, request: ReadRequest) -> Iterator[Chunk]:
        from traces_core.sources.toolkit.log_parser import LogParser

        return LogParser(request).read_chunks()

    def build_dispatches(
        self, parts: Sequence[FileRecords[Any]], context: BuildContext
    ) -> BuildResult:
        """`parts` also has the rows of `learning.db`, because the join needs both."""
        from traces_core.sources.toolkit.builder import build_sessions

        return build_sessions(parts)
