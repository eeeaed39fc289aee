"""Findings on dispatches that failed or gave no result."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from traces_core.commands.findings.base import (
    FindingScope,
    ReportFinding,
    build_period,
    describe_costs,
    describe_tally_cost,
    sum_known_costs,
)
from traces_core.commands.report_spend import WEEK_SECONDS
from traces_core.ledger.failure_queries import Failure, list_failures, list_recoveries
from traces_core.model.result import Result
from traces_core.model.statistics import GroupCount, sum_counts
from traces_core.render.formatting import format_count, format_dollars

MAX_FAILED_SPEND_THRESHOLD_USD = 20
MIN_FAILED_SPEND_SHARE = 0.05
MIN_WEEKLY_FAILURE_COUNT = 3
REPEATED_CAUSES = {"stalled": "stalled", "rate-limit": "failed on a usage or rate limit"}
ACTIONS_BY_BASIS = {
    "stalled": "Look at their last tool calls with `show`, and give long commands a timeout.",
    "rate-limit": "Resume them after the limit resets. If it recurs, run fewer agents at once.",
    "prompt-too-long": "Split the task, or have the agent read less.",
    "turn-limit": "Split the task, or raise `maxTurns` in the agent's definition.",
}
# The description and the action of each concern.
MISSING_RESULT_CONCERNS = {
    "empty-result": (
        "completed and returned nothing",
        "Ask for a final report in the agent's prompt.",
    ),
    "never-delivered": (
        "ended in the background, and no delivery to the caller is recorded",
        "Read the result with `show`, and let background agents report before a session ends.",
    ),
}


def get_failure_action(basis: str) -> str:
    return ACTIONS_BY_BASIS.get(basis, "Read the error with `show`, then resume or retry.")


def _select_failed(counts: list[GroupCount]) -> list[GroupCount]:
    return [count for count in counts if count.result == Result.FAILED]


def find_failure_cost(scope: FindingScope) -> Iterator[ReportFinding]:
    """Some failures are normal, so report their cost only from $20, or 5% of the total."""
    total_usd = sum_counts("", scope.counts).cost_usd or 0
    threshold_usd = min(
        MAX_FAILED_SPEND_THRESHOLD_USD, max(0.01, total_usd * MIN_FAILED_SPEND_SHARE)
    )
    failed = sum_counts("", _select_failed(scope.counts))
    if (failed.cost_usd or 0) < threshold_usd:
        return
    # A router's outcome can mark a dispatch as failed although it was resumed and completed.
    recovered = sum_counts("", _select_failed(scope.count_with_concern("recovered")))
    failed_usd = round((failed.cost_usd or 0) - (recovered.cost_usd or 0), 6)
    if failed_usd < threshold_usd:
        return
    dispatch_count = failed.dispatches - recovered.dispatches
    priced_count = failed.priced - recovered.priced
    costliest_count = max(_select_failed(scope.counts), key=lambda count: count.cost_usd or 0)
    coverage = f" (the cost of {priced_count:,} is known)" if priced_count < dispatch_count else ""
    yield ReportFinding(
        "failed-spend",
        f"{format_count(dispatch_count, 'failed dispatch')} cost at least "
        f"{format_dollars(failed_usd)}{coverage}, of {format_dollars(total_usd)} for all "
        "dispatches. Agents that were resumed and completed are not counted.",
        scope.format_command("failures"),
        dispatch_count,
        failed_usd,
        action=get_failure_action(costliest_count.group[1]),
    )


def find_repeated_causes(scope: FindingScope) -> Iterator[ReportFinding]:
    failure_counts: Counter[str] = Counter()
    for count in _select_failed(scope.counts):
        failure_counts[count.group[1]] += count.dispatch_count
    recoveries = list_recoveries(scope.snapshot, scope.filter)
    for basis, description in REPEATED_CAUSES.items():
        recovered = recoveries.get(basis, [])
        if failure_counts[basis] + len(recovered) < MIN_WEEKLY_FAILURE_COUNT:
            continue
        failed = list_failures(scope.snapshot, scope.filter, basis)
        failures = sorted([*failed, *recovered], key=attrgetter("ts"))
        if not _has_weekly_cluster(failures):
            continue
        costs, period = (
            [each.cost_usd for each in failed],
            build_period(failures[0].ts, failures[-1].ts),
        )
        sentences = [f"{len(failures):,} dispatches {description}."]
        command = scope.format_command("failures", period=period)
        if recovered:
            sentences.append(f"{len(recovered):,} completed after a resume, and add no cost here.")
            command = scope.format_command("list", "--limit", "0", period=period)
        if failed:
            sentences.append(describe_costs(costs))
        yield ReportFinding(
            "repeated-cause",
            " ".join(sentences),
            command,
            len(failures),
            sum_known_costs(costs),
            action=get_failure_action(basis),
        )


def _has_weekly_cluster(failures: list[Failure]) -> bool:
    """Return whether MIN_WEEKLY_FAILURE_COUNT of the sorted `failures` are within one week."""
    pairs = zip(failures, failures[MIN_WEEKLY_FAILURE_COUNT - 1 :], strict=False)
    return any(last.ts - first.ts < WEEK_SECONDS for first, last in pairs)


def find_missing_results(scope: FindingScope) -> Iterator[ReportFinding]:
    """Empty and undelivered results cause no visible error, so report even a single one."""
    for concern, (description, action) in MISSING_RESULT_CONCERNS.items():
        tally = sum_counts("", scope.count_with_concern(concern))
        if tally.dispatches:
            yield ReportFinding(
                concern,
                f"{format_count(tally.dispatches, 'dispatch')} {description}. "
                f"{describe_tally_cost(tally)}",
                scope.format_command("list", "--concern", concern),
                tally.dispatches,
                tally.cost_usd,
                action=action,
            )
