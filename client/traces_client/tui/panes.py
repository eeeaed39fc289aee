"""The TUI's tabs. Each defines a query for its rows and the detail view of one row."""

from typing import Any, ClassVar, Generic, Protocol, TypeVar, cast, get_args

from msgspec import Struct

from traces_client.api import Agents, Alerts, List, Run, Runs, Show, Stats, Why
from traces_core.commands import agents, runs
from traces_core.commands.filters import ResultName, StateName
from traces_core.commands.stats import GroupBy
from traces_core.model.alert import Alert
from traces_core.model.dispatch import Dispatch
from traces_core.model.statistics import Tally
from traces_core.query.base import A, Query
from traces_core.render import alerts, dispatches, formatting
from traces_core.render.terminal import Cell, TerminalWriter

MAX_ROWS = 200

ItemT = TypeVar("ItemT")


class QueryRunner(Protocol):
    def __call__(self, query: Query[A]) -> A: ...


class TableRow(Struct):
    key: str  # identifies the row across reloads
    cells: list[Cell]
    item: object  # passed to `Pane.write_detail`


class Pane(Generic[ItemT]):
    title: ClassVar[str]
    header: ClassVar[list[str]]
    optional_titles: ClassVar[list[str]] = []  # the columns to drop first in a narrow terminal
    filter_values: ClassVar[list[str]]  # the first is the default
    has_content: ClassVar[bool] = False  # whether `write_content` writes anything

    def query_rows(
        self, run_query: QueryRunner, writer: TerminalWriter, search: str, filter_value: str
    ) -> tuple[list[TableRow], str]:
        """Return the rows that match `search` and `filter_value`, and a summary line."""
        raise NotImplementedError

    def write_detail(
        self, run_query: QueryRunner, writer: TerminalWriter, item: ItemT, search: str
    ) -> None:
        """Write the detail view of `item` to `writer`."""
        raise NotImplementedError

    def write_content(
        self, run_query: QueryRunner, writer: TerminalWriter, item: ItemT, is_full: bool
    ) -> None:
        """Write what the full-screen view adds after the detail view of `item`."""


def format_qualified_id(dispatch: Dispatch) -> str:
    """Return the id that selects `dispatch`, also if several hosts have its id."""
    return f"{dispatch.id}@{dispatch.host}" if dispatch.is_imported else dispatch.id


def _matches_search(name: str, search: str) -> bool:
    return search.lower() in name.lower()


class DispatchPane(Pane[Dispatch]):
    title = "Dispatches"
    header = ["time", "route", "result", "state", "cost", "task"]
    optional_titles = ["state", "cost"]
    has_content = True
    filter_values = ["all", *get_args(StateName), *get_args(ResultName)]

    def query_rows(
        self, run_query: QueryRunner, writer: TerminalWriter, search: str, filter_value: str
    ) -> tuple[list[TableRow], str]:
        state = cast(StateName, filter_value) if filter_value in get_args(StateName) else None
        result = cast(ResultName, filter_value) if filter_value in get_args(ResultName) else None
        answer = run_query(List(search=search, state=state, result=result, limit=MAX_ROWS))
        rows = [self._build_row(writer, dispatch) for dispatch in answer.dispatches]
        summary = f"{len(rows)} of {answer.total:,}" if rows else " ".join(answer.notes)
        return rows, summary

    def _build_row(self, writer: TerminalWriter, dispatch: Dispatch) -> TableRow:
        cells: list[Cell] = [
            writer.format_time(dispatch.ts)[5:],  # without the year
            dispatches.format_nested_route(dispatch),
            dispatches.format_result_cell(dispatch),
            (dispatches.format_state(dispatch), "dim"),
            formatting.format_dollars(dispatch.execution.cost_usd if dispatch.execution else None),
            dispatch.task or "",
        ]
        return TableRow(dispatch.id, cells, dispatch)

    def write_detail(
        self, run_query: QueryRunner, writer: TerminalWriter, item: Dispatch, search: str
    ) -> None:
        run_query(Why(id=format_qualified_id(item))).write_text(writer)

    def write_content(
        self, run_query: QueryRunner, writer: TerminalWriter, item: Dispatch, is_full: bool
    ) -> None:
        writer.write_blank_line()
        writer.write_line(("─" * writer.width, "dim"))
        run_query(Show(id=format_qualified_id(item), full=is_full)).write_text(writer)


class RunPane(Pane[Run]):
    title = "Runs"
    header = ["time", "run", "kind", "picked"]
    filter_values = ["all"]

    def query_rows(
        self, run_query: QueryRunner, writer: TerminalWriter, search: str, filter_value: str
    ) -> tuple[list[TableRow], str]:
        answer = run_query(Runs(search=search, limit=MAX_ROWS))
        rows = [TableRow(run.path, [*runs.format_run_row(writer, run)], run) for run in answer.runs]
        summary = f"{len(rows)} of {answer.total:,}" if rows else " ".join(answer.notes)
        return rows, summary

    def write_detail(
        self, run_query: QueryRunner, writer: TerminalWriter, item: Run, search: str
    ) -> None:
        """Explain the run. If `search` is the full name of a worker, show that worker first."""
        worker = search if item.has_worker(search) else None
        run_query(Why(run_=item.id, name=worker)).write_text(writer)


class AlertPane(Pane[Alert]):
    title = "Alerts"
    header = ["since", "alert", "summary"]
    filter_values = ["firing", "all"]

    def query_rows(
        self, run_query: QueryRunner, writer: TerminalWriter, search: str, filter_value: str
    ) -> tuple[list[TableRow], str]:
        answer = run_query(Alerts(all=filter_value == "all"))
        rows = [
            self._build_row(writer, alert)
            for alert in answer.alerts
            if _matches_search(alert.id, search)
        ]
        summary = "m mutes until resolved, or unmutes" if rows else "No alert matches."
        return rows[:MAX_ROWS], summary

    def _build_row(self, writer: TerminalWriter, alert: Alert) -> TableRow:
        title = (alerts.format_title(alert), alerts.get_style(alert))
        cells: list[Cell] = [writer.format_time(alert.since), title, alert.summary]
        return TableRow(f"{alert.id}@{alert.since}@{alert.first_line}", cells, alert)

    def write_detail(
        self, run_query: QueryRunner, writer: TerminalWriter, item: Alert, search: str
    ) -> None:
        alerts.write_alert(writer, item)


class TrendPane(Pane[Tally]):
    title = "Trends"
    header = ["name", "count", "trend", "n", "failed"]
    filter_values = ["route", *(grouping for grouping in get_args(GroupBy) if grouping != "route")]

    def query_rows(
        self, run_query: QueryRunner, writer: TerminalWriter, search: str, filter_value: str
    ) -> tuple[list[TableRow], str]:
        answer = run_query(Stats(by=cast(GroupBy, filter_value), limit=MAX_ROWS))
        rows = [
            self._build_row(group) for group in answer.groups if _matches_search(group.name, search)
        ]
        summary = formatting.format_count(len(rows), "group") if rows else " ".join(answer.notes)
        return rows, summary

    def _build_row(self, group: Tally) -> TableRow:
        cells: list[Cell] = [
            group.name or "(none)",
            f"{group.dispatches:,}",
            formatting.format_sparkline(group.trend),
            f"{group.failed.of:,}",
            formatting.format_percent(group.failed),
        ]
        return TableRow(group.name, cells, group)

    def write_detail(
        self, run_query: QueryRunner, writer: TerminalWriter, item: Tally, search: str
    ) -> None:
        writer.write_paragraph((item.name or "(none)", "bold"))
        rates = {"Failed": item.failed, "Approved": item.approved, "Silent": item.silent}
        writer.write_fields(
            (label, f"{rate.count:,} of {rate.of:,}: {formatting.format_percent(rate)}")
            for label, rate in rates.items()
        )
        writer.write_blank_line()
        max_count = max(item.results.values())
        result_rows = [
            [result, f"{count:,}", formatting.format_bar(count, max_count, 20)]
            for result, count in item.results.items()
        ]
        writer.write_table(["result", "count", ""], result_rows, right_aligned_columns=[1])
        writer.write_blank_line()
        writer.write_paragraph((formatting.RATE_LEGEND, "dim"))


class AgentPane(Pane[agents.AgentStats]):
    title = "Agents"
    header = ["name", *agents.COLUMNS]
    optional_titles = ["failures", "last used", "offered in"]
    filter_values = ["agent", "skill", "workflow"]

    def query_rows(
        self, run_query: QueryRunner, writer: TerminalWriter, search: str, filter_value: str
    ) -> tuple[list[TableRow], str]:
        answer = run_query(Agents())
        if not answer.agents:
            return [], " ".join(answer.notes)
        matching_agents = [
            agent
            for agent in answer.agents
            if agent.kind == filter_value and _matches_search(agent.name, search)
        ]
        rows = [
            TableRow(agent.name, agents.format_agent_row(writer, agent), agent)
            for agent in matching_agents[:MAX_ROWS]
        ]
        return rows, formatting.format_count(len(rows), filter_value)

    def write_detail(
        self, run_query: QueryRunner, writer: TerminalWriter, item: agents.AgentStats, search: str
    ) -> None:
        name = f"/{item.name}" if item.kind == "skill" else item.name
        run_query(Why(name=name)).write_text(writer)


PANES: dict[str, Pane[Any]] = {
    pane.title.lower(): pane
    for pane in (DispatchPane(), RunPane(), AlertPane(), TrendPane(), AgentPane())
}
