"""The state that the daemon's main loop shares with the threads that answer requests."""

import os
import threading
import time
from collections.abc import Callable
from datetime import tzinfo

from traces_core import __version__
from traces_core.config.settings import Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.model.errors import RequestDeclinedError
from traces_core.model.statistics import Histogram
from traces_core.query.context import Context, DaemonInfo, DaemonKind, DaemonMetrics
from traces_daemon.activity import ActivityTracker
from traces_daemon.alert_monitor import AlertMonitor
from traces_daemon.change_notifier import ChangeNotifier
from traces_daemon.delivery import start_delivery_worker
from traces_daemon.upgrade import UpgradeDetector

QUERY_SECONDS_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1)
READY_TIMEOUT_SECONDS = 1.0


class Runtime:
    def __init__(
        self, settings: Settings, on_progress: Callable[[float], None], kind: DaemonKind
    ) -> None:
        self.kind = kind
        self.activity = ActivityTracker()
        self.settings = settings
        self.ledger = SyncedLedger(settings, "daemon", on_progress)
        self.metrics = DaemonMetrics(Histogram.create_empty(*QUERY_SECONDS_BUCKETS))
        self.monitor = AlertMonitor(
            settings,
            self.metrics,
            time.monotonic,
            start_delivery_worker,
            is_read_only=kind == "on-demand",
        )
        self.upgrade_detector = UpgradeDetector()
        self.change_notifier = ChangeNotifier()
        self.ready = threading.Event()  # set after the first import and evaluation
        self.socket_path = ""
        self.has_file_events = False
        self.progress = 0.0
        self.line_count = self.partial_line_bytes = 0  # of the toolkit's log
        self._started_at = time.time()

    def create_ready_context(
        self, settings: Settings | None = None, zone: tzinfo | None = None
    ) -> Context:
        """Like `create_context`, but raise RequestDeclinedError during the first import."""
        if not (self.ready.is_set() or self.ready.wait(self._get_ready_timeout())):
            raise RequestDeclinedError("The daemon is still importing history. Retry shortly.")
        return self.create_context(settings, zone)

    def _get_ready_timeout(self) -> float:
        """Return 0 during a long first import, when the client answers sooner by itself."""
        if self.kind == "on-demand":
            return 0
        if os.path.exists(self.settings.ledger_file):
            return READY_TIMEOUT_SECONDS
        elapsed_seconds = abs(time.time() - self._started_at)
        return max(0, READY_TIMEOUT_SECONDS - elapsed_seconds)

    def create_context(
        self, settings: Settings | None = None, zone: tzinfo | None = None
    ) -> Context:
        """`settings` and `zone` are the caller's, and default to the daemon's own."""
        info = DaemonInfo(
            pid=os.getpid(),
            ready=self.ready.is_set(),
            version=__version__,
            learning_dir=self.settings.learning_dir,
            started_at=self._started_at,
            watching="file events" if self.has_file_events else "timer only",
            progress=self.progress,
            entries=self.line_count,
            waiting_bytes=self.partial_line_bytes,
            failing_channels=self.monitor.failing_channels,
            vitals=self.metrics,
            socket=self.socket_path,
            kind=self.kind,
        )
        return Context(
            settings=settings or self.settings,
            ledger=self.ledger,
            zone=zone,
            daemon=info,
            daemon_settings=self.settings,
        )
