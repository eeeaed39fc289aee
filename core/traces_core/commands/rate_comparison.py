"""The rates that `compare` tests. A change is significant if the intervals are disjoint."""

from collections.abc import Hashable

from msgspec import Struct

from traces_core.ledger.session_samples import NAME_MEASURES
from traces_core.model.statistics import (
    ClusteredSample,
    Rate,
    are_disjoint,
    compute_clustered_rates,
)
from traces_core.render import formatting

TOP_NAME_COUNT = 5  # the most frequent names of each period get a row


class RateComparison(Struct):
    measure: str
    before: Rate
    after: Rate
    exceeds_chance: bool | None  # None if a sample is too small

    def format_rates(self, interval: bool = True) -> list[str]:
        """Format both rates, with enough decimals that disjoint intervals print as disjoint."""
        decimals = 0
        if self.exceeds_chance and self.before.interval and self.after.interval:
            (_, high), (low, _) = sorted([self.before.interval, self.after.interval])
            while f"{high:.{decimals}%}" == f"{low:.{decimals}%}":
                decimals += 1
        return [
            formatting.format_percent(rate, interval, decimals)
            for rate in (self.before, self.after)
        ]


def compare_samples(
    before: dict[str, ClusteredSample], after: dict[str, ClusteredSample]
) -> list[RateComparison]:
    """Return a comparison per boolean measure, and per most used agent, skill and model."""
    rows: list[tuple[str, str, Hashable]] = []  # (label, measure, the value that is counted)
    for measure in before:
        if measure in NAME_MEASURES:
            top_names = dict.fromkeys(
                name
                for samples in (before, after)
                for name, _ in samples[measure].counts.most_common(TOP_NAME_COUNT)
            )
            if len(top_names) > 1:  # a single name is 100% of both periods
                rows += [(f"{measure} {name or '(none)'}", measure, name) for name in top_names]
        else:
            rows.append((measure, measure, True))
    comparisons = []
    for label, measure, value in rows:
        before_rate, after_rate = compute_clustered_rates(
            before[measure], after[measure], value, by_session=measure in NAME_MEASURES
        )
        is_significant = are_disjoint(before_rate.interval, after_rate.interval)
        comparisons.append(RateComparison(label, before_rate, after_rate, is_significant))
    return comparisons
