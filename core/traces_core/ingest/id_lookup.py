"""Tests whether an id is unknown, without writing the ledger or waiting for a lock."""

import os
import time
from contextlib import closing

from traces_core.config.settings import Settings
from traces_core.fileio.files import open_regular
from traces_core.fileio.sqlite import connect_read_only
from traces_core.formats import recorder_parser
from traces_core.ingest.scanner import list_roots
from traces_core.ledger import format_1
from traces_core.ledger.file_table import FileTable, read_file_table
from traces_core.ledger.id_queries import has_dispatch_id, has_governance_id
from traces_core.model.call_ids import get_tool_id
from traces_core.sources.base import FileInfo

MAX_SEARCH_BYTES = 16 << 20  # of all the files that the ledger has not read


def is_unknown_id(
    settings: Settings, record_type: str, record_id: str, timeout_seconds: float
) -> bool:
    """Return True only if neither the ledger nor a file that it has yet to read has `record_id`.

    `record_type` is `decision` for the id of a dispatch from any source, or `governance`. Return
    False if the search exceeds MAX_SEARCH_BYTES, or `timeout_seconds`.
    Raise OSError or sqlite3.Error.
    """
    tracked_files = FileTable()
    if os.path.exists(settings.ledger_file):
        with closing(connect_read_only(settings.ledger_file, timeout_seconds=0)) as connection:
            connection.execute("BEGIN")  # both reads must see the same revision
            has_id = has_dispatch_id if record_type == "decision" else has_governance_id
            if has_id(connection, record_id):
                return False
            tracked_files = read_file_table(connection)
    elif any(map(format_1.FILE_NAME.fullmatch, os.listdir(settings.data_directory))):
        return False  # its history has yet to be migrated
    remaining_bytes = MAX_SEARCH_BYTES
    roots = list_roots(settings)  # this imports the sources, which the timeout does not cover
    deadline = time.monotonic() + timeout_seconds
    for source, root in roots:
        # The toolkit's ids are digests, which a caller can only have got from the ledger.
        is_recorder = source.name == "recorder"
        if source.reads_learning_directory or not (is_recorder or record_type == "decision"):
            continue
        listing = source.list_files(root, None)
        if listing.failures:
            return False
        files = tracked_files.get_files(source.name, root.scope)
        for info in listing.files:
            file = files.get(info.key)
            if info.stat is None or (file and file.stat == info.stat):
                continue
            remaining_bytes -= info.stat.size
            if remaining_bytes < 0 or time.monotonic() > deadline:
                return False
            if _may_have_id(info, record_type if is_recorder else None, record_id):
                return False
    return True


def _may_have_id(info: FileInfo, record_type: str | None, record_id: str) -> bool:
    """`record_type` is None unless the file is the recorder's."""
    with open_regular(info.path) as file:
        data = file.read()
    # JSON can escape any other character, so only a plain id can be found without parsing.
    is_plain = record_id.isascii() and record_id.isprintable() and not set(record_id) & set('"\\/')
    needle = get_tool_id(record_id).encode() if is_plain else b""
    if record_type is None:
        return needle in data or f"/{record_id}/" in info.path  # the directory of a run
    return any(
        isinstance(parsed, tuple) and (parsed[0], parsed[1].get("id")) == (record_type, record_id)
        for line in data.splitlines()
        if needle in line
        for _, _, parsed in recorder_parser.split_records(line)
    )
