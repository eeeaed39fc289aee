"""Inserts many rows with each statement, which halves the time of `executemany`."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.ledger.schema import format_placeholders

ROWS_PER_STATEMENT = 50


class RowBlock(Struct, gc=False):
    """Rows of one table, as one flat list of values."""

    target: str  # the table, and its column list unless each row has all columns
    column_count: int
    values: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave a worker as MessagePack, which is several times faster than pickle for this."""
        return _decode_block, (msgspec.msgpack.encode(self),)

    def offset_first_column(self, offset: int) -> None:
        step = self.column_count
        self.values[::step] = [value + offset for value in self.values[::step]]


def _decode_block(data: bytes) -> RowBlock:
    return msgspec.msgpack.decode(data, type=RowBlock)


def create_block(target: str, rows: Iterable[Sequence[Any]]) -> RowBlock:
    """All `rows` must have the same length."""
    remaining_rows = iter(rows)
    first_row = next(remaining_rows, ())
    return RowBlock(target, len(first_row) or 1, [*first_row, *chain.from_iterable(remaining_rows)])


def insert_block(connection: sqlite3.Connection, block: RowBlock, upsert: str = "") -> None:
    """Insert the rows of `block`. `upsert` is an optional ON CONFLICT clause."""
    row_sql, start = f"({format_placeholders(block.column_count)})", 0
    for row_count in (ROWS_PER_STATEMENT, 1):
        size = row_count * block.column_count
        starts = range(start, len(block.values) - size + 1, size)
        if starts:
            # OR FAIL spares the statement journal. After any error the transaction is rolled back.
            connection.executemany(
                f"INSERT OR FAIL INTO {block.target} VALUES {', '.join([row_sql] * row_count)} "
                + upsert,
                (block.values[index : index + size] for index in starts),
            )
            start = starts[-1] + size
