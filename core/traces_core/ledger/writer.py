"""Replaces the dispatches and the other built rows of groups."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from traces_core.ledger import dispatch_rows, outbox, usage_rows
from traces_core.ledger.built_rows import EncodedRows, GroupRows, encode_json, encode_rows
from traces_core.ledger.dispatch_rows import get_record_values
from traces_core.ledger.locks import ProgressCallback
from traces_core.ledger.records import IN_IDS, encode_ids
from traces_core.ledger.rollup import RollupUpdate
from traces_core.ledger.row_blocks import insert_block
from traces_core.ledger.schema import GROUP_TABLES, format_placeholders
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.usage import UsageRow

# The tables with rows for each dispatch, which have its `row_id`.
DISPATCH_TABLES = (
    *("dispatches", "dispatch_details", "dispatch_tags", "earlier_ids", "toolkit_decisions"),
)
MAX_BUFFERED_ROLLUP_KEYS = 20_000


class DispatchWriter:
    """Writes within one transaction. Call `finish_writing` before the commit."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        (last_row_id,) = connection.execute("SELECT MAX(row_id) FROM dispatches").fetchone()
        self._first_row_id = self._next_row_id = (last_row_id or 0) + 1
        self._rollup = RollupUpdate()
        self.is_empty = last_row_id is None and not any(
            connection.execute(f"SELECT 1 FROM {table}").fetchone() for table in GROUP_TABLES
        )
        self.earliest_changed_ts = self.earliest_sessionless_ts = math.inf

    @contextmanager
    def defer_indexes(self, on_progress: ProgressCallback) -> Iterator[None]:
        """Create the indexes after a bulk load into empty tables, which is faster."""
        tables = (*DISPATCH_TABLES, *GROUP_TABLES)
        indexes = self._connection.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL "
            f"AND tbl_name IN ({format_placeholders(len(tables))})",
            tables,
        ).fetchall()
        for name, _ in indexes:
            self._connection.execute(f"DROP INDEX {name}")
        yield
        for number, (_, sql) in enumerate(indexes):
            on_progress(number / len(indexes))
            self._connection.execute(sql)
        self._connection.execute("PRAGMA analysis_limit = 1000")
        self._connection.execute("ANALYZE dispatches")

    def replace_groups(self, group_ids: Mapping[str, int], rows: GroupRows) -> None:
        """Replace what was built from the groups in `group_ids`, which is keyed by group key."""
        rows.dispatches = self._delete_changed_dispatches(group_ids.values(), rows.dispatches)
        for table in GROUP_TABLES:
            sql = f"DELETE FROM {table} WHERE group_id {IN_IDS}"
            self._connection.execute(sql, [encode_ids(group_ids.values())])
        self.insert_rows(encode_rows(group_ids, rows))

    def load_running_dispatches(self, group_id: int) -> list[DispatchRecord]:
        return list(self._load_running(group_id).values())

    def update_dispatches(self, group_id: int, dispatches: list[DispatchRecord]) -> None:
        """Replace the group's running dispatches that have the ids of `dispatches`."""
        if dispatches:
            ids, running = {dispatch.id for dispatch in dispatches}, self._load_running(group_id)
            self._delete_dispatches({key: each for key, each in running.items() if each.id in ids})
            self.insert_rows(
                encode_rows({dispatches[0].group_key: group_id}, GroupRows(dispatches))
            )

    def replace_usage(self, group_id: int, old_rows: list[UsageRow], rows: list[UsageRow]) -> None:
        usage_rows.delete_rows(self._connection, old_rows)
        self.insert_rows(
            encode_rows({row.group_key: group_id for row in rows}, GroupRows(usage=rows))
        )

    def _load_running(self, group_id: int) -> dict[int, DispatchRecord]:
        rows = self._connection.execute(
            f"SELECT row_id, {dispatch_rows.RECORD_SELECT_LIST} FROM {dispatch_rows.RECORD_TABLES} "
            "WHERE group_id = ? AND result = 'running'",
            [group_id],
        )
        return {row[0]: dispatch_rows.decode_record(row[1:]) for row in rows}

    def insert_rows(self, rows: EncodedRows) -> None:
        """Insert `rows`, whose groups must have no earlier form of them."""
        for block in rows.dispatch_blocks:
            block.offset_first_column(self._next_row_id)
        for block in (*rows.dispatch_blocks, *rows.group_blocks):
            insert_block(self._connection, block)
        if rows.dispatch_count:
            self._connection.execute(
                "INSERT INTO task_search (rowid, task) "
                "SELECT row_id, task FROM dispatch_details WHERE row_id >= ? AND task != ''",
                [self._next_row_id],
            )
        self._next_row_id += rows.dispatch_count
        self._rollup.add_update(rows.rollup)
        if self._rollup.key_count > MAX_BUFFERED_ROLLUP_KEYS:
            self._rollup.flush_counts(self._connection)
        self.earliest_changed_ts = min(self.earliest_changed_ts, rows.earliest_ts)
        self.earliest_sessionless_ts = min(
            self.earliest_sessionless_ts, rows.earliest_sessionless_ts
        )

    def finish_writing(self) -> None:
        self._rollup.flush_counts(self._connection)
        outbox.enqueue_dispatches(self._connection, self._first_row_id)

    def _delete_changed_dispatches(
        self, group_ids: Iterable[int], dispatches: list[DispatchRecord]
    ) -> list[DispatchRecord]:
        """Delete the stored dispatches that are not in `dispatches`. Return the new ones."""
        stored_rows = self._connection.execute(
            f"SELECT row_id, {dispatch_rows.RECORD_SELECT_LIST} FROM {dispatch_rows.RECORD_TABLES} "
            f"WHERE group_id {IN_IDS}",
            [encode_ids(group_ids)],
        )
        row_ids: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for row in stored_rows:
            row_ids[row[1:]].append(row[0])
        if not row_ids:
            return dispatches
        new_dispatches = []
        for dispatch in dispatches:
            details = encode_json(dispatch.details)
            values = (*get_record_values(dispatch), dispatch.group_key, dispatch.task, details)
            if row_ids.get(values):
                row_ids[values].pop()
            else:
                new_dispatches.append(dispatch)
        self._delete_dispatches(
            {
                row_id: dispatch_rows.decode_record(values)
                for values, outdated_ids in row_ids.items()
                for row_id in outdated_ids
            }
        )
        return new_dispatches

    def _delete_dispatches(self, dispatches: dict[int, DispatchRecord]) -> None:
        if not dispatches:
            return
        self._connection.executemany(
            "INSERT INTO task_search (task_search, rowid, task) VALUES ('delete', ?, ?)",
            ((row_id, dispatch.task) for row_id, dispatch in dispatches.items() if dispatch.task),
        )
        for table in DISPATCH_TABLES:
            self._connection.executemany(f"DELETE FROM {table} WHERE row_id = ?", zip(dispatches))
        self._rollup.count_dispatches(list(dispatches.values()), is_removed=True)
        earliest_ts = min(dispatch.ts for dispatch in dispatches.values())
        self.earliest_changed_ts = min(self.earliest_changed_ts, earliest_ts)
