"""The TUI's list of running agents, each with its current step."""

from traces_client.api import List, Show
from traces_client.tui.panes import QueryRunner, format_qualified_id
from traces_core.model.content import Step
from traces_core.render import dispatches, formatting
from traces_core.render.terminal import Cell, TerminalWriter, truncate_text

MAX_RUNNING_ROWS = 6


def write_running_agents(run_query: QueryRunner, writer: TerminalWriter) -> None:
    """Write a table of the latest running dispatches, or nothing if there is none."""
    answer = run_query(List(result="running", limit=MAX_RUNNING_ROWS))
    rows: list[list[Cell]] = []
    for dispatch in answer.dispatches:
        step = run_query(Show(id=format_qualified_id(dispatch))).current_step
        age = formatting.format_duration(max(0, writer.now - step.ts)) if step else "-"
        route = dispatches.format_nested_route(dispatch)
        task = truncate_text(dispatch.task or "", writer.width // 4)  # leaves space for the step
        rows.append([(route, "warn"), task, age, _format_step(step)])
    if rows:
        writer.write_table(["running", "task", "step age", "current step"], rows, [2])
    if answer.is_truncated:
        hidden_count = answer.total - len(rows)
        writer.write_line((f"and {hidden_count:,} more; the filter `running` lists all", "dim"))


def _format_step(step: Step | None) -> Cell:
    if step is None:
        return "not recorded", "dim"
    if step.tool is None:
        return "waiting for the model"
    return " ".join([step.tool, *(step.target or "").split()])
