"""The tables of `learning.db` that have a row for each dispatch."""

from traces_core.sources.toolkit.database import ReadOnlyConnection

NOVEMBER_SCHEMA = 11  # the schema version of the toolkit's release of November 2026


def build_decisions_sql(connection: ReadOnlyConnection) -> str:
    return connection.build_table_sql(
        "evidence_route_decisions",
        *("id", "session_id", "route_key", "agent", "skill", "request_snippet", "failure"),
        *("model", "complexity", "outcome", "outcome_basis", "created_at", "updated_at|created_at"),
    )


def build_runs_sql(connection: ReadOnlyConnection) -> str:
    return connection.build_table_sql(
        "telemetry_runs",
        *("id", "session_id", "topic", "key", "git_sha", "token_count|tokens", "wall_clock_ms"),
        *("tool_errors", "recorded_at|created_at", "cost_usd", "input_tokens", "output_tokens"),
        "cache_read_tokens|cache_read_input_tokens",
        "cache_write_tokens|cache_creation_tokens|cache_creation_input_tokens",
        "tool_calls|tool_call_count|tool_use_count",
    )
