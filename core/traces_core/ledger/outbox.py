"""The queue of dispatches that have not been sent as spans. The writer enqueues each new row."""

import sqlite3
from collections.abc import Iterable, Mapping
from enum import IntEnum

from msgspec import Struct

from traces_core.model.json_values import DAY_SECONDS

IS_EXPORTED = "NOT is_imported AND kind != 'skill'"
IS_UNSENT = (
    "id NOT IN sent_spans AND NOT EXISTS "
    "(SELECT 1 FROM earlier_ids e WHERE e.row_id = dispatches.row_id AND e.id IN sent_spans)"
)


class EntryState(IntEnum):
    OPEN = 0  # the dispatch can still change
    FINAL = 1
    REJECTED = 2  # by the endpoint


Schedule = tuple[float | None, EntryState]  # the next due time, if any, and the new state


class SendingState(Struct):
    config_digest: str  # of the configuration in use, or empty if sending is disabled
    retry_at: float  # from the endpoint's Retry-After header


class OutboxEntry(Struct):
    position: int  # a changed dispatch is enqueued again at a new position
    row_id: int | None  # None if the dispatch no longer exists
    was_postponed: bool


class OutboxStatus(Struct):
    final_count: int
    open_count: int  # of dispatches that can still change
    rejected_count: int  # of spans that the endpoint refused, and that are still in the outbox
    dropped_count: int  # of spans that it reported in a partial success
    error: str | None  # the last one
    failed_at: float | None  # None if sending has succeeded since that error


def is_enabled(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT is_enabled FROM outbox_status").fetchone()[0])


def set_enabled(connection: sqlite3.Connection, enabled: bool, now: float) -> None:
    """When sending starts, dispatches over a day old are skipped, unless already enqueued."""
    sql = "UPDATE outbox_status SET is_enabled = ?1 WHERE is_enabled != ?1"
    if connection.execute(sql, [enabled]).rowcount and enabled:
        connection.execute(
            f"INSERT OR IGNORE INTO sent_spans SELECT id FROM dispatches WHERE {IS_EXPORTED} "
            "AND ts < ? AND id NOT IN (SELECT id FROM outbox)",
            [now - DAY_SECONDS],
        )
        enqueue_dispatches(connection, 0)


def read_sending_state(connection: sqlite3.Connection) -> SendingState:
    sql = "SELECT config_digest, retry_at FROM outbox_status"
    return SendingState(*connection.execute(sql).fetchone())


def set_config_digest(connection: sqlite3.Connection, config_digest: str) -> None:
    """A new configuration is tried at once, also with the spans that were rejected before."""
    sql = (
        "UPDATE outbox_status SET config_digest = ?1, retry_at = 0, dropped_count = 0 "
        "WHERE config_digest != ?1"
    )
    if connection.execute(sql, [config_digest]).rowcount:
        connection.execute(
            "UPDATE outbox SET due_at = 0, state = ? WHERE state = ?",
            [EntryState.FINAL, EntryState.REJECTED],
        )


def enqueue_dispatches(connection: sqlite3.Connection, first_row_id: int) -> None:
    if is_enabled(connection):
        connection.execute(
            "REPLACE INTO outbox (id, due_at, state) SELECT id, 0, ? FROM dispatches "
            f"WHERE row_id >= ? AND {IS_EXPORTED} AND {IS_UNSENT}",
            [EntryState.FINAL, first_row_id],
        )


def list_due_entries(connection: sqlite3.Connection, now: float, limit: int) -> list[OutboxEntry]:
    rows = connection.execute(
        "SELECT position, (SELECT row_id FROM dispatches WHERE id = outbox.id "
        "AND NOT is_imported), "
        "due_at > 0 FROM outbox WHERE due_at <= ? ORDER BY due_at LIMIT ?",
        [now, limit],
    )
    return [OutboxEntry(*row) for row in rows]


def was_sent(connection: sqlite3.Connection, ids: Iterable[str]) -> bool:
    sql = "SELECT 1 FROM sent_spans WHERE id = ?"
    return any(connection.execute(sql, [dispatch_id]).fetchone() for dispatch_id in ids)


def schedule_entries(connection: sqlite3.Connection, schedules: Mapping[int, Schedule]) -> None:
    """`schedules` is keyed by position."""
    rows = ((*schedule, position) for position, schedule in schedules.items())
    connection.executemany("UPDATE outbox SET due_at = ?, state = ? WHERE position = ?", rows)


def remove_entries(
    connection: sqlite3.Connection, positions: Iterable[int], sent_ids: Iterable[str]
) -> None:
    connection.executemany("DELETE FROM outbox WHERE position = ?", zip(positions))
    connection.executemany("INSERT OR IGNORE INTO sent_spans VALUES (?)", zip(sent_ids))


def record_attempt(
    connection: sqlite3.Connection,
    error: str | None,
    now: float,
    retry_at: float = 0,
    dropped_count: int = 0,
) -> None:
    """Record a failed attempt, or a successful one if `error` is None."""
    connection.execute(
        "UPDATE outbox_status SET error = IFNULL(?, error), failed_at = ?, retry_at = ?, "
        "dropped_count = dropped_count + ?",
        [error, None if error is None else now, retry_at, dropped_count],
    )


def read_status(connection: sqlite3.Connection) -> OutboxStatus:
    counts = dict(connection.execute("SELECT state, COUNT(*) FROM outbox GROUP BY state"))
    return OutboxStatus(
        counts.get(EntryState.FINAL, 0),
        counts.get(EntryState.OPEN, 0),
        counts.get(EntryState.REJECTED, 0),
        *connection.execute("SELECT dropped_count, error, failed_at FROM outbox_status").fetchone(),
    )
