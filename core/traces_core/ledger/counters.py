"""Monotonic counters for monitoring. Each event is counted when it is first read."""

import sqlite3
from collections.abc import Mapping

from traces_core.ledger.schema import LedgerMetadata
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.source_files import CounterName
from traces_core.model.time_matching import MAX_OUTCOME_DELAY_SECONDS

NAME_SEPARATOR = "\x1f"
# In seconds, from a decision to its outcome.
DELAY_BUCKETS = (10, 60, 300, 900, 3600, 6 * 3600, DAY_SECONDS)
DELAY_BOUNDS = [*(str(float(bound)) for bound in DELAY_BUCKETS), "+Inf"]
REVISION_PERIOD_SECONDS = 10  # for this long after an outcome line, its match can still be revised

Counters = dict[CounterName, float]


def read_counters(snapshot: Snapshot) -> Counters:
    """Return the counters in the order in which they were created."""
    rows = snapshot.connection.execute("SELECT name, value FROM counters ORDER BY rowid")
    counters = {tuple(name.split(NAME_SEPARATOR)): value for name, value in rows}
    new_delays, _ = _measure_new_delays(snapshot.connection, snapshot.metadata, snapshot.now)
    for name, value in new_delays.items():
        counters[name] = counters.get(name, 0) + value
    return counters


def increment_counters(
    connection: sqlite3.Connection, increments: Mapping[CounterName, float]
) -> None:
    connection.executemany(
        "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = value + ?2",
        ((NAME_SEPARATOR.join(name), value) for name, value in increments.items()),
    )


def count_delays(connection: sqlite3.Connection, metadata: LedgerMetadata, now: float) -> None:
    """Add the outcomes that have settled to the delay histogram, and update `metadata`."""
    increments, metadata.delays_counted_until = _measure_new_delays(connection, metadata, now)
    increment_counters(connection, increments)


def _measure_new_delays(
    connection: sqlite3.Connection, metadata: LedgerMetadata, now: float
) -> tuple[Counters, float]:
    """Return the increments for the uncounted outcomes, and the time of the latest one."""
    counted_until = metadata.delays_counted_until
    if metadata.latest_event_ts is None:  # there is no log
        return {}, counted_until
    buckets = ", ".join(f"SUM(outcome_delay <= {bound})" for bound in DELAY_BUCKETS)
    is_recent = f"ts > ?1 - {MAX_OUTCOME_DELAY_SECONDS}" if counted_until else "1"
    latest_ts, total, *counts = connection.execute(
        f"SELECT MAX(ts + outcome_delay), TOTAL(outcome_delay), {buckets}, COUNT(*) "
        f"FROM dispatches WHERE {is_recent} AND ts + outcome_delay > ?1 "
        "AND ts + outcome_delay <= ?2",
        [counted_until, now - REVISION_PERIOD_SECONDS],
    ).fetchone()
    if latest_ts is None:
        return {}, counted_until
    increments: Counters = {("delay", b): n for b, n in zip(DELAY_BOUNDS, counts, strict=True)}
    return increments | {("delays",): total}, latest_ts
