"""Converts what was built from groups to the rows of the ledger's tables. It does no I/O."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from traces_core.ledger import dispatch_rows, usage_rows
from traces_core.ledger.dispatch_rows import EXECUTION_COLUMNS, PLAIN_COLUMNS, get_record_values
from traces_core.ledger.rollup import RollupUpdate
from traces_core.ledger.row_blocks import RowBlock, create_block
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.session_data import (
    AvailableAgents,
    SessionMetric,
    TableRow,
    UnmatchedOutcome,
)
from traces_core.model.usage import UsageRow

PLAIN_TARGET = f"dispatches (row_id, group_id, {', '.join(PLAIN_COLUMNS)})"
EXECUTION_TARGET = f"dispatches (row_id, group_id, {', '.join(PLAIN_COLUMNS + EXECUTION_COLUMNS)})"

encode_json = msgspec.json.Encoder().encode


class GroupRows(Struct, gc=False):
    """Everything that was built from some groups."""

    dispatches: list[DispatchRecord] = []
    unmatched_outcomes: list[UnmatchedOutcome] = []
    metrics: list[tuple[str, str, SessionMetric]] = []  # each after its source and its scope
    available_agents: list[tuple[str, str, AvailableAgents]] = []  # likewise
    table_rows: list[TableRow] = []
    usage: list[UsageRow] = []
    references: list[tuple[str, str]] = []  # a group key, and the id of a dispatch in another group


class EncodedRows(Struct, kw_only=True, gc=False):
    """`GroupRows` in the form in which they are inserted."""

    dispatch_count: int
    dispatch_blocks: list[RowBlock]  # the first column is `row_id`, counted from 0
    group_blocks: list[RowBlock]
    rollup: RollupUpdate
    earliest_ts: float  # of the dispatches
    earliest_sessionless_ts: float  # of the unmatched outcomes that have no session


def encode_rows(group_ids: Mapping[str, int], rows: GroupRows) -> EncodedRows:
    """`group_ids` is keyed by group key."""
    rollup = RollupUpdate()
    rollup.count_dispatches(rows.dispatches, is_removed=False)
    group_rows = (
        (table, (group_ids[group_key], *values))
        for table, group_key, values in _generate_group_rows(rows)
    )
    sessionless_times = (each.ts for each in rows.unmatched_outcomes if not each.group_key)
    return EncodedRows(
        dispatch_count=len(rows.dispatches),
        dispatch_blocks=_create_blocks(_generate_dispatch_rows(group_ids, rows.dispatches)),
        group_blocks=_create_blocks(group_rows),
        rollup=rollup,
        earliest_ts=min((dispatch.ts for dispatch in rows.dispatches), default=math.inf),
        earliest_sessionless_ts=min(sessionless_times, default=math.inf),
    )


def _create_blocks(rows: Iterable[tuple[str, tuple[Any, ...]]]) -> list[RowBlock]:
    """Each of `rows` is a pair of a `RowBlock.target` and values."""
    rows_by_target = defaultdict(list)
    for target, values in rows:
        rows_by_target[target].append(values)
    return [create_block(target, target_rows) for target, target_rows in rows_by_target.items()]


def _generate_dispatch_rows(
    group_ids: Mapping[str, int], dispatches: list[DispatchRecord]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield the target and the values of each row that has a dispatch's `row_id`."""
    for row_id, dispatch in enumerate(dispatches):
        details = dispatch.details
        values = (row_id, group_ids[dispatch.group_key], *get_record_values(dispatch))
        if details.execution:
            yield EXECUTION_TARGET, values + dispatch_rows.get_execution_values(details.execution)
        else:  # as most of the toolkit's dispatches
            yield PLAIN_TARGET, values
        yield "dispatch_details", (row_id, dispatch.task, encode_json(details))
        for tag in details.tags:
            yield "dispatch_tags", (row_id, tag.role, tag.name, dispatch.is_imported)
        for earlier_id in details.earlier_ids:
            yield "earlier_ids", (row_id, earlier_id)
        if details.traits:
            *flags, line_due_at = astuple(details.traits)  # an int binds faster than a bool
            yield "toolkit_decisions", (row_id, dispatch.log_time, *map(int, flags), line_due_at)


def _generate_group_rows(rows: GroupRows) -> Iterator[tuple[str, str, tuple[Any, ...]]]:
    """Yield the table, the group key and the other values of each row in GROUP_TABLES."""
    for outcome in rows.unmatched_outcomes:
        yield "unmatched_outcomes", outcome.group_key, _get_outcome_values(outcome)
    for source, scope, metric in rows.metrics:
        yield "session_metrics", metric.session, (source, scope, *astuple(metric))
    for source, scope, listing in rows.available_agents:
        yield "available_agents", listing.session, (source, scope, *astuple(listing))
    for row in rows.table_rows:
        yield row.table, row.group_key, row.values
    for usage_row in rows.usage:
        yield "usage", usage_row.group_key, usage_rows.encode_row(usage_row)
    for group_key, dispatch_id in rows.references:
        yield "dispatch_references", group_key, (dispatch_id,)


def _get_outcome_values(outcome: UnmatchedOutcome) -> tuple[Any, ...]:
    line = outcome.logged_line
    return (
        outcome.ts,
        outcome.log_time,
        line.file_id if line else None,
        line.line if line else (outcome.recorded_fields or {}).get("line"),
        outcome.route,
        outcome.is_failure,
        outcome.is_report,
        outcome.is_routing_relevant,
        outcome.is_attached,
        encode_json(outcome),
    )
