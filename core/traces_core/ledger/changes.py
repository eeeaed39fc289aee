"""The numbered log of newly read records, from which `watch` resumes."""

import sqlite3
from collections import Counter
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from traces_core.ledger.expiry import build_active_rows_sql
from traces_core.ledger.filters import IS_VISIBLE
from traces_core.ledger.records import IN_IDS, encode_ids, find_components, find_group_id
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.session_data import UnmatchedOutcome
from traces_core.model.source_files import ChangeEvent, ChangeType, CounterName

MAX_CHANGES = 50_000


class StoredChange(Struct, frozen=True):
    sequence: int
    type: ChangeType
    source: str
    group_key: str
    record_key: str


class ChangeTargets(Struct):
    """What was built from some records, by record key."""

    row_ids: dict[str, int] = {}
    unmatched_outcomes: dict[str, UnmatchedOutcome] = {}


def prepare_changes(connection: sqlite3.Connection, now: float) -> None:
    """Delete old changes. In a new ledger, start the sequence above that of any older ledger."""
    connection.execute(
        "INSERT INTO sqlite_sequence SELECT 'changes', ? "
        "WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'changes')",
        [int(now * 1000)],
    )
    sql = "DELETE FROM changes WHERE sequence <= (SELECT MAX(sequence) FROM changes) - ?"
    connection.execute(sql, [MAX_CHANGES])


def delete_changes(connection: sqlite3.Connection) -> None:
    connection.execute("DELETE FROM changes")


def append_changes(
    connection: sqlite3.Connection, source: str, events: Iterable[ChangeEvent]
) -> Counter[CounterName]:
    """Append those `events` that are not in the log yet, and return their counter increments."""
    counters: Counter[CounterName] = Counter()
    for event in events:
        sql = "INSERT OR IGNORE INTO changes VALUES (NULL, ?, ?, ?, ?)"
        if connection.execute(
            sql, (event.type, source, event.group_key, event.record_key)
        ).rowcount:
            counters.update(event.counter_names)
    return counters


def get_last_sequence(snapshot: Snapshot) -> int:
    sql = "SELECT IFNULL(MAX(seq), 0) FROM sqlite_sequence WHERE name = 'changes'"
    return int(snapshot.connection.execute(sql).fetchone()[0])


def list_changes_after(snapshot: Snapshot, sequence: int, limit: int = -1) -> list[StoredChange]:
    sql = "SELECT * FROM changes WHERE sequence > ? ORDER BY sequence LIMIT ?"
    return [StoredChange(*row) for row in snapshot.connection.execute(sql, [sequence, limit])]


def find_targets(snapshot: Snapshot, changes: list[StoredChange]) -> ChangeTargets:
    """Find what the records of `changes` are part of now. Deleted or hidden ones are omitted."""
    connection, targets = snapshot.connection, ChangeTargets()
    group_keys = {change.group_key for change in changes}
    group_ids = {id_ for key in group_keys if (id_ := find_group_id(connection, key))}
    if "" in group_keys:
        sql = "SELECT group_id FROM sessionless_records CROSS JOIN records ON id = record_id"
        group_ids.update(group_id for (group_id,) in connection.execute(sql))
    linked_ids = encode_ids(set().union(*find_components(connection, group_ids)))
    rows = snapshot.execute_sql(
        "SELECT row_id, details FROM dispatches JOIN dispatch_details USING (row_id) "
        f"WHERE group_id IN (SELECT value FROM json_each(:ids)) AND {IS_VISIBLE} "
        "ORDER BY row_id DESC",
        ids=linked_ids,
    )
    for row_id, details in rows:
        targets.row_ids |= dict.fromkeys(_decode_keys(details).record_keys, row_id)
    sql = f"SELECT body FROM unmatched_outcomes WHERE group_id {IN_IDS}"
    for (body,) in connection.execute(sql, [linked_ids]):
        outcome = msgspec.json.decode(body, type=UnmatchedOutcome)
        targets.unmatched_outcomes[outcome.record_key] = outcome
    return targets


def list_newly_stale(snapshot: Snapshot, previous_cutoff: float) -> list[int]:
    """Return the row ids of the dispatches that became stale since `previous_cutoff` applied."""
    rows = snapshot.execute_sql(
        f"SELECT row_id FROM dispatches WHERE {build_active_rows_sql(':previous_cutoff')} "
        f"AND last_active_at < :pending AND state = 'pending' AND NOT is_imported AND {IS_VISIBLE} "
        "ORDER BY last_active_at",
        previous_cutoff=previous_cutoff,
    )
    return [row_id for (row_id,) in rows]


class _RecordKeys(Struct):
    """The one field of `DispatchDetails` that `find_targets` needs."""

    record_keys: tuple[str, ...] = ()


_decode_keys = msgspec.json.Decoder(_RecordKeys).decode
