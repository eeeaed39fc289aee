"""Converts between a `DispatchRecord` and its rows in `dispatches` and `dispatch_details`."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from traces_core.formats.routing import Run
from traces_core.ledger.schema import UndecodableRowError
from traces_core.model.dispatch import Execution
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord

FIELD_NAMES = DispatchRecord.__struct_fields__
RECORD_COLUMNS = FIELD_NAMES[: FIELD_NAMES.index("group_key")]
PLAIN_COLUMNS = (*RECORD_COLUMNS, "agent_version")  # that every dispatch has
EXECUTION_COLUMNS = (
    *("parent_id", "model_used", "effort", "duration_ms", "cost_usd", "tool_calls", "tool_errors"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
)
# The select list and the tables from which `decode_record` takes its values.
RECORD_SELECT_LIST = (
    f"{', '.join(RECORD_COLUMNS)}, "
    "(SELECT key FROM record_groups g WHERE g.id = group_id), task, details"
)
RECORD_TABLES = "dispatches JOIN dispatch_details USING (row_id)"


class _RunDetails(Struct, gc=False):
    """The one field of `DispatchDetails` that `decode_run` needs."""

    run: Run


get_record_values = attrgetter(*PLAIN_COLUMNS)
_decode_details = msgspec.json.Decoder(DispatchDetails).decode
_decode_run_details = msgspec.json.Decoder(_RunDetails).decode


def decode_run(details: bytes) -> Run:
    return _decode_run_details(details).run


def get_execution_values(execution: Execution) -> tuple[Any, ...]:
    """Return the values of EXECUTION_COLUMNS."""
    return (
        execution.parent,
        execution.model,
        execution.effort or "",
        execution.duration_ms,
        execution.cost_usd,
        execution.tool_calls,
        execution.tool_errors,
        *(astuple(execution.tokens) if execution.tokens else [None] * 4),
    )


def decode_record(values: Sequence[Any]) -> DispatchRecord:
    """Return the record whose RECORD_SELECT_LIST has `values`."""
    fields = dict(zip(FIELD_NAMES, values, strict=True))
    try:
        fields["details"] = _decode_details(fields["details"])
    except (TypeError, ValueError) as error:
        raise UndecodableRowError(f"dispatch_details: {error}") from None
    return DispatchRecord(**fields)
