"""Which models the agents ran on, and what they inherited from their parents."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from traces_core.ledger.aggregates import SOURCE, may_have_value
from traces_core.ledger.dispatch_rows import RECORD_TABLES
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot

MAX_PRECEDING_RUNS = 20
MAX_SCANNED_DISPATCHES = 500  # of one agent, in the search for preceding runs
MODEL_USED = "replace(model_used, '[1m]', '')"
IS_MODEL_RUN = "model_used NOT NULL AND kind = 'agent'"
RUN_COLUMNS = f"ts, {MODEL_USED}, row_id, cost_usd"
PARENT_MODEL = "replace(json_extract(CAST(details AS TEXT), '$.parent_model'), '[1m]', '')"
FIRST_CONTEXT_TOKENS = "json_extract(CAST(details AS TEXT), '$.first_context_tokens')"


class RunSeries(Struct, frozen=True, gc=False):
    """Identifies the dispatches that are expected to run on the same model."""

    agent: str
    requested_model: str
    source: str
    host: str


class ModelRun(Struct, frozen=True, gc=False):
    ts: float
    model: str
    row_id: int
    cost_usd: float | None


class Fork(Struct, frozen=True, gc=False):
    ts: float
    first_context_tokens: int
    cost_usd: float | None


def list_model_runs(
    snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> dict[RunSeries, list[ModelRun]]:
    """Return the matching dispatches whose model is known, oldest first."""
    if not may_have_value(snapshot.connection, "model_used"):
        return {}
    where = snapshot.build_where(dispatch_filter)
    rows = snapshot.connection.execute(
        f"SELECT agent, model, {SOURCE}, host, {RUN_COLUMNS} FROM dispatches "
        f"WHERE {IS_MODEL_RUN} AND {where.sql} ORDER BY ts",
        where.parameters,
    )
    runs_by_series = defaultdict(list)
    for row in rows:
        runs_by_series[row[:4]].append(ModelRun(*row[4:]))
    return {RunSeries(*series): runs for series, runs in runs_by_series.items()}


def list_preceding_runs(
    snapshot: Snapshot, dispatch_filter: DispatchFilter, series: RunSeries
) -> list[ModelRun]:
    """Return the last runs of `series` before `dispatch_filter.since`, oldest first."""
    if not dispatch_filter.since:
        return []
    where = snapshot.build_where(
        replace(dispatch_filter, agent=series.agent, since=None, until=dispatch_filter.since)
    )
    series_values = where.bind_values([series.requested_model, series.source, series.host])
    rows = snapshot.connection.execute(
        f"SELECT {RUN_COLUMNS} FROM (SELECT ts, row_id, kind, model, model_used, cost_usd, "
        f"sources, host FROM dispatches WHERE {where.sql} "
        f"ORDER BY ts DESC LIMIT {MAX_SCANNED_DISPATCHES}) WHERE {IS_MODEL_RUN} "
        f"AND (model, {SOURCE}, host) = ({series_values}) LIMIT {MAX_PRECEDING_RUNS}",
        where.parameters,
    )
    return [ModelRun(*row) for row in rows][::-1]


def load_inherited_models(snapshot: Snapshot, dispatch_ids: Iterable[str]) -> dict[str, str]:
    """Return the model of each of `dispatch_ids` that requested none and ran on its parent's."""
    sql = (
        f"SELECT id, {MODEL_USED} FROM dispatches CROSS JOIN dispatch_details USING (row_id) "
        "WHERE id IN (SELECT value FROM json_each(:ids)) "
        f"AND {IS_MODEL_RUN} AND model = '' AND {MODEL_USED} = {PARENT_MODEL}"
    )
    return dict(snapshot.execute_sql(sql, ids=msgspec.json.encode(list(dispatch_ids)).decode()))


def list_forks(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> list[Fork]:
    """Return the matches that started with a copy of their parent's context, oldest first."""
    where = snapshot.build_where(dispatch_filter)
    rows = snapshot.connection.execute(
        f"SELECT ts, IFNULL({FIRST_CONTEXT_TOKENS}, 0), cost_usd FROM {RECORD_TABLES} "
        f"WHERE agent = 'fork' AND {where.sql} ORDER BY ts",
        where.parameters,
    )
    return [Fork(*row) for row in rows]
