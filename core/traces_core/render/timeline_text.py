"""Writes the tree of a session's dispatches to a terminal, with aligned columns."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from traces_core.render import formatting
from traces_core.render.dispatch_tree import (
    Group,
    TreeNode,
    format_duration,
    format_group_title,
    format_model,
    format_totals,
    iter_nodes,
)
from traces_core.render.dispatches import format_result, format_route
from traces_core.render.terminal import (
    Style,
    TerminalWriter,
    escape_control_characters,
    measure_width,
    truncate_text,
)

HEADER = ("time", "id", "dispatch", "result", "model", "duration", "cost")
TIME_COLUMN, ID_COLUMN, ROUTE_COLUMN, RESULT_COLUMN, MODEL_COLUMN = range(5)
RIGHT_ALIGNED_TITLES = ("duration", "cost")
COLUMN_GAP = "  "
MIN_COLUMN_WIDTH = 12  # to which a column is truncated in a narrow terminal
MIN_TASK_WIDTH = 8  # with less room, the task is omitted
MAX_INDENT_DEPTH = 12


class Row(Struct, gc=False):
    cells: Sequence[str]  # one for each column of HEADER
    result_style: Style
    task: str
    subtree_summary: str = ""  # the line below it, if it has children


def write_tree(writer: TerminalWriter, groups: Sequence[Group], has_host: bool) -> None:
    """Write a heading and rows for each of `groups`. With `has_host`, an id is ID@HOST."""
    has_headings = any(group.prompt or group.unlisted_parent for group in groups)
    rows_by_group = [_build_rows(writer, group, has_headings, has_host) for group in groups]
    columns = list(zip(HEADER, *(row.cells for rows in rows_by_group for row in rows), strict=True))
    widths = _compute_column_widths(columns, writer.width)
    padded_rows = zip(*map(_format_column, HEADER, columns, widths), strict=True)
    indent = " " * _measure_row_width(widths[:ROUTE_COLUMN])
    has_task = not writer.width or writer.width - _measure_row_width(widths) >= MIN_TASK_WIDTH
    writer.write_blank_line()
    writer.write_line((("".join(next(padded_rows)) + ("task" if has_task else "")).rstrip(), "dim"))
    for group, rows in zip(groups, rows_by_group, strict=True):
        if has_headings:
            _write_heading(writer, group)
        for row in rows:
            _write_row(writer, [*next(padded_rows), row.task if has_task else ""], row.result_style)
            if row.subtree_summary:
                writer.write_line((indent + row.subtree_summary, "dim"))


def _write_row(writer: TerminalWriter, cells: Sequence[str], result_style: Style) -> None:
    if result_style == "plain" and not writer.width:
        writer.write_paragraph("".join(cells).rstrip())  # unlike `write_line`, it measures nothing
        return
    writer.write_line(
        "".join(cells[:RESULT_COLUMN]),
        (cells[RESULT_COLUMN], result_style),
        "".join(cells[RESULT_COLUMN + 1 :]).rstrip(),
    )


def _write_heading(writer: TerminalWriter, group: Group) -> None:
    writer.write_blank_line()
    time_label = writer.format_time(group.ts) + COLUMN_GAP
    title = format_group_title(group)
    summary = f"  ({format_totals(group.totals)})" if group.totals.row_count > 1 else ""
    if writer.width:
        title_width = max(writer.width - len(time_label) - len(summary), MIN_COLUMN_WIDTH)
        title = truncate_text(escape_control_characters(title), title_width)
    writer.write_line(time_label, (title, "bold"), summary)


def _build_rows(
    writer: TerminalWriter, group: Group, has_heading: bool, has_host: bool
) -> list[Row]:
    rows = []
    heading_date = writer.format_time(group.ts)[:11] if has_heading else ""
    indents = [""]  # by depth
    for node, depth, is_last in iter_nodes(group.children):
        indent = child_indent = indents[depth]
        branch = ""
        if has_heading or depth:
            branch = "└─ " if is_last else "├─ "
            if depth < MAX_INDENT_DEPTH:
                child_indent += "   " if is_last else "│  "
        indents[depth + 1 :] = [child_indent]
        time_text = writer.format_time(node.dispatch.ts).removeprefix(heading_date)
        row = _build_row(node, time_text, indent + branch, has_host)
        if node.children:
            row.subtree_summary = f"{child_indent}│  subtree: {format_totals(node.totals)}"
        rows.append(row)
    return rows


def _build_row(node: TreeNode, time_text: str, tree_prefix: str, has_host: bool) -> Row:
    dispatch, execution = node.dispatch, node.dispatch.execution
    id_text = formatting.abbreviate_id(dispatch.id)
    if has_host:
        id_text += f"@{dispatch.host}"
    result, result_style = format_result(dispatch)
    cells = (
        time_text,
        escape_control_characters(id_text),
        tree_prefix + escape_control_characters(format_route(dispatch)),
        result,
        escape_control_characters(format_model(dispatch)) or "-",
        format_duration(dispatch) or "-",
        formatting.format_dollars(execution.cost_usd if execution else None),
    )
    return Row(cells, result_style, dispatch.task or "")


def _compute_column_widths(columns: Sequence[Sequence[str]], line_width: int) -> list[int]:
    """Return the width of each of `columns`, which start with a title. 0 means omitted.

    A column without any value is omitted. If the rest exceed `line_width`, the time is omitted,
    and then the widest of the text columns is truncated.
    """
    widths = []
    for title, *cells in columns:
        values = set(cells)
        widths.append(0 if values == {"-"} else max(map(measure_width, (title, *values))))
    if line_width and _measure_row_width(widths) > line_width:
        widths[TIME_COLUMN] = 0
    while line_width and _measure_row_width(widths) - len(COLUMN_GAP) > line_width:
        widest = max((MODEL_COLUMN, RESULT_COLUMN, ROUTE_COLUMN, ID_COLUMN), key=widths.__getitem__)
        if widths[widest] <= MIN_COLUMN_WIDTH:
            break
        widths[widest] = min(widths[widest] - 1, line_width)
    return widths


def _measure_row_width(widths: Sequence[int]) -> int:
    return sum(width + len(COLUMN_GAP) for width in widths if width)


def _format_column(title: str, cells: Sequence[str], width: int) -> Iterable[str]:
    """Return `cells`, each fitted to `width` and followed by COLUMN_GAP; all "" if `width` is 0."""
    if not width:
        return [""] * len(cells)
    padded_by_text = dict.fromkeys(cells, "")
    for text in padded_by_text:
        fitted = truncate_text(text, width)
        padding = " " * (width - measure_width(fitted))
        padded = padding + fitted if title in RIGHT_ALIGNED_TITLES else fitted + padding
        padded_by_text[text] = padded + COLUMN_GAP
    return map(padded_by_text.__getitem__, cells)
