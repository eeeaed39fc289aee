"""Reads the rows of a corrupt SQLite database, and skips what cannot be parsed.

SQLite stops at the first corrupt page, and cannot reach the leaves below a corrupt interior page.
Python's `sqlite3` does not include the recovery extension.
"""

import re
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from traces_core.fileio.sqlite_pages import HEADER_SIZE, PageFile, decode_integer

Row = dict[str, Any]  # by column name
Cell = tuple[int | None, list[Any]]  # the rowid, if the b-tree has any, and the values

INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = 2, 5, 10, 13
INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}  # by serial type
CONSTANTS = {0: None, 8: 0, 9: 1}  # likewise
FLOAT_SERIAL_TYPE, FIRST_SIZED_SERIAL_TYPE = 7, 12
PYTHON_TYPES: dict[str, Any] = {"INT": int, "INTEGER": int, "REAL": int | float, "TEXT": str}
PARSE_ERRORS = (ValueError, IndexError, struct.error)


class CorruptDatabase:
    def __init__(self, pages: PageFile, reference: sqlite3.Connection) -> None:
        """`reference` is an intact database with the same schema."""
        self._pages, self._reference = pages, reference
        self.incomplete_names: set[str] = set()  # of the tables and indexes that had skipped parts
        self._root_pages = {
            values[1]: values[3] for _, values in self._walk_tree("", 1, set()) if len(values) == 5
        }
        self._is_schema_complete = not self.incomplete_names

    def iter_rows(self, name: str, scans_orphans: bool = False) -> Iterator[Row]:
        """Yield the readable rows of the table or the index `name`.

        With `scans_orphans`, a table that is incomplete also gets the matching rows of unreachable
        pages. Its column count and types must then differ from those of every other table.
        """
        columns, rowid_column = self._describe_columns(name)
        visited_pages: set[int] = set()

        def build_row(rowid: int | None, values: list[Any]) -> Row | None:
            if len(values) != len(columns):
                return None
            row = dict(zip(columns, values, strict=True))
            if not all(value is None or isinstance(value, columns[n]) for n, value in row.items()):
                return None
            if rowid_column is None:
                return row
            return row | {rowid_column: rowid} if row[rowid_column] is None else None

        for cell in self._walk_tree(name, self._find_root_page(name), visited_pages):
            if row := build_row(*cell):
                yield row
            else:
                self.incomplete_names.add(name)
        if scans_orphans and name in self.incomplete_names:
            yield from filter(None, (build_row(*c) for c in self._scan_leaves(visited_pages)))

    def _describe_columns(self, name: str) -> tuple[dict[str, Any], str | None]:
        """Return the Python type of each column in stored order, and the alias of the rowid."""
        execute_sql = self._reference.execute
        declared = execute_sql("SELECT name, type, pk FROM pragma_table_info(?)", [name]).fetchall()
        types = {column: PYTHON_TYPES.get(type_name, object) for column, type_name, _ in declared}
        sql = "SELECT IFNULL(name, 'rowid') FROM pragma_index_xinfo(?)"
        if index_columns := execute_sql(sql, [name]).fetchall():  # also of a WITHOUT ROWID table
            return {column: types.get(column, object) for (column,) in index_columns}, None
        aliases = (column for column, type_name, pk in declared if pk and type_name == "INTEGER")
        return types, next(aliases, None)

    def _find_root_page(self, name: str) -> int:
        """Return 0 if it is unknown. A schema row can outlast the header of its page."""
        if name in self._root_pages or self._is_schema_complete:
            return int(self._root_pages.get(name, 0))
        sql = "SELECT type || name || tbl_name FROM sqlite_master WHERE name = ?"
        (prefix,) = self._reference.execute(sql, [name]).fetchone()
        pattern = re.compile(re.escape(prefix.encode()) + rb"(.{1,4}?)CREATE ", re.DOTALL)
        for number in range(1, self._pages.page_count + 1):
            if match := pattern.search(self._pages.read_page(number)):
                return int.from_bytes(match[1])
        return 0

    def _walk_tree(self, name: str, number: int, visited_pages: set[int]) -> Iterator[Cell]:
        page, start = self._pages.read_page(number), HEADER_SIZE if number == 1 else 0
        page_type = decode_integer(page, start, size=1)
        is_interior = page_type in (INDEX_INTERIOR, TABLE_INTERIOR)
        if number in visited_pages or not (is_interior or page_type in (INDEX_LEAF, TABLE_LEAF)):
            self.incomplete_names.add(name)
            return
        visited_pages.add(number)
        if not _is_page_header_valid(page, start, self._pages.page_size):
            self.incomplete_names.add(name)
        pointer_start = start + (12 if is_interior else 8)
        for index in range(decode_integer(page, start + 3, size=2)):
            offset = decode_integer(page, pointer_start + 2 * index, size=2)
            if offset < pointer_start:
                self.incomplete_names.add(name)
                continue
            if is_interior:
                yield from self._walk_tree(name, decode_integer(page, offset), visited_pages)
            if page_type != TABLE_INTERIOR:
                try:
                    yield self._parse_cell(page, offset + 4 * is_interior, page_type == TABLE_LEAF)
                except PARSE_ERRORS:
                    self.incomplete_names.add(name)
        if is_interior:
            yield from self._walk_tree(name, decode_integer(page, start + 8), visited_pages)

    def _scan_leaves(self, visited_pages: set[int]) -> Iterator[Cell]:
        """Yield the cells of the other table leaves. Free pages hold deleted rows."""
        skipped_pages = visited_pages | self._list_free_pages()
        for number in range(2, self._pages.page_count + 1):
            page_type = decode_integer(self._pages.read_page(number), 0, size=1)
            if page_type == TABLE_LEAF and number not in skipped_pages:
                yield from self._walk_tree("", number, set())

    def _list_free_pages(self) -> set[int]:
        free_pages: set[int] = set()
        trunk_number = decode_integer(self._pages.read_page(1), 32)
        while trunk_number not in free_pages and (trunk := self._pages.read_page(trunk_number)):
            free_pages.add(trunk_number)
            with suppress(struct.error):
                free_pages.update(struct.unpack_from(f">{decode_integer(trunk, 4)}I", trunk, 8))
            trunk_number = decode_integer(trunk, 0)
        return free_pages

    def _parse_cell(self, page: bytes, offset: int, has_rowid: bool) -> Cell:
        size, offset = _decode_varint(page, offset)
        rowid, offset = _decode_varint(page, offset) if has_rowid else (None, offset)
        page_size = self._pages.page_size
        max_local_size = page_size - 35 if has_rowid else (page_size - 12) * 64 // 255 - 23
        min_local_size = (page_size - 12) * 32 // 255 - 23
        local_size = size
        if size > max_local_size:
            local_size = min_local_size + (size - min_local_size) % (page_size - 4)
            local_size = local_size if local_size <= max_local_size else min_local_size
        payload = bytearray(page[offset : offset + local_size])
        number, overflow_numbers = decode_integer(page, offset + local_size), set()
        while len(payload) < size:
            if number in overflow_numbers or not (overflow := self._pages.read_page(number)):
                raise ValueError(f"overflow page {number} is missing or repeated")
            overflow_numbers.add(number)
            payload += overflow[4 : 4 + size - len(payload)]
            number = decode_integer(overflow, 0)
        return rowid, _decode_values(bytes(payload))


def _is_page_header_valid(page: bytes, start: int, page_size: int) -> bool:
    """A page without cells has an empty content area, unless its cell count was overwritten."""
    cell_count, content_start = (decode_integer(page, start + at, size=2) for at in (3, 5))
    return len(page) == page_size and (cell_count > 0 or content_start == page_size)


def _decode_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value, and the offset after it. The 9-byte form is not supported."""
    value = 0
    for position in range(offset, offset + 8):
        value = value << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    raise ValueError(f"the varint at offset {offset} is longer than 8 bytes")


def _decode_values(payload: bytes) -> list[Any]:
    header_size, type_offset = _decode_varint(payload, 0)
    values: list[Any] = []
    offset = header_size
    while type_offset < header_size:
        serial_type, type_offset = _decode_varint(payload, type_offset)
        if serial_type >= FIRST_SIZED_SERIAL_TYPE:
            size = (serial_type - FIRST_SIZED_SERIAL_TYPE) // 2
            data = payload[offset : offset + size]
            values.append(data.decode() if serial_type % 2 else data)
        elif serial_type == FLOAT_SERIAL_TYPE:
            size = 8
            values += struct.unpack_from(">d", payload, offset)
        elif size := INTEGER_SIZES.get(serial_type, 0):
            values.append(int.from_bytes(payload[offset : offset + size], signed=True))
        else:
            values.append(CONSTANTS.get(serial_type))
        offset += size
    if offset != len(payload):
        raise ValueError(f"the values have {offset} bytes, and the payload has {len(payload)}")
    return values
