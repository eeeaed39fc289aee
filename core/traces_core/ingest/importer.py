"""Stores the lines of exports, and deletes the stored lines that they supersede."""

import math
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from traces_core.config.install_id import read_install_id
from traces_core.fileio.tracked_file import TrackedFile
from traces_core.formats.export_lines import IMPORT_SOURCE, AnyDataLine
from traces_core.formats.export_versions import remove_superseded_lines
from traces_core.ingest.reading import encode_chunk
from traces_core.ingest.stored_records import decode_records
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger import records
from traces_core.sources.base import Chunk
from traces_core.sources.registry import load_source

BATCH_BYTES = 4 << 20


def import_lines(transaction: IngestTransaction, lines: Iterable[tuple[AnyDataLine, int]]) -> None:
    """Store the `lines` of one export file, each of which comes with its size."""
    importer = _Importer(transaction)
    batch: list[AnyDataLine] = []
    byte_count = 0
    for line, size in lines:
        batch.append(line)
        byte_count += size
        if byte_count > BATCH_BYTES:
            importer.store_batch(batch, byte_count)
            batch, byte_count = [], 0
    importer.store_batch(batch, byte_count)


class _Importer:
    """Each installation's lines are one tracked file.

    Its `path` is the host's latest name, and its `cursor` is the time of that export. For this
    installation's own exports, `path` and `owner` are empty.
    """

    def __init__(self, transaction: IngestTransaction) -> None:
        self._transaction = transaction
        self._own_install = read_install_id(transaction.settings.data_directory)
        self._earlier_keys = set(transaction.files.get_files(IMPORT_SOURCE, ""))

    def store_batch(self, lines: list[AnyDataLine], byte_count: int) -> None:
        lines_by_install: dict[str, list[AnyDataLine]] = defaultdict(list)
        for line in lines:
            lines_by_install[line.install].append(line)
        for install_lines in lines_by_install.values():
            file = self._update_file(max(install_lines, key=attrgetter("exported_at", "host")))
            chunk = Chunk(records=defaultdict(list), byte_count=byte_count // len(lines_by_install))
            for line in install_lines:
                chunk.records[line.group_key].append(line)
            if file.key in self._earlier_keys:
                chunk.records = {
                    group_key: self._merge_with_stored(file, group_key, new_lines)
                    for group_key, new_lines in chunk.records.items()
                }
            self._transaction.store_chunk(file, encode_chunk(chunk))

    def _update_file(self, latest_line: AnyDataLine) -> TrackedFile:
        owner = "" if latest_line.install == self._own_install else latest_line.install
        file = self._transaction.get_file(IMPORT_SOURCE, "", f"install {owner}")
        host = latest_line.host if owner else ""
        if file.cursor and (latest_line.exported_at, host) <= (float(file.cursor), file.path):
            return file
        if host != file.path:
            self._transaction.records.mark_file_changed(file.id)
        cursor = repr(latest_line.exported_at).encode()
        return self._transaction.save_file(replace(file, path=host, owner=owner, cursor=cursor))

    def _merge_with_stored(
        self, file: TrackedFile, group_key: str, new_lines: list[AnyDataLine]
    ) -> list[AnyDataLine]:
        """Return the lines to store for a group. If there are any, its stored lines are deleted."""
        connection = self._transaction.connection
        if (group_id := records.find_group_id(connection, group_key)) is None:
            return new_lines
        bodies = (body for _, body in records.list_file_records(connection, file.id, group_id))
        stored_lines = decode_records(load_source(IMPORT_SOURCE), bodies)
        current_lines = remove_superseded_lines([*stored_lines, *new_lines])
        if current_lines == stored_lines:
            return []
        self._transaction.records.delete_group_records(file.id, group_id, math.inf)
        return current_lines
