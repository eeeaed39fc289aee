"""Loads many dispatches in one query. The daemon reuses those of its previous call."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from traces_core.ledger import dispatch_rows
from traces_core.ledger.expiry import CURRENT_RESULT, CURRENT_STATE
from traces_core.ledger.presentation import CurrentRecord
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import Dispatch
from traces_core.model.dispatch_record import DispatchRecord


class LoadedDispatch(Struct, frozen=True):
    record: DispatchRecord
    dispatch: Dispatch
    row: tuple[Any, ...]  # that both were built from


def load_dispatches(snapshot: Snapshot, row_ids: Sequence[int]) -> list[LoadedDispatch]:
    """Return the dispatch for each of `row_ids`. The caller may modify only the routed ones.

    A cached dispatch is validated by its row, not by the ledger's revision, because the revision
    changes with each line that a running agent appends.
    """
    cache: dict[int, LoadedDispatch] = {}
    if snapshot.status.is_daemon:
        version = (snapshot.viewpoint.host, snapshot.viewpoint.text_projects)
        cache = snapshot.get_versioned("loaded dispatches", dict, version)
    rows = snapshot.execute_sql(
        f"SELECT row_id, {CURRENT_STATE}, {CURRENT_RESULT}, {dispatch_rows.RECORD_SELECT_LIST} "
        f"FROM {dispatch_rows.RECORD_TABLES} WHERE row_id IN ({','.join(map(str, row_ids))})"
    )
    loaded_by_row_id, reusable_by_row_id = {}, {}
    for row in rows:
        row_id = row[0]
        loaded = cache.get(row_id)
        is_cached = loaded is not None and loaded.row == row
        if loaded is None or not is_cached:
            record = dispatch_rows.decode_record(row[3:])
            dispatch = snapshot.build_dispatch(CurrentRecord(record, row[1], row[2]))
            loaded = LoadedDispatch(record, dispatch, row)
        loaded_by_row_id[row_id] = loaded
        if is_cached or _is_reusable(loaded):
            reusable_by_row_id[row_id] = loaded
    cache.clear()
    cache.update(reusable_by_row_id)
    return [loaded_by_row_id[row_id] for row_id in row_ids]


def _is_reusable(loaded: LoadedDispatch) -> bool:
    """Return False if `loaded.dispatch` also depends on the clock or on the toolkit's files."""
    record, details = loaded.record, loaded.record.details
    can_expire = record.last_active_at or details.undelivered_since
    has_log_line = details.decision_line or details.outcome_line or details.report_lines
    return not (can_expire or has_log_line or loaded.dispatch.is_routed)
