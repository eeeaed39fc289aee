"""Findings on the models that agents ran on."""

from collections import defaultdict
from collections.abc import Iterator

from traces_core.alerts import model_changes
from traces_core.alerts.model_changes import ModelChange
from traces_core.commands.findings.base import (
    FindingScope,
    ReportFinding,
    build_period,
    describe_costs,
    describe_tally_cost,
    format_code,
    sum_known_costs,
)
from traces_core.model.statistics import sum_counts
from traces_core.render.formatting import format_count


def find_model_mismatches(scope: FindingScope) -> Iterator[ReportFinding]:
    concern = "model-mismatch"
    counts_by_agent = defaultdict(list)
    for count in scope.count_with_concern(concern, "agent", "model", "unexpected_model"):
        counts_by_agent[count.group[0]].append(count)
    for agent, counts in counts_by_agent.items():
        tally = sum_counts("", counts)
        _, requested_model, actual_model = max(counts, key=lambda row: row.dispatch_count).group
        if requested_model:
            example = f"{format_code(actual_model)} for {format_code(requested_model)}"
        else:
            example = f"a switch to {format_code(actual_model)} during the run"
        yield ReportFinding(
            concern,
            f"{scope.format_agent(agent)} ran {format_count(tally.dispatches, 'time')} on an "
            f"unexpected model, such as {example}. {describe_tally_cost(tally)}",
            scope.format_command("list", "--concern", concern, f"--agent={agent}"),
            tally.dispatches,
            tally.cost_usd,
            agent,
            action="Check `CLAUDE_CODE_SUBAGENT_MODEL`, model aliases and the fallback model.",
        )


def find_expensive_model_changes(scope: FindingScope) -> Iterator[ReportFinding]:
    """Report the latest increase for each agent and requested model."""
    changes = scope.get_cached(
        "model changes",
        lambda: model_changes.find_model_changes(scope.snapshot, scope.filter),
        sum(count.dispatch_count for count in scope.counts),
    )
    increases = {
        change.series: (change, ratio)
        for change in changes
        if (ratio := model_changes.compute_price_increase(change))
    }
    latest_changes = {change.series: change for change in changes}
    for series, (change, ratio) in increases.items():
        first_run, last_run = change.runs[0], change.runs[-1]
        costs = [run.cost_usd for run in change.runs]
        text = (
            f"{scope.format_agent(series.agent)} moved from "
            f"{format_code(change.previous_run.model)} to {format_code(first_run.model)} on "
            f"{scope.format_date(first_run.ts)}, at {model_changes.format_price_ratio(ratio)}, and "
            f"ran on it {len(costs):,} times. {describe_costs(costs)}"
        )
        if coincidences := list(_iter_coincidences(scope, change)):
            text += f" The change coincided with {' and '.join(coincidences)}."
        if (latest_change := latest_changes[series]) is not change:
            text += f" It has since moved to {format_code(latest_change.runs[0].model)}."
        period = build_period(first_run.ts, last_run.ts)
        yield ReportFinding(
            "model-changed",
            text,
            scope.format_command("list", f"--agent={series.agent}", period=period),
            len(costs),
            sum_known_costs(costs),
            series.agent,
            action=model_changes.MODEL_CHANGE_ACTION,
        )


def _iter_coincidences(scope: FindingScope, change: ModelChange) -> Iterator[str]:
    """Yield what else differs between the runs before and after `change`."""
    before, after = (
        scope.snapshot.get_record(run.row_id).details
        for run in (change.previous_run, change.runs[0])
    )
    old_version, new_version = (
        each.transcript.version if each.transcript else None for each in (before, after)
    )
    for name, old_value, new_value in (
        ("agent CLI version", old_version, new_version),
        ("parent model", before.parent_model, after.parent_model),
    ):
        if old_value and new_value and old_value != new_value:
            yield f"a new {name} ({format_code(old_value)} to {format_code(new_value)})"
    digest_pairs = zip(
        before.agent_version.split("-"), after.agent_version.split("-"), strict=False
    )
    if any(old and new and old != new for old, new in digest_pairs):
        yield "a new definition of the agent"
