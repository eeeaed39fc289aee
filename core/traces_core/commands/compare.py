"""`compare`: what changed between two periods, and whether the change is significant."""

from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from traces_core.commands.agent_changes import AgentChange, find_latest_change
from traces_core.commands.compare_periods import (
    TimeRange,
    apply_time_range,
    parse_range,
    resolve_split_time,
)
from traces_core.commands.filters import StateFilteredQuery
from traces_core.commands.metric_comparison import MetricComparison, compare_medians, compare_models
from traces_core.commands.rate_comparison import RateComparison, compare_samples
from traces_core.ledger.session_samples import load_samples
from traces_core.model.errors import UsageError
from traces_core.model.statistics import ClusteredSample, Interval
from traces_core.query.base import Answer, describe_flag
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.terminal import Cell, TerminalWriter
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_coverage_notes

SIGNIFICANCE_CELLS: dict[bool | None, Cell] = {
    True: ("significant", "warn"),
    False: ("not significant", "dim"),
    None: ("insufficient data", "dim"),
}
LEGEND = (
    "A change is significant if its 95% intervals do not overlap. They allow for correlation "
    "within a session. The test shows a change, not its cause."
)


class Period(Struct):
    since: float | None
    until: float | None
    dispatches: int


class CompareAnswer(Answer, kw_only=True):
    before: Period
    after: Period
    changes: list[RateComparison] = []
    metrics: list[MetricComparison] = []
    split: AgentChange | None = None
    conclusion: str = ""

    @property
    def exit_status(self) -> int:
        return 0 if self.changes else 1

    def write_body(self, writer: TerminalWriter) -> None:
        if self.conclusion:
            writer.write_paragraph((self.conclusion, "bold"))
            writer.write_blank_line()
        for label, period in (("Before  ", self.before), ("After   ", self.after)):
            since = "the start" if period.since is None else writer.format_time(period.since)
            until = "the end" if period.until is None else writer.format_time(period.until)
            dispatch_count = formatting.format_count(period.dispatches, "dispatch")
            writer.write_paragraph(f"{since} to {until}, {dispatch_count}", label)
        metric_rows = [
            row
            for metric in self.metrics
            if metric.name != "model" and (metric.before_n or metric.after_n)
            for row in _format_metric_rows(metric)
        ]
        rate_rows = [_format_rate_row(c) for c in self.changes if c.before.of or c.after.of]
        if metric_rows:
            writer.write_blank_line()
            header = ["metric", "period", "median", "95% interval", "n", "change"]
            writer.write_table(header, metric_rows, right_aligned_columns=[2, 4])
        if rate_rows:
            writer.write_blank_line()
            header = ["share", "before", "n", "after", "n", "change"]
            writer.write_table(header, rate_rows, right_aligned_columns=range(1, 5))
        if self.changes:
            writer.write_blank_line()
            writer.write_paragraph((LEGEND, "dim"))


def _format_metric_rows(metric: MetricComparison) -> list[list[Cell]]:
    """Each period has a row, so that a narrow terminal does not truncate the intervals."""

    def format_cells(median: float | str | None, interval: Interval | None, size: int) -> list[str]:
        bounds = " to ".join(map(metric.format_value, interval or ()))
        return [metric.format_value(median), bounds or "-", f"{size:,}"]

    before = format_cells(metric.before, metric.before_interval, metric.before_n)
    after = format_cells(metric.after, metric.after_interval, metric.after_n)
    return [
        [metric.label.removeprefix("median "), "before", *before, ""],
        ["", "after", *after, SIGNIFICANCE_CELLS[metric.significant]],
    ]


def _format_rate_row(change: RateComparison) -> list[Cell]:
    before, after = change.format_rates()
    significance = SIGNIFICANCE_CELLS[change.exceeds_chance]
    return [
        change.measure,
        before,
        f"{change.before.of:,}",
        after,
        f"{change.after.of:,}",
        significance,
    ]


class Compare(StateFilteredQuery[CompareAnswer]):
    """Compare two periods, or before and after a time or a git commit.

    A period is a day, week or month, or FROM..TO. With no argument, compare the last 7 days with
    the 7 before them. With --agent and no argument, split at that agent's latest change of
    definition or model.

    Example: traces-client compare 14d..7d 7d..
    """

    first: Annotated[
        str | None,
        describe_flag("a period; or alone, a time or git sha", "BEFORE", positional=True),
    ] = None
    second: Annotated[str | None, describe_flag("a period", "AFTER", positional=True)] = None

    def build_answer(self, context: Context) -> CompareAnswer:
        before_range, after_range = self._parse_ranges(context)
        dispatch_filter = self.build_filter(context, self.state)
        notes = list_coverage_notes(context)
        snapshot = context.snapshot
        split, split_text = None, ""
        if self.agent and not self.first and not self.second:
            split = find_latest_change(snapshot, dispatch_filter)
            split_text = _describe_split(self.agent, split)
        if split:
            before_range, after_range = (split.previous_ts, split.ts), (split.ts, None)
            if split.projects:
                dispatch_filter = replace(dispatch_filter, project=split.projects)
                project_count = formatting.format_count(len(split.projects), "project")
                notes.append(f"The comparison covers only the {project_count} with this change.")
        before_filter = apply_time_range(dispatch_filter, before_range)
        after_filter = apply_time_range(dispatch_filter, after_range)
        answer = CompareAnswer(
            before=Period(*before_range, snapshot.count_dispatches(before_filter)),
            after=Period(*after_range, snapshot.count_dispatches(after_filter)),
            split=split,
            conclusion=split_text,
            notes=notes,
        )
        if answer.before.dispatches and answer.after.dispatches:
            before, after = (load_samples(snapshot, f) for f in (before_filter, after_filter))
            answer.changes = compare_samples(before, after)
            answer.metrics = compare_medians(snapshot, before_filter, after_filter)
            answer.metrics.append(compare_models(before["model"], after["model"]))
            model_text = _describe_model_change(answer.metrics[-1], before["model"], after["model"])
            sentences = [model_text, _format_conclusion(answer, bool(model_text))]
            other_changes = _list_significant_changes(answer, has_new_model=True)
            if other_changes and not answer.metrics[-1].significant:
                sentences.reverse()
            answer.conclusion = " ".join(filter(None, [split_text, *sentences]))
        elif not has_no_dispatches(context):
            answer.notes.insert(0, _describe_empty_period(answer))
        return answer

    def _parse_ranges(self, context: Context) -> tuple[TimeRange, TimeRange]:
        """Return the earlier and the later time range that the positional arguments specify."""
        before_range: TimeRange
        after_range: TimeRange
        if self.first and not self.second:
            split_ts = resolve_split_time(context, self.first)
            before_range, after_range = (None, split_ts), (split_ts, None)
        else:
            before_range = parse_range(context, self.first or "14d..7d")
            after_range = parse_range(context, self.second or "7d..")
        if (before_range[0] or 0) > (after_range[0] or 0):
            raise UsageError("Give the earlier period first.")
        return before_range, after_range


def _describe_empty_period(answer: CompareAnswer) -> str:
    if answer.before.dispatches or answer.after.dispatches:
        subject = f"The {'later' if answer.before.dispatches else 'earlier'} period has no"
    else:
        subject = "Neither period has a"
    return f"{subject} matching dispatch. `traces-client stats --by week` shows which weeks do."


def _describe_split(agent: str, split: AgentChange | None) -> str:
    if split is None:
        return (
            f"No change of definition or model was found for {agent}, "
            "so this compares the last 7 days with the 7 before them."
        )
    text = f"Split at the latest change of {agent}: {split.change.format_text()}."
    if split.is_across_projects:
        text += " The project changed too, so the difference may be specific to a project."
    if split.coincided_with:
        changes = ", ".join(change.format_text() for change in split.coincided_with)
        text += f" It coincided with a change of {changes}."
    return text


def _describe_model_change(
    metric: MetricComparison, before: ClusteredSample, after: ClusteredSample
) -> str:
    if not metric.before or not metric.after or metric.before == metric.after:
        return ""
    return (
        f"The most frequent model went from {metric.before} "
        f"({before.counts[metric.before]:,} of {before.size:,}) to {metric.after} "
        f"({after.counts[metric.after]:,} of {after.size:,})."
    )


def _list_significant_changes(answer: CompareAnswer, has_new_model: bool) -> list[str]:
    """If `has_new_model`, omit the model shares, which another sentence states."""
    descriptions = [
        f"{m.label} went from {m.format_value(m.before)} to {m.format_value(m.after)}"
        for m in answer.metrics
        if m.significant and m.name != "model"
    ]
    return descriptions + [
        f"{change.measure} went from {' to '.join(change.format_rates(interval=False))}"
        for change in answer.changes
        if change.exceeds_chance and not (has_new_model and change.measure.startswith("model "))
    ]


def _format_conclusion(answer: CompareAnswer, has_new_model: bool) -> str:
    if descriptions := _list_significant_changes(answer, has_new_model):
        change_count = formatting.format_count(len(descriptions), "significant change")
        return f"{change_count}: {'; '.join(descriptions)}."
    medians = [metric for metric in answer.metrics if metric.name != "model"]
    verdicts = {m.significant for m in medians} | {c.exceeds_chance for c in answer.changes}
    if verdicts == {None}:
        return "Insufficient data for a significance test."
    # Any significant change that remains is a model share.
    return "No other significant change." if True in verdicts else "No significant change."
