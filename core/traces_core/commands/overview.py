"""The default command, which summarizes today's dispatches and suggests other commands."""

from traces_core.alerts import evaluation
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.alert import Alert
from traces_core.model.dispatch import Dispatch
from traces_core.model.statistics import Tally, sum_counts
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context
from traces_core.render import alerts, dispatches, formatting
from traces_core.render.terminal import TerminalWriter
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_coverage_notes

LATEST_DISPATCH_COUNT = 3


class OverviewAnswer(Answer, kw_only=True):
    today: Tally
    latest: list[Dispatch] = []
    warnings: list[Alert] = []

    def write_body(self, writer: TerminalWriter) -> None:
        writer.write_paragraph((_format_headline(self.today), "bold"))
        if self.warnings:
            writer.write_line((alerts.format_reminder(self.warnings), "warn"))
        if self.latest:
            writer.write_blank_line()
            dispatches.write_table(writer, self.latest)
        writer.write_blank_line()
        writer.write_fields(
            [
                ("traces-client why", "the latest dispatch, explained" if self.latest else None),
                ("traces-client failures", "what failed" if self.today.failed.count else None),
                ("traces-client report --since 7d", "the week's review" if self.latest else None),
                ("traces-client doctor", None if self.latest else "check the setup"),
                ("traces-client --help", "every command"),
            ]
        )


def _format_headline(today: Tally) -> str:
    if not today.dispatches:
        return "No dispatch today"
    results = formatting.format_nonzero_counts(today.results)
    headline = f"Today: {formatting.format_count(today.dispatches, 'dispatch')} ({results})"
    if (today.cost_usd or 0) >= formatting.MIN_DISPLAYED_USD:
        headline += f"; at least {formatting.format_dollars(today.cost_usd)}"
    return headline


class Overview(Query[OverviewAnswer]):
    """Summarize today. This is the default command.

    Example: traces-client overview
    """

    def build_answer(self, context: Context) -> OverviewAnswer:
        snapshot = context.snapshot
        since, until = context.parse_period("today")
        counts = snapshot.count_groups(DispatchFilter(since=since, until=until))
        latest_dispatches = []
        if not has_no_dispatches(context):
            dispatch_filter = DispatchFilter(until=until)
            latest_dispatches = snapshot.list_dispatches(dispatch_filter, LATEST_DISPATCH_COUNT)
        return OverviewAnswer(
            today=sum_counts("today", counts),
            latest=latest_dispatches,
            warnings=evaluation.list_warnings(snapshot),
            notes=list_coverage_notes(context),
        )
