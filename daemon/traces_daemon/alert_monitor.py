"""Evaluates the alerts, passes them to the delivery workers, and keeps the state file."""

import threading
from collections.abc import Callable

import msgspec

from traces_core.alerts import channels, state
from traces_core.alerts.lifecycle import AlertSet, AlertTracker, Clock
from traces_core.config.settings import Settings
from traces_core.ledger.changes import list_newly_stale
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert
from traces_core.model.errors import TracesError
from traces_core.query.context import DaemonMetrics
from traces_core.toolkit.hook_checks import inspect_hooks
from traces_core.toolkit.log_loss import LossDetector
from traces_daemon.delivery import DeliveryWorker
from traces_daemon.logger import DeduplicatedErrorLog, logger

STOP_TIMEOUT_SECONDS = 15  # for deliveries that are in progress when the daemon stops
MAX_LOGGED_LINES = 20


def _log_alert(alert: Alert, _is_delivered: channels.IsDelivered) -> None:
    write_entry = logger.warning if alert.is_warning else logger.info
    write_entry("alert", **msgspec.to_builtins(alert))


JOURNAL = channels.Channel("journal", _log_alert, check=lambda: None)


class AlertMonitor:
    """The state in memory is authoritative, so a full disk causes no repeated notification."""

    def __init__(
        self,
        settings: Settings,
        metrics: DaemonMetrics,
        clock: Clock,
        start_worker: Callable[[DeliveryWorker], object],
        is_read_only: bool = False,
    ) -> None:
        """With `is_read_only`, alerts are evaluated, but neither delivered nor saved."""
        self._is_read_only = is_read_only
        self._settings, self._metrics = settings, metrics
        self._clock, self._start_worker = clock, start_worker
        stored, warning = state.read_state(settings.state_file)
        if warning:
            logger.warning("state_damaged", detail=warning)
        self._state = msgspec.convert(msgspec.to_builtins(stored.memory), state.DaemonState)
        self._saved_json = b"" if warning else msgspec.json.encode(self._state)
        self._save_lock = threading.Lock()
        self._save_error_log = DeduplicatedErrorLog("state_not_saved")
        self._tracker = AlertTracker(self._state, clock)
        self._loss_detector = LossDetector(self._state, clock)
        self._stale_before: float | None = None
        self._workers: dict[str, DeliveryWorker] = {}  # by channel name

    @property
    def alerts(self) -> AlertSet:
        return self._tracker.alerts

    @property
    def failing_channels(self) -> list[str]:
        return [name for name, worker in self._workers.items() if worker.is_failing]

    def evaluate_snapshot(self, snapshot: Snapshot) -> None:
        self._settings = settings = snapshot.settings
        self._loss_detector.update_state(snapshot)
        self._log_stale_dispatches(snapshot)
        self._detect_toolkit()
        alerts = self._tracker.update_alerts(snapshot)
        if self._is_read_only:
            return
        self._update_workers(alerts)
        for name, worker in self._workers.items():
            min_severity = "info" if name == JOURNAL.name else settings.config.notify.min_severity
            worker.submit_alerts(alerts, min_severity)

    def save_state(self) -> None:
        """Write the state if it has changed, and remove the mutes that have expired."""
        if self._is_read_only:
            return
        path = self._settings.state_file
        with self._save_lock:
            state_json = msgspec.json.encode(self._state)
            mutes = state.read_state(path)[0].mutes
            expired = {rule: mute for rule, mute in mutes.items() if self._is_expired(mute)}
            if state_json == self._saved_json and not expired:
                return
            try:
                with state.edit_state(path) as stored:
                    stored.memory = msgspec.json.decode(state_json, type=state.DaemonState)
                    stored.mutes = {r: m for r, m in stored.mutes.items() if expired.get(r) != m}
            except TracesError as error:
                self._save_error_log.log_error(str(error))
            else:
                self._saved_json = state_json
                self._save_error_log.clear_error()

    def stop_workers(self) -> None:
        deadline = self._clock() + STOP_TIMEOUT_SECONDS
        for worker in self._workers.values():
            worker.request_stop()
        for worker in self._workers.values():
            worker.wait_until_stopped(deadline - self._clock())
        self.save_state()

    def _detect_toolkit(self) -> None:
        """Remember that this profile has had the toolkit's hooks, so that their loss is noticed."""
        profile, caller = self._settings.claude_dir, self._settings.caller
        was_seen = self._state.toolkit_seen and self._state.profile in ("", profile)
        self._state.profile = profile
        self._state.toolkit_seen = was_seen or inspect_hooks(profile, caller).is_in_profile

    def _update_workers(self, alerts: AlertSet) -> None:
        """Keep one worker for each configured channel."""
        configured = [JOURNAL, *channels.list_configured_channels(self._settings)]
        channels_by_name = {channel.name: channel for channel in configured}
        for name in self._workers.keys() - channels_by_name.keys():
            self._workers[name].request_stop()
        self._workers = {
            name: self._workers.get(name) or self._create_worker(channel)
            for name, channel in channels_by_name.items()
        }
        # A removed channel keeps its record of the alerts that still fire, in case it returns.
        for name in self._state.announced.keys() - channels_by_name.keys():
            announced = self._state.announced[name].items()
            self._state.announced[name] = {id_: a for id_, a in announced if id_ in alerts.firing}

    def _create_worker(self, channel: channels.Channel) -> DeliveryWorker:
        worker = DeliveryWorker(channel, self._state, self._metrics, self.save_state, self._clock)
        self._start_worker(worker)
        return worker

    def _is_expired(self, mute: state.MuteEntry) -> bool:
        if mute.until is not None:
            return mute.until < self._tracker.evaluated_at
        active_ids = self._tracker.detected_ids | self.alerts.firing.keys()
        return mute.since < self._tracker.evaluated_at and not active_ids & mute.episodes.keys()

    def _log_stale_dispatches(self, snapshot: Snapshot) -> None:
        previous_cutoff, self._stale_before = self._stale_before, snapshot.stale_before
        if previous_cutoff is not None and (row_ids := list_newly_stale(snapshot, previous_cutoff)):
            latest = map(snapshot.get_dispatch, row_ids[-MAX_LOGGED_LINES:])
            lines = [dispatch.line for dispatch in latest if dispatch.line]
            logger.info("decisions_stale", count=len(row_ids), lines=lines)
