"""Checks that the SQLite library that Python has loaded can run the ledger's SQL."""

import sqlite3
from contextlib import closing

from traces_core.model.errors import UnsupportedSqliteError

MIN_SQLITE_VERSION = (3, 34)
EXTENSION_PROBES = {"FTS5": "SELECT fts5_source_id()", "JSON1": "SELECT json_valid('1')"}


def require_supported_sqlite() -> None:
    """Raise UnsupportedSqliteError if SQLite is too old or lacks an extension. Open no file."""
    found = f"SQLite {sqlite3.sqlite_version}"
    if sqlite3.sqlite_version_info >= MIN_SQLITE_VERSION:
        missing_extensions = _list_missing_extensions()
        if not missing_extensions:
            return
        found += f" without {' and '.join(missing_extensions)}"
    raise UnsupportedSqliteError(
        f"SQLite {'.'.join(map(str, MIN_SQLITE_VERSION))} or later with "
        f"{' and '.join(EXTENSION_PROBES)} is required, but this Python has {found}. "
        "Reinstall route-traces with another Python, such as one from uv or conda-forge."
    )


def _list_missing_extensions() -> list[str]:
    missing_extensions = []
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, sql in EXTENSION_PROBES.items():
            try:
                connection.execute(sql)
            except sqlite3.OperationalError:
                missing_extensions.append(name)
    return missing_extensions
