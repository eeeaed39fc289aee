"""Lays out text for a terminal.

TerminalWriter escapes control characters in all text, so recorded data cannot inject escape
sequences. Widths are in terminal columns.
"""

import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Literal

from traces_core.model.json_values import CONTROL_CHARACTERS

Style = Literal["plain", "bold", "dim", "good", "bad", "warn"]
Cell = str | tuple[str, Style]
Field = tuple[str, Cell | None]

ANSI_CODES = {"bold": "1", "dim": "2", "good": "32", "bad": "31", "warn": "33"}
UNSAFE_CHARACTER = re.compile(f"[\0-\x1f{CONTROL_CHARACTERS}\ud800-\udfff]")
# A word that starts like a path. After a space, a relative path continues it, as in "/My Files/a".
FILE_PATH = re.compile(r"""(?<!\S)[(`'"]?[A-Za-z0-9_.~-]*/\S+(?:(?<![,;:]) [^\s/]+/\S*)*""")
COLUMN_GAP_WIDTH = 2
MIN_TRUNCATED_COLUMN_WIDTH = 16
MIN_LINE_WIDTH = 20
UNLIMITED_WIDTH = 1 << 30


def escape_control_characters(text: str) -> str:
    if text.isprintable():
        return text
    return UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    return len(text) if text.isascii() else sum(map(_measure_character_width, text))


@lru_cache(maxsize=4096)
def _measure_character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _get_prefix(text: str, width: int) -> str:
    """Return the longest prefix of `text` that fits in `width`."""
    prefix = text[:width]
    while (overflow := measure_width(prefix) - width) > 0:
        prefix = prefix[: -max(1, overflow // 2)]
    return prefix


def truncate_text(text: str, width: int) -> str:
    return text if measure_width(text) <= width else _get_prefix(text, width - 1) + "…"


def _truncate_middle(text: str, width: int) -> str:
    """Shorten `text` to `width` and keep both ends, because routes often differ at only one."""
    suffix = _get_prefix(text[::-1], (width - 1) // 2)[::-1]
    return _get_prefix(text, width - 1 - measure_width(suffix)) + "…" + suffix


def wrap_text(text: str, width: int, keep_paths: bool = False) -> list[str]:
    """Split `text` into lines that fit in `width`, at spaces where possible.

    With `keep_paths`, a file path is never split, so that it can be copied. One that exceeds
    `width` gets its own line, which the terminal wraps.
    """
    path_spans = deque(path.span() for path in (FILE_PATH.finditer(text) if keep_paths else ()))
    lines = []
    offset = 0
    while measure_width(text[offset : offset + 2 * width]) > width:
        prefix = _get_prefix(text[offset : offset + width + 1], width + 1)
        line = prefix.rpartition(" ")[0] or _get_prefix(prefix, width)
        end = offset + len(line)
        while path_spans and path_spans[0][1] <= end:
            path_spans.popleft()
        if path_spans and path_spans[0][0] < end:
            path_start, path_end = path_spans[0]
            end = path_start - 1 if path_start > offset else path_end
        if end == len(text):
            break
        lines.append(text[offset:end])
        offset = end + 1 if text.startswith(" ", end) else end
    return [*lines, text[offset:]]


def format_clock_time(ts: float, zone: tzinfo | None, seconds: bool = False) -> str:
    """Format `ts` as YYYY-MM-DD HH:MM in `zone`, followed by :SS if `seconds` is true."""
    return datetime.fromtimestamp(ts, zone).isoformat(" ")[: 19 if seconds else 16]


def _normalize_cell(cell: Cell) -> tuple[str, Style]:
    """Return the escaped text and the style of `cell`."""
    if isinstance(cell, str):
        return escape_control_characters(cell), "plain"
    return escape_control_characters(cell[0]), cell[1]


class TerminalWriter:
    """Buffers lines of output. A `width` of 0, as for a pipe, disables wrapping and truncation."""

    def __init__(self, width: int, use_colour: bool, zone: tzinfo | None, now: float) -> None:
        self.width = max(width, MIN_LINE_WIDTH) if width else 0
        self.now = now
        self._use_colour = use_colour
        self._zone = zone
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def format_time(self, ts: float | None, seconds: bool = False) -> str:
        return "-" if ts is None else format_clock_time(ts, self._zone, seconds)

    def write_blank_line(self) -> None:
        """Write a blank line, unless the output is empty or already ends with one."""
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def trim_blank_line(self) -> None:
        if self._lines and not self._lines[-1]:
            self._lines.pop()

    def write_paragraph(self, cell: Cell, label: str = "") -> None:
        """Write `label`, then `cell` wrapped with a hanging indent as wide as `label`."""
        text, style = _normalize_cell(cell)
        label = escape_control_characters(label)
        if self.width and measure_width(label) > self.width // 2:
            text = f"{label.strip()} {text}"
            label = "  "
        indent_width = measure_width(label)
        text_width = self.width - indent_width
        lines = wrap_text(text, text_width, keep_paths=True) if self.width else [text]
        self._lines.append(self._apply_style(label, "dim") + self._apply_style(lines[0], style))
        self._lines += [" " * indent_width + self._apply_style(line, style) for line in lines[1:]]

    def write_line(self, *cells: Cell) -> None:
        """Write `cells` on one line, truncated to the terminal width."""
        remaining_width = self.width or UNLIMITED_WIDTH
        line = ""
        for text, style in map(_normalize_cell, cells):
            if remaining_width > 0:
                line += self._apply_style(truncate_text(text, remaining_width), style)
                remaining_width -= measure_width(text)
        self._lines.append(line)

    def write_fields(self, fields: Iterable[Field]) -> None:
        """Write aligned (label, value) pairs, omitting those whose value is None."""
        visible_fields = [
            (escape_control_characters(label), value)
            for label, value in fields
            if value is not None
        ]
        label_width = max((len(label) for label, _ in visible_fields), default=0)
        for label, value in visible_fields:
            self.write_paragraph(value, "  " + label.ljust(label_width + COLUMN_GAP_WIDTH))

    def write_table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        right_aligned_columns: Collection[int] = (),
    ) -> None:
        """Write one line per row. `right_aligned_columns` holds column indexes."""
        grid = [[_normalize_cell(cell) for cell in row] for row in rows]
        if header:
            grid.insert(0, [_normalize_cell((title, "dim")) for title in header])
        text_widths = [[measure_width(text) for text, _ in row] for row in grid]
        content_widths = [max(column) for column in zip(*text_widths, strict=True)]
        column_widths = self._compute_column_widths(content_widths)
        for row, row_widths in zip(grid, text_widths, strict=True):
            padded_cells = []
            for index, column_width in enumerate(column_widths):
                text, style = row[index]
                text_width = row_widths[index]
                if text_width > column_width:
                    if index == len(column_widths) - 1:
                        text = truncate_text(text, column_width)
                    else:
                        text = _truncate_middle(text, column_width)
                    text_width = measure_width(text)
                text = self._apply_style(text, style)
                padding = " " * (column_width - text_width)
                padded_cells.append(
                    padding + text if index in right_aligned_columns else text + padding
                )
            self._lines.append((" " * COLUMN_GAP_WIDTH).join(padded_cells).rstrip())

    def _compute_column_widths(self, content_widths: list[int]) -> list[int]:
        """Reduce `content_widths` until the table fits the terminal.

        The last column shrinks first, then the widest, each down to MIN_TRUNCATED_COLUMN_WIDTH.
        If the table is still too wide, the last column is dropped.
        """
        widths = list(content_widths)

        def measure_overflow() -> int:
            if not self.width:
                return 0
            return sum(widths) + COLUMN_GAP_WIDTH * (len(widths) - 1) - self.width

        if measure_overflow() > 0:
            min_width = min(widths[-1], MIN_TRUNCATED_COLUMN_WIDTH)
            widths[-1] = max(min_width, widths[-1] - measure_overflow())
        while measure_overflow() > 0:
            max_width = max(widths)
            if max_width <= MIN_TRUNCATED_COLUMN_WIDTH:
                return self._compute_column_widths(content_widths[:-1])
            widths[widths.index(max_width)] = min(max_width - 1, self.width)
        return widths

    def _apply_style(self, text: str, style: Style) -> str:
        if self._use_colour and text and style != "plain":
            return f"\x1b[{ANSI_CODES[style]}m{text}\x1b[0m"
        return text
