"""Reads and writes the table `files`."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from traces_core.fileio.files import FileStat
from traces_core.fileio.tracked_file import TrackedFile
from traces_core.ledger.schema import UndecodableRowError

COLUMNS = TrackedFile.__struct_fields__
INSERT_SQL = f"REPLACE INTO files ({', '.join(COLUMNS)}) VALUES (:{', :'.join(COLUMNS)})"

_encode = msgspec.msgpack.Encoder().encode
# The index of each column that is stored as bytes, and its decoder.
_DECODERS: list[tuple[int, Callable[[bytes], Any]]] = [
    (COLUMNS.index("key"), os.fsdecode),
    (COLUMNS.index("path"), os.fsdecode),
    (COLUMNS.index("stat"), msgspec.msgpack.Decoder(FileStat | None).decode),
    (COLUMNS.index("sort_key"), msgspec.msgpack.Decoder(tuple[float, ...]).decode),
]


class FileTable:
    """The rows of `files`, indexed in memory. Only the transaction that copied it may change it."""

    def __init__(self) -> None:
        self.by_id: dict[int, TrackedFile] = {}
        self._by_source: dict[str, dict[str, dict[str, TrackedFile]]] = {}  # then scope, then key

    def get_scopes(self, source: str) -> dict[str, dict[str, TrackedFile]]:
        """Return the files of `source`, by scope and then by key."""
        return self._by_source.get(source, {})

    def list_scopes(self) -> set[str]:
        return {scope for scopes in self._by_source.values() for scope in scopes if scope}

    def get_files(self, source: str, scope: str) -> dict[str, TrackedFile]:
        return self.get_scopes(source).get(scope, {})

    def create_copy(self) -> "FileTable":
        copy = FileTable()
        copy.by_id = self.by_id.copy()
        for source, scopes in self._by_source.items():
            copy._by_source[source] = {scope: files.copy() for scope, files in scopes.items()}
        return copy

    def save_file(self, connection: sqlite3.Connection, file: TrackedFile) -> TrackedFile:
        """Insert or update `file`, and return it. If its `id` is 0, it gets a new one."""
        row = asdict(file) | {
            "id": file.id or None,
            "key": os.fsencode(file.key),
            "path": os.fsencode(file.path),
            "stat": _encode(file.stat),
            "sort_key": _encode(file.sort_key),
        }
        file = replace(file, id=connection.execute(INSERT_SQL, row).lastrowid)
        self.add_file(file)
        return file

    def delete_file(self, connection: sqlite3.Connection, file: TrackedFile) -> None:
        connection.execute("DELETE FROM files WHERE id = ?", [file.id])
        scopes = self._by_source[file.source]
        del self.by_id[file.id], scopes[file.scope][file.key]
        if not scopes[file.scope]:
            del scopes[file.scope]

    def add_file(self, file: TrackedFile) -> None:
        self.by_id[file.id] = file
        self._by_source.setdefault(file.source, {}).setdefault(file.scope, {})[file.key] = file


def read_file_table(connection: sqlite3.Connection) -> FileTable:
    table = FileTable()
    try:
        for row in connection.execute(f"SELECT {', '.join(COLUMNS)} FROM files"):
            table.add_file(_decode_row(row))
    except (TypeError, ValueError) as error:
        raise UndecodableRowError(f"files: {error}") from None
    return table


def _decode_row(row: tuple[Any, ...]) -> TrackedFile:
    """`row` has the values of COLUMNS."""
    values = list(row)
    for index, decode in _DECODERS:
        values[index] = decode(values[index])
    return TrackedFile(*values)
