"""Fits the columns of a table to the terminal's width."""

from collections.abc import Sequence

from rich.text import Text

from traces_core.render.terminal import (
    Cell,
    escape_control_characters,
    measure_width,
    truncate_text,
)

STYLES = {
    "plain": "",
    "good": "green",
    "bad": "red",
    "warn": "yellow",
    "bold": "bold",
    "dim": "dim",
}
CELL_PADDING_WIDTH = 2
PREFERRED_MIN_WIDTH = 20  # optional columns are dropped before any column is truncated below this
MIN_WIDTH = 4


def render_table(
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    width: int,
    optional_titles: Sequence[str],
) -> tuple[list[str], list[list[Text]]]:
    """Return `header` and `rows` within `width`, by truncating the widest columns.

    The columns in `optional_titles` are dropped, in that order, if space is short.
    """
    grid = [[_render_cell(cell) for cell in row] for row in (header, *rows)]
    widths = {
        index: min(width, max(measure_width(row[index].plain) for row in grid))
        for index in range(len(header))
    }
    for title in optional_titles:
        if _measure_table(widths, PREFERRED_MIN_WIDTH) > width:
            del widths[header.index(title)]
    max_width = max(widths.values())
    while max_width > MIN_WIDTH and _measure_table(widths, max_width) > width:
        max_width -= 1
    titles, *cells = (
        [Text(truncate_text(row[index].plain, max_width), row[index].style) for index in widths]
        for row in grid
    )
    return [title.plain for title in titles], cells


def _measure_table(widths: dict[int, int], max_width: int) -> int:
    return sum(min(width, max_width) + CELL_PADDING_WIDTH for width in widths.values())


def _render_cell(cell: Cell) -> Text:
    text, style = (cell, "plain") if isinstance(cell, str) else cell
    return Text(escape_control_characters(text), STYLES[style])
