"""The ledger as a file: opening it, creating it, and the in-memory fallback."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from traces_core.fileio.files import FileStat, describe_error, get_file_stat, open_private
from traces_core.fileio.sqlite import connect_read_only, load_into_memory, open_connection
from traces_core.ledger import schema
from traces_core.ledger.locks import (
    LedgerBusyError,
    ProgressCallback,
    acquire_write_lock,
    ignore_progress,
)
from traces_core.ledger.quarantine import quarantine_file
from traces_core.ledger.requirements import require_supported_sqlite
from traces_core.model.errors import TracesError

BUSY_TIMEOUT_SECONDS = 10  # for SQLite's own brief locks
MAX_IDLE_READERS = 4
PAGE_SIZE = 16384
MIN_FILE_BYTES = 100  # SQLite's header. A ledger gets its name only once it has its schema.
PROBE_BYTES = 16 * PAGE_SIZE
PROBE_LOCK_TIMEOUT_SECONDS = 0.05
UNSAVED_RECORDS_SQL = """
CREATE TEMP TABLE unsaved_records (id INTEGER PRIMARY KEY);
CREATE TEMP TRIGGER track_unsaved_record AFTER INSERT ON main.records BEGIN
    INSERT INTO unsaved_records SELECT new.id WHERE new.id NOT IN unsaved_records;
END;
"""
PRAGMAS = """
PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4000000; PRAGMA secure_delete = FAST;
PRAGMA cache_size = -8000; PRAGMA threads = 2;
"""
FILE_SYSTEM_ERROR_CODES = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY),
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_BUSY),
)

# These types are bound unchanged. Without an adapter, sqlite3 spends a third of an insert on
# looking for one.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)


class TruncatedFileError(sqlite3.DatabaseError):
    """SQLite would treat the file as a new database, and delete its write-ahead log."""


def connect_for_reading(path: str) -> sqlite3.Connection:
    """Open the ledger at `path`, even if no file can be written. Raise sqlite3.Error or OSError."""
    try:
        return connect_read_only(path, BUSY_TIMEOUT_SECONDS)
    except sqlite3.OperationalError:
        return load_into_memory(path, PAGE_SIZE)


def is_corrupt(path: str) -> bool:
    """Return whether the file at `path` fails SQLite's integrity check."""
    try:
        with closing(connect_for_reading(path)) as connection:
            return bool(connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",))
    except sqlite3.Error as error:
        return is_corruption_error(error)
    except UnicodeDecodeError:  # of a message that quotes a corrupt schema
        return True
    except OSError:
        return False


def is_caused_by_corruption(error: BaseException, path: str) -> bool:
    """Only newer releases of SQLite include the search index in the integrity check."""
    is_search_index_corrupt = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CORRUPT_VTAB
    return isinstance(error, TruncatedFileError) or is_search_index_corrupt or is_corrupt(path)


def is_corruption_error(error: Exception) -> bool:
    is_malformed = _get_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_malformed or "unsupported file format" in str(error)


def is_file_system_error(error: Exception) -> bool:
    """Return whether `error` is due to a full disk, a permission or a sandbox."""
    return _get_error_code(error) in FILE_SYSTEM_ERROR_CODES


def flush_commits(connection: sqlite3.Connection, path: str) -> bool:
    """Return whether every commit to the ledger at `path` is now on disk. Raise OSError."""
    is_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(FULL)").fetchone()
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(descriptor)  # a new ledger has just been renamed
    finally:
        os.close(descriptor)
    return not is_blocked


def check_version(connection: sqlite3.Connection, path: str, max_version: int) -> int:
    """Return the format version of the ledger at `path`. Raise TracesError if it is too new."""
    sql = "SELECT * FROM pragma_user_version, pragma_application_id, pragma_schema_version"
    version, application_id, schema_changes = connection.execute(sql).fetchone()
    if version > max_version:
        raise TracesError(
            f"{path} is from a newer route-traces, and was left unchanged. "
            "Upgrade, or set XDG_DATA_HOME to another directory."
        )
    if schema_changes and application_id != schema.APPLICATION_ID:
        raise schema.UndecodableRowError("it is another program's database")
    return int(version)


class Storage:
    """The writer's connection to the file at `path`, or to a copy of it in memory."""

    def __init__(self, path: str | None) -> None:
        """If `path` is None, the ledger is only ever in memory."""
        require_supported_sqlite()
        self.path = path
        self.is_in_memory = path is None
        self.is_writable = True
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.write_error = self.read_error = ""  # why the file is not in use
        self.is_file_damaged = False  # and it could not be quarantined
        self._is_missing = False  # the file does not exist, and `connection` is an empty ledger
        self._inode: int | None = None
        self._idle_readers: list[sqlite3.Connection] = []

    @property
    def is_persistent(self) -> bool:
        return self.is_writable and not self.is_in_memory

    @property
    def shared_path(self) -> str | None:
        """The path at which another connection sees the same data, if there is one."""
        return self.path if self.is_persistent and not self._is_missing else None

    @property
    def is_replaced(self) -> bool:
        if self.is_in_memory:
            return False
        stat = self._read_stat()
        return (stat.inode if stat else None) != self._inode or _is_truncated(stat)

    @property
    def is_awaiting_disk(self) -> bool:
        """Whether a write error has moved the ledger to memory."""
        return self.is_in_memory and bool(self.write_error)

    @property
    def has_unsaved_records(self) -> bool:
        sql = "SELECT 1 FROM unsaved_records"
        return self.is_in_memory and bool(self.connection.execute(sql).fetchone())

    def open_file(self) -> None:
        """Connect to the file as it is now. Raise sqlite3.Error if it is corrupt."""
        if self.path is None:
            self.connection = _create_memory_copy(self.connection)
            return
        stat = self._read_stat()
        self._inode = stat.inode if stat else None
        if _is_truncated(stat):
            raise TruncatedFileError(f"it has fewer than {MIN_FILE_BYTES} bytes")
        self.close_connections()
        self.is_in_memory, self.is_writable, self._is_missing = False, True, stat is None
        self.write_error, self.read_error, self.is_file_damaged = "", "", False
        if self._is_missing and _is_absent(self.path):
            self.connection = _create_memory_copy(None)
            return
        try:
            self._open_writable(self.path)
        except (LedgerBusyError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and not is_file_system_error(error):
                raise
            if self.is_replaced:  # another process has just quarantined it
                self.open_file()
            else:
                self._open_read_only(self.path, error)

    @contextmanager
    def lock_for_writing(
        self, on_wait: ProgressCallback = ignore_progress, timeout: float | None = None
    ) -> Iterator[ProgressCallback]:
        """Become the only writer, and create the file if needed. Raise LedgerBusyError.

        The context's value publishes this writer's progress to the processes that wait.
        """
        if self.path is None or self.is_in_memory:
            yield ignore_progress
            return
        with acquire_write_lock(self.path, on_wait, timeout) as publish_progress:
            if self.is_replaced:
                self.open_file()
            if self._is_missing and not self.is_in_memory:
                with self._create_file(self.path):
                    yield publish_progress
            else:
                yield publish_progress

    @contextmanager
    def acquire_reader(self, path: str) -> Iterator[sqlite3.Connection]:
        """Lend another connection to `shared_path`, which one thread can use without a lock."""
        pool = self._idle_readers
        connection = pool.pop() if pool else open_connection(path, "mode=rw", BUSY_TIMEOUT_SECONDS)
        try:
            yield connection
        finally:
            if pool is self._idle_readers and len(pool) < MAX_IDLE_READERS:
                pool.append(connection)
            else:
                connection.close()

    def close_connections(self) -> None:
        readers, self._idle_readers = self._idle_readers, []
        for connection in (*readers, self.connection):
            connection.close()

    def move_to_memory(self) -> None:
        if not self.is_in_memory:
            with closing(self.connection):
                self.connection.rollback()
                self._use_memory(_create_memory_copy(self.connection))

    def fall_back_to_memory(self, error: Exception) -> None:
        """Continue with a copy of the file, since writing it has failed with `error`."""
        self.write_error = str(error) or "it is locked"
        if self.is_in_memory or self.path is None:
            return
        self.close_connections()
        try:
            with closing(connect_for_reading(self.path)) as original:
                check_version(original, self.path, schema.SCHEMA_VERSION)
                self._use_memory(_create_memory_copy(original))
        except OSError as read_error:
            self.read_error = "" if _is_absent(self.path) else describe_error(read_error)
            self._use_memory(_create_memory_copy(None))

    def probe_disk(self) -> bool:
        """Return whether a small write beside the file succeeds, under the write lock."""
        assert self.path
        probe_path = f"{self.path}.probe"
        try:
            with (
                acquire_write_lock(self.path, timeout=PROBE_LOCK_TIMEOUT_SECONDS),
                open(probe_path, "wb", opener=open_private) as file,
            ):
                os.unlink(probe_path)
                file.write(bytes(PROBE_BYTES))
        except (OSError, LedgerBusyError):
            return False
        return _is_absent(self.path) or os.access(self.path, os.R_OK | os.W_OK)

    @contextmanager
    def leave_memory(self) -> Iterator[sqlite3.Connection]:
        """Connect to the file, and yield the copy in memory. On an exception, return to that."""
        memory, self.connection = self.connection, sqlite3.connect(":memory:")
        previous_state = self.write_error, self.read_error, self.is_file_damaged
        try:
            self.open_file()
            if not self.is_persistent:
                raise LedgerBusyError
            yield memory
        except BaseException as error:
            is_read_error = isinstance(error, sqlite3.Error) and not is_file_system_error(error)
            if is_read_error and self.path and is_caused_by_corruption(error, self.path):
                self._quarantine_file()
            self.close_connections()
            self._use_memory(memory)
            self.write_error, self.read_error, self.is_file_damaged = previous_state
            raise
        memory.close()

    def replace_corrupt_file(self) -> None:
        """Quarantine the file and start an empty ledger, in memory if the file cannot be moved."""
        if error := self._quarantine_file():
            self.close_connections()
            self._use_memory(_create_memory_copy(None))
            self.write_error, self.is_file_damaged = describe_error(error), True
        else:
            self.open_file()

    def _quarantine_file(self) -> Exception | None:
        """Return the error, if it fails."""
        assert self.path
        try:
            with acquire_write_lock(self.path):
                stat = self._read_stat()
                if stat and stat.inode == self._inode:  # no other process has replaced it
                    quarantine_file(self.path)
        except (OSError, LedgerBusyError) as error:
            return error
        return None

    @contextmanager
    def _create_file(self, path: str) -> Iterator[None]:
        """Write under a temporary name, where no journal is needed, and rename on success."""
        temporary_path = f"{path}.new"
        try:
            with _convert_os_errors():
                os.close(os.open(temporary_path, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
            self.connection.close()
            self.connection = open_connection(temporary_path, "mode=rw", BUSY_TIMEOUT_SECONDS)
            self.connection.executescript(
                f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA journal_mode = OFF; {PRAGMAS}"
            )
            schema.create_schema(self.connection)
            yield
            self.connection.execute("PRAGMA journal_mode = WAL")
            self.connection.close()
            with _convert_os_errors():
                for suffix in ("-wal", "-shm"):  # of a ledger that was deleted
                    with suppress(FileNotFoundError):
                        os.unlink(path + suffix)
                os.rename(temporary_path, path)
        finally:
            self.open_file()
            with suppress(OSError):
                os.unlink(temporary_path)

    def _read_stat(self) -> FileStat | None:
        with suppress(OSError):
            return get_file_stat(self.path or "")
        return None

    def _open_writable(self, path: str) -> None:
        connection = self.connection = open_connection(path, "mode=rw", BUSY_TIMEOUT_SECONDS)
        if check_version(connection, path, schema.SCHEMA_VERSION) == 0:  # the file is empty
            with acquire_write_lock(path):
                if check_version(connection, path, schema.SCHEMA_VERSION) == 0:
                    connection.execute("PRAGMA journal_mode = WAL")
                    schema.create_schema(connection)
        connection.executescript(PRAGMAS)

    def _open_read_only(self, path: str, write_error: Exception) -> None:
        """If SQLite can read the file in place, it is copied only once there is a change."""
        self.connection.close()
        with suppress(sqlite3.OperationalError):
            self.connection = connect_read_only(path, BUSY_TIMEOUT_SECONDS)
            if check_version(self.connection, path, schema.SCHEMA_VERSION):
                self.is_writable, self.write_error = False, str(write_error)
                return
        self.fall_back_to_memory(write_error)

    def _use_memory(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.is_in_memory = self.is_writable = True


def _is_truncated(stat: FileStat | None) -> bool:
    return stat is not None and stat.size < MIN_FILE_BYTES


def _is_absent(path: str) -> bool:
    """Return whether `path` is known not to exist. Its directory may be inaccessible."""
    with suppress(OSError):
        return get_file_stat(path) is None
    return False


def _get_error_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 255


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LedgerBusyError(describe_error(error)) from None


def _create_memory_copy(original: sqlite3.Connection | None) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    if original:
        original.backup(connection)
    if connection.execute("PRAGMA user_version").fetchone() == (0,):
        schema.create_schema(connection)
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.executescript(UNSAVED_RECORDS_SQL)
    return connection
