from collections import Counter

import pytest

from benchmarks import synthetic
from tests.helpers.log_events import T0
from traces_client.api import Client
from traces_core.commands.compare import Compare
from traces_core.model.statistics import (
    ClusteredSample,
    Rate,
    compute_rate,
    compute_wilson_interval,
    is_significant_change,
)


def test_wilson_interval_matches_published_value():
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion", 81 of 263.
    assert compute_wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_rate_is_omitted_for_small_sample():
    assert compute_rate(9, 9) == Rate(9, 9)
    assert compute_rate(0, 10).rate == 0


def test_significance_accounts_for_clustering_by_session():
    def build_sample(hit_count, session_size):
        return ClusteredSample(
            Counter((index // session_size, index < hit_count) for index in range(100))
        )

    assert is_significant_change(build_sample(20, 1), build_sample(60, 1), True, z=1.96)
    assert not is_significant_change(build_sample(20, 20), build_sample(60, 20), True, z=1.96)


@pytest.mark.soak
def test_compare_rarely_reports_change_in_healthy_log(sandbox):
    false_positive_count = 0
    for seed in range(40):
        events = synthetic.generate_events(1500, seed, end=T0, days=60)
        sandbox.log.write_bytes(b"".join(map(synthetic.encode_line, events)))
        changes = Client().ask(Compare(first="30d", now=T0)).changes
        false_positive_count += any(change.exceeds_chance for change in changes)
    assert false_positive_count <= 5  # 2 is expected at the 5% level
