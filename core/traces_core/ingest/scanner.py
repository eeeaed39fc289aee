"""Finds the source files that differ from what the ledger has read.

Listing thousands of files is too slow for every query. A daemon therefore checks only the caller's
own session and the paths that file events named, and lists everything when it is idle.
"""

import math
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from msgspec import Struct

from traces_core import __version__
from traces_core.config.settings import Settings
from traces_core.fileio.files import describe_error
from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.ledger.file_table import FileTable
from traces_core.model.source_files import ReadFailure
from traces_core.sources.base import FileInfo, FileListing, Root, Source
from traces_core.sources.registry import list_sources

# A hook never waits for a long import. A daemon stays running, and receives file events.
# A preview reads only the sessions that it is given as hints, into memory.
ProcessRole = Literal["client", "hook", "daemon", "preview"]

SMALL_ROOT_FILE_COUNT = 100  # a root with no more files is listed for every query
MIN_SCAN_INTERVAL_SECONDS = 2
# A daemon's interval between full listings, as a multiple of the time that the last one took.
WATCHED_INTERVAL_FACTOR, UNWATCHED_INTERVAL_FACTOR = 1500, 200
MAX_ROOT_SCANNERS = 200


class RootChanges(Struct, kw_only=True):
    source: Source
    root: Root
    version: str  # that the files are to be read with
    modified: list[FileInfo] = []
    deleted: list[TrackedFile] = []  # the source's retention applies to these
    is_verification: bool = False  # there is time to compare everything that was read before
    byte_count: int = 0  # an estimate of what there is to read

    def __bool__(self) -> bool:
        return bool(self.modified or self.deleted)


def list_roots(settings: Settings) -> list[tuple[Source, Root]]:
    return [
        (source, root)
        for source in list_sources()
        if source.reads_learning_directory or not settings.is_ephemeral
        for root in dict.fromkeys(source.get_roots(settings))
    ]


def get_file_version(source: Source, settings: Settings) -> str:
    """Return a value that changes whenever the files of `source` must be parsed again."""
    session_filter = settings.session_filter
    fingerprint = session_filter.fingerprint if session_filter.prefixes else ""
    return f"{__version__} {source.parser_version} {fingerprint}"


class RootScanner:
    def __init__(self, source: Source, root: Root, role: ProcessRole) -> None:
        self.source, self.root, self._role = source, root, role
        self.hints: deque[str] = deque()  # any thread can append a path that may have changed
        self.is_watched = False
        self.failures: list[ReadFailure] = []  # of the last full listing
        self.outdated_since: float | None = None  # set while reading its changes is postponed
        self._unread: dict[str, FileInfo] = {}  # the changes that the last scan found, by key
        self._listed_version = ""  # the file version at the last full listing
        self._next_listing_at = self._next_idle_read_at = -math.inf
        self._up_to_date_at = 0.0
        self._listing_count = 0  # of full listings
        self._is_verification_due = False

    def scan_root(self, files: FileTable, settings: Settings, is_idle: bool) -> RootChanges:
        """`is_idle` means that no query is waiting for the result."""
        tracked = files.get_files(self.source.name, self.root.scope)
        version = get_file_version(self.source, settings)
        changes = RootChanges(source=self.source, root=self.root, version=version)
        if self.source.is_disabled(settings.session_filter):
            self._listed_version, self.failures = "", []
            changes.deleted = [file for file in tracked.values() if file.key != HISTORY_KEY]
            return changes
        listing_count = self._listing_count
        candidates = self._list_candidates(tracked, settings, version, is_idle)
        # A root with few files is verified in steps instead, by `Synchronizer.verify_files`.
        if self.source.has_many_files and listing_count != self._listing_count:
            self._is_verification_due |= is_idle or self._role == "client"
        changes.is_verification = self._is_verification_due
        self._unread = {
            key: info
            for key, info in candidates.items()
            if _is_changed(tracked.get(key), info, version, changes.is_verification)
        }
        self._is_verification_due &= bool(self._unread)
        if not self._should_postpone(tracked, is_idle):
            for key, info in self._unread.items():
                _add_change(changes, tracked.get(key), info)
        return changes

    def require_full_listing(self) -> None:
        self._listed_version = ""

    def record_read(self) -> None:
        self._is_verification_due = False
        self._next_idle_read_at = time.monotonic() + self.source.idle_read_seconds

    def _should_postpone(self, tracked: Mapping[str, TrackedFile], is_idle: bool) -> bool:
        is_only_modified = all(key in tracked and info.stat for key, info in self._unread.items())
        is_early = is_idle and time.monotonic() < self._next_idle_read_at
        if self._unread and is_only_modified and is_early:
            self.outdated_since = self._up_to_date_at
        else:
            self.outdated_since, self._up_to_date_at = None, time.time()
        return self.outdated_since is not None

    def _list_candidates(
        self, tracked: Mapping[str, TrackedFile], settings: Settings, version: str, is_idle: bool
    ) -> dict[str, FileInfo]:
        """Return the files to compare with the ledger, by key."""
        hints = [self.hints.popleft() for _ in range(len(self.hints))]
        if self.root.path in hints or self._is_listing_due(
            len(tracked), settings, version, is_idle
        ):
            return self._list_all(tracked, version)
        paths = set(hints)
        if self._role != "preview":
            paths.update(self.source.list_caller_paths(self.root, settings) or ())
        paths.update(info.path for info in self._unread.values() if info.path)
        listed_files = self._list_files(paths).files if paths else []
        deleted_files = {key: info for key, info in self._unread.items() if not info.path}
        return deleted_files | {info.key: info for info in listed_files}

    def _is_listing_due(
        self, file_count: int, settings: Settings, version: str, is_idle: bool
    ) -> bool:
        if not self.source.has_many_files:
            return True
        if self._role == "preview":
            return not self.source.keeps_history
        if self._role == "hook" and self.source.list_caller_paths(self.root, settings) is not None:
            return False
        is_small = max(file_count, len(self._unread)) <= SMALL_ROOT_FILE_COUNT
        if version != self._listed_version or (is_small and not is_idle):
            return True
        is_left_to_idle_time = self._role == "daemon" and self.root.watch != "none"
        return time.monotonic() >= self._next_listing_at and (is_idle or not is_left_to_idle_time)

    def _list_all(self, tracked: Mapping[str, TrackedFile], version: str) -> dict[str, FileInfo]:
        started_at = time.thread_time()
        listing = self._list_files(None)
        self._listing_count += 1
        self.failures, self._listed_version = listing.failures, version
        files = {info.key: info for info in listing.files}
        unlisted_prefixes = tuple(listing.unlisted_key_prefixes)
        for key in tracked.keys() - files.keys():
            if key != HISTORY_KEY and not key.startswith(unlisted_prefixes):
                files[key] = FileInfo(key, "", None)
        interval = 0.0
        if self._role == "daemon" and self.root.watch != "none":
            factor = WATCHED_INTERVAL_FACTOR if self.is_watched else UNWATCHED_INTERVAL_FACTOR
            interval = factor * (time.thread_time() - started_at)
        self._next_listing_at = time.monotonic() + max(MIN_SCAN_INTERVAL_SECONDS, interval)
        return files

    def _list_files(self, changed: Collection[str] | None) -> FileListing:
        try:
            return self.source.list_files(self.root, changed)
        except OSError as error:
            path = os.path.dirname(self.root.path) if self.root.watch == "file" else self.root.path
            failure = ReadFailure(self.source.name, path, describe_error(error), is_fatal=True)
            return FileListing(failures=[failure], unlisted_key_prefixes=[""])


def _is_changed(
    file: TrackedFile | None, info: FileInfo, version: str, is_verification: bool
) -> bool:
    if file is None:
        return info.stat is not None
    if is_verification and file.needs_verification:
        return True
    is_moved = bool(file.path) and file.path != info.path
    return file.stat != info.stat or not file.is_stable or file.version != version or is_moved


def _add_change(changes: RootChanges, file: TrackedFile | None, info: FileInfo) -> None:
    if info.stat:
        is_continued = file and file.version == changes.version
        read_size = file.stat.size if is_continued and file and file.stat else 0
        changes.modified.append(info)
        changes.byte_count += max(0, info.stat.size - read_size)
    elif file:
        changes.deleted.append(file)


class ScannerPool:
    """Keeps each root's scanner between queries."""

    def __init__(self, role: ProcessRole) -> None:
        self._role = role
        self._scanners: dict[tuple[str, Root], RootScanner] = {}

    def get_scanners(self, roots: Iterable[tuple[Source, Root]]) -> list[RootScanner]:
        if len(self._scanners) > MAX_ROOT_SCANNERS:
            self._scanners = {}
        scanners = []
        for source, root in roots:
            if (source.name, root) not in self._scanners:
                self._scanners[source.name, root] = RootScanner(source, root, self._role)
            scanners.append(self._scanners[source.name, root])
        return scanners

    def require_full_listings(self) -> None:
        for scanner in self._scanners.values():
            scanner.require_full_listing()

    def add_hint(self, root: Root, path: str) -> None:
        """Note that `path` in `root` may have changed. Any thread can call this."""
        for scanner in list(self._scanners.values()):
            if scanner.root == root:
                scanner.hints.append(path)

    def set_watched_roots(self, roots: Collection[Root]) -> None:
        for scanner in list(self._scanners.values()):
            scanner.is_watched = scanner.root in roots
