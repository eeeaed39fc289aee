"""Rules on whether decisions still get their outcome lines."""

import math
import re
import time
from collections.abc import Iterator
from typing import ClassVar

from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.alerts.sliding_window import GOOD, Samples, Window, count_bad
from traces_core.ledger.schema import HISTORY_AGE_SECONDS
from traces_core.model.alert import Alert
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.rules.decision_samples import IGNORED
from traces_core.toolkit.rules.decision_windows import (
    LOG_EVIDENCE,
    DecisionCheck,
    find_decision_episodes,
)
from traces_core.toolkit.rules.log_integrity import MAX_BAD_LINES, find_line_episodes

BASELINE_SIZE = 1000  # decisions over which an installation's baseline rate is measured
MIN_EXPECTED_OUTCOMES = 24  # that a period must be long enough to expect
MAX_OUTCOMES_IN_DROP = 5
# The members of a fan-out get or miss their outcomes together, so only the first is evaluated.
LACKS_OUTCOME = f"IIF(is_fan_out_member, {IGNORED}, lacks_outcome)"


def _check_stale_decisions(
    rule: Rule, context: RuleContext, window: Window, summary: str
) -> list[Alert]:
    """Evaluate `window` over the decisions that are too old to still get an outcome."""
    snapshot, log = context.snapshot, LogQueries(context.snapshot)
    last_log_time = log.find_last_log_time(snapshot.stale_before)
    check = DecisionCheck(LACKS_OUTCOME, window, summary)
    before = math.nextafter(last_log_time, math.inf)
    # Appends do not change old decisions, so they need not invalidate the result.
    is_history = last_log_time < time.time() - 2 * HISTORY_AGE_SECONDS
    revision = snapshot.metadata.history_revision if is_history else snapshot.metadata.revision
    return snapshot.get_versioned(
        (rule.name, context.includes_history),
        lambda: list(find_decision_episodes(rule, context, check, before)),
        (last_log_time, tuple(each.file.path for each in log.files), revision),
    )


class FullWindow(Window, frozen=True):
    """Fires only once it has `size` samples."""

    def should_fire(self, samples: Samples, end: int) -> bool:
        return end >= self.size and super().should_fire(samples, end)


def find_never_finalized(rule: Rule, context: RuleContext) -> list[Alert]:
    summary = "Over three quarters of settled decisions have no outcome line"
    return _check_stale_decisions(rule, context, FullWindow(50, 38, clear_count=25), summary)


class RateDropWindow(Window, frozen=True):
    """Fires when a period has an eighth of the good samples that the preceding rate predicts.

    The lower that rate, the longer the period must be to be significant. It clears at half that
    rate, or once a lower but measurable rate has become the baseline.
    """

    trigger: ClassVar[re.Pattern[bytes]] = re.compile(b"\1{10}")
    initial_lookback: ClassVar[int] = 6 * BASELINE_SIZE
    needs_full_lookback: ClassVar[bool] = True

    def should_fire(self, samples: Samples, end: int) -> bool:
        return self._find_drop(samples, end)[0] > 0

    def should_clear(self, samples: Samples, fired_index: int, end: int) -> bool:
        length, expected_count = self._find_drop(samples, fired_index + 1)
        if samples.count(GOOD, end - length // 2, end) >= expected_count / 4:
            return True
        return end - fired_index > BASELINE_SIZE and _has_measurable_rate(samples, end)

    def find_replay_start(self, samples: Samples) -> int | None:
        """An episode from before `samples` would have cleared within two baselines."""
        ends = range(2 * BASELINE_SIZE, len(samples) - BASELINE_SIZE, 100)
        return next((end for end in ends if _has_measurable_rate(samples, end)), None)

    def find_onset(self, samples: Samples, end: int) -> int:
        length, expected_count = self._find_drop(samples, end)
        return Window(length, length - int(expected_count / 2)).find_onset(samples, end)

    def _find_drop(self, samples: Samples, end: int) -> tuple[int, float]:
        """Return the length and the expected good count of the shortest period that fires, or 0."""
        length = self.size
        while length < min(end, BASELINE_SIZE):
            good_count = samples.count(GOOD, end - length, end)
            if good_count > MAX_OUTCOMES_IN_DROP:
                break
            baseline = count_bad(samples, end - length - BASELINE_SIZE, end - length)
            baseline_good_count = baseline.of - baseline.count
            expected_count = length * baseline_good_count / baseline.of
            is_significant = min(baseline_good_count, expected_count) >= MIN_EXPECTED_OUTCOMES
            if is_significant and good_count <= expected_count / 8:
                return length, expected_count
            length *= 2
        return 0, 0


def _has_measurable_rate(samples: Samples, end: int) -> bool:
    return samples.count(GOOD, end - BASELINE_SIZE, end) >= MIN_EXPECTED_OUTCOMES


def find_stopped_outcomes(rule: Rule, context: RuleContext) -> list[Alert]:
    summary = "The share of decisions with no outcome line is far above its baseline"
    return _check_stale_decisions(rule, context, RateDropWindow(40, 0), summary)


def find_orphan_outcomes(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    limit = -1 if context.includes_history else MAX_BAD_LINES
    lines = LogQueries(context.snapshot).list_orphan_lines(limit)
    return find_line_episodes(
        rule, context, lines, Window(20, 5), "Outcome lines match no decision"
    )


RULES = [
    Rule(
        "never-finalized",
        "info",
        find_never_finalized,
        cause="The Stop hook scores most dispatches without writing a line. This is expected.",
        advice="Nothing to fix. Check the sample size (n) of each rate; `traces-client stale` "
        "lists these.",
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "outcomes-stopped",
        "warning",
        find_stopped_outcomes,
        cause="The finalizer hook is not running, or the Stop hook now empties the queue first.",
        advice="Run `traces-client doctor`, and review the latest change to either hook.",
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "orphan-outcomes",
        "warning",
        find_orphan_outcomes,
        cause="The recorder queues dispatches but fails to write their decision lines.",
        advice="`traces-client check` lists the lines. Check the recorder with "
        "`traces-client doctor`.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
]
