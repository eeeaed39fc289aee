"""Counts dispatches, from the rollup where it has the needed columns and otherwise row by row."""

import sqlite3
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from operator import add

from msgspec import Struct

from traces_core.config.schema import SESSION_SOURCES
from traces_core.ledger.expiry import CURRENT_RESULT, build_active_rows_sql
from traces_core.ledger.filters import EFFECTIVE_MODEL, ROUTE, WhereClause
from traces_core.ledger.rollup import GROUPINGS, Grouping
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.statistics import GroupCount

# The agent CLI that recorded a dispatch, or else its primary source.
SESSION_SOURCE_CASES = " ".join(f"WHEN instr(sources, '{s}') THEN '{s}'" for s in SESSION_SOURCES)
SOURCE = f"CASE {SESSION_SOURCE_CASES} ELSE substr(sources, 1, instr(sources || ' ', ' ') - 1) END"
# The fields to group by that are not columns: each with its SQL, and the columns that it reads.
COMPUTED_FIELDS = {
    "route": (ROUTE, ("agent", "skill")),
    "effective_model": (EFFECTIVE_MODEL, ("model", "model_used")),
    "version": (
        "IIF(agent_version = '', '', agent || '@' || agent_version)",
        ("agent", "agent_version"),
    ),
    "result": (CURRENT_RESULT, ()),
    "host": ("IIF(host = '', :host, host)", ("host",)),
    "source": (SOURCE, ("sources",)),
    "stack": ("IFNULL(stack, '')", ("stack",)),
}
STACK_JOIN = (
    "LEFT JOIN (SELECT row_id, name AS stack FROM dispatch_tags WHERE role = 'stack') "
    "USING (row_id)"
)
MAX_TS = sys.float_info.max  # SQL has no literal for infinity
# The rollup's sums, as they are for a single dispatch.
ROW_SUMS = "1 AS dispatch_count, cost_usd, cost_usd NOT NULL AS priced_count"
NEGATIVE_ROW_SUMS = (
    "-1 AS dispatch_count, -cost_usd AS cost_usd, -(cost_usd NOT NULL) AS priced_count"
)
# Before 3.35, SQLite lacks this hint and evaluates a common table expression once for each use.
MATERIALIZED = "MATERIALIZED" if sqlite3.sqlite_version_info >= (3, 35) else ""


class WeightedRows(Struct, frozen=True):
    """Queries whose rows, each weighted by its `dispatch_count`, add up to all dispatches."""

    parts: list[str]
    with_clause: str = ""

    def build_totals_sql(self, where: WhereClause, keys: list[str], sums: list[str]) -> str:
        """Return a query for the expressions `keys`, and the total of each column in `sums`.

        Each part is totalled first, because SQLite would copy every column through a union.
        """
        aliases = [f"key_{index}" for index in range(len(keys))]
        group_by = f"GROUP BY {', '.join(aliases)}" if keys else ""
        totals = [f"TOTAL({column}) AS {column}" for column in sums]
        select_list = ", ".join([*map("{} AS {}".format, keys, aliases), *totals])
        part_totals = " UNION ALL ".join(
            f"SELECT {select_list} FROM ({part}) WHERE {where.sql} {group_by}"
            for part in self.parts
        )
        select = f"SELECT {', '.join(aliases + totals)}"
        return f"{self.with_clause} {select} FROM ({part_totals}) {group_by}"


def may_have_matches(connection: sqlite3.Connection, where: WhereClause) -> bool:
    """Return False if the rollup proves that nothing matches, which spares a full scan."""
    for grouping in (grouping for grouping in GROUPINGS if not grouping.is_daily):
        conditions = [
            each for each in where.conditions if set(each.columns) <= set(grouping.columns)
        ]
        if any(condition.columns for condition in conditions) or grouping is GROUPINGS[0]:
            sql = " AND ".join(["1", *(condition.sql for condition in conditions)])
            rows = _build_rollup_sql(grouping)
            if not connection.execute(
                f"SELECT 1 FROM ({rows}) WHERE {sql}", where.parameters
            ).fetchone():
                return False
    return True


def may_have_value(connection: sqlite3.Connection, column: str) -> bool:
    """Return False if the rollup proves that `column` is empty in every dispatch."""
    grouping = _select_grouping({column}, needs_days=False)
    assert grouping is not None
    sql = f"SELECT 1 FROM ({_build_rollup_sql(grouping)}) WHERE {column} != ''"
    return connection.execute(sql).fetchone() is not None


def count_dispatches(connection: sqlite3.Connection, where: WhereClause) -> int:
    rows = _find_weighted_rows(connection, where, where.columns, (), where.depends_on_expiry)
    sql = rows.build_totals_sql(where, [], ["dispatch_count"])
    return int(connection.execute(sql, where.parameters).fetchone()[0])


def count_groups(
    connection: sqlite3.Connection, where: WhereClause, fields: Sequence[str]
) -> list[GroupCount]:
    """Count by `fields`, result and outcome."""
    expressions, columns = [], where.columns
    for field in (*fields, "result", "outcome", "outcome_basis"):
        expression, field_columns = _resolve_field(field)
        expressions.append(expression)
        columns.update(field_columns)
    rows = _find_weighted_rows(connection, where, columns, (), depends_on_expiry=True)
    sql = rows.build_totals_sql(where, expressions, ["dispatch_count", "cost_usd", "priced_count"])
    counts = []
    for row in connection.execute(sql, where.parameters):
        group, (result, outcome, basis, count, cost, priced) = row[:-6], row[-6:]
        if count > 0:
            cost = round(cost, 8) if priced else None
            counts.append(GroupCount(group, result, outcome, basis, int(count), cost, int(priced)))
    return counts


def count_trends(
    connection: sqlite3.Connection, where: WhereClause, field: str, edges: Sequence[float]
) -> dict[str, list[int]]:
    """Count by `field` in each of the intervals into which the sorted `edges` divide the time."""
    if field == "route" and where.columns <= {"agent", "skill", "ts"}:
        return _count_route_trends(connection, where, edges)
    name_sql, columns = _resolve_field(field)
    depends_on_expiry = where.depends_on_expiry or field == "result"
    rows = _find_weighted_rows(
        connection, where, where.columns.union(columns), edges, depends_on_expiry
    )
    # One key for the interval and the name sorts much faster than two, or than a sum per interval.
    cases = " ".join(f"WHEN ts < {edge!r} THEN '{index} '" for index, edge in enumerate(edges))
    key_sql = f"CASE {cases} ELSE '{len(edges)} ' END || {name_sql}"
    sql = rows.build_totals_sql(where, [key_sql], ["dispatch_count"])
    trends: dict[str, list[int]] = defaultdict(lambda: [0] * (len(edges) + 1))
    for key, dispatch_count in connection.execute(sql, where.parameters):
        index, _, name = key.partition(" ")
        trends[name][int(index)] = int(dispatch_count)
    return trends


def _count_route_trends(
    connection: sqlite3.Connection, where: WhereClause, edges: Sequence[float]
) -> dict[str, list[int]]:
    """Count ranges of `dispatches_by_route`, since daily totals by route would not be fewer."""
    since, until = where.filter.since or -MAX_TS, where.filter.until or MAX_TS
    conditions = [each.sql for each in where.conditions if "ts" not in each.columns]
    conditions += ["agent = routes.agent", "skill = routes.skill"]
    interval_counts = (
        f"(SELECT COUNT(*) FROM dispatches WHERE {' AND '.join(conditions)} "
        f"AND ts >= {max(start, since)!r} AND ts < {min(end, until)!r})"
        for start, end in pairwise([since, *edges, until])
    )
    trends: dict[str, list[int]] = {}
    for route, *counts in connection.execute(
        f"SELECT {ROUTE}, {', '.join(interval_counts)} FROM (SELECT DISTINCT agent, skill "
        "FROM dispatch_counts WHERE grouping = 'route' AND ts = 0) routes",
        where.parameters,
    ):
        if route in trends:  # a name with a colon can make two routes equal
            counts = list(map(add, counts, trends[route]))
        trends[route] = counts
    return trends


def _resolve_field(field: str) -> tuple[str, tuple[str, ...]]:
    """Return the SQL of `field`, and the columns that it reads."""
    return COMPUTED_FIELDS.get(field, (field, (field,)))


def _find_weighted_rows(
    connection: sqlite3.Connection,
    where: WhereClause,
    columns: Collection[str],
    edges: Sequence[float],
    depends_on_expiry: bool,
) -> WeightedRows:
    """Return the cheapest rows that have `columns`, and are exact at the times in `edges`."""
    boundaries = [ts for ts in (where.filter.since, where.filter.until, *edges) if ts is not None]
    grouping = _select_grouping(set(columns) - {"ts"}, needs_days=bool(boundaries))
    join = STACK_JOIN if "stack" in columns else ""
    if grouping is None:
        limit = "" if may_have_matches(connection, where) else " WHERE 0"
        select = "SELECT *, 1 AS dispatch_count, cost_usd NOT NULL AS priced_count"
        return WeightedRows([f"{select} FROM dispatches {join}{limit}"])
    select = f"SELECT {', '.join(grouping.columns)}, ts"
    # A day that contains a boundary is read from the dispatches instead of the rollup.
    split_days = sorted(
        {int(ts // DAY_SECONDS) * DAY_SECONDS for ts in boundaries if ts % DAY_SECONDS}
    )
    is_whole_day = f"NOT IN ({', '.join(map(str, split_days))})"
    parts = [f"{_build_rollup_sql(grouping)} AND ts {is_whole_day}"]
    for day in split_days:
        period = f"ts >= {day} AND ts < {day + DAY_SECONDS}"
        parts.append(f"{select}, last_active_at, {ROW_SUMS} FROM dispatches {join} WHERE {period}")
    if not depends_on_expiry:
        return WeightedRows(parts)
    # The rollup counts every dispatch as expired. Subtract the recently active ones, and add them
    # again with their real `last_active_at`.
    parts.append(f"{select}, 0 AS last_active_at, {NEGATIVE_ROW_SUMS} FROM active")
    parts.append(f"{select}, last_active_at, {ROW_SUMS} FROM active")
    # Without NOT INDEXED, SQLite 3.34 scans an index for a condition of the outer query.
    active_rows = (
        f"{select}, last_active_at, cost_usd FROM dispatches NOT INDEXED {join} "
        f"WHERE {build_active_rows_sql('MIN(:pending, :running, :delivery)')} "
        f"AND CAST(ts / {DAY_SECONDS} AS INT) * {DAY_SECONDS} {is_whole_day}"
    )
    return WeightedRows(parts, f"WITH active AS {MATERIALIZED} ({active_rows})")


def _select_grouping(columns: set[str], needs_days: bool) -> Grouping | None:
    for grouping in GROUPINGS:
        if (grouping.is_daily or not needs_days) and columns <= set(grouping.columns):
            return grouping
    return None


def _build_rollup_sql(grouping: Grouping) -> str:
    period = "" if grouping.is_daily else " AND ts = 0"  # so that the key's next column is used
    return (
        f"SELECT {', '.join(grouping.columns)}, ts, 0 AS last_active_at, dispatch_count, cost_usd, "
        f"priced_count FROM dispatch_counts WHERE grouping = '{grouping.name}'{period}"
    )
