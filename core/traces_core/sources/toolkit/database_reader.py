"""Finds the changed rows of `learning.db`.

The hooks update rows in place and record no reliable modification time. Each table is therefore
split into ranges of ids with a checksum each. After a change, the newest ranges are compared at
once, since the hooks touch only those. The others are compared a few at a time.
"""

import zlib
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.formats.timestamps import parse_stored_time
from traces_core.model.json_values import DAY_SECONDS, MAX_TS
from traces_core.model.source_files import ChangeEvent
from traces_core.model.time_matching import ROW_LATE_SECONDS
from traces_core.sources.base import Chunk, ReadRequest, ReadState
from traces_core.sources.toolkit.database import (
    DatabaseReadError,
    LearningDatabase,
    ReadOnlyConnection,
)
from traces_core.sources.toolkit.records import ID_RANGE_SIZE, RUN_POSITION_OFFSET, DatabaseRow
from traces_core.sources.toolkit.run_usage import parse_execution
from traces_core.sources.toolkit.tables import NOVEMBER_SCHEMA, build_decisions_sql, build_runs_sql

NEWEST_RANGE_COUNT = 2  # per table, compared after every change
RANGES_PER_READ, RANGES_PER_VERIFICATION = 2, 256  # of the other ranges
DECISIONS_MIGRATION = 7  # the toolkit's migration that creates `evidence_route_decisions`
PRUNE_AGE_SECONDS = 180 * DAY_SECONDS  # from which the toolkit's `prune` deletes a row


class DatabaseCursor(Struct, array_like=True):
    inode: int = 0  # 0 if the next read must compare every range
    checksums: dict[int, int] = {}  # by the first position of each range
    unverified_positions: list[int] = []  # of the ranges that were not compared since a change
    last_decision_id: int = 0
    complete_since: float | None = None  # every dispatch after this time should have a row
    # The start of each table. A prune deletes only rows before it.
    decisions_start: float = 0
    runs_start: float = 0
    november_since: float | None = None  # when the database was migrated to NOVEMBER_SCHEMA

    def is_pruned(self, row: DatabaseRow) -> bool:
        """Return whether a prune explains that `row` is no longer in its table."""
        return row.ts < (self.runs_start if row.is_run else self.decisions_start)


def decode_database_cursor(data: bytes) -> DatabaseCursor:
    return msgspec.msgpack.decode(data, type=DatabaseCursor) if data else DatabaseCursor()


def read_changed_rows(request: ReadRequest) -> list[Chunk]:
    """Return a chunk for each changed range. After an error, the stored rows are kept."""
    cursor, state = decode_database_cursor(request.cursor), ReadState(cursor=b"")
    try:
        chunks = LearningDatabase(request.file.path).read_uncached(
            lambda connection: _compare_ranges(connection, request, cursor)
        )
        state.needs_verification = bool(cursor.unverified_positions)
    except DatabaseReadError as error:
        chunks, cursor = [], decode_database_cursor(request.cursor)
        cursor.inode, state.error, state.needs_retry = 0, error.cause, True
    state.cursor = msgspec.msgpack.encode(cursor)
    return [*chunks, Chunk(state=state)]


def _compare_ranges(
    connection: ReadOnlyConnection, request: ReadRequest, cursor: DatabaseCursor
) -> list[Chunk]:
    assert request.file.stat
    is_replaced = cursor.inode != request.file.stat.inode
    tables = {0: build_decisions_sql(connection), RUN_POSITION_OFFSET: build_runs_sql(connection)}
    positions: set[int] = set()
    if not request.is_verification:
        for offset, table in tables.items():
            positions |= _list_newest_ranges(connection, table, offset, cursor, is_replaced)
        other_positions = cursor.checksums.keys() - positions
        cursor.unverified_positions = cursor.unverified_positions or sorted(other_positions)
        _update_times(connection, cursor, request.now)
    range_count = RANGES_PER_VERIFICATION if request.is_verification else RANGES_PER_READ
    positions.update(cursor.unverified_positions[-range_count:])
    del cursor.unverified_positions[-range_count:]

    chunks, last_known_id = [], None if is_replaced else cursor.last_decision_id
    for position in sorted(positions):
        rows = _read_range(connection, tables, position)
        checksum = zlib.crc32(msgspec.msgpack.encode(rows)) if rows else None
        if checksum != cursor.checksums.pop(position, None):
            chunks.append(_create_chunk(position, rows, last_known_id))
        if checksum is not None:
            cursor.checksums[position] = checksum
        decision_ids = (row.id for row in rows if not row.is_run)
        cursor.last_decision_id = max([cursor.last_decision_id, *decision_ids])
    cursor.inode = request.file.stat.inode
    return chunks


def _list_newest_ranges(
    connection: ReadOnlyConnection,
    table: str,
    offset: int,
    cursor: DatabaseCursor,
    is_replaced: bool,
) -> set[int]:
    """Return the positions of the first range of `table` and its newest; all if `is_replaced`."""
    known = sorted(each for each in cursor.checksums if 0 <= each - offset < RUN_POSITION_OFFSET)
    first_id = 0 if is_replaced or not known else known[-NEWEST_RANGE_COUNT:][0] - offset
    rows = connection.fetch_rows(
        f"SELECT DISTINCT id / {ID_RANGE_SIZE} AS range_index FROM {table} "
        "WHERE id BETWEEN ? AND ?",
        [first_id, RUN_POSITION_OFFSET - 1],
    )
    existing = {offset + row["range_index"] * ID_RANGE_SIZE for row in rows}
    return {*existing, *known[:1], *(each for each in known if each - offset >= first_id)}


def _create_chunk(position: int, rows: list[DatabaseRow], last_known_id: int | None) -> Chunk:
    """Decisions with an id above `last_known_id` are reported as changes."""
    chunk = Chunk(records=defaultdict(list), replaces=(position, position + ID_RANGE_SIZE - 1))
    for row in rows:
        chunk.records[row.session].append(row)
        if last_known_id is not None and row.id > last_known_id and not row.is_run:
            chunk.changes.append(ChangeEvent("dispatch", row.session, row.record_key, row.ts))
    return chunk


def _read_range(
    connection: ReadOnlyConnection, tables: dict[int, str], position: int
) -> list[DatabaseRow]:
    first_id = position % RUN_POSITION_OFFSET
    offset = position - first_id
    sessions = connection.build_table_sql("evidence_sessions", "session_id", "project_path")
    rows = connection.fetch_rows(
        f"SELECT *, (SELECT project_path FROM {sessions} s WHERE s.session_id = t.session_id) "
        f"AS project FROM {tables[offset]} t WHERE id BETWEEN ? AND ? ORDER BY id",
        [first_id, first_id + ID_RANGE_SIZE - 1],
    )
    is_november_schema = connection.schema_version >= NOVEMBER_SCHEMA
    records = (_convert_row(row, offset > 0, is_november_schema) for row in rows)
    return list(filter(None, records))


def _convert_row(row: dict[str, Any], is_run: bool, is_november_schema: bool) -> DatabaseRow | None:
    """Return None for a `row` that has no valid time, or is not about routing."""
    ts = parse_stored_time(row["recorded_at" if is_run else "created_at"])
    if ts is None or not 0 <= ts <= MAX_TS or (is_run and row["topic"] != "routing"):
        return None

    def get_text(column: str) -> str:
        return str(row[column] or "")

    def get_number(column: str) -> float | None:
        try:
            return float(row[column])
        except (TypeError, ValueError):
            return None

    error_count = get_number("tool_errors" if is_run else "failure")
    record = DatabaseRow(
        ts=ts,
        id=row["id"],
        is_run=is_run,
        session=get_text("session_id"),
        route=get_text("key" if is_run else "route_key").lower(),
        has_errors=None if error_count is None else bool(error_count),
        is_november_schema=is_november_schema,
        project=get_text("project"),
    )
    if is_run:
        record.git_sha = get_text("git_sha") or None
        record.tokens, record.wall_clock_ms = get_number("token_count"), get_number("wall_clock_ms")
        if not record.route.startswith("main:"):  # which starts no agent
            record.execution = parse_execution(row, record.has_errors)
    else:
        record.route = record.route or f"{get_text('agent')}:{get_text('skill')}".lower()
        record.task = get_text("request_snippet")
        record.model, record.complexity = get_text("model").lower(), get_text("complexity").lower()
        record.outcome = get_text("outcome") or None
        record.outcome_basis = get_text("outcome_basis") or None
    return record


def _update_times(connection: ReadOnlyConnection, cursor: DatabaseCursor, now: float) -> None:
    """Set the fields of `cursor` that say which period the tables cover."""
    prune_limit = now - PRUNE_AGE_SECONDS
    first_decision_ts = _find_first_time(connection, build_decisions_sql(connection), "created_at")
    first_run_ts = _find_first_time(connection, build_runs_sql(connection), "recorded_at")
    cursor.decisions_start = first_decision_ts or prune_limit
    cursor.runs_start = first_run_ts or prune_limit
    cursor.complete_since = _find_complete_since(connection, first_decision_ts)
    cursor.november_since = None
    if connection.schema_version < NOVEMBER_SCHEMA:
        return  # this toolkit has no `prune`
    migrated_at = _find_migration_time(connection, NOVEMBER_SCHEMA, connection.schema_version)
    cursor.november_since = migrated_at or cursor.decisions_start
    if cursor.complete_since is not None:
        pruned_until = min(cursor.decisions_start, prune_limit) + ROW_LATE_SECONDS
        cursor.complete_since = max(cursor.complete_since, pruned_until)


def _find_complete_since(
    connection: ReadOnlyConnection, first_decision_ts: float | None
) -> float | None:
    """Return when the hooks began to write decision rows. Earlier ones were not backfilled."""
    if not connection.get_columns("evidence_route_decisions"):
        return None
    if applied_at := _find_migration_time(connection, DECISIONS_MIGRATION, DECISIONS_MIGRATION):
        return applied_at
    return first_decision_ts and first_decision_ts + ROW_LATE_SECONDS


def _find_first_time(connection: ReadOnlyConnection, table: str, column: str) -> float | None:
    """Return the time in `column` of the first row of `table` that has a valid one."""
    rows = connection.fetch_rows(
        f"SELECT {column} FROM {table} WHERE julianday({column}) NOT NULL ORDER BY id LIMIT 1"
    )
    return parse_stored_time(rows[0][column]) if rows else None


def _find_migration_time(
    connection: ReadOnlyConnection, min_version: int, max_version: int
) -> float | None:
    """Return when the first migration from `min_version` to `max_version` was applied."""
    migrations = connection.build_table_sql("schema_migrations", "version", "applied_at")
    rows = connection.fetch_rows(
        f"SELECT applied_at FROM {migrations} WHERE version BETWEEN ? AND ? "
        "ORDER BY version LIMIT 1",
        [min_version, max_version],
    )
    return parse_stored_time(rows[0]["applied_at"]) if rows else None
