"""Adds up the API requests that match a dispatch filter."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from traces_core.config.schema import SESSION_SOURCES
from traces_core.ledger import usage_rows
from traces_core.ledger.filters import IS_VISIBLE, DispatchFilter, WhereClause
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.session_data import REPORTED_COST
from traces_core.model.usage import (
    SLOT_SECONDS,
    SUM_FIELDS,
    UsageRow,
    UsageTotal,
    compute_slot,
    sum_requests,
)

# The fields of a filter that apply to a request itself. Any other selects dispatches.
REQUEST_FIELDS = ("agent", "skill", "project", "host", "sessions", "is_local")
SUMS_SQL = ", ".join(
    f"TOTAL({name})" if name.endswith("_usd") else f"CAST(TOTAL({name}) AS INT)"
    for name in SUM_FIELDS
)


def sum_usage(
    snapshot: Snapshot, dispatch_filter: DispatchFilter, *fields: str
) -> list[UsageTotal]:
    """Return a total for each combination of `fields`, which are those of `UsageKey`."""
    since, until = dispatch_filter.since, dispatch_filter.until
    whole_slots = replace(
        dispatch_filter,
        since=None if since is None else -compute_slot(-since),
        until=None if until is None else compute_slot(until),
    )
    where = _build_where(snapshot, whole_slots)
    groups = "".join(f"{field}, " for field in fields)
    sql = f"SELECT {groups}{SUMS_SQL} FROM usage WHERE {where.sql}"
    sql += f" GROUP BY {', '.join(fields)}" if fields else ""
    inputs = (sql, *(value for name, value in where.parameters.items() if f":{name}" in sql))
    rows = snapshot.get_cached(
        ("usage", fields),
        lambda: snapshot.connection.execute(sql, where.parameters).fetchall(),
        inputs,
    )
    totals = {
        row[: len(fields)]: UsageTotal(row[: len(fields)], *row[len(fields) :]) for row in rows
    }
    for slot in {compute_slot(ts) for ts in (since, until) if ts and ts % SLOT_SECONDS}:
        period = {
            "since": max(slot, since or 0),
            "until": min(slot + SLOT_SECONDS, until or math.inf),
        }
        for row in iter_usage_rows(snapshot, replace(dispatch_filter, **period)):
            group = tuple(getattr(row.key, field) for field in fields)
            totals.setdefault(group, UsageTotal(group)).add_total(
                sum_requests(row.key, row.requests)
            )
    return list(totals.values())


def sum_usage_by_period(
    snapshot: Snapshot, dispatch_filter: DispatchFilter, name_of_slot: Callable[[float], str]
) -> list[UsageTotal]:
    """Return a total for each name that `name_of_slot` gives to a time, in order of names."""
    totals = sum_usage(snapshot, dispatch_filter, "slot")
    groups = merge_totals(totals, lambda total: name_of_slot(float(total.group[0])))
    return sorted(groups, key=lambda total: total.group)


def merge_totals(
    totals: Iterable[UsageTotal], get_name: Callable[[UsageTotal], str]
) -> list[UsageTotal]:
    """Return one total for each name that `get_name` gives to any of `totals`."""
    totals_by_name = defaultdict(list)
    for total in totals:
        totals_by_name[get_name(total)].append(total)
    return [UsageTotal.create_sum(name, parts) for name, parts in totals_by_name.items()]


def iter_usage_rows(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> Iterator[UsageRow]:
    """Yield the matching rows in the order of slots, each with only its requests in the period."""
    since, until = dispatch_filter.since or 0, dispatch_filter.until or math.inf
    where = _build_where(snapshot, replace(dispatch_filter, since=compute_slot(since)))
    sql = f"SELECT {usage_rows.ROW_SELECT_LIST} FROM usage WHERE {where.sql} ORDER BY slot"
    for row in map(usage_rows.decode_row, snapshot.connection.execute(sql, where.parameters)):
        if not since <= row.key.slot <= until - SLOT_SECONDS:
            row.requests = [request for request in row.requests if since <= request.ts < until]
        if row.requests:
            yield row


def list_usage_projects(snapshot: Snapshot) -> list[str]:
    sql = f"SELECT DISTINCT project FROM usage WHERE project != '' AND {IS_VISIBLE}"
    return snapshot.get_cached("usage projects", lambda: [p for (p,) in snapshot.execute_sql(sql)])


def list_reported_totals(snapshot: Snapshot) -> list[tuple[str, float, float, float]]:
    """Return the session, time, reported cost and counted cost of each total of an agent CLI."""
    sql = (
        "SELECT session, ts, value, CAST(label AS REAL) FROM session_metrics "
        f"WHERE name = '{REPORTED_COST}' AND value > 0 AND {IS_VISIBLE}"
    )
    return snapshot.get_cached("reported totals", lambda: snapshot.execute_sql(sql).fetchall())


def count_reporting_requests(snapshot: Snapshot) -> dict[str, int]:
    """Return the number of requests in each session that has a reported total."""
    sql = (
        "SELECT session, SUM(request_count) FROM usage WHERE session IN "
        f"(SELECT session FROM session_metrics WHERE name = '{REPORTED_COST}') "
        f"AND {IS_VISIBLE} GROUP BY session"
    )
    return snapshot.get_cached("reporting requests", lambda: dict(snapshot.execute_sql(sql)))


def list_agent_spend(snapshot: Snapshot, since: float) -> list[tuple[str, int, float, float]]:
    """Return the session, slot, last time and cost of this machine's agents, in that order."""
    return snapshot.execute_sql(
        "SELECT session, slot, MAX(last_ts), TOTAL(cost_usd - main_thread_usd) FROM usage "
        "INDEXED BY usage_by_slot WHERE slot BETWEEN :since AND :max_ts AND dispatch_id != '' "
        f"AND source IN {SESSION_SOURCES} AND {IS_VISIBLE} GROUP BY 1, 2 ORDER BY 1, 2",
        since=since,
        max_ts=snapshot.max_valid_ts,
    ).fetchall()


def _build_where(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> WhereClause:
    """Return the conditions for the rows whose slot starts in the period of `dispatch_filter`."""
    own_fields = {name: getattr(dispatch_filter, name) for name in REQUEST_FIELDS}
    where = snapshot.build_where(DispatchFilter(kind="any", **own_fields))
    for operator, ts in ((">=", dispatch_filter.since), ("<", dispatch_filter.until)):
        if ts:
            where.add_condition(f"slot {operator} {where.bind_value(ts)}")
    if dispatch_filter.model:
        where.add_condition(f"instr(lower(model), {where.bind_value(dispatch_filter.model)})")
    other_fields = replace(dispatch_filter, since=None, until=None, model=None)
    if other_fields.kind == "any":
        other_fields = replace(other_fields, kind=None)
    if other_fields.source in (*SESSION_SOURCES, "import"):
        where.add_condition(f"source = {where.bind_value(other_fields.source)}")
        other_fields = replace(other_fields, source=None)
    if other_fields != DispatchFilter(**own_fields):
        ids = msgspec.json.encode(list(snapshot.iter_ids(other_fields))).decode()
        where.add_condition(
            f"dispatch_id IN (SELECT value FROM json_each({where.bind_value(ids)}))"
        )
    return where
