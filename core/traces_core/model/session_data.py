"""What sources build beside dispatches: metrics, listings and outcomes that match nothing."""

from typing import Any

from msgspec import Struct

from traces_core.model.dispatch_record import LoggedLine

# The values of the metric `format`, which tracks changes of a producer's format.
FORMAT_VALID, FORMAT_SUSPECT, FORMAT_UNRECOGNIZED = 0, 1, 2
REPORTED_COST = "reported cost"  # the metric of an agent CLI's own total


class SessionMetric(Struct, gc=False):
    """A measurement of a session at one time, for the alert rules."""

    session: str
    ts: float
    name: str  # agents, depth, format, version or REPORTED_COST
    value: float
    label: str = ""


class AvailableAgents(Struct, gc=False):
    """The agents, or the skills, that a session could have picked."""

    session: str
    first_ts: float
    last_ts: float
    kind: str  # agent or skill
    project: str
    names: str  # one per line
    positions: str = ""  # the `FilePosition` of each listing, as a JSON array


class UnmatchedOutcome(Struct, kw_only=True, omit_defaults=True, gc=False):
    """An outcome that finalizes no dispatch: an orphan outcome line, or a failure report."""

    group_key: str
    record_key: str
    ts: float
    route: str
    is_failure: bool
    is_report: bool
    is_routing_relevant: bool = False
    is_attached: bool = False  # the report is shown with a dispatch
    log_time: float = 0
    logged_line: LoggedLine | None = None
    recorded_fields: dict[str, Any] | None = None  # if the recorder has it, instead of the log


class TableRow(Struct, gc=False):
    """A row of one of the `recorded_*` tables."""

    group_key: str
    table: str
    values: tuple[Any, ...]
