"""Opens and attaches SQLite databases, including those in read-only directories."""

import os
import sqlite3
from contextlib import ExitStack, closing

from traces_core.fileio.files import get_file_stat

MAX_COPY_ATTEMPTS = 5
# Serialization is a build option of SQLite, which is enabled by default since 3.36.
HAS_SERIALIZATION = sqlite3.sqlite_version_info >= (3, 36) and hasattr(
    sqlite3.Connection, "serialize"
)
SHARED_MEMORY_DIRECTORY = "/dev/shm"


def _build_uri(path: str, uri_query: str) -> str:
    escaped_path = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    return f"file:{escaped_path}?{uri_query}"


def attach_database(connection: sqlite3.Connection, source: str | sqlite3.Connection) -> None:
    """Attach `source` as `other`: a path read-only, or a connection as an in-memory copy."""
    if isinstance(source, str):
        connection.execute("ATTACH ? AS other", [_build_uri(source, "mode=ro")])
    elif HAS_SERIALIZATION:
        connection.execute("ATTACH ':memory:' AS other")
        connection.deserialize(_clear_wal_flags(bytearray(source.serialize())), name="other")
    else:
        # A named in-memory database exists for as long as any connection has it open.
        uri = _build_uri(os.urandom(16).hex(), "mode=memory&cache=shared")
        with closing(sqlite3.connect(uri, uri=True)) as copy:
            source.backup(copy)
            connection.execute("ATTACH ? AS other", [uri])


def _clear_wal_flags(image: bytearray) -> bytearray:
    """Mark `image` as having no write-ahead log, which an in-memory database does not support."""
    image[18:20] = b"\1\1"
    return image


def _load_image(connection: sqlite3.Connection, image: bytearray) -> None:
    """Replace the main database of `connection` with `image`."""
    if HAS_SERIALIZATION:
        connection.deserialize(image)
        return
    import tempfile

    # The disk may be full, so prefer a directory in memory.
    directory = SHARED_MEMORY_DIRECTORY if os.access(SHARED_MEMORY_DIRECTORY, os.W_OK) else None
    descriptor, path = tempfile.mkstemp(dir=directory)
    with open(descriptor, "wb") as file:
        try:
            source = open_connection(path, "mode=ro", timeout_seconds=0)
        finally:
            os.unlink(path)  # before the write, so that a crash leaves no copy of the data
        with closing(source):
            file.write(image)
            file.flush()
            source.backup(connection)


def load_into_memory(path: str, default_page_size: int) -> sqlite3.Connection:
    """Copy the database at `path` with its write-ahead log, and leave no file. Raise OSError."""
    for _ in range(MAX_COPY_ATTEMPTS):
        stat = get_file_stat(path)
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        with ExitStack() as stack:
            stack.callback(connection.close)
            is_copied = not HAS_SERIALIZATION and _copy_without_writing(path, connection)
            if not is_copied and (image := _read_image(path, default_page_size)):
                _load_image(connection, _clear_wal_flags(image))
            if stat == get_file_stat(path):  # there was no checkpoint meanwhile
                stack.pop_all()
                return connection
    raise OSError(f"it changed during each of {MAX_COPY_ATTEMPTS} reads")


def _read_image(path: str, default_page_size: int) -> bytearray:
    from traces_core.fileio.sqlite_pages import PageFile

    image = bytearray()
    with closing(PageFile(path, default_page_size)) as pages:
        for number in range(1, pages.page_count + 1):
            image += pages.read_page(number).ljust(pages.page_size, b"\0")
    return image


def _copy_without_writing(path: str, target: sqlite3.Connection) -> bool:
    """Copy the database at `path` to `target`. Return False if SQLite would have to write."""
    uri_query = "mode=ro&readonly_shm=1" if _has_wal_content(path) else "mode=ro&immutable=1"
    try:
        with closing(open_connection(path, uri_query, timeout_seconds=0)) as source:
            # Take the read lock first, because `backup` would wait for it without a timeout.
            source.executescript("BEGIN; SELECT 1 FROM sqlite_master")
            source.backup(target)
    except sqlite3.OperationalError:
        return False
    return True


def _has_wal_content(path: str) -> bool:
    wal_path = f"{os.path.realpath(path)}-wal"
    return os.path.exists(wal_path) and os.path.getsize(wal_path) > 0


def open_connection(path: str, uri_query: str, timeout_seconds: float) -> sqlite3.Connection:
    return sqlite3.connect(
        _build_uri(path, uri_query),
        timeout=timeout_seconds,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


def connect_read_only(path: str, timeout_seconds: float) -> sqlite3.Connection:
    """Open the database at `path` read-only. Raise sqlite3.Error.

    In a read-only directory, SQLite can open a WAL database only while its -wal and -shm files
    exist. Without them there is no writer and no unapplied WAL, so it is opened as immutable.
    """
    connection = open_connection(path, "mode=ro", timeout_seconds)
    try:
        connection.execute("SELECT 1 FROM sqlite_master").fetchall()
    except sqlite3.Error as error:
        connection.close()
        primary_code = error.sqlite_errorcode & 255
        if primary_code not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise
        if _has_wal_content(path):
            raise sqlite3.OperationalError("SQLite needs to write to its directory") from None
        return open_connection(path, "immutable=1", timeout_seconds)
    return connection
