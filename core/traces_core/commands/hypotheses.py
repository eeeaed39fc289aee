"""Significance tests for `report`: which failure rates and usage shares are higher than a baseline.

The significance level is 5% for all tested hypotheses together (Bonferroni correction).
"""

from collections import Counter
from collections.abc import Iterator
from statistics import NormalDist

from msgspec import Struct
from msgspec.structs import replace

from traces_core.ledger.filters import DispatchFilter
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.result import RATED_RESULTS, Result
from traces_core.model.statistics import (
    MIN_SAMPLE_SIZE,
    ClusteredSample,
    GroupCount,
    is_significant_change,
)
from traces_core.query.context import Context
from traces_core.toolkit.log_queries import LogQueries

FALLBACK_AGENT = "general-purpose"
DEFAULT_RECENT_SECONDS = 7 * DAY_SECONDS  # the length of the recent period without --since
BASELINE_LENGTH_FACTOR = 4  # the earlier period is this many times as long as the recent one


class Hypothesis(Struct, frozen=True):
    """The hypothesis that a proportion of `agent` is higher than its baseline."""

    agent: str
    is_temporal: bool  # the baseline is the earlier period, instead of the other agents
    is_usage_share: bool = False  # the proportion is its share of dispatches, not its failure rate


class Proportion(Struct, frozen=True):
    count: int = 0
    sample_size: int = 0

    @classmethod
    def create_from_sample(cls, sample: ClusteredSample) -> "Proportion":
        return cls(sample.counts[True], sample.size)

    def build_unclustered_sample(self) -> ClusteredSample:
        other_count = self.sample_size - self.count
        return ClusteredSample(Counter({("", True): self.count, ("", False): other_count}))


class HypothesisTest(Struct, frozen=True):
    hypothesis: Hypothesis
    baseline: Proportion
    observed: Proportion


class HypothesisTester:
    def __init__(self, context: Context, dispatch_filter: DispatchFilter) -> None:
        self._snapshot = context.snapshot
        self._filter = dispatch_filter
        end_ts = min(dispatch_filter.until or context.now, context.now)
        if dispatch_filter.since:
            start_ts = dispatch_filter.since
            length_seconds = end_ts - start_ts
        else:
            last_ts = self._snapshot.find_time(replace(dispatch_filter, until=end_ts)) or end_ts
            length_seconds = DEFAULT_RECENT_SECONDS
            start_ts = last_ts - length_seconds
        earlier_ts = start_ts - BASELINE_LENGTH_FACTOR * length_seconds
        self._end_ts = end_ts
        self._recent_filter = replace(dispatch_filter, since=start_ts)
        self._earlier_filter = replace(dispatch_filter, since=earlier_ts, until=start_ts)

    def iter_significant_tests(self) -> Iterator[HypothesisTest]:
        """Yield the significant tests, at most one per agent and kind of proportion.

        A temporal hypothesis takes precedence over a comparison with the other agents.
        """
        tests = self._list_tests()
        z_score = NormalDist().inv_cdf(1 - 0.025 / max(1, len(tests)))
        reported_keys = set()
        for test in reversed(tests):
            hypothesis = test.hypothesis
            key = (hypothesis.agent, hypothesis.is_usage_share)
            if key in reported_keys or not _may_be_significant(test, z_score):
                continue
            baseline, observed = self._build_samples(hypothesis, "session")
            if is_significant_change(
                baseline, observed, True, z_score, by_session=hypothesis.is_usage_share
            ):
                reported_keys.add(key)
                yield _build_test(hypothesis, baseline, observed)

    def get_observed_filter(self, hypothesis: Hypothesis) -> DispatchFilter:
        """Return the filter of the period in which the proportion of `hypothesis` is measured."""
        return self._recent_filter if hypothesis.is_temporal else self._filter

    def count_by_agent(self, period: DispatchFilter, field: str) -> list[GroupCount]:
        """Return the matches of `period`, grouped by agent and `field`."""
        return self._snapshot.count_groups(period, "agent", field)

    def _list_tests(self) -> list[HypothesisTest]:
        """Return the tests for which both samples have at least `MIN_SAMPLE_SIZE` dispatches."""
        overall_rates, earlier_rates, recent_rates = (
            _compute_failure_rates(self.count_by_agent(period, "result_basis"))
            for period in (self._filter, self._earlier_filter, self._recent_filter)
        )
        failed_count = sum(rate.count for rate in overall_rates.values())
        rated_count = sum(rate.sample_size for rate in overall_rates.values())
        tests = []
        for agent, rate in overall_rates.items():
            baseline = Proportion(failed_count - rate.count, rated_count - rate.sample_size)
            tests.append(HypothesisTest(Hypothesis(agent, is_temporal=False), baseline, rate))
        for agent, rate in recent_rates.items():
            baseline = earlier_rates.get(agent, Proportion())
            tests.append(HypothesisTest(Hypothesis(agent, is_temporal=True), baseline, rate))
        worker_era = LogQueries(self._snapshot).find_worker_era_start()
        if worker_era is None or (worker_era.ts or 0) >= self._end_ts:
            fallback = Hypothesis(FALLBACK_AGENT, is_temporal=True, is_usage_share=True)
            tests.append(_build_test(fallback, *self._build_samples(fallback, "result_basis")))
        return [
            test
            for test in tests
            if min(test.baseline.sample_size, test.observed.sample_size) >= MIN_SAMPLE_SIZE
        ]

    def _build_samples(
        self, hypothesis: Hypothesis, field: str
    ) -> tuple[ClusteredSample, ClusteredSample]:
        """Return the baseline and observed samples. They are clustered if `field` is "session"."""

        def build_sample(period: DispatchFilter, *, is_other_agents: bool) -> ClusteredSample:
            frequencies: Counter[tuple[object, object]] = Counter()
            for count in self.count_by_agent(period, field):
                is_tested_agent = count.group[0] == hypothesis.agent
                session = count.group[1] if field == "session" else ""
                is_included = not is_tested_agent if is_other_agents else is_tested_agent
                if hypothesis.is_usage_share:
                    frequencies[session, is_tested_agent] += count.dispatch_count
                elif is_included and count.result in RATED_RESULTS:
                    frequencies[session, count.result == Result.FAILED] += count.dispatch_count
            return ClusteredSample(frequencies)

        if hypothesis.is_temporal:
            baseline = build_sample(self._earlier_filter, is_other_agents=False)
        else:
            baseline = build_sample(self._filter, is_other_agents=True)
        return baseline, build_sample(self.get_observed_filter(hypothesis), is_other_agents=False)


def _build_test(
    hypothesis: Hypothesis, baseline: ClusteredSample, observed: ClusteredSample
) -> HypothesisTest:
    return HypothesisTest(
        hypothesis, Proportion.create_from_sample(baseline), Proportion.create_from_sample(observed)
    )


def _compute_failure_rates(counts: list[GroupCount]) -> dict[str, Proportion]:
    """Return each agent's failures as a proportion of its dispatches with a rated result."""
    failed_counts: Counter[str] = Counter()
    rated_counts: Counter[str] = Counter()
    for count in counts:
        agent = count.group[0]
        if count.result in RATED_RESULTS:
            rated_counts[agent] += count.dispatch_count
        if count.result == Result.FAILED:
            failed_counts[agent] += count.dispatch_count
    return {agent: Proportion(failed_counts[agent], size) for agent, size in rated_counts.items()}


def _may_be_significant(test: HypothesisTest, z_score: float) -> bool:
    """Return whether `test` shows a significant increase if dispatches are independent.

    This prefilter needs no per-session counts, and rejects nothing that the clustered test accepts.
    """
    baseline, observed = test.baseline, test.observed
    if observed.count * baseline.sample_size <= baseline.count * observed.sample_size:
        return False
    return bool(
        is_significant_change(
            baseline.build_unclustered_sample(), observed.build_unclustered_sample(), True, z_score
        )
    )
