"""A `learning.db` with the producer's columns and indexes, for tests and benchmarks."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA user_version = 7;
CREATE TABLE schema_migrations (version, applied_at);
INSERT INTO schema_migrations VALUES (7, '2001-01-01 00:00:00');
CREATE TABLE evidence_route_decisions (id INTEGER PRIMARY KEY, session_id TEXT, route_key TEXT,
    agent TEXT, skill TEXT, request_snippet TEXT, failure INT, outcome TEXT, outcome_basis TEXT,
    created_at TEXT, updated_at TEXT);
CREATE INDEX decision_times ON evidence_route_decisions (created_at);
CREATE TABLE telemetry_runs (id INTEGER PRIMARY KEY, topic TEXT, key TEXT, session_id TEXT,
    git_sha TEXT, token_count INT, wall_clock_ms INT, tool_errors INT, recorded_at TEXT);
CREATE INDEX run_times ON telemetry_runs (recorded_at);
CREATE TABLE learnings (id INTEGER PRIMARY KEY, topic TEXT, key TEXT, value TEXT, category TEXT,
    confidence REAL, source TEXT, session_id TEXT, observation_count INT, success_count INT,
    failure_count INT, last_seen TEXT, graduated_to TEXT, UNIQUE (topic, key));
CREATE TABLE governance_events (id TEXT PRIMARY KEY, session_id TEXT, event_type TEXT,
    tool_name TEXT, severity TEXT, payload TEXT, blocked INT, resolved_at TEXT, resolution TEXT,
    created_at TEXT);
CREATE INDEX governance_times ON governance_events (created_at);
CREATE TABLE routing_outcome_basis (key TEXT, basis TEXT, count INT);
CREATE TABLE evidence_events (id INTEGER PRIMARY KEY, session_id TEXT, ts TEXT, event_type TEXT,
    agent TEXT, skill TEXT, route_key TEXT, target TEXT, target_hash TEXT, success INT,
    metadata TEXT);
"""
DECEMBER_MIGRATION = """
PRAGMA user_version = 19;
CREATE TABLE evidence_sessions (session_id TEXT, project_path TEXT);
CREATE TABLE jev_calls (id INTEGER PRIMARY KEY, cost_usd REAL);
ALTER TABLE telemetry_runs ADD COLUMN input_tokens INT;
ALTER TABLE telemetry_runs ADD COLUMN output_tokens INT;
ALTER TABLE telemetry_runs ADD COLUMN tool_calls INT;
ALTER TABLE telemetry_runs ADD COLUMN cost_usd REAL;
ALTER TABLE telemetry_runs ADD COLUMN runtime TEXT;
"""
PRUNE = """
DELETE FROM evidence_route_decisions WHERE created_at < datetime('now', '-180 days');
DELETE FROM telemetry_runs WHERE recorded_at < datetime('now', '-180 days');
"""


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def insert_rows(path, table, *rows):
    """Connect, write and close, as the hooks do."""
    with closing(sqlite3.connect(path, timeout=5)) as connection, connection:
        for row in rows:
            placeholders = ", ".join("?" * len(row))
            connection.execute(
                f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})", [*row.values()]
            )


def format_utc(ts):
    return f"{datetime.fromtimestamp(ts, UTC):%Y-%m-%d %H:%M:%S}"


def build_decision_row(event, **columns):
    return {
        "session_id": event["session"] or None,
        "route_key": f"{event['agent']}:{event['skill']}",
        "agent": event["agent"],
        "skill": event["skill"] or None,
        "request_snippet": event["request_snippet"],
        "failure": 0,
        "created_at": format_utc(event["ts"]),
    } | columns


def build_run_row(event, **columns):
    return {
        "topic": "routing",
        "key": f"{event['agent']}:{event['skill']}",
        "session_id": event["session"] or None,
        "tool_errors": 0,
        "recorded_at": format_utc(event["ts"]),
    } | columns


def build_weight_row(key, **columns):
    defaults = {"topic": "routing", "category": "effectiveness", "source": "hook"}
    return defaults | {"key": key, "confidence": 0.5, "observation_count": 1} | columns


def build_governance_row(ts, serial=0, **columns):
    return {
        "id": f"gov-{ts * 1000:.0f}-{serial:06x}",
        "event_type": "policy_violation",
        "created_at": datetime.fromtimestamp(ts - 7 * 3600, UTC).isoformat()[:19],
    } | columns
