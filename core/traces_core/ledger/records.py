"""Reads and writes the stored records, their groups, and the links between groups.

Record bodies are opaque JSON here. Only a record's source can decode it.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import astuple

from traces_core.ledger.row_blocks import create_block, insert_block
from traces_core.model.source_files import Diagnostic

RecordRow = tuple[int, float, bytes]  # a record's position, time and body
IN_IDS = "IN (SELECT value FROM json_each(?))"  # takes the value of `encode_ids`


def encode_ids(ids: Iterable[int]) -> str:
    return msgspec.json.encode(list(ids)).decode()


class RecordStore:
    """Changes records within one transaction, and collects the groups that must be rebuilt."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._group_ids: dict[str, int] = {}
        self.changed_group_ids: set[int] = set()
        # By group id and file id: the new records that may not need a rebuild.
        self.appended_counts: Counter[tuple[int, int]] = Counter()
        self.inserted_count = 0

    def get_group_id(self, group_key: str) -> int:
        """Return the id of the group with `group_key`, which is created if needed."""
        if group_key not in self._group_ids:
            sql = "SELECT id FROM record_groups WHERE key = ?"
            if row := self._connection.execute(sql, [group_key]).fetchone():
                self._group_ids[group_key] = row[0]
            else:
                sql = "INSERT INTO record_groups (key) VALUES (?)"
                self._group_ids[group_key] = (
                    self._connection.execute(sql, [group_key]).lastrowid or 0
                )
        return self._group_ids[group_key]

    def insert_records(self, file_id: int, rows_by_group: dict[str, list[RecordRow]]) -> None:
        rows_by_id = {self.get_group_id(key): rows for key, rows in rows_by_group.items() if rows}
        self.insert_rows(file_id, rows_by_id)

    def append_activity(self, file_id: int, group_key: str, rows: list[RecordRow]) -> None:
        """Insert `rows`, and count them in `appended_counts` instead of marking their group."""
        group_id = self.get_group_id(group_key)
        self.appended_counts[group_id, file_id] += len(rows)
        self._write_rows(file_id, {group_id: rows})

    def insert_rows(self, file_id: int, rows_by_id: Mapping[int, list[RecordRow]]) -> None:
        """`rows_by_id` is keyed by group id."""
        self.changed_group_ids.update(rows_by_id)
        self._write_rows(file_id, rows_by_id)

    def _write_rows(self, file_id: int, rows_by_id: Mapping[int, list[RecordRow]]) -> None:
        self.inserted_count += sum(map(len, rows_by_id.values()))
        values = ((id_, file_id, *row) for id_, rows in rows_by_id.items() for row in rows)
        target = "records (group_id, file_id, position, ts, body)"
        insert_block(self._connection, create_block(target, values))

    def insert_sessionless_record(self, file_id: int, route: str, row: RecordRow) -> None:
        """Insert a record into the group "", from which `assign_sessionless_records` moves it."""
        self.insert_records(file_id, {"": [row]})
        sql = "INSERT INTO sessionless_records VALUES (last_insert_rowid(), ?, ?)"
        self._connection.execute(sql, [row[1], route])

    def insert_link_keys(self, link_keys: Iterable[tuple[str, str]]) -> None:
        """Insert pairs of a link key and a group key."""
        rows = [(key, self.get_group_id(group_key)) for key, group_key in link_keys]
        self._connection.executemany("INSERT OR IGNORE INTO link_keys VALUES (?, ?)", rows)

    def insert_diagnostics(self, file_id: int, diagnostics: Iterable[Diagnostic]) -> None:
        rows = ((file_id, *astuple(diagnostic)) for diagnostic in diagnostics)
        self._connection.executemany("INSERT INTO diagnostics VALUES (?, ?, ?, ?, ?, ?)", rows)

    def delete_records(self, file_id: int, positions: tuple[int, int]) -> int:
        """Delete the file's diagnostics, and its records in the inclusive range `positions`.

        Return the number of records.
        """
        self._connection.execute("DELETE FROM diagnostics WHERE file_id = ?", [file_id])
        return self._delete_where("file_id = ? AND position BETWEEN ? AND ?", file_id, *positions)

    def delete_group_records(self, file_id: int, group_id: int, until: float) -> int:
        return self._delete_where(
            "group_id = ? AND file_id = ? AND ts <= ?", group_id, file_id, until
        )

    def delete_by_ids(self, record_ids: Iterable[int]) -> None:
        self._delete_where(f"id {IN_IDS}", encode_ids(record_ids))

    def update_bodies(self, bodies_by_id: Iterable[tuple[int, bytes]]) -> None:
        self._connection.executemany("UPDATE records SET body = ?2 WHERE id = ?1", bodies_by_id)

    def mark_file_changed(self, file_id: int) -> None:
        self._mark_where("file_id = ?", file_id)

    def assign_sessionless_records(self, since: float, max_age: float) -> None:
        """Move each record from `since` on to the group of its route's latest logged dispatch.

        That dispatch can be at most `max_age` seconds older than the record.
        """
        rows = self._connection.execute(
            "SELECT record_id, group_id, (SELECT group_id FROM dispatches "
            "WHERE ts BETWEEN s.ts - ?2 AND s.ts AND agent || ':' || skill = route "
            "AND log_time > 0 "
            "ORDER BY ts DESC, log_time DESC LIMIT 1) "
            "FROM sessionless_records s CROSS JOIN records ON id = record_id WHERE s.ts >= ?1",
            [since, max_age],
        )
        for record_id, old_group_id, new_group_id in rows.fetchall():
            if (group_id := new_group_id or self.get_group_id("")) != old_group_id:
                sql = "UPDATE records SET group_id = ? WHERE id = ?"
                self._connection.execute(sql, [group_id, record_id])
                self.changed_group_ids.update([group_id, old_group_id])

    def link_referenced_dispatches(self) -> None:
        """Link each group in `dispatch_references` with the group of the dispatch that it names."""
        rows = self._connection.execute(
            "SELECT dispatch_id, r.group_id, d.group_id FROM dispatch_references r "
            "CROSS JOIN dispatches d ON d.id = dispatch_id UNION "
            "SELECT dispatch_id, r.group_id, d.group_id FROM dispatch_references r "
            "CROSS JOIN earlier_ids e ON e.id = dispatch_id CROSS JOIN dispatches d USING (row_id)"
        )
        for dispatch_id, *group_ids in rows.fetchall():
            for group_id in group_ids:
                sql = "INSERT OR IGNORE INTO link_keys VALUES (?, ?)"
                if self._connection.execute(sql, [dispatch_id, group_id]).rowcount:
                    self.changed_group_ids.add(group_id)

    def delete_empty_groups(self, group_ids: Collection[int]) -> None:
        has_no_rows = (
            "NOT EXISTS (SELECT 1 FROM records WHERE group_id = ?1) "
            "AND NOT EXISTS (SELECT 1 FROM dispatches WHERE group_id = ?1)"
        )
        for table, column in (("link_keys", "group_id"), ("record_groups", "id")):
            sql = f"DELETE FROM {table} WHERE {column} = ?1 AND {has_no_rows}"
            self._connection.executemany(sql, zip(group_ids))
        self._group_ids.clear()

    def _mark_where(self, condition: str, *parameters: float | str) -> None:
        sql = f"SELECT DISTINCT group_id FROM records WHERE {condition}"
        self.changed_group_ids.update(id_ for (id_,) in self._connection.execute(sql, parameters))

    def _delete_where(self, condition: str, *parameters: float | str) -> int:
        self._mark_where(condition, *parameters)
        return self._connection.execute(
            f"DELETE FROM records WHERE {condition}", parameters
        ).rowcount


def find_group_id(connection: sqlite3.Connection, group_key: str) -> int | None:
    row = connection.execute("SELECT id FROM record_groups WHERE key = ?", [group_key]).fetchone()
    return row[0] if row else None


def read_group_keys(connection: sqlite3.Connection, group_ids: Iterable[int]) -> dict[int, str]:
    sql = f"SELECT id, key FROM record_groups WHERE id {IN_IDS}"
    return dict(connection.execute(sql, [encode_ids(group_ids)]))


def list_file_groups(connection: sqlite3.Connection, file_id: int) -> list[str]:
    """Return the key of each group with a record from the file with `file_id`."""
    sql = (
        "SELECT key FROM record_groups WHERE id IN (SELECT group_id FROM records WHERE file_id = ?)"
    )
    return [group_key for (group_key,) in connection.execute(sql, [file_id])]


def list_group_files(
    connection: sqlite3.Connection, group_ids: Iterable[int]
) -> dict[int, list[int]]:
    """Return the ids of the files that have a record in each of `group_ids`."""
    file_ids = defaultdict(list)
    sql = f"SELECT DISTINCT group_id, file_id FROM records WHERE group_id {IN_IDS}"
    for group_id, file_id in connection.execute(sql, [encode_ids(group_ids)]):
        file_ids[group_id].append(file_id)
    return file_ids


def list_file_parts(connection: sqlite3.Connection) -> list[tuple[int, int, str]]:
    """Return the group id, the file id and the group key for each file's share of each group."""
    return connection.execute(
        "SELECT DISTINCT group_id, file_id, key FROM records "
        "JOIN record_groups g ON g.id = group_id"
    ).fetchall()


def list_grouped_bodies(connection: sqlite3.Connection, file_id: int) -> list[tuple[int, bytes]]:
    """Return the group id and the body of each record of a file."""
    sql = "SELECT group_id, body FROM records WHERE file_id = ? ORDER BY position, id"
    return connection.execute(sql, [file_id]).fetchall()


def find_components(connection: sqlite3.Connection, group_ids: Collection[int]) -> list[set[int]]:
    """Return the sets of directly or indirectly linked groups that contain `group_ids`."""
    components = {group_id: {group_id} for group_id in group_ids}
    unvisited_ids = set(group_ids)
    while unvisited_ids:
        # Each key is visited once, because every fork of a session has the same keys.
        rows = connection.execute(
            "SELECT DISTINCT group_concat(group_id) FROM link_keys WHERE key IN "
            f"(SELECT key FROM link_keys WHERE group_id {IN_IDS}) GROUP BY key HAVING COUNT(*) > 1",
            [encode_ids(unvisited_ids)],
        )
        linked_sets = [set(map(int, ids.split(","))) for (ids,) in rows]
        unvisited_ids = set().union(*linked_sets) - components.keys()
        for linked_ids in linked_sets:
            component = linked_ids.union(*(components.get(each, ()) for each in linked_ids))
            components.update(dict.fromkeys(component, component))
    return list({id(component): component for component in components.values()}.values())


def has_other_group(
    connection: sqlite3.Connection, link_keys: Iterable[str], group_id: int
) -> bool:
    sql = "SELECT 1 FROM link_keys WHERE key = ? AND group_id != ?"
    return any(connection.execute(sql, [key, group_id]).fetchone() for key in link_keys)


def has_records(connection: sqlite3.Connection, group_id: int, file_id: int) -> bool:
    sql = "SELECT 1 FROM records WHERE group_id = ? AND file_id = ?"
    return bool(connection.execute(sql, [group_id, file_id]).fetchone())


def list_latest_bodies(
    connection: sqlite3.Connection, file_id: int, group_id: int, limit: int
) -> list[bytes]:
    """Return the last `limit` records of a file in a group, in order. A `limit` of -1 means all."""
    rows = connection.execute(
        "SELECT body FROM records WHERE group_id = ? AND file_id = ? "
        "ORDER BY position DESC, id DESC LIMIT ?",
        [group_id, file_id, limit],
    )
    return [body for (body,) in rows][::-1]


def iter_group_records(
    connection: sqlite3.Connection, group_ids: Iterable[int]
) -> Iterator[tuple[int, int, bytes]]:
    """Yield the group id, the file id and the body of records, ordered by group and file."""
    return connection.execute(
        f"SELECT group_id, file_id, body FROM records WHERE group_id {IN_IDS} "
        "ORDER BY group_id, file_id, position, id",
        [encode_ids(group_ids)],
    )


def list_file_records(
    connection: sqlite3.Connection, file_id: int, group_id: int | None = None
) -> list[tuple[int, bytes]]:
    """Return the id and the body of each record of a file, or of those in one group."""
    if group_id is None:
        sql = "SELECT id, body FROM records WHERE file_id = ? ORDER BY position, id"
        return connection.execute(sql, [file_id]).fetchall()
    sql = "SELECT id, body FROM records WHERE group_id = ? AND file_id = ? ORDER BY position, id"
    return connection.execute(sql, [group_id, file_id]).fetchall()
