"""Reads the lines of the toolkit's log that dispatches refer to. Each is stored once."""

import os
import sqlite3
import zlib
from typing import Any

import msgspec
from msgspec import Raw, Struct

from traces_core.ledger.file_table import FileTable
from traces_core.ledger.schema import UndecodableRowError
from traces_core.model.dispatch import OutcomeLine, RecordMapping
from traces_core.model.dispatch_record import LoggedLine


class _StoredLine(Struct, gc=False):
    """The one field of the log's record type that is needed here."""

    event: Raw


_decode_line = msgspec.json.Decoder(_StoredLine).decode
_decode_fields = msgspec.json.Decoder(dict[str, Any]).decode


class LogLineReader:
    def __init__(self, connection: sqlite3.Connection, files: FileTable) -> None:
        self._connection, self._files = connection, files

    def read_outcome(self, line: LoggedLine) -> OutcomeLine:
        outcome_line = OutcomeLine()
        self.copy_line(outcome_line, line)
        return outcome_line

    def copy_line(self, mapping: RecordMapping, line: LoggedLine) -> None:
        """Add the location and the fields of `line` to `mapping`."""
        repaired = line.repaired
        fields = repaired.fields if repaired else self._read_fields(line)
        mapping["file"] = os.path.basename(self._files.by_id[line.file_id].path)
        mapping["line"] = line.line
        mapping["recorded"] = (repaired and repaired.original) or fields
        mapping.add_recorded_fields(fields)
        if repaired and repaired.unreadable:
            mapping.unreadable = repaired.unreadable

    def _read_fields(self, line: LoggedLine) -> dict[str, Any]:
        sql = "SELECT body FROM records WHERE file_id = ? AND position = ?"
        for (body,) in self._connection.execute(sql, (line.file_id, line.line)).fetchall():
            event = _decode_line(body).event
            if zlib.crc32(event) == line.checksum:
                return _decode_fields(event)
        raise UndecodableRowError(f"records: line {line.line} of file {line.file_id} is missing")
