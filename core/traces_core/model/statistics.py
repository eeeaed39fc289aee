"""Counts, rates with confidence intervals, and significance tests."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate
from typing import get_args

from msgspec import Struct

from traces_core.model.result import RATED_RESULTS, OutcomeName, Result

Interval = tuple[float, float]

MIN_SAMPLE_SIZE = 10
Z_95 = 1.959964
RESULTS = tuple(map(str, Result))
OUTCOMES = get_args(OutcomeName)
OUTCOME_BASES = ("tool_errors", "rejection", "acceptance", "silence", "not_recorded")


def compute_wilson_interval(
    proportion: float, sample_size: float, z: float = Z_95
) -> tuple[float, float]:
    z_squared_over_n = z * z / sample_size
    centre = (proportion + z_squared_over_n / 2) / (1 + z_squared_over_n)
    half_width = math.sqrt(
        z_squared_over_n * proportion * (1 - proportion) + z_squared_over_n * z_squared_over_n / 4
    ) / (1 + z_squared_over_n)
    return max(0.0, centre - half_width), min(1.0, centre + half_width)


class Rate(Struct, frozen=True):
    """A proportion with its 95% Wilson interval, which are None if the sample is too small."""

    count: int
    of: int
    rate: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> Interval | None:
        return None if self.low is None or self.high is None else (self.low, self.high)


def compute_rate(count: int, total: int, design_effect: float = 1) -> Rate:
    if total < MIN_SAMPLE_SIZE:
        return Rate(count, total)
    low, high = compute_wilson_interval(count / total, total / design_effect)
    return Rate(count, total, round(count / total, 4), round(low, 4), round(high, 4))


class GroupCount(Struct, gc=False):
    """The totals of the dispatches with the same `group` values, result and outcome."""

    group: tuple[str, ...]
    result: Result
    outcome: str
    outcome_basis: str
    dispatch_count: int
    cost_usd: float | None
    priced_count: int  # the number of dispatches included in `cost_usd`


class Tally(Struct, frozen=True):
    """The results, outcomes and cost of a set of dispatches."""

    name: str
    dispatches: int
    results: dict[str, int]
    outcomes: dict[str, int]  # as recorded in the log's outcome lines
    basis: dict[str, int]  # outcome lines, by the evidence that they are based on
    failed: Rate  # among the dispatches that are failed, approved or clean
    approved: Rate  # with the same denominator as `failed`
    silent: Rate  # outcome lines that are based on no error, rejection or acceptance
    cost_usd: float | None = None
    priced: int = 0  # the number of dispatches included in `cost_usd`
    trend: list[int] = []  # dispatch counts in equal intervals of the period


def sum_counts(name: str, counts: Iterable[GroupCount]) -> Tally:
    results = dict.fromkeys(RESULTS, 0)
    outcomes = dict.fromkeys(OUTCOMES, 0)
    basis = dict.fromkeys((*OUTCOME_BASES, ""), 0)  # "" counts dispatches without an outcome line
    cost_usd = 0.0
    priced_count = 0
    for count in counts:
        results[count.result] += count.dispatch_count
        outcomes[count.outcome] += count.dispatch_count
        basis[count.outcome_basis] += count.dispatch_count
        cost_usd += count.cost_usd or 0
        priced_count += count.priced_count
    del basis[""]
    rated_count = sum(results[result] for result in RATED_RESULTS)
    return Tally(
        name,
        sum(results.values()),
        results,
        outcomes,
        basis,
        failed=compute_rate(results[Result.FAILED], rated_count),
        approved=compute_rate(results[Result.APPROVED], rated_count),
        silent=compute_rate(basis["silence"], sum(basis.values())),
        cost_usd=round(cost_usd, 6) if priced_count else None,
        priced=priced_count,
    )


def sum_counts_by_group(counts: Iterable[GroupCount]) -> Iterator[Tally]:
    """Yield a Tally for each value of the first `group` field, by descending dispatch count."""
    groups: dict[str, list[GroupCount]] = {}
    for count in counts:
        groups.setdefault(count.group[0], []).append(count)
    totals = {name: sum(count.dispatch_count for count in groups[name]) for name in groups}
    names = sorted(groups, key=lambda name: (-totals[name], name))
    return (sum_counts(name, groups[name]) for name in names)


class Histogram(Struct):
    bounds: list[float]
    counts: list[int]  # one bucket for each bound, and an overflow bucket
    total: float = 0

    @classmethod
    def create_empty(cls, *bounds: float) -> "Histogram":
        return cls(list(bounds), [0] * (len(bounds) + 1))

    def record_value(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def list_cumulative_counts(self) -> list[tuple[str, float]]:
        labels = [*(str(float(bound)) for bound in self.bounds), "+Inf"]
        return list(zip(labels, accumulate(self.counts), strict=True))


class ClusteredSample:
    """The values observed in one period, clustered by session."""

    def __init__(self, observations: Counter[tuple[Hashable, Hashable]] | None = None) -> None:
        """`observations` counts each (session, value) pair."""
        self.size = 0
        self.counts: Counter[Hashable] = Counter()
        self._session_count = 0
        self._sum_of_squared_sizes = 0
        # By value, the sums over the sessions of count * count and of count * session size.
        self._squared_count_sums: Counter[Hashable] = Counter()
        self._count_size_sums: Counter[Hashable] = Counter()
        counts_by_session: dict[Hashable, dict[Hashable, int]] = {}
        for (session, value), count in (observations or Counter()).items():
            counts_by_session.setdefault(session, {})[value] = count
        for counts in counts_by_session.values():
            self.add_sessions(counts.items(), sum(counts.values()))

    def add_sessions(
        self, value_counts: Iterable[tuple[Hashable, int]], size: int, session_count: int = 1
    ) -> None:
        """Add `session_count` sessions, each with `value_counts`, whose counts sum to `size`."""
        if not size:
            return
        self.size += size * session_count
        self._session_count += session_count
        self._sum_of_squared_sizes += size * size * session_count
        for value, count in value_counts:
            total = count * session_count
            self.counts[value] += total
            self._squared_count_sums[value] += total * count
            self._count_size_sums[value] += total * size

    def compute_design_effect(self, value: Hashable) -> float | None:
        """Return the factor by which clustering inflates the variance of the proportion of `value`.

        Return None if this sample cannot estimate it.
        """
        proportion = self.counts[value] / (self.size or 1)
        session_count = self._session_count
        if proportion in (0, 1) or session_count == 1:
            return None
        squared_residual_sum = (
            proportion * proportion * self._sum_of_squared_sizes
            - 2 * proportion * self._count_size_sums[value]
            + self._squared_count_sums[value]
        )
        clustered_variance = squared_residual_sum * session_count / (session_count - 1)
        binomial_variance = self.size * proportion * (1 - proportion)
        return max(1, clustered_variance / binomial_variance)


def is_significant_change(
    before: ClusteredSample,
    after: ClusteredSample,
    value: Hashable,
    z: float,
    by_session: bool = False,
) -> bool | None:
    """Return whether Newcombe's interval for the change in the proportion of `value` excludes 0.

    Return None if either sample is too small. Set `by_session` if `value` tends to be constant
    within a session. A sample in which the value is rare underestimates that clustering, so both
    samples then use the larger design effect.
    """
    if min(before.size, after.size) < MIN_SAMPLE_SIZE:
        return None
    before_effect, after_effect = _compute_design_effects(before, after, value, by_session)
    estimates = [
        _estimate_proportion(before, value, before_effect, z),
        _estimate_proportion(after, value, after_effect, z),
    ]
    (smaller, _, smaller_high), (larger, larger_low, _) = sorted(estimates)
    return larger - smaller > math.hypot(larger - larger_low, smaller_high - smaller)


def compute_clustered_rates(
    before: ClusteredSample, after: ClusteredSample, value: Hashable, by_session: bool
) -> tuple[Rate, Rate]:
    """Return the proportion of `value` in each sample, with intervals that allow for clustering."""
    before_effect, after_effect = _compute_design_effects(before, after, value, by_session)
    return (
        compute_rate(before.counts[value], before.size, before_effect),
        compute_rate(after.counts[value], after.size, after_effect),
    )


def compute_median(
    observations: Counter[tuple[Hashable, float]],
) -> tuple[float | None, Interval | None]:
    """Return the median of (session, value) pairs, and its 95% order-statistic interval."""
    values = sorted(value for _, value in observations.elements())
    if not values:
        return None, None
    median = values[(len(values) - 1) // 2]
    if len(values) < MIN_SAMPLE_SIZE:
        return median, None
    indicators: Counter[tuple[Hashable, Hashable]] = Counter()
    for (session, value), count in observations.items():
        indicators[session, (value > median) - (value < median)] += count
    sample = ClusteredSample(indicators)
    design_effect = max(sample.compute_design_effect(sign) or 1 for sign in (-1, 1))
    rank = math.floor((len(values) + 1 - Z_95 * math.sqrt(len(values) * design_effect)) / 2)
    rank = max(rank, 1)
    return median, (values[rank - 1], values[-rank])


def are_disjoint(first: Interval | None, second: Interval | None) -> bool | None:
    """Return whether the intervals do not overlap, or None if either is missing."""
    if first is None or second is None:
        return None
    return first[1] < second[0] or second[1] < first[0]


def _compute_design_effects(
    before: ClusteredSample, after: ClusteredSample, value: Hashable, by_session: bool
) -> tuple[float, float]:
    before_effect = before.compute_design_effect(value)
    after_effect = after.compute_design_effect(value)
    if by_session:
        before_effect = after_effect = max(before_effect or 1, after_effect or 1)
    return before_effect or after_effect or 1, after_effect or before_effect or 1


def _estimate_proportion(
    sample: ClusteredSample, value: Hashable, design_effect: float, z: float
) -> tuple[float, float, float]:
    """Return the proportion of `value` in `sample`, and the bounds of its Wilson interval."""
    proportion = sample.counts[value] / sample.size
    low, high = compute_wilson_interval(proportion, sample.size / design_effect, z)
    return proportion, low, high
