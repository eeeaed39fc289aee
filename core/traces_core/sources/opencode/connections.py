"""Shares one connection per database among the reads between two listings.

Ingest lists a root again after reading it, so no connection stays open while nothing is read.
"""

import sqlite3
import threading

from traces_core.sources.opencode.database import Database


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # By path. A failure is kept too, so that only one read waits for a lock.
        self.databases: dict[str, Database | sqlite3.Error] = {}


_state = _ThreadState()


def get_database(path: str) -> Database:
    """Raise sqlite3.Error."""
    if path not in _state.databases:
        try:
            _state.databases[path] = Database(path)
        except sqlite3.Error as error:
            _state.databases[path] = error
    database = _state.databases[path]
    if isinstance(database, sqlite3.Error):
        raise database.with_traceback(None)
    return database


def close_databases() -> None:
    while _state.databases:
        _, database = _state.databases.popitem()
        if isinstance(database, Database):
            database.close()
