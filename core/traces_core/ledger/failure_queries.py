"""The dispatches that failed for one cause."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot


class Failure(Struct, frozen=True, gc=False):
    ts: float
    cost_usd: float | None


def list_failures(snapshot: Snapshot, dispatch_filter: DispatchFilter, basis: str) -> list[Failure]:
    """Return the failed matches whose `result_basis` is `basis`, oldest first."""
    where = snapshot.build_where(replace(dispatch_filter, result="failed"))
    where.add_condition(f"result_basis = {where.bind_value(basis)}")
    sql = f"SELECT ts, cost_usd FROM dispatches WHERE {where.sql} ORDER BY ts"
    return [Failure(*row) for row in snapshot.connection.execute(sql, where.parameters)]


def list_recoveries(
    snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> dict[str, list[Failure]]:
    """Return the matches that completed after a failed run, by the cause of that failure."""
    failures_by_cause = defaultdict(list)
    recovered_filter = replace(dispatch_filter, concern="recovered")
    if dispatch_filter.concern in (None, "recovered"):
        for record in map(snapshot.get_record, snapshot.list_row_ids(recovered_filter)):
            causes = {run.cause for run in record.details.runs if run.status == "error"}
            for cause in causes - {record.result_basis}:
                failures_by_cause[cause].append(Failure(record.ts, None))
    return failures_by_cause
