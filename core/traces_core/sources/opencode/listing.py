"""Lists the sessions of a database as virtual files, without a query while it is unchanged."""

import math
import os
import sqlite3
import time
from contextlib import closing

from msgspec import Struct

from traces_core.fileio.files import FileStat, describe_error, get_file_stat
from traces_core.sources.base import FileInfo
from traces_core.sources.opencode import paths
from traces_core.sources.opencode.database import Database, SessionRevision
from traces_core.sources.opencode.rows import convert_time

# A commit becomes visible after its last write to the WAL, with no further change of any stat.
COMMIT_DELAY_NS = 250_000_000
# Opening a database causes file events, so an immediate retry would cause a loop.
RETRY_SECONDS = 1
BYTES_PER_EVENT = 512  # an estimate, for progress reports and the number of workers
MAX_EVENT_COUNT = 1 << 40
MAX_CACHED_DATABASES = 16

# The inode, size and modification time of a database, and of its WAL unless that is empty.
# Readers create an empty WAL, and can change its `changed_ns`.
Signature = list[tuple[int, int, int]]


class SessionListing(Struct, frozen=True):
    signature: Signature
    expires_at: float  # in `time.monotonic`
    files: dict[SessionRevision, FileInfo] = {}
    error: str = ""


_listings: dict[str, SessionListing] = {}  # by database path


def is_listing_current(path: str) -> bool:
    """Return whether `list_sessions` would return what it last returned. Raise OSError."""
    listing = _listings.get(path)
    if listing is None or time.monotonic() >= listing.expires_at:
        return False
    return listing.signature == _read_signature(path)


def list_sessions(path: str) -> SessionListing:
    try:
        if is_listing_current(path) and (listing := _listings.get(path)):
            return listing
        signature = _read_signature(path)
    except OSError as error:
        return SessionListing([], -math.inf, error=describe_error(error))
    is_stable = all(abs(time.time_ns() - each[2]) > COMMIT_DELAY_NS for each in signature)
    try:
        files = _query_files(path, signature[0][0]) if signature else {}
        listing = SessionListing(signature, math.inf if is_stable else -math.inf, files)
    except sqlite3.Error as error:
        listing = SessionListing(signature, time.monotonic() + RETRY_SECONDS, error=str(error))
    if path not in _listings and len(_listings) >= MAX_CACHED_DATABASES:
        _listings.clear()
    _listings[path] = listing
    return listing


def _read_signature(path: str) -> Signature:
    if (database_stat := get_file_stat(path)) is None:
        return []
    wal_stat = get_file_stat(f"{os.path.realpath(path) if os.path.islink(path) else path}-wal")
    stats = [database_stat, wal_stat] if wal_stat and wal_stat.size else [database_stat]
    return [(stat.inode, stat.size, stat.modified_ns) for stat in stats]


def _query_files(path: str, inode: int) -> dict[SessionRevision, FileInfo]:
    with closing(Database(path)) as database, database.read_transaction():
        revisions = database.list_revisions()
    previous = _listings.get(path)
    is_same_file = previous and previous.signature and previous.signature[0][0] == inode
    known_files = previous.files if previous and is_same_file else {}
    return {each: known_files.get(each) or _create_file(path, inode, each) for each in revisions}


def _create_file(path: str, inode: int, revision: SessionRevision) -> FileInfo:
    session_id, schema_version, event_count, time_updated, checksum = revision
    stat = FileStat(
        inode=inode,
        size=min(max(event_count, 0), MAX_EVENT_COUNT) * BYTES_PER_EVENT,
        modified_ns=int(convert_time(time_updated) * 1e9),
        changed_ns=checksum ^ schema_version,
    )
    key = paths.compute_file_key(path, session_id)
    return FileInfo(key, paths.build_session_path(path, session_id), stat)
