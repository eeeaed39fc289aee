"""The results of single routes in time order, for the alert `route-failing`."""

import msgspec
from msgspec import Struct

from traces_core.ledger.filters import IS_VISIBLE
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.result import PROVIDER_CAUSES

IS_OWN = f"kind != 'skill' AND NOT is_imported AND {IS_VISIBLE}"
IS_RATED = "result IN ('failed', 'approved', 'clean')"
IS_PROVIDER_FAILURE = f"(result = 'failed' AND result_basis IN {PROVIDER_CAUSES})"
COUNTS_FOR_ROUTE = f"{IS_RATED} AND NOT {IS_PROVIDER_FAILURE} AND {IS_OWN} AND ts < :max_ts"


class RouteResults(Struct, frozen=True):
    """Dispatches of one route, oldest first."""

    row_ids: list[int]
    flags: str  # for each of them, "1" if it is bad and "0" if not


def list_failing_routes(
    snapshot: Snapshot, failure_count: int, includes_past: bool
) -> list[tuple[str, str]]:
    """Return the agent and the skill of each route whose last `failure_count` results failed.

    If it `includes_past`, any route with that many failures is returned.
    """
    last_results = (
        "SELECT result FROM dispatches WHERE agent = routes.agent AND skill = routes.skill "
        f"AND {COUNTS_FOR_ROUTE} ORDER BY ts DESC LIMIT :failure_count"
    )
    is_failing = f"(SELECT SUM(result = 'failed') FROM ({last_results})) = :failure_count"
    return snapshot.execute_sql(
        "SELECT agent, skill FROM (SELECT agent, skill FROM dispatch_counts "
        f"WHERE grouping = 'route' AND ts = 0 AND result = 'failed' AND {IS_OWN} "
        "GROUP BY agent, skill HAVING SUM(dispatch_count) >= :failure_count) routes "
        f"WHERE {'1' if includes_past else is_failing}",
        failure_count=failure_count,
        max_ts=snapshot.max_valid_ts,
    ).fetchall()


def load_route_results(snapshot: Snapshot, agent: str, skill: str) -> RouteResults:
    """Return the rated dispatches of a route. The bad ones are those that failed."""
    return load_results(
        snapshot,
        "SELECT row_id, result = 'failed' AS is_bad FROM dispatches "
        f"WHERE agent = :agent AND skill = :skill AND {COUNTS_FOR_ROUTE} ORDER BY ts, log_time",
        agent,
        skill,
    )


def load_results(snapshot: Snapshot, rows_sql: str, agent: str, skill: str) -> RouteResults:
    """`rows_sql` selects `row_id` and `is_bad` in order, by `:agent`, `:skill` and `:max_ts`."""
    row_ids, flags = snapshot.execute_sql(
        f"SELECT json_group_array(row_id), group_concat(is_bad, '') FROM ({rows_sql})",
        agent=agent,
        skill=skill,
        max_ts=snapshot.max_valid_ts,
    ).fetchone()
    return RouteResults(msgspec.json.decode(row_ids), flags or "")
