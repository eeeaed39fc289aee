"""Converts between a `UsageRow` and its row in `usage`.

A row has the requests of one thread in one slot. Queries add up its sums, and decode its requests
only where a period ends inside the slot.
"""

import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from traces_core.model.usage import (
    MAIN_AGENT,
    SLOT_SECONDS,
    ApiRequest,
    UsageKey,
    UsageRow,
    sum_requests,
)

KEY_COLUMNS = UsageKey.__struct_fields__
ROW_SELECT_LIST = f"{', '.join(KEY_COLUMNS)}, requests"

_encode_requests = msgspec.msgpack.Encoder().encode
_decode_requests = msgspec.msgpack.Decoder(list[ApiRequest]).decode


def encode_row(row: UsageRow) -> tuple[Any, ...]:
    """Return the values of the columns after `group_id`."""
    sums = astuple(sum_requests(row.key, row.requests))[1:]
    return *astuple(row.key), *sums, row.requests[-1].ts, _encode_requests(row.requests)


def decode_row(values: Sequence[Any]) -> UsageRow:
    """Return the row whose ROW_SELECT_LIST has `values`."""
    key = UsageKey(*values[:-1])
    return UsageRow(key.session, key, _decode_requests(values[-1]))


def load_dispatch_rows(
    connection: sqlite3.Connection, session: str, dispatch_id: str
) -> list[UsageRow]:
    sql = f"SELECT {ROW_SELECT_LIST} FROM usage WHERE session = ? AND dispatch_id = ?"
    return list(map(decode_row, connection.execute(sql, [session, dispatch_id])))


def load_latest_main_rows(connection: sqlite3.Connection, session: str) -> list[UsageRow]:
    """Return the rows of the main thread's last slot, and of the slot before it."""
    rows = f"usage WHERE session = ?1 AND dispatch_id = '' AND agent = '{MAIN_AGENT}'"
    last_slot = f"SELECT slot FROM {rows} ORDER BY slot DESC LIMIT 1"
    sql = f"SELECT {ROW_SELECT_LIST} FROM {rows} AND slot >= ({last_slot}) - {SLOT_SECONDS}"
    return list(map(decode_row, connection.execute(sql, [session])))


def delete_rows(connection: sqlite3.Connection, rows: Sequence[UsageRow]) -> None:
    sql = f"DELETE FROM usage WHERE {' AND '.join(f'{column} = ?' for column in KEY_COLUMNS)}"
    connection.executemany(sql, (astuple(row.key) for row in rows))
