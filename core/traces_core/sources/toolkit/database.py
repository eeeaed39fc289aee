"""Short-lived read-only connections to `learning.db`.

No connection stays open, because that would break the toolkit's backups and restores.
"""

import os
import sqlite3
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar, TypeVarTuple

from traces_core.fileio.files import FileStat, describe_error, get_file_stat, is_stat_stable
from traces_core.fileio.sqlite import connect_read_only
from traces_core.model.credentials import find_keyword_indexes
from traces_core.model.errors import TracesError
from traces_core.model.json_masking import mask_text_or_json
from traces_core.model.json_values import sanitize_json

T = TypeVar("T")
Args = TypeVarTuple("Args")
Row = dict[str, Any]

DB_NAME = "learning.db"
LOCK_TIMEOUT_SECONDS = 1.0
MAX_CACHED_RESULTS = 32
MAX_CELL_BYTES = 1 << 16  # the hooks write a few thousand at most
ID_COLUMNS = ("id", "session_id", "decision_id")  # these are not masked
TOOLKIT_ROUTE_KEYS_SQL = (
    "SELECT key FROM main.learnings WHERE topic = 'routing' AND key NOT LIKE 'stack-usage:%'"
)


class DatabaseMissingError(TracesError):
    pass


class DatabaseReadError(TracesError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path} cannot be read ({cause}). Run `traces-client doctor`.")
        self.cause = cause


class ReadOnlyConnection:
    """A connection that discovers tables and columns, because the schema varies by version."""

    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._connection = connection
        self._path = path
        self._columns: dict[str, set[str]] = {}
        self.recorded_sql: Mapping[str, str] = {}  # by table, a SELECT of the recorder's rows

    def attach_recorded_tables(
        self, attach: Callable[[sqlite3.Connection], Mapping[str, str]]
    ) -> None:
        """Include the recorder's rows in later queries. `attach` returns a SELECT per table."""
        self.recorded_sql = attach(self._connection)

    def get_columns(self, table: str) -> set[str]:
        """Return the column names of `table`, or an empty set if it does not exist."""
        if table not in self._columns:
            if table in self.recorded_sql:
                self._create_merged_view(table)
            self._columns[table] = set(self._read_column_names(table))
        return self._columns[table]

    def _read_column_names(self, table: str) -> list[str]:
        rows = self.fetch_rows("SELECT name FROM pragma_table_info(?)", [table])
        return [row["name"] for row in rows]

    def _create_merged_view(self, table: str) -> None:
        """Shadow `table` with a temporary view of both the recorder's and the toolkit's rows."""
        toolkit_columns = self._read_column_names(table)
        subquery = f"({self.recorded_sql[table]})"
        with _translate_errors(self._path):
            description = self._connection.execute(f"SELECT * FROM {subquery} LIMIT 0").description
        # The recorder's columns are named in the `a|b` syntax of `build_table_sql`.
        column_specs = [name for name, *_ in description if name != "group_id"]
        specs_by_name = {spec.partition("|")[0]: spec for spec in column_specs}
        extra_columns = [
            f'"{name}"' for name in toolkit_columns if name not in specs_by_name and '"' not in name
        ]
        recorder_select = [f'"{spec}" AS {name}' for name, spec in specs_by_name.items()]
        recorder_select += [f"NULL AS {name}" for name in extra_columns]
        sql = f"SELECT {', '.join(recorder_select)} FROM {subquery}"
        if toolkit_columns:
            if table == "learnings":
                sql += f" WHERE key NOT IN ({TOOLKIT_ROUTE_KEYS_SQL})"
            toolkit_select = [_build_column_sql(spec, toolkit_columns) for spec in column_specs]
            toolkit_select += extra_columns
            sql += f" UNION ALL SELECT {', '.join(toolkit_select)} FROM main.{table}"
        with _translate_errors(self._path):
            self._connection.execute(f"CREATE TEMP VIEW {table} AS {sql}")

    def build_newest_first_order(self, time_column: str) -> str:
        """Return ORDER BY terms. Ids are chronological only among the toolkit's own rows."""
        return f"{time_column} DESC, id DESC" if self.recorded_sql else "id DESC"

    @property
    def schema_version(self) -> int:
        return int(self.fetch_rows("PRAGMA user_version")[0]["user_version"])

    @property
    def missing_tables(self) -> list[str]:
        """The tables that were queried and do not exist."""
        return [table for table, columns in self._columns.items() if not columns]

    def build_table_sql(self, table: str, *column_specs: str) -> str:
        """Return a subquery that selects `column_specs` from `table`, with NULL for a missing one.

        The spec `a|b` selects column a, which some schema versions name b. A missing table is
        treated as empty.
        """
        columns = self.get_columns(table)
        select_list = ", ".join(_build_column_sql(spec, columns) for spec in column_specs)
        source = f"FROM {table}" if columns else "WHERE 0"
        return f"(SELECT {select_list} {source})"

    def fetch_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Return the result of `sql`, with its credentials masked."""
        with _translate_errors(self._path):
            cursor = self._connection.execute(sql, parameters)
            rows = cursor.fetchall()
        names = [column[0] for column in cursor.description]
        named_rows = [dict(zip(names, map(_sanitize_cell, row), strict=True)) for row in rows]
        _mask_rows(named_rows)
        return named_rows


def _mask_rows(rows: list[Row]) -> None:
    texts = ["\n".join([v for v in row.values() if type(v) is str]).encode() for row in rows]
    for index in find_keyword_indexes(texts):
        row = rows[index]
        for name, value in row.items():
            if isinstance(value, str) and name not in ID_COLUMNS:
                row[name] = mask_text_or_json(value)


def _build_column_sql(column_spec: str, existing_columns: Collection[str]) -> str:
    names = column_spec.split("|")
    source = next((f'"{name}"' for name in names if name in existing_columns), "NULL")
    return f'{source} AS "{names[0]}"'


def _decode_text(data: bytes) -> str:
    return data[:MAX_CELL_BYTES].decode(errors="replace")


def _sanitize_cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return _decode_text(value)
    return sanitize_json(value) if isinstance(value, float) else value


class LearningDatabase:
    def __init__(self, path: str) -> None:
        self.path = path
        self._cache: tuple[FileStat | None, dict[Hashable, Any]] = (None, {})

    def get_combined_stat(self) -> FileStat | None:
        """Return a combined stat of the database and its WAL, or None if it is missing or empty."""
        try:
            main = get_file_stat(self.path)
            # The WAL is next to the symlink target. A read-only connection creates an empty one.
            wal = main and get_file_stat(f"{os.path.realpath(self.path)}-wal")
        except OSError as error:
            raise DatabaseReadError(self.path, describe_error(error)) from None
        if main is None or not main.size:
            return None
        if wal is None or not wal.size:
            return main
        return FileStat(
            main.inode,
            main.size + wal.size,
            max(main.modified_ns, wal.modified_ns),
            main.changed_ns,
        )

    def read_cached(
        self,
        reader: Callable[[ReadOnlyConnection, *Args], T],
        *args: *Args,
        should_cache: bool = True,
    ) -> T:
        """Return `reader(connection, *args)`, cached until the file changes. Raise TracesError."""
        file_stat = self.get_combined_stat()
        if file_stat is None:
            raise DatabaseMissingError(
                f"{self.path} is missing or empty. The router's hooks create it."
            )
        cached_stat, results = self._cache
        if cached_stat != file_stat or len(results) >= MAX_CACHED_RESULTS:
            results = {}
            self._cache = (file_stat, results)
        key = (reader, args)
        if key in results:
            return results[key]  # type: ignore[no-any-return]
        should_cache = should_cache and is_stat_stable(file_stat)
        result = self.read_uncached(lambda connection: reader(connection, *args))
        if should_cache:
            results[key] = result
        return result

    def read_uncached(self, reader: Callable[[ReadOnlyConnection], T]) -> T:
        try:
            with _translate_errors(self.path):
                connection = connect_read_only(self.path, LOCK_TIMEOUT_SECONDS)
            with closing(connection):
                connection.text_factory = _decode_text
                connection.execute("PRAGMA temp_store = MEMORY")
                connection.execute("BEGIN")  # so that every statement sees the same rows
                return reader(ReadOnlyConnection(connection, self.path))
        except (TypeError, ValueError, OverflowError):  # SQLite does not enforce column types
            raise DatabaseReadError(
                self.path, "a column has a value of an unexpected type"
            ) from None


def read_empty_database(reader: Callable[[ReadOnlyConnection], T]) -> T:
    """Call `reader` with a connection to a database that has no tables."""
    with closing(sqlite3.connect(":memory:", uri=True)) as connection:
        connection.execute("PRAGMA temp_store = MEMORY")
        return reader(ReadOnlyConnection(connection, DB_NAME))


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Convert sqlite3 errors to DatabaseReadError, to distinguish them from the ledger's errors."""
    try:
        yield
    except sqlite3.Error as error:
        raise DatabaseReadError(path, str(error)) from None
