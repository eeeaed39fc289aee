"""Queries for the rows of `learning.db` that relate to a dispatch.

These rows change independently of the dispatch, so they are read on demand.
"""

from datetime import tzinfo

import msgspec

from traces_core.formats.timestamps import format_stored_time, parse_stored_time
from traces_core.model.dispatch import GovernanceEvent, RouteWeight
from traces_core.sources.toolkit.database import ReadOnlyConnection, Row
from traces_core.sources.toolkit.tables import build_runs_sql

GOVERNANCE_WINDOW_SECONDS = 300  # before and after a dispatch
MAX_GOVERNANCE_EVENTS = 5
NOT_TEST_CONDITION = "COALESCE(source, '') NOT LIKE 'test%'"
INVALID_AGENT_PREFIX = "fallback-reason:invalid-agent:"

EvidenceLookup = tuple[float, str, str]  # a dispatch's timestamp, session and route key


def build_weights_sql(connection: ReadOnlyConnection) -> str:
    return connection.build_table_sql(
        "learnings",
        *("topic", "category", "key", "value", "source", "session_id", "confidence", "last_seen"),
        *("observation_count", "success_count", "failure_count"),
    )


def build_governance_sql(connection: ReadOnlyConnection) -> str:
    return connection.build_table_sql(
        "governance_events",
        *("id", "session_id", "event_type", "severity", "tool_name", "blocked", "resolved_at"),
        *("resolution", "payload|detail", "created_at"),
    )


def read_related_evidence(
    connection: ReadOnlyConnection, lookups: tuple[EvidenceLookup, ...]
) -> list[tuple[RouteWeight | None, list[GovernanceEvent]]]:
    """Return the route weight and the governance events for each of `lookups`."""
    route_keys = {route_key for _, _, route_key in lookups}
    weights = {route_key: _read_weight(connection, route_key) for route_key in route_keys}
    table_sql = build_governance_sql(connection)
    return [
        (weights[route_key], _read_nearest_events(connection, table_sql, ts, session))
        for ts, session, route_key in lookups
    ]


def _read_weight(connection: ReadOnlyConnection, route_key: str) -> RouteWeight | None:
    rows = connection.fetch_rows(
        "SELECT confidence, observation_count AS n, success_count AS success, "
        f"failure_count AS failure FROM {build_weights_sql(connection)} "
        "WHERE topic = 'routing' AND key = ? AND category = 'effectiveness' "
        f"AND {NOT_TEST_CONDITION}",
        [route_key],
    )
    return msgspec.convert(rows[0], RouteWeight, strict=False) if rows else None


def _read_nearest_events(
    connection: ReadOnlyConnection, table_sql: str, ts: float, session: str
) -> list[GovernanceEvent]:
    """Return the governance events nearest to `ts` that belong to `session` or to no session.

    Each indexed column that encodes the time is searched backward and forward from `ts`.
    """
    times = (ts - GOVERNANCE_WINDOW_SECONDS, ts, ts + GOVERNANCE_WINDOW_SECONDS)
    utc_times = [format_stored_time(time) for time in times]
    searches = (
        ("id", "1", [f"gov-{time * 1000:013.0f}" for time in times]),
        ("created_at", "created_at NOT LIKE '%T%'", utc_times),
        ("created_at", "created_at LIKE '%+00:00'", [each.replace(" ", "T") for each in utc_times]),
    )
    rows_by_id: dict[object, Row] = {}
    for column, condition, (start, middle, end) in searches:
        for order, lower_bound, upper_bound in (("DESC", start, middle), ("ASC", middle, end)):
            rows = connection.fetch_rows(
                f"SELECT * FROM {table_sql} WHERE {column} BETWEEN ? AND ? AND {condition} "
                "AND (session_id IS NULL OR session_id = ?) "
                f"ORDER BY {column} {order} LIMIT {MAX_GOVERNANCE_EVENTS}",
                [lower_bound, upper_bound, session],
            )
            rows_by_id |= {row["id"]: row for row in rows}
    events = [parse_governance_event(row) for row in rows_by_id.values()]
    events.sort(key=lambda event: abs((event.ts or 0) - ts))
    return sorted(events[:MAX_GOVERNANCE_EVENTS], key=lambda event: event.ts or 0)


def parse_governance_event(row: Row, zone: tzinfo | None = None) -> GovernanceEvent:
    """Convert `row` to an event, with the time from its id if the id contains one.

    The fallback is `created_at`, whose time zone is not recorded and is assumed to be `zone`.
    """
    milliseconds = str(row["id"]).removeprefix("gov-")[:13]
    ts: float | None
    if len(milliseconds) == 13 and milliseconds.isdecimal():
        ts = int(milliseconds) / 1000
    else:
        ts = parse_stored_time(row["created_at"], zone)
    fields = row | {"ts": ts, "session": row["session_id"], "resolved": bool(row["resolved_at"])}
    return msgspec.convert(fields, GovernanceEvent, strict=False)


def read_substitutions(connection: ReadOnlyConnection, agent: str) -> list[Row]:
    """Return how often, and when last, the router selected the nonexistent `agent`."""
    return connection.fetch_rows(
        f"SELECT observation_count AS times, last_seen FROM {build_weights_sql(connection)} "
        f"WHERE topic = 'routing' AND key = ? AND {NOT_TEST_CONDITION}",
        [INVALID_AGENT_PREFIX + agent],
    )


def read_first_run(connection: ReadOnlyConnection, sha_prefix: str) -> list[Row]:
    """Return the time of the first run at each commit that starts with `sha_prefix`."""
    return connection.fetch_rows(
        f"SELECT git_sha, MIN(recorded_at) AS at FROM {build_runs_sql(connection)} "
        "WHERE git_sha LIKE ? GROUP BY git_sha",
        [f"{sha_prefix}%"],
    )
