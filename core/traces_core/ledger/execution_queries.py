"""Reads the per-dispatch execution values that `compare` needs."""

from collections import Counter
from collections.abc import Hashable

from msgspec import Struct

from traces_core.ledger.aggregates import may_have_matches, may_have_value
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.model_queries import MODEL_USED
from traces_core.ledger.snapshot import Snapshot

METRIC_COLUMNS = ("cost_usd", "duration_ms", "tool_calls")


class AgentConfiguration(Struct, gc=False):
    """The definition and the model of one dispatch. "" means unknown."""

    row_id: int
    ts: float
    project: str
    requested_model: str
    model: str
    agent_version: str


def list_configurations(
    snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> list[AgentConfiguration]:
    """Return the matches with a known model or version, oldest first."""
    if not any(may_have_value(snapshot.connection, c) for c in ("model_used", "agent_version")):
        return []
    where = snapshot.build_where(dispatch_filter)
    rows = snapshot.connection.execute(
        f"SELECT row_id, ts, project, model, lower(IFNULL({MODEL_USED}, '')), agent_version "
        f"FROM dispatches WHERE {where.sql} AND (model_used != '' OR agent_version != '') "
        "ORDER BY ts",
        where.parameters,
    )
    return [AgentConfiguration(*row) for row in rows]


def count_metric_values(
    snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> dict[str, Counter[tuple[Hashable, float]]]:
    """Count the (session, value) pairs of each of METRIC_COLUMNS, except in running dispatches."""
    counts: dict[str, Counter[tuple[Hashable, float]]] = {c: Counter() for c in METRIC_COLUMNS}
    where = snapshot.build_where(dispatch_filter)
    if not may_have_matches(snapshot.connection, where):
        return counts
    columns = ", ".join(METRIC_COLUMNS)
    for session, *values in snapshot.connection.execute(
        f"SELECT session, {columns} FROM dispatches "
        f"WHERE {where.sql} AND COALESCE({columns}) NOT NULL AND result != 'running'",
        where.parameters,
    ):
        for column, value in zip(METRIC_COLUMNS, values, strict=True):
            if value is not None:
                counts[column][session, value] += 1
    return counts
