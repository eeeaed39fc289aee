"""Findings that rest on a significance test: failure rates, and the fallback agent's share."""

from collections import Counter
from collections.abc import Iterator

from traces_core.commands.findings.base import FindingScope, ReportFinding, describe_tally_cost
from traces_core.commands.findings.failures import get_failure_action
from traces_core.commands.hypotheses import HypothesisTest, HypothesisTester, Proportion
from traces_core.model.result import Result
from traces_core.model.statistics import sum_counts
from traces_core.render.dispatches import BASIS_DESCRIPTIONS

FAILURE_DESCRIPTIONS = BASIS_DESCRIPTIONS | {
    "error-flag": "the tool call reported an error",
    "route-fit": "a misroute",
}


def find_significant_increases(scope: FindingScope) -> Iterator[ReportFinding]:
    tester = HypothesisTester(scope.context, scope.filter)
    for test in tester.iter_significant_tests():
        if test.hypothesis.is_usage_share:
            yield _build_usage_finding(scope, tester, test)
        else:
            yield _build_failure_rate_finding(scope, tester, test)


def _build_usage_finding(
    scope: FindingScope, tester: HypothesisTester, test: HypothesisTest
) -> ReportFinding:
    agent, period = test.hypothesis.agent, tester.get_observed_filter(test.hypothesis)
    counts = tester.count_by_agent(period, "result_basis")
    tally = sum_counts("", (count for count in counts if count.group[0] == agent))
    return ReportFinding(
        "fallback-rising",
        f"`{agent}` received {_format_proportion(test.observed)} of dispatches"
        f"{_format_baseline(scope, test)}. {describe_tally_cost(tally)}",
        scope.format_command("list", "--agent", agent, period=period),
        test.observed.count,
        tally.cost_usd,
        agent,
        claim=True,
        action="Check that the specialized agents are still offered, and that their descriptions "
        "cover these tasks.",
    )


def _build_failure_rate_finding(
    scope: FindingScope, tester: HypothesisTester, test: HypothesisTest
) -> ReportFinding:
    agent, period = test.hypothesis.agent, tester.get_observed_filter(test.hypothesis)
    failed_counts = [
        count
        for count in tester.count_by_agent(period, "result_basis")
        if count.group[0] == agent and count.result == Result.FAILED
    ]
    basis_counts: Counter[str] = Counter()
    for count in failed_counts:
        basis_counts[count.group[1]] += count.dispatch_count
    top_basis, top_count = basis_counts.most_common(1)[0]
    cause = FAILURE_DESCRIPTIONS.get(top_basis, "a failure was recorded")
    failures = sum_counts("", failed_counts)
    return ReportFinding(
        "failing-more" if test.hypothesis.is_temporal else "failing",
        f"{scope.format_agent(agent)} failed {_format_proportion(test.observed)}"
        f"{_format_baseline(scope, test)}. {describe_tally_cost(failures)} "
        f"Most frequent cause ({top_count:,}): {cause}.",
        scope.format_command("failures", f"--agent={agent}", period=period),
        failures.dispatches,
        failures.cost_usd,
        agent,
        claim=True,
        action=get_failure_action(top_basis),
    )


def _format_baseline(scope: FindingScope, test: HypothesisTest) -> str:
    """Return the clause that compares the observed proportion of `test` with its baseline."""
    baseline = _format_proportion(test.baseline)
    if not test.hypothesis.is_temporal:
        return f", against {baseline} for the other agents"
    recent_period = "" if scope.filter.since else " in the last 7 days of the period"
    return f"{recent_period}, up from {baseline} before"


def _format_proportion(proportion: Proportion) -> str:
    count, sample_size = proportion.count, proportion.sample_size
    return f"{count / sample_size:.0%} ({count:,} of {sample_size:,})"
