"""`report`: a review that is safe to share. It has no task text, path or filter value."""

from datetime import date
from itertools import islice
from typing import Annotated, ClassVar

from msgspec.structs import replace

from traces_core.alerts import evaluation
from traces_core.commands.aggregation import (
    aggregate_dispatches,
    compute_trend_edges,
    iter_period_tallies,
)
from traces_core.commands.filters import StateFilteredQuery
from traces_core.commands.findings.base import FindingScope
from traces_core.commands.findings.collection import collect_findings
from traces_core.commands.findings.instrumentation import AFFECTED_STATISTICS_BY_RULE
from traces_core.commands.html_output import write_html
from traces_core.commands.list_dispatches import describe_earlier_match
from traces_core.commands.report_answer import ReportAnswer
from traces_core.commands.report_spend import PeriodUsage, load_period_usage
from traces_core.ledger.agent_queries import find_display_name
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert
from traces_core.model.dispatch import HealthState
from traces_core.model.statistics import MIN_SAMPLE_SIZE, GroupCount, Tally
from traces_core.query.base import describe_flag, list_read_failure_notes
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.terminal import format_clock_time
from traces_core.toolkit.coverage_notes import (
    list_missing_database_notes,
    list_unmatched_report_notes,
)
from traces_core.toolkit.log_queries import LogQueries

MAX_TABLE_ROWS = 10
MAX_DAILY_CHART_DAYS = 45  # the HTML chart of a longer period has one bar per week
MAX_CHART_BARS = 160
OPTIONAL_FIELDS = ("complexity", "model", "stack", "pipeline", "gate_inputs_present")


class Report(StateFilteredQuery[ReportAnswer]):
    """Review a period: what it cost, and findings to act on, highest cost first.

    It is Markdown or a web page, and safe to share: it has metrics and the names of agents and
    skills, but no task, reason, path or session.

    Example: traces-client report --since 7d
    """

    html: Annotated[str | None, describe_flag("write it as one self-contained page", "FILE|-")] = (
        None
    )

    is_shareable: ClassVar[bool] = True

    @property
    def is_local(self) -> bool:
        return self.html is not None

    @property
    def can_return_page(self) -> bool:
        return self.html is not None and self.get_profile() is None

    def build_answer(self, context: Context) -> ReportAnswer:
        dispatch_filter = self.build_filter(context, self.state)
        answer = ReportAnswer(conclusion="No dispatch to report on.")
        alerts = _find_period_alerts(context, dispatch_filter, is_exhaustive=self.html is not None)
        usage = load_period_usage(context, dispatch_filter)
        answer.spend = usage.build_spend()
        agent_tallies, counts = _add_tallies(answer, context, dispatch_filter)
        if answer.total or answer.spend:
            scope = FindingScope(context, dispatch_filter, counts, usage)
            answer.findings = collect_findings(scope, alerts)
            answer.conclusion = _format_conclusion(answer.total, len(answer.findings))
            answer.filtered = bool(self.profile) or (
                replace(dispatch_filter, since=None, until=None) != DispatchFilter()
            )
            _add_period(answer, context, dispatch_filter, usage)
            _add_metadata(answer, context, dispatch_filter, alerts)
        elif self.html is None:
            hint = describe_earlier_match(context, dispatch_filter) or (
                " `traces-client list` with the same filters may show the reason."
            )
            answer.notes = [f"No dispatch to report on.{hint}"]
        answer.agent_names = {
            tally.name: find_display_name(context.snapshot, tally.name)
            for tally in (answer.agents if self.html is None else agent_tallies)
        }
        if self.html is not None:
            html = _render_html(answer, context, dispatch_filter, usage, agent_tallies, alerts)
            answer.written = write_html(context, self.html, html)
        return answer


def _add_tallies(
    answer: ReportAnswer, context: Context, dispatch_filter: DispatchFilter
) -> tuple[list[Tally], list[GroupCount]]:
    """Set the tallies of `answer`. Return every agent's, and the counts by agent and basis."""
    trend_edges = compute_trend_edges(context.snapshot, dispatch_filter)
    if not trend_edges:
        return [], []
    by_agent = aggregate_dispatches(
        context, dispatch_filter, "agent", detail_fields=["result_basis"], trend_edges=trend_edges
    )
    by_skill = aggregate_dispatches(context, dispatch_filter, "skill", trend_edges=trend_edges)
    agent_tallies = list(by_agent.groups)
    answer.total = by_agent.compute_total()
    answer.agents = agent_tallies[:MAX_TABLE_ROWS]
    answer.skills = list(islice(by_skill.groups, MAX_TABLE_ROWS))
    _add_field_counts(answer, context.snapshot, dispatch_filter)
    return agent_tallies, by_agent.counts


def _format_conclusion(total: Tally | None, finding_count: int) -> str:
    if finding_count:
        order = ", highest cost first" if finding_count > 1 else ""
        return f"{formatting.format_count(finding_count, 'finding')}{order}."
    if total is None:
        return "No findings, and no dispatches."
    dispatches = formatting.format_count(total.dispatches, "dispatch")
    if total.failed.rate is None:
        return (
            f"No findings in {dispatches}. Insufficient data for a failure rate "
            f"(n<{MIN_SAMPLE_SIZE})."
        )
    return f"No findings in {dispatches}: {total.failed.count:,} of {total.failed.of:,} failed."


def _add_field_counts(
    answer: ReportAnswer, snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> None:
    """Set `answer.health_states` and `answer.fields_present`."""
    answer.health_states = dict.fromkeys(map(str, HealthState), 0)
    answer.fields_present = dict.fromkeys(OPTIONAL_FIELDS, 0)
    counts = snapshot.count_groups(dispatch_filter, "health_state", "complexity", "model", "flags")
    for count in counts:
        health_state, complexity, model, flags = count.group
        if health_state:
            answer.health_states[health_state] += count.dispatch_count
        present_fields = set(flags.split())
        if complexity:
            present_fields.add("complexity")
        if model:
            present_fields.add("model")
        for field in present_fields.intersection(OPTIONAL_FIELDS):
            answer.fields_present[field] += count.dispatch_count


def _add_period(
    answer: ReportAnswer, context: Context, dispatch_filter: DispatchFilter, usage: PeriodUsage
) -> None:
    """Set the first and last times and dates of `answer`."""
    answer.first_ts = context.snapshot.find_time(dispatch_filter, oldest=True)
    answer.last_ts = context.snapshot.find_time(dispatch_filter)
    dispatch_times = [ts for ts in (answer.first_ts, answer.last_ts) if ts is not None]
    dates = [format_clock_time(ts, context.zone)[:10] for ts in dispatch_times]
    dates += map(date.isoformat, usage.by_day)
    answer.first_date, answer.last_date = min(dates), max(dates)


def _add_metadata(
    answer: ReportAnswer, context: Context, dispatch_filter: DispatchFilter, alerts: list[Alert]
) -> None:
    """Set the log diagnostics, firing rules and notes of `answer`."""
    log = LogQueries(context.snapshot)
    answer.malformed_lines = log.count_malformed_lines()
    answer.orphan_outcomes = log.unmatched_counts.orphans
    has_ended = dispatch_filter.until is not None and dispatch_filter.until < context.now
    answer.firing = sorted({alert.rule for alert in alerts if has_ended or alert.state == "firing"})
    answer.notes = list_unmatched_report_notes(context) + list_missing_database_notes(context)


def _find_period_alerts(
    context: Context, dispatch_filter: DispatchFilter, *, is_exhaustive: bool
) -> list[Alert]:
    """Return the alerts whose interval overlaps the period of `dispatch_filter`.

    Resolved alerts are slow to find. Unless `is_exhaustive` is set or the period has ended, only
    those that the `instrumentation` finding reports are included.
    """
    snapshot = context.snapshot
    since = dispatch_filter.since or 0
    until = dispatch_filter.until or float("inf")
    has_ended = until < context.now
    if is_exhaustive or has_ended:
        alerts = evaluation.find_alerts(snapshot, history=True)
    else:
        alerts = evaluation.find_alerts(snapshot)
        alerts += evaluation.find_past_alerts(snapshot, AFFECTED_STATISTICS_BY_RULE)
    if has_ended:
        alerts = [alert for alert in alerts if alert.since is not None and alert.since < until]
    return [alert for alert in alerts if (alert.resolved_at or until) >= since]


def _render_html(
    answer: ReportAnswer,
    context: Context,
    dispatch_filter: DispatchFilter,
    usage: PeriodUsage,
    agent_tallies: list[Tally],
    alerts: list[Alert],
) -> str:
    from traces_core.render.html_report import render_report

    dates = [date.fromisoformat(text) for text in (answer.first_date, answer.last_date) if text]
    is_weekly = bool(dates) and (dates[-1] - dates[0]).days > MAX_DAILY_CHART_DAYS
    periods = iter_period_tallies(context, dispatch_filter, is_weekly=is_weekly)
    notes = [*answer.notes, *list_read_failure_notes(context.snapshot, hides_paths=True)]
    return render_report(
        replace(answer, notes=notes),
        usage.list_periods(is_weekly=is_weekly)[-MAX_CHART_BARS:],
        list(islice(periods, MAX_CHART_BARS))[::-1],
        agent_tallies,
        alerts,
        context.zone,
    )
