"""The cursor of one file of the toolkit's log."""

import os

import msgspec
from msgspec import Struct, field

from traces_core.fileio.lines import LineCursor
from traces_core.formats.route_log import LOG_NAME


class LogCursor(Struct, array_like=True):
    """The position in the file, and a summary of what precedes it."""

    lines: LineCursor = field(default_factory=LineCursor)
    extra_fields: tuple[str, ...] = ()  # unknown fields that the fast decoder accepts
    is_complete_archive: bool = False
    first_ts: float = 0  # of its events, without those in the future
    last_ts: float = 0
    log_time: float = 0  # of its last event
    decision_count: int = 0
    reported_values: dict[str, set[str]] = {}  # by diagnostic kind


def decode_log_cursor(data: bytes) -> LogCursor:
    return msgspec.msgpack.decode(data, type=LogCursor) if data else LogCursor()


def is_live_log(path: str) -> bool:
    """Return whether `path` is the file that the router appends to, and not a copy."""
    return os.path.basename(path) == LOG_NAME
