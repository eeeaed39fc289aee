"""Runs every query on OpenCode's database, which also holds the user's credentials."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from traces_core.fileio.sqlite import connect_read_only
from traces_core.sources.opencode import rows
from traces_core.sources.opencode.messages import MESSAGE_TYPES, Message, Session, Text, ToolCall
from traces_core.sources.sessions.decoding import DECODE_ERRORS

BUSY_TIMEOUT_SECONDS = 0.2
SESSION_TABLES = {2: "session_v2", 1: "session"}  # by schema version, in order of precedence
CONTENT_TABLES = {2: ["session_message"], 1: ["message", "part"]}
READABLE_TABLES = frozenset(
    {"sqlite_master", "event_sequence", *SESSION_TABLES.values()}
    | {table for tables in CONTENT_TABLES.values() for table in tables}
)
ALLOWED_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_TRANSACTION)

# A session's id, schema version, event count and `time_updated`, and a checksum of its rows.
SessionRevision = tuple[str, int, int, int, int]


def open_restricted_connection(path: str) -> sqlite3.Connection:
    """Return a connection that can only read READABLE_TABLES. Raise sqlite3.Error."""
    if not os.path.isfile(path):  # opening a pipe would block
        raise sqlite3.DatabaseError("not a regular file")
    connection = connect_read_only(path, BUSY_TIMEOUT_SECONDS)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.set_authorizer(_authorize_action)
    return connection


def _authorize_action(action: int, table: str | None, *_details: str | None) -> int:
    is_allowed_read = action == sqlite3.SQLITE_READ and table in READABLE_TABLES
    return (
        sqlite3.SQLITE_OK if is_allowed_read or action in ALLOWED_ACTIONS else sqlite3.SQLITE_DENY
    )


class Database:
    """Each method raises sqlite3.Error. Call them inside `read_transaction`."""

    def __init__(self, path: str) -> None:
        self._connection = open_restricted_connection(path)
        self._tables: set[str] = set()

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        self._connection.execute("BEGIN")
        try:
            if not self._tables:
                sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
                self._tables = {name for (name,) in self._connection.execute(sql)}
            yield
        finally:
            self._connection.rollback()

    def list_revisions(self) -> list[SessionRevision]:
        """Return a value for each session that changes with any of its rows."""
        versions = self._list_schema_versions()
        if self._tables and not versions:
            raise sqlite3.DatabaseError("unknown schema: no table `session` or `session_v2`")
        revisions: dict[str, SessionRevision] = {}
        for version in versions:
            self._load_session("", version)  # a missing column fails once, not for each session
            self._load_messages("", version)
            for revision in self._connection.execute(self._build_listing_sql(version)):
                revisions.setdefault(revision[0], revision)
        return list(revisions.values())

    def find_session(self, session_id: str) -> Session | None:
        sessions = (self._load_session(session_id, each) for each in self._list_schema_versions())
        return next(filter(None, sessions), None)

    def find_root_id(self, session: Session) -> str:
        """Return the id of the top-level ancestor of `session`, even if that was deleted."""
        visited_ids = {session.id}
        while session.parent_id and session.parent_id not in visited_ids:
            visited_ids.add(session.parent_id)
            if (parent := self.find_session(session.parent_id)) is None:
                return session.parent_id
            session = parent
        return session.id

    def list_messages(self, session_id: str, offset: int = 0, limit: int = -1) -> list[Message]:
        """Return up to `limit` messages after the first `offset`. A negative `limit` means all."""
        if (session := self.find_session(session_id)) is None:
            return []
        return self._load_messages(session_id, session.schema_version, offset, limit)

    def _list_schema_versions(self) -> list[int]:
        return [version for version, table in SESSION_TABLES.items() if table in self._tables]

    def _build_listing_sql(self, version: int) -> str:
        has_sequence = "event_sequence" in self._tables and bool(
            self._connection.execute("SELECT 1 FROM event_sequence LIMIT 1").fetchall()
        )
        count = "(SELECT seq + 1 FROM event_sequence WHERE aggregate_id = s.id)"
        checksum, condition = "0", "typeof(s.id) = 'text'"
        if not has_sequence:  # `time_updated` of a session misses most changes to its rows
            queries = [f"FROM {table} WHERE session_id = s.id" for table in CONTENT_TABLES[version]]
            count = " + ".join(f"(SELECT count(*) {query})" for query in queries)
            checksum = " + ".join(f"(SELECT total(time_updated) {query})" for query in queries)
        if version == 1 and SESSION_TABLES[2] in self._tables:
            # Version 2 deletes a session's sequence, but not its rows in the tables of version 1.
            condition += " AND s.id IN (SELECT aggregate_id FROM event_sequence)"
        numbers = (
            f"CAST(ifnull({each}, 0) AS INT)" for each in (count, "s.time_updated", checksum)
        )
        return (
            f"SELECT s.id, {version}, {', '.join(numbers)} "
            f"FROM {SESSION_TABLES[version]} AS s WHERE {condition}"
        )

    def _load_session(self, session_id: str, version: int) -> Session | None:
        row = self._connection.execute(
            "SELECT parent_id, directory, title, version, time_created "
            f"FROM {SESSION_TABLES[version]} WHERE id = ?",
            [session_id],
        ).fetchone()
        if row is None:
            return None
        parent_id, directory, title, release = map(_convert_text, row[:4])
        created_at = rows.convert_time(row[4])
        return Session(session_id, parent_id, directory, title, release[:40], created_at, version)

    def _load_messages(
        self, session_id: str, version: int, offset: int = 0, limit: int = -1
    ) -> list[Message]:
        table, role, order = (
            ("message", "''", "time_created, id")
            if version == 1
            else ("session_message", "type", "seq")
        )
        cursor = self._connection.execute(
            f"SELECT id, {role}, time_created, CAST(data AS BLOB) FROM {table} "
            f"WHERE session_id = ? ORDER BY {order} LIMIT ? OFFSET ?",
            [session_id, limit, offset],
        )
        messages = []
        for number, (message_id, message_type, time_created, data) in enumerate(cursor, offset + 1):
            created_at = rows.convert_time(time_created)
            message = Message(
                id=_convert_text(message_id),
                number=number,
                role=message_type,
                created_at=created_at,
            )
            if version == 1 or message_type in MESSAGE_TYPES:
                rows.load_message_data(message, data or b"", version)
            messages.append(message)
        if version == 1:
            self._add_parts(session_id, {message.id: message for message in messages}, limit < 0)
        return messages

    def _add_parts(self, session_id: str, messages: dict[str, Message], are_all: bool) -> None:
        """The parts are sorted after decoding, so that SQLite does not sort the tools' output."""
        parts: dict[str, dict[str, Text | ToolCall]] = defaultdict(dict)  # by message and part id
        column, ids = ("session_id", [session_id]) if are_all else ("message_id", list(messages))
        condition = f"{column} IN ({', '.join('?' * len(ids))})"
        sql = f"SELECT id, message_id, CAST(data AS BLOB) FROM part WHERE {condition}"
        for part_id, message_id, data in self._connection.execute(sql, ids):
            if message_id in messages:
                try:
                    if part := rows.decode_part(data or b""):
                        parts[message_id][_convert_text(part_id)] = part
                except DECODE_ERRORS:
                    messages[message_id].invalid_count += 1
        for message_id, parts_by_id in parts.items():
            messages[message_id].parts = [parts_by_id[key] for key in sorted(parts_by_id)]


def _convert_text(value: Any) -> str:
    """SQLite allows NULL and a BLOB in a text column."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
