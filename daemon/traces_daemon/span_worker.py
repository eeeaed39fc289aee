"""Sends spans on a separate thread while the configuration has an OTLP endpoint."""

import sqlite3
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from traces_core.config.schema import OtlpConfig
from traces_core.config.settings import Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.ledger import outbox
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.errors import TracesError
from traces_core.model.json_values import compute_digest
from traces_daemon.logger import DeduplicatedErrorLog, log_bug

if TYPE_CHECKING:
    from traces_core.otlp.exporter import SpanExporter

MAX_BACKOFF_SECONDS = 60


class SpanWorker:
    def __init__(self, ledger: SyncedLedger) -> None:
        self._ledger = ledger
        self._settings: Settings
        self._thread: threading.Thread | None = None
        self._has_work = threading.Event()
        self._exporter: tuple[OtlpConfig, SpanExporter] | None = None
        self._failed_config: OtlpConfig | None = None  # any other is tried at once
        self._retry_at = self._backoff_seconds = 0.0
        self._error_log = DeduplicatedErrorLog("spans_not_sent")

    def wake_if_due(self, snapshot: Snapshot) -> None:
        """Wake the thread if it has work. This never blocks."""
        self._settings, config = snapshot.settings, snapshot.settings.config.otlp
        is_backing_off = self._failed_config == config and time.monotonic() < self._retry_at
        state = outbox.read_sending_state(snapshot.connection)
        may_send = config.endpoint and not is_backing_off and snapshot.now >= state.retry_at
        is_due = may_send and outbox.list_due_entries(snapshot.connection, snapshot.now, 1)
        is_reconfigured = (
            bool(config.endpoint) != outbox.is_enabled(snapshot.connection)
            or _compute_config_digest(config) != state.config_digest
        )
        if is_due or (is_reconfigured and not is_backing_off):
            self._has_work.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run_loop, name="spans", daemon=True)
                self._thread.start()

    def _run_loop(self) -> None:
        while self._has_work.wait():
            settings = self._settings
            try:
                self._send_and_record(settings)
            except Exception as error:
                self._extend_backoff(settings)
                log_bug("sending_failed", error)
            self._has_work.clear()

    def _send_and_record(self, settings: Settings) -> None:
        from traces_core.otlp.delivery import SpanExportError

        try:
            self._send_due_spans(settings)
        except TracesError as error:
            self._extend_backoff(settings)
            self._error_log.log_error(str(error))
            now = time.time()
            retry_after = error.retry_after if isinstance(error, SpanExportError) else None
            retry_at = now + retry_after if retry_after else 0
            self._ledger.update_outbox(
                partial(outbox.record_attempt, error=str(error), now=now, retry_at=retry_at)
            )
        else:
            self._backoff_seconds = 0
            self._error_log.clear_error()

    def _send_due_spans(self, settings: Settings) -> None:
        from traces_core.otlp import batch

        config = settings.config.otlp
        retry_at = 0.0

        def apply_config(connection: sqlite3.Connection) -> None:
            nonlocal retry_at
            outbox.set_enabled(connection, bool(config.endpoint), time.time())
            outbox.set_config_digest(connection, _compute_config_digest(config))
            retry_at = outbox.read_sending_state(connection).retry_at

        self._ledger.update_outbox(apply_config)
        if time.time() < retry_at:  # the snapshot in `wake_if_due` was older than the response
            return
        while config.endpoint and config == self._settings.config.otlp:
            if self._exporter is None or self._exporter[0] != config:
                self._exporter = (config, batch.create_exporter(settings, config.endpoint))
            if not batch.send_batch(self._ledger, self._settings, time.time(), self._exporter[1]):
                break

    def _extend_backoff(self, settings: Settings) -> None:
        backoff_seconds = max(settings.config.tick_seconds, 2 * self._backoff_seconds)
        self._backoff_seconds = min(MAX_BACKOFF_SECONDS, backoff_seconds)
        self._failed_config = settings.config.otlp
        self._retry_at = time.monotonic() + self._backoff_seconds


def _compute_config_digest(config: OtlpConfig) -> str:
    return compute_digest(repr(config).encode()) if config.endpoint else ""
