"""What commands and alert rules read about the sessions of agent CLIs."""

from collections import deque
from collections.abc import Iterator

from traces_core.ledger.filters import IS_VISIBLE, DispatchFilter
from traces_core.ledger.route_queries import IS_OWN, IS_PROVIDER_FAILURE, IS_RATED
from traces_core.ledger.snapshot import Snapshot
from traces_core.ledger.usage_queries import list_agent_spend
from traces_core.model.dispatch import Dispatch
from traces_core.model.dispatch_record import DispatchRecord

HOUR = 3600
IS_IN_PERIOD = "ts BETWEEN :since AND :max_ts"


def list_peaks(
    snapshot: Snapshot, name: str, threshold: float, since: float
) -> list[tuple[str, float, float]]:
    """Return the session, time and value of each metric `name` above `threshold`, in that order."""
    if name == "dollars":
        return [peak for peak in _iter_hourly_spend(snapshot, since) if peak[2] > threshold]
    return snapshot.execute_sql(
        f"SELECT session, ts, value FROM session_metrics WHERE name = :name AND {IS_IN_PERIOD} "
        f"AND value > :threshold AND {IS_VISIBLE} ORDER BY session, ts",
        name=name,
        threshold=threshold,
        since=since,
        max_ts=snapshot.max_valid_ts,
    ).fetchall()


def _iter_hourly_spend(snapshot: Snapshot, since: float) -> Iterator[tuple[str, float, float]]:
    """Yield each session's spend on agents in the hour of slots that ends with each active slot."""
    window: deque[tuple[str, int, float]] = deque()
    for session, slot, last_ts, cost_usd in list_agent_spend(snapshot, since - HOUR):
        window.append((session, slot, cost_usd))
        while window[0][0] != session or window[0][1] <= slot - HOUR:
            window.popleft()
        if last_ts >= since:
            yield session, last_ts, sum(cost for _, _, cost in window)


def list_format_levels(snapshot: Snapshot, source: str, limit: int) -> list[tuple[float, int, str]]:
    """Return the time, level and label of the latest `format` metrics of `source`, oldest first.

    The list is empty if every record has been understood.
    """
    sql = "SELECT 1 FROM session_metrics WHERE name = 'format' AND value > 0 AND source = ?"
    if not snapshot.connection.execute(sql, [source]).fetchone():
        return []
    return snapshot.execute_sql(
        "SELECT ts, CAST(value AS INT), label FROM session_metrics WHERE name = 'format' "
        f"AND source = :source AND ts < :max_ts AND {IS_VISIBLE} "
        "ORDER BY ts DESC, value DESC LIMIT :limit",
        source=source,
        max_ts=snapshot.max_valid_ts,
        limit=limit,
    ).fetchall()[::-1]


def list_versions(snapshot: Snapshot, source: str) -> list[str]:
    """Return the producer's newest version in each session of `source` that has a call."""
    rows = snapshot.execute_sql(
        "SELECT DISTINCT label FROM session_metrics WHERE name = 'version' AND label != '' "
        f"AND source = :source AND {IS_VISIBLE}",
        source=source,
    )
    return [version for (version,) in rows]


def list_provider_results(snapshot: Snapshot, since: float) -> list[tuple[float, int, str]]:
    """Return each rated dispatch's time, whether the provider failed it, and its basis.

    The list is empty if the provider has never failed a dispatch.
    """
    if not _has_counted_dispatch(snapshot, IS_PROVIDER_FAILURE):
        return []
    return snapshot.execute_sql(
        f"SELECT ts, {IS_PROVIDER_FAILURE}, result_basis FROM dispatches "
        f"WHERE {IS_RATED} AND {IS_OWN} AND {IS_IN_PERIOD} ORDER BY ts",
        since=since,
        max_ts=snapshot.max_valid_ts,
    ).fetchall()


def list_mismatched_agents(snapshot: Snapshot, since: float) -> list[str]:
    """Return the agents that ran on an unexpected model after `since`."""
    if not _has_counted_dispatch(snapshot, "unexpected_model != ''"):
        return []
    sql = f"SELECT agent FROM dispatches WHERE ts >= :since AND unexpected_model != '' AND {IS_OWN}"
    return list(dict.fromkeys(agent for (agent,) in snapshot.execute_sql(sql, since=since)))


def list_model_results(snapshot: Snapshot, agent: str, since: float) -> list[tuple[float, int]]:
    """Return the time of each dispatch of `agent`, and whether it ran on an unexpected model."""
    return snapshot.execute_sql(
        "SELECT ts, unexpected_model != '' FROM dispatches "
        f"WHERE agent = :agent AND {IS_IN_PERIOD} AND {IS_OWN} ORDER BY ts",
        agent=agent,
        since=since,
        max_ts=snapshot.max_valid_ts,
    ).fetchall()


def list_running_dispatches(snapshot: Snapshot) -> list[DispatchRecord]:
    dispatch_filter = DispatchFilter(kind="any", result="running", is_local=True)
    return list(map(snapshot.get_record, snapshot.list_row_ids(dispatch_filter, oldest=True)))


def list_child_row_ids(snapshot: Snapshot, dispatch: Dispatch) -> list[int]:
    """Return the dispatches that the agent of `dispatch` made, oldest first."""
    rows = snapshot.execute_sql(
        "SELECT row_id FROM dispatches WHERE parent_id = :id AND is_imported = :is_imported "
        f"AND {IS_VISIBLE} ORDER BY ts, id",
        id=dispatch.id,
        is_imported=dispatch.is_imported,
    )
    return [row_id for (row_id,) in rows]


def _has_counted_dispatch(snapshot: Snapshot, condition: str) -> bool:
    sql = f"SELECT 1 FROM dispatch_counts WHERE grouping = 'attributes' AND {condition} LIMIT 1"
    return bool(snapshot.connection.execute(sql).fetchone())
