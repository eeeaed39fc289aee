"""Reports on routes: usage counts, weights, and the comparison of two cohorts."""

import re
from collections import Counter
from typing import Annotated, Literal

from msgspec import field

from traces_core.query.base import describe_flag
from traces_core.query.context import Context
from traces_core.sources.toolkit.database import ReadOnlyConnection, Row
from traces_core.sources.toolkit.tables import build_runs_sql
from traces_core.toolkit.reports.base import (
    DbReport,
    DbReportAnswer,
    build_table,
    escape_like_pattern,
    filter_route_rows,
    format_local_time,
    parse_value_fields,
    read_weight_rows,
)

MIN_COHORT_RUNS = 5
SHA_PREFIX = re.compile(r"(?!20\d\d$)[0-9a-fA-F]{4,}")  # hex digits, but not a year

GroupBy = Literal["agent", "skill", "force-route", "errors", "override", "week", "day"]
Topic = Annotated[str, describe_flag("the topic of the telemetry runs to count", "NAME")]
CohortRef = Annotated[
    str, describe_flag("a prefix of a git sha, or of a UTC date such as 2026-08", "REF")
]


class RouteStats(DbReport, kw_only=True):
    """Count the dispatches or tool errors in the database.

    Example: traces-client db route-stats --by errors
    """

    by: Annotated[GroupBy, describe_flag("the field to group by")]
    topic: Topic = "routing"

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        if self.by in ("week", "day"):
            return self._count_by_period(connection)
        if self.by == "errors":
            rows = _read_error_counts(connection, self.topic)
            table = build_table(rows, "name", "errors", "dispatches")
            return DbReportAnswer(data=rows, tables=[table])
        return self._count_by_group(connection)

    def _count_by_period(self, connection: ReadOnlyConnection) -> DbReportAnswer:
        rows = connection.fetch_rows(
            "SELECT strftime(?, recorded_at) AS period, COUNT(*) AS runs, "
            "CAST(TOTAL(tool_errors) AS INT) AS errors, "
            "ROUND(100.0 * TOTAL(tool_errors) / COUNT(*), 1) AS error_pct "
            f"FROM {build_runs_sql(connection)} WHERE topic = ? GROUP BY 1 ORDER BY 1",
            ["%Y-W%W" if self.by == "week" else "%Y-%m-%d", self.topic],
        )
        notes = []
        if rows:
            notes.append("Periods are in UTC, and weeks are not ISO weeks, as in the toolkit.")
        table = build_table(rows, "period", "runs", "errors", "error_pct")
        return DbReportAnswer(data=rows, tables=[table], notes=notes)

    def _count_by_group(self, connection: ReadOnlyConnection) -> DbReportAnswer:
        counts: Counter[str] = Counter()
        for row in filter_route_rows(read_weight_rows(connection)):
            counts[self._get_group_name(row)] += row["observation_count"] or 0
        rows = [{"name": name, "dispatches": count} for name, count in counts.most_common()]
        notes = []
        if self.by in ("force-route", "override"):
            notes.append("The hooks never record this; only manually added rows have it.")
        table = build_table(rows, "name", "dispatches")
        return DbReportAnswer(data=rows, tables=[table], notes=notes)

    def _get_group_name(self, row: Row) -> str:
        route_key = str(row["key"])
        fields = parse_value_fields(row["value"])
        if self.by == "agent":
            return route_key.partition(":")[0]
        if self.by == "skill":
            return route_key.rpartition(":")[2]
        if self.by == "force-route":
            is_forced = fields.get("force_used") == "1" or "force-route" in route_key
            return "forced" if is_forced else "scored"
        return "overridden" if fields.get("llm_override") == "1" else "kept"


def _read_error_counts(connection: ReadOnlyConnection, topic: str) -> list[Row]:
    """Return the error count and the dispatch count of each route that has a tool error."""
    if "key" in connection.get_columns("telemetry_runs"):
        return connection.fetch_rows(
            "SELECT key AS name, SUM(tool_errors != 0) AS errors, COUNT(*) AS dispatches "
            f"FROM {build_runs_sql(connection)} WHERE topic = ? "
            "GROUP BY key HAVING errors ORDER BY errors DESC, key",
            [topic],
        )
    # Schemas without telemetry store only one dispatch per route, so errors cannot be counted.
    return [
        {"name": row["key"], "errors": None, "dispatches": row["observation_count"]}
        for row in filter_route_rows(read_weight_rows(connection))
        if re.search(r"\btool_errors(=|: )1\b", row["value"] or "")
    ]


class RouteWeights(DbReport):
    """Show each route's confidence and counts.

    Example: traces-client db route-weights --json
    """

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        data = {
            row["key"]: {
                "confidence": round(row["confidence"], 4),
                "n": row["observation_count"],
                "success": row["success_count"] or 0,
                "failure": row["failure_count"] or 0,
                "last_seen": row["last_seen"],
            }
            for row in sorted(
                filter_route_rows(read_weight_rows(connection)), key=lambda row: row["key"]
            )
        }
        rows = (
            weight | {"route": key, "last_seen": format_local_time(context, weight["last_seen"])}
            for key, weight in data.items()
        )
        table = build_table(rows, "route", "confidence", "n", "success", "failure", "last_seen")
        return DbReportAnswer(data=data, tables=[table])


class StackUsage(DbReport):
    """Show how often each extra skill was stacked.

    Example: traces-client db stack-usage
    """

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        usage_by_skill: dict[str, Row] = {}
        # A skill can have two rows: one from the toolkit and one from the recorder.
        for row in read_weight_rows(connection):
            prefix, _, skill = row["key"].partition(":")
            if prefix != "stack-usage" or skill == "_backfilled":
                continue
            usage = usage_by_skill.setdefault(
                skill, {"skill": skill, "times_stacked": 0, "last_seen": None}
            )
            usage["times_stacked"] += row["observation_count"] or 0
            timestamps = filter(None, [usage["last_seen"], row["last_seen"]])
            usage["last_seen"] = max(timestamps, default=None)
        data = sorted(usage_by_skill.values(), key=lambda row: -row["times_stacked"])
        rows = (row | {"last_seen": format_local_time(context, row["last_seen"])} for row in data)
        table = build_table(rows, "skill", "times_stacked", "last_seen")
        return DbReportAnswer(data=data, tables=[table])


class RouteDelta(DbReport, kw_only=True):
    """Compare the error rate or tokens of two cohorts of runs. `compare` also tests significance.

    Example: traces-client db route-delta --from 2026-07 --to 2026-08
    """

    from_: CohortRef = field(name="from")
    to: CohortRef
    key: Annotated[str | None, describe_flag("only this route", "AGENT:SKILL")] = None
    metric: Annotated[Literal["error", "tokens"], describe_flag("the metric to compare")] = "error"
    topic: Topic = "routing"

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        old = self._summarize_cohort(connection, self.from_)
        new = self._summarize_cohort(connection, self.to)
        if self.metric == "error":
            metric_key, delta_key = "error_pct", "delta_pts"
        else:
            metric_key, delta_key = "avg_tokens", "delta_tokens"
        delta = None
        if old[metric_key] is not None and new[metric_key] is not None:
            delta = round(new[metric_key] - old[metric_key], 1)
        notes = []
        if min(old["runs"], new["runs"]) < MIN_COHORT_RUNS:
            notes.append(
                f"Insufficient data: a cohort has fewer than {MIN_COHORT_RUNS} runs. A REF is a "
                "prefix: 2026-08."
            )
        rows = [{"cohort": self.from_} | old, {"cohort": self.to} | new]
        return DbReportAnswer(
            data={"metric": self.metric, "from": old, "to": new, delta_key: delta},
            facts={f"Change in {metric_key}": "not known" if delta is None else f"{delta:+}"},
            tables=[build_table(rows, "cohort", *old.keys())],
            notes=notes,
        )

    def _summarize_cohort(self, connection: ReadOnlyConnection, prefix: str) -> Row:
        """Return the metric over the runs whose git SHA or date starts with `prefix`."""
        column = "git_sha" if SHA_PREFIX.fullmatch(prefix) else "recorded_at"
        (row,) = connection.fetch_rows(
            "SELECT COUNT(*) AS runs, CAST(TOTAL(tool_errors) AS INT) AS errors, "
            "COUNT(token_count) AS n, AVG(token_count) AS mean "
            f"FROM {build_runs_sql(connection)} "
            f"WHERE topic = ?3 AND (?1 IS NULL OR key = ?1) AND {column} LIKE ?2 ESCAPE '!'",
            [self.key, f"{escape_like_pattern(prefix)}%", self.topic],
        )
        if self.metric == "error":
            error_percent = round(100 * row["errors"] / row["runs"], 1) if row["runs"] else None
            return {"runs": row["runs"], "errors": row["errors"], "error_pct": error_percent}
        average_tokens = None if row["mean"] is None else round(row["mean"], 1)
        return {"runs": row["runs"], "n": row["n"], "avg_tokens": average_tokens}
