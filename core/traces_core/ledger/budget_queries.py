"""The spend of this installation, for the alert `budget-exceeded`."""

from traces_core.ledger.filters import IS_VISIBLE
from traces_core.ledger.snapshot import Snapshot

OWN_USAGE = f"usage WHERE slot >= :since AND slot < :until AND NOT is_imported AND {IS_VISIBLE}"


def list_slot_costs(snapshot: Snapshot, since: float, until: float) -> list[tuple[int, float]]:
    """Return the start and the dollars of each slot in [`since`, `until`), oldest first."""
    sql = f"SELECT slot, TOTAL(cost_usd) FROM {OWN_USAGE} GROUP BY slot ORDER BY slot"
    return snapshot.execute_sql(sql, since=since, until=until).fetchall()
