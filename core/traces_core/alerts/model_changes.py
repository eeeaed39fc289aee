"""Detects that an agent moved to a more expensive model, for the alert and for the finding."""

from collections.abc import Sequence

from msgspec import Struct

from traces_core.ledger import model_queries
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.model_queries import ModelRun, RunSeries
from traces_core.ledger.snapshot import Snapshot

MIN_CONSECUTIVE_RUNS = 3
MIN_PRICE_RATIO = 1.5
MODEL_CHANGE_ACTION = (
    "If that is not intended, set the model in the agent's definition or in the call."
)


class ModelChange(Struct, frozen=True):
    series: RunSeries
    previous_run: ModelRun  # the last one on the previous model
    runs: list[ModelRun]  # on the new model, up to the next change

    @property
    def confirmed_at(self) -> float:
        return self.runs[MIN_CONSECUTIVE_RUNS - 1].ts


def find_model_changes(
    snapshot: Snapshot,
    dispatch_filter: DispatchFilter,
    preceding_runs: dict[RunSeries, list[ModelRun]] | None = None,
) -> list[ModelChange]:
    """Return the changes, to any price, that a match of `dispatch_filter` confirmed.

    `preceding_runs` is a cache of the runs before `dispatch_filter.since`, and is filled here.
    """
    preceding_runs = {} if preceding_runs is None else preceding_runs
    changes: list[ModelChange] = []
    for series, runs in model_queries.list_model_runs(snapshot, dispatch_filter).items():
        if series not in preceding_runs:
            preceding_runs[series] = model_queries.list_preceding_runs(
                snapshot, dispatch_filter, series
            )
        changes += _list_series_changes(series, preceding_runs[series] + runs)
    return [change for change in changes if change.confirmed_at >= (dispatch_filter.since or 0)]


def _list_series_changes(series: RunSeries, runs: Sequence[ModelRun]) -> list[ModelChange]:
    """Fewer than MIN_CONSECUTIVE_RUNS on another model, as after a fallback, are no change."""
    changes: list[ModelChange] = []
    previous_run = runs[0]
    consecutive_runs: list[ModelRun] = []
    for run in runs:
        if run.model == previous_run.model:
            previous_run, consecutive_runs = run, []
            if changes:
                changes[-1].runs.append(run)
            continue
        if consecutive_runs and consecutive_runs[-1].model != run.model:
            consecutive_runs = []
        consecutive_runs.append(run)
        if len(consecutive_runs) == MIN_CONSECUTIVE_RUNS:
            changes.append(ModelChange(series, previous_run, consecutive_runs))
            previous_run, consecutive_runs = run, []
    return changes


def compute_price_increase(change: ModelChange) -> float | None:
    """Return the ratio of the input prices, or None if it is unknown or under MIN_PRICE_RATIO."""
    previous_price = _get_input_price(change.previous_run.model, change.confirmed_at)
    price = _get_input_price(change.runs[0].model, change.confirmed_at)
    ratio = round(price / previous_price, 6) if previous_price else 0
    return ratio if ratio >= MIN_PRICE_RATIO else None


def _get_input_price(model: str, ts: float) -> float:
    """Return the dollars per input token in the lowest tier, or 0 if unknown."""
    from traces_core.sources.sessions.pricing import get_price_list

    prices = get_price_list(model, ts)
    return prices.tiers[-1][1].input if prices else 0


def format_price_ratio(ratio: float) -> str:
    return f"{round(ratio, 1):g} times the input price"
