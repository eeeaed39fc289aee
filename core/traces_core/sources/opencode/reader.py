"""Reads one session again as a whole, because OpenCode updates its rows in place."""

import sqlite3

from traces_core.sources.base import ALL_POSITIONS, Chunk, ReadRequest, ReadState
from traces_core.sources.opencode.connections import get_database
from traces_core.sources.opencode.parser import SessionParser
from traces_core.sources.opencode.paths import split_session_path

READ_CURSOR = b"\1"  # only says that the session has been read; its `seq` is in its stat
LOCK_ERROR_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def read_session(request: ReadRequest) -> Chunk:
    """Raise OSError, which keeps the session's stored records."""
    database_path, session_id = split_session_path(request.file.path)
    try:
        database = get_database(database_path)
        with database.read_transaction():
            if (session := database.find_session(session_id)) is None:
                raise OSError("the session is not in the database")
            root_id = database.find_root_id(session)
            parser = SessionParser(session, root_id, request.file.path, database.list_messages)
            parser.parse_messages()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 255 not in LOCK_ERROR_CODES:
            raise OSError(str(error)) from None
        return Chunk(state=ReadState(cursor=request.cursor, error=str(error), needs_retry=True))
    return Chunk(
        records={root_id: parser.events} if parser.events else {},
        replaces=ALL_POSITIONS,
        project=session.directory,
        diagnostics=parser.diagnostics,
        byte_count=request.file.stat.size if request.file.stat else 0,
        state=ReadState(cursor=READ_CURSOR),
    )
