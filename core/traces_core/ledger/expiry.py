"""The expiry rule, as SQL expressions on a dispatch's columns.

The named parameters are the fields of `ExpiryCutoffs`.
"""


def build_result_sql(running_cutoff: str) -> str:
    return f"IIF(result = 'running' AND last_active_at < {running_cutoff}, fallback_result, result)"


CURRENT_RESULT = build_result_sql(":running")
CURRENT_STATE = "IIF(state = 'pending' AND last_active_at < :pending, 'never_finalized', state)"


def build_active_rows_sql(cutoff: str) -> str:
    """Return a condition for the dispatches that were active at or after `cutoff`.

    The subquery makes SQLite start from those few rows, instead of scanning in time order.
    """
    rows = f"SELECT row_id FROM dispatches WHERE last_active_at != 0 AND last_active_at >= {cutoff}"
    return f"row_id IN ({rows})"
