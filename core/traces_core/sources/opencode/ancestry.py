"""Finds the top-level session of a caller, which can run in a subagent's session."""

import sqlite3
from contextlib import closing, suppress
from functools import lru_cache

from traces_core.sources.opencode.database import Database


def find_root_session(database_paths: list[str], session_id: str) -> str:
    """Return `session_id` itself if no database that can be read has it."""
    for path in database_paths:
        with suppress(sqlite3.Error, LookupError, UnicodeError):
            return _query_root_session(path, session_id)
    return session_id


@lru_cache(maxsize=256)
def _query_root_session(path: str, session_id: str) -> str:
    """Raise LookupError for an unknown session, so that only a permanent result is cached."""
    with closing(Database(path)) as database, database.read_transaction():
        if (session := database.find_session(session_id)) is None:
            raise LookupError(session_id)
        return database.find_root_id(session)
