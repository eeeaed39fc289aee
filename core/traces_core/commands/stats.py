"""`stats`: dispatch counts and results, by group."""

from itertools import islice
from typing import Annotated, Literal

from msgspec.structs import replace

from traces_core.commands.aggregation import (
    CHRONOLOGICAL_GROUPINGS,
    aggregate_dispatches,
    compute_trend_edges,
)
from traces_core.commands.filters import StateFilteredQuery
from traces_core.ledger.agent_queries import find_display_name
from traces_core.model.statistics import Rate, Tally
from traces_core.query.base import Answer, Limit, describe_flag
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.terminal import Cell, TerminalWriter
from traces_core.toolkit.coverage_notes import (
    has_no_dispatches,
    list_coverage_notes,
    list_missing_database_notes,
    list_unmatched_report_notes,
)

GroupBy = Literal[
    "agent", "skill", "route", "model", "complexity", "session", "day", "week",
    "kind", "project", "host", "router", "stack", "result", "source",
    "version", "effort", "requested_model",
]  # fmt: skip

FIELDS_BY_GROUPING = {"model": "effective_model", "requested_model": "model"}
LEGENDS_BY_GROUPING = {
    "model": "The model is the one that ran, or the requested one if that is not recorded.",
    "version": "A version is the hashes of the agent's description and system prompt, as far as "
    "they are recorded.",
}


class StatsAnswer(Answer, kw_only=True):
    by: GroupBy
    groups: list[Tally] = []
    total: Tally | None = None
    more: bool = False  # the limit omitted some groups
    display_names: dict[str, str] = {}  # by group name: the agent as its definition spells it

    @property
    def exit_status(self) -> int:
        return 0 if self.groups else 1

    def write_body(self, writer: TerminalWriter) -> None:
        if not self.total:
            return
        has_cost = self.total.priced > 0
        numeric_columns = ["count", "n", "failed"]
        if self.total.approved.count:  # an agent CLI never records an approval
            numeric_columns.append("approved")
        if has_cost:
            numeric_columns.append("cost")
        max_dispatch_count = max(group.dispatches for group in self.groups)
        rows = []
        for group in self.groups:
            share_bar = formatting.format_bar(group.dispatches, max_dispatch_count)
            rows.append(self._format_row(group, share_bar, numeric_columns))
        rows.append(self._format_row(self.total, "", numeric_columns))
        writer.write_table(
            [self.by, *numeric_columns, "trend", "share"],
            rows,
            right_aligned_columns=range(1, len(numeric_columns) + 1),
        )
        if self.more:
            hint = f"{len(self.groups)} groups are shown; --limit 0 shows all."
            writer.write_paragraph((hint, "dim"))
        writer.write_blank_line()
        if legend := LEGENDS_BY_GROUPING.get(self.by):
            writer.write_paragraph((legend, "dim"))
        writer.write_paragraph((formatting.RATE_LEGEND, "dim"))
        if has_cost:
            dispatch_count = formatting.format_count(self.total.dispatches, "dispatch")
            coverage = f"{self.total.priced:,} of {dispatch_count}"
            writer.write_paragraph(
                (f"Cost is as recorded, or estimated at list prices. It covers {coverage}.", "dim")
            )

    def _format_row(self, group: Tally, share_bar: str, columns: list[str]) -> list[Cell]:
        if self.by == "session":
            name = formatting.format_session(group.name)
        elif self.by == "version":
            name = group.name.removesuffix("-") or "(none)"
        else:
            name = self.display_names.get(group.name, group.name) or "(none)"
        cells: list[Cell] = [
            (name, "bold" if group is self.total else "plain"),
            f"{group.dispatches:,}",
            f"{group.failed.of:,}",
            _format_rate(group.failed),
        ]
        if "approved" in columns:
            cells.append(_format_rate(group.approved))
        if "cost" in columns:
            cells.append(formatting.format_dollars(group.cost_usd))
        return [*cells, formatting.format_sparkline(group.trend), (share_bar, "dim")]


def _format_rate(rate: Rate) -> str:
    """Give the count too, if the sample is too small for a percentage."""
    text = formatting.format_percent(rate)
    return f"{rate.count} ({text})" if rate.rate is None and rate.count else text


class Stats(StateFilteredQuery[StatsAnswer]):
    """Count dispatches and their results, by group.

    Names are ranked by dispatches; sessions, days and weeks are the latest, oldest first.

    Example: traces-client stats --by skill --since 30d
    """

    by: Annotated[GroupBy, describe_flag("the field to group by")] = "agent"
    limit: Limit = 100

    def build_answer(self, context: Context) -> StatsAnswer:
        dispatch_filter = self.build_filter(context, self.state)
        if self.by == "skill":
            dispatch_filter = replace(dispatch_filter, kind=self.kind or "any")
        field = FIELDS_BY_GROUPING.get(self.by, self.by)
        if self.by == "version" and self.agent is not None:
            field = "agent_version"
        notes = (
            list_coverage_notes(context)
            + list_unmatched_report_notes(context)
            + list_missing_database_notes(context)
        )
        answer = StatsAnswer(by=self.by, notes=notes)
        trend_edges = compute_trend_edges(context.snapshot, dispatch_filter)
        if not trend_edges:
            if not has_no_dispatches(context):
                answer.notes.append("No dispatch matches.")
            return answer
        aggregation = aggregate_dispatches(context, dispatch_filter, field, trend_edges=trend_edges)
        for group in islice(aggregation.groups, self.limit or None):
            answer.groups.append(self._redact_name(context, group))
            context.check_answer_size(len(answer.groups))
        if self.by == "agent":
            names = (group.name for group in answer.groups if group.name)
            answer.display_names = {
                name: find_display_name(context.snapshot, name) for name in names
            }
        answer.more = next(aggregation.groups, None) is not None
        answer.total = aggregation.compute_total()
        if self.by in CHRONOLOGICAL_GROUPINGS:
            answer.groups.reverse()
        return answer

    def _redact_name(self, context: Context, group: Tally) -> Tally:
        """Return `group`, with its name replaced if that is a project the caller may not see."""
        if self.by == "project" and not context.snapshot.may_show_text(group.name):
            return replace(group, name="(withheld)")
        return group
