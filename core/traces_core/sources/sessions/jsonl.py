"""What the parsers of session files in JSON Lines share: limits, the cursor and the read state."""

import msgspec
from msgspec import Struct, field

from traces_core.fileio.lines import LineCursor
from traces_core.model.usage import RebuildCause
from traces_core.sources.base import ReadState
from traces_core.sources.sessions.decoding import parse_timestamp

MAX_LINE_BYTES = 32 << 20
MAX_DIAGNOSTICS = 100  # in one file
MAX_DIRECTORY_LENGTH = 4096
MINUTE_PREFIX_LENGTH = len("2026-01-01T00:00")
PADDING = b" \t\r\n\0\xef\xbb\xbf"
INCOMPLETE_LINE_TIMEOUT_SECONDS = 60  # after which a file's only line is no longer being written

LineSpan = tuple[int, int]  # a line's offset and length


class JsonlCursor(Struct, omit_defaults=True, kw_only=True):
    lines: LineCursor = field(default_factory=LineCursor)
    has_valid_line: bool = False
    diagnostic_count: int = 0
    timestamp: str = ""  # of the last line that has one
    idle_cause: RebuildCause = "tool"  # what the main thread has waited for since its last request

    def set_idle_cause(self, cause: RebuildCause) -> None:
        """Record what the main thread has waited for. A compaction, which is "", stays."""
        self.idle_cause = self.idle_cause and cause

    def create_read_state(self, idle_seconds: float, format_error: str) -> ReadState:
        """Return the state of a file that was last modified `idle_seconds` ago.

        Its error is `format_error` if the file has content, and no valid line.
        """
        lines, is_idle = self.lines, idle_seconds > INCOMPLETE_LINE_TIMEOUT_SECONDS
        has_abandoned_line = is_idle and lines.partial_size and not lines.line_count
        is_invalid = not self.has_valid_line and (self.diagnostic_count or has_abandoned_line)
        return ReadState(
            cursor=msgspec.msgpack.encode(self),
            error=format_error if is_invalid else "",
            needs_verification=lines.prefix.unverified_count > 0,
        )


def is_same_minute(left_timestamp: str, right_timestamp: str) -> bool:
    return left_timestamp[:MINUTE_PREFIX_LENGTH] == right_timestamp[:MINUTE_PREFIX_LENGTH]


def parse_optional_timestamp(timestamp: str | None) -> float:
    """Return the epoch seconds of `timestamp`, or 0 if it is missing or invalid."""
    try:
        return parse_timestamp(timestamp or "")
    except ValueError:
        return 0
