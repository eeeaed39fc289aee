"""Presents the recorder's data in the ledger as the toolkit's tables, for the `db` reports."""

import sqlite3

from traces_core.fileio.sqlite import attach_database
from traces_core.formats.recorder_tables import (
    DISPATCH_STEP,
    FAILURE_STEP,
    SUCCESS_STEP,
    compute_confidence,
)
from traces_core.ledger.snapshot import Snapshot

# The subquery reads the covering index `recorded_steps_in_order`, so
# each route's steps are in writing order.
WEIGHTS_SQL = f"""
SELECT 'routing' AS topic, 'effectiveness' AS category, 'recorder' AS source, key,
    length(steps) - length(replace(steps, '{DISPATCH_STEP}', '')) AS observation_count,
    length(steps) - length(replace(steps, '{SUCCESS_STEP}', '')) AS success_count,
    length(steps) - length(replace(steps, '{FAILURE_STEP}', '')) AS failure_count,
    confidence(steps) AS confidence, NULL AS value, NULL AS graduated_to, NULL AS session_id,
    datetime(last_ts, 'unixepoch') AS last_seen, 0 AS id
FROM (SELECT key, group_concat(step, '') AS steps, MAX(ts) AS last_ts
    FROM recorded_steps INDEXED BY recorded_steps_in_order GROUP BY key)"""
OUTCOME_BASES_SQL = """
SELECT route_key AS key, outcome_basis AS basis, 1 AS count FROM recorded_decisions
WHERE outcome_basis NOT NULL"""

# By the toolkit's table: the ledger's table that its rows come from, and their query.
VIEWS = {
    "evidence_route_decisions": ("recorded_decisions", "SELECT * FROM recorded_decisions"),
    "evidence_events": (
        "recorded_events",
        "SELECT *, 'recorder' AS source, NULL AS target_hash FROM recorded_events",
    ),
    "governance_events": ("recorded_governance", "SELECT * FROM recorded_governance"),
    "telemetry_runs": ("recorded_runs", "SELECT * FROM recorded_runs"),
    "learnings": ("recorded_steps", WEIGHTS_SQL),
    "routing_outcome_basis": ("recorded_decisions", OUTCOME_BASES_SQL),
}


def attach_recorded_tables(snapshot: Snapshot, connection: sqlite3.Connection) -> dict[str, str]:
    """Attach the ledger to `connection`. Return a query for each toolkit table that it extends."""
    attach_database(connection, snapshot.status.shared_path or snapshot.connection)
    connection.create_function("confidence", 1, compute_confidence)
    return {
        toolkit_table: sql
        for toolkit_table, (ledger_table, sql) in VIEWS.items()
        if snapshot.connection.execute(f"SELECT 1 FROM {ledger_table}").fetchone()
    }


def is_governance_event(snapshot: Snapshot, event_id: str) -> bool:
    sql = "SELECT 1 FROM recorded_governance WHERE id = ?"
    return bool(snapshot.connection.execute(sql, [event_id]).fetchone())
