"""Sends the outbox's final dispatches as spans. The ledger is not locked during a request."""

import os
import sqlite3
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from traces_core.config.extras import require_extra
from traces_core.config.settings import Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.ledger import outbox
from traces_core.ledger.export import Exporter
from traces_core.ledger.outbox import EntryState
from traces_core.ledger.snapshot import Snapshot
from traces_core.otlp.delivery import Delivery, describe_rejections
from traces_core.otlp.spans import SpanData, build_span, get_final_time

if TYPE_CHECKING:
    from traces_core.otlp.exporter import SpanExporter

BATCH_SIZE = 100
DEBOUNCE_SECONDS = 3  # after a dispatch's last change, for its other sources to catch up
MIN_RESEND_SECONDS, MAX_RESEND_SECONDS = 30, 3600


def create_exporter(settings: Settings, endpoint: str, max_retries: int = 0) -> "SpanExporter":
    require_extra("otlp")
    from traces_core.otlp.exporter import SpanExporter
    from traces_core.otlp.options import resolve_options

    return SpanExporter(resolve_options(settings, endpoint, os.environ), max_retries)


class SpanEntry(Struct):
    span: SpanData
    position: int  # in the outbox
    dispatch_ids: tuple[str, ...]  # earlier ids included


class SpanBatch(Struct):
    entries: list[SpanEntry] = []
    skipped_positions: list[int] = []
    postponed: dict[int, outbox.Schedule] = {}


def send_batch(
    ledger: SyncedLedger, settings: Settings, now: float, exporter: "SpanExporter"
) -> bool:
    """Return whether more may be due. After a TracesError, unsent spans stay in the outbox."""
    batch = ledger.read_snapshot(settings, now, _collect_batch, is_idle=True)

    def update_unsent_entries(connection: sqlite3.Connection) -> None:
        outbox.schedule_entries(connection, batch.postponed)
        outbox.remove_entries(connection, batch.skipped_positions, [])

    if batch.postponed or batch.skipped_positions:
        ledger.update_outbox(update_unsent_entries)
    deliveries: list[Delivery] = []
    try:
        for delivery in exporter.send_spans([entry.span for entry in batch.entries]):
            deliveries.append(delivery)
    finally:
        if deliveries:
            ledger.update_outbox(
                partial(_record_deliveries, batch, deliveries, exporter.origin, now)
            )
    return bool(batch.entries or batch.postponed or batch.skipped_positions)


def _record_deliveries(
    batch: SpanBatch,
    deliveries: list[Delivery],
    origin: str,
    now: float,
    connection: sqlite3.Connection,
) -> None:
    """`deliveries` covers a prefix of `batch.entries`, in order."""
    span_deliveries = (delivery for delivery in deliveries for _ in delivery.spans)
    for entry, delivery in zip(batch.entries, span_deliveries, strict=False):
        if delivery.is_success:
            outbox.remove_entries(connection, [entry.position], entry.dispatch_ids)
        else:
            due_at = _get_resend_time(entry.span, delivery.status, now)
            outbox.schedule_entries(connection, {entry.position: (due_at, EntryState.REJECTED)})
    dropped_count = sum(delivery.rejected_count for delivery in deliveries if delivery.is_success)
    error = describe_rejections(origin, deliveries)
    outbox.record_attempt(connection, error, now, dropped_count=dropped_count)


def _get_resend_time(span: SpanData, status: int, now: float) -> float | None:
    """Return None for a client error. A server error can be an outage of the server's storage."""
    if status < 500:
        return None
    age_seconds = now - span.end_ns / 1e9  # as the delay, this doubles with each attempt
    return now + min(max(MIN_RESEND_SECONDS, age_seconds), MAX_RESEND_SECONDS)


def _collect_batch(snapshot: Snapshot) -> SpanBatch:
    batch, exporter = SpanBatch(), Exporter(snapshot)
    for entry in outbox.list_due_entries(snapshot.connection, snapshot.now, BATCH_SIZE):
        current = snapshot.get_current_record(entry.row_id) if entry.row_id else None
        if (
            current is None
            or current.record.scope in snapshot.viewpoint.hidden_scopes
            or outbox.was_sent(snapshot.connection, current.record.all_ids)
        ):
            batch.skipped_positions.append(entry.position)
            continue
        line = exporter.build_line(current.record, snapshot.build_dispatch(current))
        if final_time := get_final_time(snapshot, line):
            batch.postponed[entry.position] = (final_time, EntryState.OPEN)
        elif not entry.was_postponed:
            batch.postponed[entry.position] = (snapshot.now + DEBOUNCE_SECONDS, EntryState.FINAL)
        else:
            span = build_span(snapshot, line)
            batch.entries.append(SpanEntry(span, entry.position, line.identifiers))
    return batch
