"""Finds a dispatch or a session by its id, or by a part of it."""

import sqlite3
from collections.abc import Iterable
from itertools import islice
from typing import Any, Protocol

from traces_core.ledger.filters import IS_VISIBLE
from traces_core.model.dispatch import Dispatch
from traces_core.model.errors import UsageError

MAX_ID_MATCHES = 20
HAS_PREFIX = "BETWEEN :prefix AND :prefix || '\U0010ffff'"
# Queries for the dispatches with the id `:prefix`, from the most exact to the least.
EXACT_ID_QUERIES = (
    "SELECT row_id FROM dispatches WHERE id = :prefix",
    "SELECT row_id FROM earlier_ids WHERE id = :prefix",
)
PARTIAL_ID_QUERIES = (
    f"SELECT row_id FROM dispatches WHERE id {HAS_PREFIX}",
    "SELECT row_id FROM dispatches WHERE instr(lower(id), lower(:prefix)) "
    "UNION ALL SELECT row_id FROM earlier_ids WHERE instr(lower(id), lower(:prefix))",
)


class LedgerReader(Protocol):
    def execute_sql(self, sql: str, **parameters: Any) -> Iterable[Any]: ...

    def get_dispatch(self, row_id: int) -> Dispatch: ...


def has_dispatch_id(connection: sqlite3.Connection, dispatch_id: str) -> bool:
    """Return whether a dispatch of any profile has, or once had, `dispatch_id`."""
    sql = " UNION ALL ".join(EXACT_ID_QUERIES)
    return connection.execute(sql, {"prefix": dispatch_id}).fetchone() is not None


def has_governance_id(connection: sqlite3.Connection, event_id: str) -> bool:
    sql = "SELECT 1 FROM recorded_governance WHERE id = ?"
    return connection.execute(sql, [event_id]).fetchone() is not None


def find_dispatch(
    reader: LedgerReader, text: str, whole: bool = False, host: str | None = None
) -> Dispatch | None:
    """Find a dispatch by its id or an earlier one, or unless `whole` by a unique part of one.

    If several hosts have the id, this host is preferred. `ID@HOST` selects another.
    """
    for rows_sql in EXACT_ID_QUERIES if whole else EXACT_ID_QUERIES + PARTIAL_ID_QUERIES:
        sql = f"SELECT row_id FROM dispatches WHERE row_id IN ({rows_sql}) AND {IS_VISIBLE}"
        dispatches = (reader.get_dispatch(row) for (row,) in reader.execute_sql(sql, prefix=text))
        on_host = (d for d in dispatches if host is None or d.host.lower() == host.lower())
        if matches := list(islice(on_host, MAX_ID_MATCHES)):
            return _select_match(matches, text, whole)
    dispatch_id, _, host_name = text.rpartition("@")
    return (
        find_dispatch(reader, dispatch_id, whole, host_name)
        if dispatch_id and host is None
        else None
    )


def find_session(reader: LedgerReader, prefix: str) -> str | None:
    """Return the session whose id starts with `prefix`, or else ends with those 8 characters.

    Raise UsageError if several do.
    """
    sql = (
        f"SELECT session FROM dispatches WHERE session {HAS_PREFIX} "
        f"UNION SELECT key FROM record_groups WHERE key {HAS_PREFIX} ORDER BY 1 LIMIT 4"
    )
    rows = list(reader.execute_sql(sql, prefix=prefix))
    sessions = [each for (each,) in rows or reader.execute_sql(sql, prefix=prefix.lower())]
    if not sessions and len(prefix) == 8:  # as a time-ordered id is printed
        sql = "SELECT key FROM record_groups WHERE substr(key, -8) = :prefix ORDER BY 1 LIMIT 4"
        sessions = [key for (key,) in reader.execute_sql(sql, prefix=prefix)]
    if len(sessions) > 1 and sessions[0] != prefix:
        raise UsageError(
            f"Several sessions start with {prefix!r}, such as {', '.join(sessions[:3])}. Use a "
            "longer prefix."
        )
    return sessions[0] if sessions else None


def _select_match(matches: list[Dispatch], text: str, is_whole_id: bool) -> Dispatch:
    if len(ids := list(dict.fromkeys(each.id for each in matches))) > 1:
        raise UsageError(
            f"Several ids contain {text!r}, such as {', '.join(ids[:3])}. Use more characters of "
            "the id."
        )
    matches = [each for each in matches if not each.is_imported] or matches
    qualified_ids = sorted({f"{each.id}@{each.host}" for each in matches})
    if len(qualified_ids) > 1 and not is_whole_id:
        raise UsageError(
            f"Several hosts have that id. Specify one, as in {' or '.join(qualified_ids[:3])}."
        )
    return max(matches, key=lambda each: each.ts)
