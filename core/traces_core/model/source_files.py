"""The state of a source file in the ledger, and what can be wrong with one."""

from typing import Literal

from msgspec import Struct

ChangeType = Literal["dispatch", "outcome", "report", "ended"]
CounterName = tuple[str, ...]

# Diagnostic kinds that are reported outside the source that produces them.
SKIPPED_LINE = "skipped line"  # of a session file
SKIPPED_RECORD = "skipped record"  # of a recorder file


class ReadFailure(Struct, frozen=True):
    """A file or directory that cannot be read."""

    source: str
    path: str
    cause: str
    is_fatal: bool = False  # the source cannot be listed at all


class Diagnostic(Struct, array_like=True, gc=False):
    """A problem with one line, or the first occurrence of a new value."""

    kind: str
    name: str
    line: int
    log_time: float = 0
    record_key: str = ""  # identifies a line that occurs in several files


class ChangeEvent(Struct, array_like=True, gc=False):
    """A newly written record that `watch` reports. Each `record_key` is reported once."""

    type: ChangeType
    group_key: str
    record_key: str
    ts: float
    counter_names: tuple[CounterName, ...] = ()  # incremented when it is first reported
