"""Reads a ledger of format 1, which release 0.2.0 wrote: one file for each Claude Code profile.

Its records are MessagePack arrays. The field lists below describe that format and never change.
"""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from traces_core.fileio.files import FileStat
from traces_core.ledger.schema import LedgerMetadata, UndecodableRowError

FILE_NAME = re.compile(r"ledger-([0-9a-f]{8})\.db")  # with the id of the profile
SIDE_FILE_SUFFIXES = ("-wal", "-shm", ".new", ".held", ".lock")
HISTORY_SOURCES = ("transcript", "import")  # the others are mirrors, and are read again

PAGE_SIZE = 16384
# The tables that `OldLedger` reads and that can be salvaged.
TABLES_SQL = """
CREATE TABLE marks (body BLOB);
CREATE TABLE files (
    id INTEGER PRIMARY KEY, source TEXT, path BLOB, stamp BLOB, settled INT, cursor BLOB,
    trouble TEXT, rank INT, label TEXT, owner TEXT);
CREATE TABLE sessions (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE);
CREATE TABLE observations (
    id INTEGER PRIMARY KEY, file INT, session INT, first INT, last INT, seeks TEXT, ts REAL,
    body BLOB);
CREATE TABLE changes (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, news TEXT, session TEXT, sign TEXT UNIQUE);
CREATE TABLE counters (name TEXT UNIQUE, value REAL);
CREATE TABLE sending (active INT, error TEXT, failed_at REAL);
CREATE TABLE outbox (place INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, due REAL, final INT);
CREATE TABLE sent (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""
HISTORY_TABLES = ("files", "sessions", "observations")

_EVENT, _IMPORT = "ts subagent_id", "ts install host exported_at"
# By the old tag: the new tag, and the new names of the fields in order. "_" is a dropped field.
RECORD_FIELDS = {
    "Call": (
        "agent_call",
        f"{_EVENT} tool_id kind session project path line version name title model is_background "
        "request_id prompt_digest resumed_subagent_id user_prompt stated_reason is_reason_earlier "
        "offered markers is_copy is_typed _",
    ),
    "Reply": (
        "agent_result",
        f"{_EVENT} session line channel status tool_id task_id cause reported_status report "
        "is_empty duration_ms tool_calls is_background model agent_type workflow_run_id title "
        "offered",
    ),
    "Turn": (
        "agent_response",
        f"{_EVENT} request_id model tokens tool_ids is_end_of_turn edited_paths is_fast_mode",
    ),
    "Slip": ("tool_error", f"{_EVENT} tool_id"),
    "Clue": ("subagent_link", f"{_EVENT} tool_id prompt_digest model last_active_at"),
    "Listed": ("agent_listing", f"{_EVENT} kind project names _"),
    "Beat": ("session_activity", _EVENT),
    "Puzzle": ("unrecognized_record", f"{_EVENT} version"),
    "dispatch": (
        "dispatch",
        f"{_IMPORT} id earlier_ids kind agent skill session sources result result_basis lapses_to "
        "state cause alive_at outcome outcome_basis model complexity router health_state marks "
        "mentions candidates execution concerns overruled ambiguous task project details",
    ),
    "offer": ("offer", f"{_IMPORT} last session kind project offered"),
    "record": ("record", f"{_IMPORT} record_type record_file line fields"),
}


class OldMetadata(Struct, rename={"revision": "edition"}):
    revision: int = 0
    removal: int = 0
    learning_dir: bytes = b""
    newest: float | None = None
    timed_until: float = 0
    forgotten: str = ""


class OldFile(Struct):
    id: int
    source: str
    key: str
    stat: FileStat | None


def list_ledger_files(directory: str) -> list[str]:
    with suppress(OSError):
        return sorted(
            f"{directory}/{name}" for name in filter(FILE_NAME.fullmatch, os.listdir(directory))
        )
    return []


def is_format_1_path(path: str) -> bool:
    """`path` can also be that of a quarantined file."""
    return bool(FILE_NAME.match(os.path.basename(path)))


def get_profile_id(path: str) -> str:
    return os.path.basename(path).removeprefix("ledger-").partition(".")[0]


def delete_ledger_file(path: str) -> None:
    """Empty the file first: without its write-ahead log it would look like an earlier revision."""
    os.truncate(path, 0)
    for suffix in (*SIDE_FILE_SUFFIXES, ""):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


class OldLedger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_metadata(self) -> OldMetadata:
        row = self._connection.execute("SELECT body FROM marks").fetchone()
        return _decode_value(row[0], OldMetadata) if row else OldMetadata()

    def list_history_files(self) -> list[OldFile]:
        sql = f"SELECT id, source, path, stamp FROM files WHERE source IN {HISTORY_SOURCES}"
        return [
            OldFile(file_id, source, os.fsdecode(key), _decode_value(stat, FileStat | None))
            for file_id, source, key, stat in self._connection.execute(sql)
        ]

    def iter_record_batches(self, file_id: int) -> Iterator[tuple[str, list[bytes]]]:
        """Yield a group key with some of its records, as the JSON bodies of format 2."""
        rows = self._connection.execute(
            "SELECT name, body FROM observations o JOIN sessions s ON s.id = session "
            "WHERE file = ? ORDER BY first, o.id",
            [file_id],
        )
        for group_key, batch in rows:
            yield group_key, convert_batch(batch)

    def copy_state(self, target: sqlite3.Connection, metadata: LedgerMetadata) -> None:
        """Merge what cannot be rebuilt into `target` and its `metadata`."""
        old = self.read_metadata()
        metadata.learning_dir = metadata.learning_dir or old.learning_dir
        if old.learning_dir == metadata.learning_dir:
            metadata.latest_event_ts = max(metadata.latest_event_ts or 0, old.newest or 0) or None
            metadata.delays_counted_until = max(metadata.delays_counted_until, old.timed_until)
            metadata.log_removal_revision = metadata.log_removal_revision or old.removal
        # Each profile's ledger counted the same log, so the counters are not added up.
        statements = {
            "SELECT name, value FROM counters ORDER BY rowid": "INSERT INTO counters "
            "VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = MAX(value, ?2)",
            "SELECT id FROM sent": "INSERT OR IGNORE INTO sent_spans VALUES (?)",
            "SELECT id, due, final FROM outbox ORDER BY place": "INSERT OR IGNORE INTO outbox "
            "VALUES (NULL, ?, ?, ?)",
            "SELECT * FROM sending WHERE active": "UPDATE outbox_status "
            "SET (is_enabled, error, failed_at) = (?, ?, ?)",
            "SELECT seq FROM sqlite_sequence WHERE name = 'changes'": "UPDATE sqlite_sequence "
            "SET seq = MAX(seq, ?) WHERE name = 'changes'",
        }
        if old.forgotten == metadata.tombstones_digest:  # otherwise they can name erased sessions
            statements["SELECT * FROM changes"] = (
                "INSERT OR IGNORE INTO changes VALUES (?, ?, '', ?, ?)"
            )
        for select_sql, write_sql in statements.items():
            target.executemany(write_sql, self._connection.execute(select_sql))


def convert_batch(batch: bytes) -> list[bytes]:
    """Return the JSON bodies of format 2 for a `body` of the table `observations`."""
    return list(map(_convert_record, _decode_value(batch, list[list[Any]])))


def _decode_value(data: bytes, value_type: Any) -> Any:
    try:
        return msgspec.msgpack.decode(data, type=value_type)
    except (TypeError, ValueError) as error:
        raise UndecodableRowError(str(error)) from None


def _convert_record(values: list[Any]) -> bytes:
    if not values or values[0] not in RECORD_FIELDS:
        raise UndecodableRowError("a record has an unknown tag")
    tag, names = RECORD_FIELDS[values[0]]
    fields = dict(zip(["type", *names.split()], [tag, *values[1:]], strict=False))
    fields.pop("_", None)
    if details := fields.pop("details", None):
        fields["details"] = Raw(details)
    if tag == "agent_response" and fields.get("model") == "<synthetic>":
        fields["model"] = ""
    return msgspec.json.encode(fields)
