"""The `metrics` of `compare`: medians, and the most frequent model that ran."""

from collections import Counter
from collections.abc import Callable, Hashable

from msgspec import Struct

from traces_core.ledger.execution_queries import count_metric_values
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.statistics import (
    ClusteredSample,
    Interval,
    are_disjoint,
    compute_clustered_rates,
    compute_median,
)
from traces_core.render import formatting

# By metric name: the label and the formatter.
MEDIAN_FORMATS: dict[str, tuple[str, Callable[[float], str]]] = {
    "median_cost_usd": ("median cost", lambda usd: f"${usd:,.{4 if usd < 0.1 else 2}f}"),
    "median_duration_ms": ("median duration", lambda ms: formatting.format_duration(ms / 1000)),
    "median_tool_calls": ("median tool calls", lambda count: f"{count:,.0f}"),
}


class MetricComparison(Struct):
    name: str
    before: float | str | None
    after: float | str | None
    before_n: int
    after_n: int
    # For `model`, these are of the share of the later period's most frequent model.
    before_interval: Interval | None
    after_interval: Interval | None
    significant: bool | None  # None if a sample is too small

    @property
    def label(self) -> str:
        return MEDIAN_FORMATS[self.name][0] if self.name in MEDIAN_FORMATS else self.name

    def format_value(self, value: float | str | None) -> str:
        if value is None or isinstance(value, str):
            return value or "-"
        return MEDIAN_FORMATS[self.name][1](value)


def compare_medians(
    snapshot: Snapshot, before_filter: DispatchFilter, after_filter: DispatchFilter
) -> list[MetricComparison]:
    before_counts = count_metric_values(snapshot, before_filter)
    after_counts = count_metric_values(snapshot, after_filter)
    return [
        _compare_median(f"median_{column}", before_counts[column], after_counts[column])
        for column in before_counts
    ]


def _compare_median(
    name: str, before: Counter[tuple[Hashable, float]], after: Counter[tuple[Hashable, float]]
) -> MetricComparison:
    before_median, before_interval = compute_median(before)
    after_median, after_interval = compute_median(after)
    significant = are_disjoint(before_interval, after_interval)
    if significant and before_interval and after_interval:
        # Bounds that are equal when printed count as overlapping.
        (_, lower_high), (upper_low, _) = sorted([before_interval, after_interval])
        format_number = MEDIAN_FORMATS[name][1]
        significant = format_number(lower_high) != format_number(upper_low)
    return MetricComparison(
        name, before_median, after_median, before.total(), after.total(),
        before_interval, after_interval, significant,
    )  # fmt: skip


def compare_models(before: ClusteredSample, after: ClusteredSample) -> MetricComparison:
    before_model, after_model = (
        str(sample.counts.most_common(1)[0][0]) if sample.size else None
        for sample in (before, after)
    )
    before_rate, after_rate = compute_clustered_rates(before, after, after_model, by_session=True)
    return MetricComparison(
        "model", before_model, after_model, before.size, after.size,
        before_rate.interval, after_rate.interval,
        are_disjoint(before_rate.interval, after_rate.interval),
    )  # fmt: skip
