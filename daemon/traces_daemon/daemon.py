"""The daemon's main loop. File events, the timer and queries all cause the same synchronization."""

import gc
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from traces_core import __version__
from traces_core.config.on_demand_lock import OnDemandLock
from traces_core.config.paths import APP_NAME
from traces_core.config.settings import Caller, Settings
from traces_core.ingest.scanner import list_roots
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.errors import LedgerAccessError, TracesError, UsageError
from traces_core.query.context import DaemonKind
from traces_core.sources.base import Root
from traces_core.toolkit.files import get_log_path
from traces_core.toolkit.log_queries import LogQueries
from traces_daemon.listener import Listener, is_socket_activated, notify_systemd
from traces_daemon.logger import DeduplicatedErrorLog, log_bug, logger
from traces_daemon.metrics_server import MetricsServer
from traces_daemon.on_demand import OnDemandSupervisor
from traces_daemon.request_handler import RequestHandler
from traces_daemon.runtime import Runtime
from traces_daemon.server import SocketServer
from traces_daemon.span_worker import SpanWorker
from traces_daemon.watcher import FileWatcher, TreeWatcher, WatcherSet

EVALUATION_DELAY_SECONDS = 0.05  # after an append, so that the rest of its burst can arrive


class ImportInterrupted(BaseException):
    """A signal arrived during an import."""


def run_daemon(learning_dir: str | None, lock_fd: int | None) -> None:
    """`lock_fd` is the descriptor of the on-demand lock, if a client has spawned this process."""
    supervisor = None if lock_fd is None else OnDemandSupervisor(lock_fd)
    if not (supervisor and supervisor.get_stop_reason()):
        Daemon(learning_dir, supervisor).run_until_stopped()


def _detect_kind(supervisor: OnDemandSupervisor | None) -> DaemonKind:
    if supervisor:
        return "on-demand"
    is_launchd_job = os.environ.get("XPC_SERVICE_NAME") == APP_NAME
    return "service" if is_launchd_job or is_socket_activated() else "foreground"


class Daemon:
    def __init__(self, learning_dir: str | None, supervisor: OnDemandSupervisor | None) -> None:
        """With a `supervisor`, the daemon only synchronizes the ledger and answers queries."""
        self._supervisor = supervisor
        caller = Caller.capture_process().remove_session().replace_learning_directory(learning_dir)
        settings = Settings(caller.replace_learning_directory(Settings(caller).learning_dir))
        if not supervisor:
            OnDemandLock(caller.env).exclude_daemons()
        self._listener = Listener(settings)
        self._runtime = runtime = Runtime(settings, self._report_progress, _detect_kind(supervisor))
        runtime.socket_path = self._listener.path
        self._server = SocketServer(RequestHandler(runtime))
        self._wake_queue: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe in a signal handler
        self._file_watchers = WatcherSet(FileWatcher, self._handle_file_event)
        self._tree_watchers = WatcherSet(TreeWatcher, self._handle_file_event)
        self._metrics_server = MetricsServer(runtime.create_ready_context)
        self._span_worker = SpanWorker(runtime.ledger)
        self._is_stopping = False
        self._revision = -1  # of the ledger, at the last synchronization
        self._is_ledger_unwritable = False
        self._config_error_log = DeduplicatedErrorLog("config_ignored")

    def run_until_stopped(self) -> None:
        """Serve until a signal arrives. After an upgrade, execute the new version."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._handle_signal)
        sys.setswitchinterval(0.001)  # so that a quick query is not held up by a slow one
        gc.disable()  # until it is ready: an import creates no cycles that are worth the pauses
        self._server.serve_socket(self._listener.socket)
        log_path = get_log_path(self._runtime.settings)
        logger.info("started", version=__version__, log=log_path, socket=self._listener.path)
        notify_systemd("READY=1")
        if self._supervisor:
            self._supervisor.start_monitoring(self._get_stop_reason, self._request_stop)
        try:
            with suppress(ImportInterrupted):
                self._run_loop()
        finally:
            logger.info("stopping")
            self._file_watchers.watch_roots([])
            self._tree_watchers.watch_roots([])
            self._run_step(self._runtime.ledger.save_pending_history)
            self._runtime.monitor.stop_workers()
            self._listener.close()
        if not (self._is_stopping or self._supervisor):
            logger.info("restarting", reason="route-traces was upgraded")
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        logger.info("stopped")

    def _run_loop(self) -> None:
        tick_at = evaluate_at = 0.0
        while not self._is_stopping:
            is_tick = time.monotonic() >= tick_at
            if is_tick:
                if self._runtime.upgrade_detector.is_upgrade_complete():
                    return
                self._run_step(self._refresh_environment)
                tick_at = time.monotonic() + self._runtime.settings.config.tick_seconds
            elif self._file_watchers.needs_refresh:
                self._run_step(self._refresh_file_watchers)
            previous_revision = self._revision
            self._run_step(self._sync_ledger)
            if self._revision != previous_revision:
                evaluate_at = min(evaluate_at, time.monotonic() + EVALUATION_DELAY_SECONDS)
            if is_tick or time.monotonic() >= evaluate_at:
                self._run_step(self._evaluate_alerts)
                evaluate_at = math.inf
            if is_tick:
                self._run_step(self._run_maintenance)
            with suppress(queue.Empty):
                self._wake_queue.get(timeout=max(0, min(tick_at, evaluate_at) - time.monotonic()))

    def _run_step(self, step: Callable[[], None]) -> None:
        """Log a bug in `step` and continue. Any other TracesError stops the daemon."""
        try:
            step()
        except Exception as error:
            if isinstance(error, TracesError) and not isinstance(error, LedgerAccessError):
                raise
            log_bug("step_failed", error)

    def _sync_ledger(self) -> None:
        runtime = self._runtime
        try:
            runtime.settings = Settings(runtime.settings.caller)
            self._config_error_log.clear_error()
        except UsageError as error:
            self._config_error_log.log_error(str(error))
        is_idle = runtime.ready.is_set()
        runtime.ledger.read_snapshot(runtime.settings, time.time(), self._publish_state, is_idle)
        runtime.progress = 1

    def _publish_state(self, snapshot: Snapshot) -> None:
        runtime = self._runtime
        if self._revision != snapshot.metadata.revision:
            log = LogQueries(snapshot)
            stat = log.files[-1].file.stat if log.files else None
            if stat and log.line_count > runtime.line_count > 0:
                runtime.metrics.lag_seconds = max(0, time.time() - stat.modified_ns / 1e9)
            self._revision = snapshot.metadata.revision
            runtime.line_count, runtime.partial_line_bytes = log.line_count, log.partial_line_bytes
            runtime.change_notifier.notify_subscribers()
        self._log_write_error(snapshot.status.write_error)
        if not self._supervisor:
            self._span_worker.wake_if_due(snapshot)
        elif self._is_ledger_unwritable and not runtime.ready.is_set():
            self._supervisor.lock.add_flag("backoff")
            self._request_stop("the ledger cannot be written")

    def _log_write_error(self, write_error: str) -> None:
        if write_error and not self._is_ledger_unwritable:
            logger.warning("ledger_unwritable", detail=write_error)
        elif self._is_ledger_unwritable and not write_error:
            logger.info("ledger_saved")
        self._is_ledger_unwritable = bool(write_error)

    def _evaluate_alerts(self) -> None:
        runtime, monitor = self._runtime, self._runtime.monitor
        previous_alerts = monitor.alerts
        try:
            runtime.ledger.read_snapshot(
                runtime.settings, time.time(), monitor.evaluate_snapshot, is_idle=True
            )
        finally:
            if not runtime.ready.is_set():
                runtime.activity.record_activity()
                runtime.ready.set()
                gc.enable()
                logger.info("ready", entries=runtime.line_count)
        if monitor.alerts != previous_alerts:
            runtime.change_notifier.notify_subscribers()

    def _refresh_environment(self) -> None:
        """Follow changes of the time zone, the socket, watched files and the metrics address."""
        time.tzset()
        if self._listener.is_socket_deleted and not self._supervisor:
            self._listener.close()
            self._listener = Listener(self._runtime.settings)
            self._runtime.socket_path = self._listener.path
            self._server.serve_socket(self._listener.socket)
        self._refresh_file_watchers()
        if not self._supervisor:
            self._metrics_server.apply_config(self._runtime.settings.config.metrics)

    def _refresh_file_watchers(self) -> None:
        self._file_watchers.watch_roots(self._list_watched_roots("file"))
        self._runtime.has_file_events = bool(self._file_watchers.active_roots)

    def _run_maintenance(self) -> None:
        """Do the work that can wait until after the alerts."""
        runtime = self._runtime
        runtime.monitor.save_state()
        self._tree_watchers.watch_roots(self._list_watched_roots("tree"))
        runtime.ledger.scanners.set_watched_roots(self._tree_watchers.active_roots)
        runtime.ledger.verify_files(runtime.settings)

    def _list_watched_roots(self, watch_type: str) -> list[Root]:
        settings = self._runtime.settings
        return [
            root
            for source, root in list_roots(settings)
            if root.watch == watch_type and not source.is_disabled(settings.session_filter)
        ]

    def _handle_file_event(self, root: Root, path: str) -> None:
        self._runtime.ledger.scanners.add_hint(root, path)
        # An on-demand daemon sends no alert, so only `watch` needs a change before the next tick.
        is_urgent = not self._supervisor or self._runtime.activity.has_active_request
        if is_urgent and self._wake_queue.empty():
            self._wake_queue.put(None)

    def _get_stop_reason(self) -> str | None:
        """Return why an on-demand daemon should exit now, if it should."""
        runtime = self._runtime
        if self._listener.is_socket_deleted:
            return "the socket was deleted"
        is_importing = not runtime.ready.is_set() or runtime.progress < 1
        return "the idle timeout expired" if runtime.activity.is_idle and not is_importing else None

    def _request_stop(self, reason: str) -> None:
        logger.info("stop_requested", reason=reason)
        self._is_stopping = True
        self._wake_queue.put(None)

    def _handle_signal(self, number: int, frame: object) -> None:
        self._is_stopping = True
        self._wake_queue.put(None)

    def _report_progress(self, fraction: float) -> None:
        self._runtime.progress = fraction
        is_main_thread = threading.current_thread() is threading.main_thread()
        if self._is_stopping and fraction < 1 and is_main_thread and not self._is_ledger_unwritable:
            raise ImportInterrupted
