"""Creates the ledger's schema, and reads and writes its metadata."""

import os
import sqlite3

import msgspec
from msgspec import Struct

from traces_core.ledger.expiry import build_result_sql
from traces_core.model.expiry import RUNNING_TIMEOUT_SECONDS

APPLICATION_ID = 0x52545243
SCHEMA_VERSION = 2
HISTORY_AGE_SECONDS = 3600  # a change to an older dispatch updates `history_revision`

# The tables, other than those keyed by a dispatch's `row_id`, whose rows are rebuilt by group.
GROUP_TABLES = (
    *("unmatched_outcomes", "dispatch_references", "session_metrics", "available_agents"),
    *("recorded_decisions", "recorded_events", "recorded_governance", "recorded_runs"),
    *("recorded_steps", "usage"),
)
RUNNING_CUTOFF_SQL = f"strftime('%s', 'now') - {RUNNING_TIMEOUT_SECONDS}"
VIEW_SQL = f"""
CREATE VIEW current_dispatches AS SELECT
    dispatches.id, ts, IIF(kind = 'run', NULL, session) AS session, parent_id, kind, agent, skill,
    NULLIF(project, '') AS project,
    IFNULL(CAST(profiles.directory AS TEXT), NULLIF(profile, '')) AS profile,
    NULLIF(host, '') AS host, sources, NULLIF(model, '') AS model, model_used,
    {build_result_sql(RUNNING_CUTOFF_SQL)} AS result,
    duration_ms, cost_usd, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
    tool_calls, tool_errors
FROM dispatches LEFT JOIN profiles ON profiles.id = profile;
"""


class UndecodableRowError(sqlite3.DatabaseError):
    """A row does not hold what this release stores there."""


class LedgerMetadata(Struct):
    """Each revision is a timestamp in nanoseconds."""

    revision: int = 0  # changes with every write
    history_revision: int = 0  # the last that changed a dispatch older than HISTORY_AGE_SECONDS
    log_removal_revision: int = 0  # the last that removed lines of the log
    learning_dir: bytes = b""  # that the toolkit's records are from
    session_filter: str = ""  # the fingerprint that the dispatches were built with
    build_versions: dict[str, str] = {}  # by source
    latest_event_ts: float | None = None  # of the toolkit's log
    delays_counted_until: float = 0  # outcome lines up to this time are in the delay counters
    tombstones_digest: str = ""  # of the `forgotten.json` that has been applied
    masking_version: int = 0  # the MASKING_VERSION that has been applied to all stored text
    needs_vacuum: bool = False  # text was removed, and free pages may still hold it
    migrated_files: list[str] = []  # the format-1 ledgers that are included, as NAME@REVISION


def create_schema(connection: sqlite3.Connection) -> None:
    with open(f"{os.path.dirname(__file__)}/schema.sql", encoding="utf-8") as file:
        tables = file.read()
    indexes = "".join(f"CREATE INDEX {t}_by_group ON {t} (group_id);" for t in GROUP_TABLES)
    version = f"PRAGMA user_version = {SCHEMA_VERSION}; PRAGMA application_id = {APPLICATION_ID};"
    connection.executescript(f"BEGIN; {tables} {indexes} {VIEW_SQL} {version} COMMIT;")


def read_metadata(connection: sqlite3.Connection) -> LedgerMetadata:
    row = connection.execute("SELECT body FROM metadata").fetchone()
    try:
        return msgspec.msgpack.decode(row[0], type=LedgerMetadata) if row else LedgerMetadata()
    except (TypeError, ValueError) as error:
        raise UndecodableRowError(f"metadata: {error}") from None


def write_metadata(connection: sqlite3.Connection, metadata: LedgerMetadata) -> None:
    body = msgspec.msgpack.encode(metadata)
    connection.execute("REPLACE INTO metadata (rowid, body) VALUES (1, ?)", [body])


def format_placeholders(count: int) -> str:
    return ", ".join("?" * count)
