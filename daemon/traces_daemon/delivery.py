"""Delivers alert notifications to one channel.

There is no queue: the pending notifications are the difference between the alerts last delivered
to the channel and the alerts that are firing now. A notification is recorded only after it has
been delivered. Each has its own retry schedule, so one that always fails blocks no other.
"""

import threading
from collections.abc import Callable

from msgspec import Struct

from traces_core.alerts.channels import Channel, DeliveryError
from traces_core.alerts.lifecycle import AlertSet, Clock, apply_notification
from traces_core.alerts.state import DaemonState
from traces_core.model.alert import Alert, Severity
from traces_core.query.context import DaemonMetrics
from traces_daemon.logger import log_bug, logger

MAX_BACKOFF_SECONDS = 300


class RetryState(Struct, frozen=True):
    due_at: float = float("-inf")
    backoff_seconds: float = 1  # the delay after the next failure


class DeliveryWorker:
    def __init__(
        self,
        channel: Channel,
        state: DaemonState,
        metrics: DaemonMetrics,
        save_state: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._channel = channel
        self._state = state
        self._metrics = metrics
        self._save_state = save_state
        self._clock = clock
        # One tuple, so that the worker thread reads both values atomically.
        self._submission: tuple[AlertSet, Severity] = (AlertSet(), "info")
        self._retries: dict[tuple[str, str], RetryState] = {}  # by alert id and alert state
        self._wakeup = threading.Event()
        self._send_lock = threading.Lock()
        self._should_stop = False
        state.announced.setdefault(channel.name, {})
        state.partly.setdefault(channel.name, {})
        metrics.delivery_failures.setdefault(channel.name, 0)

    @property
    def is_failing(self) -> bool:
        return bool(self._retries)

    def submit_alerts(self, alerts: AlertSet, min_severity: Severity) -> None:
        self._submission = (alerts, min_severity)
        if self._list_pending() or self._retries:
            self._wakeup.set()

    def deliver_pending(self) -> float | None:
        """Send the due notifications, and return the seconds until the next retry, if any."""
        with self._send_lock:
            while not self._should_stop:
                pending = {(alert.id, alert.state): alert for alert in self._list_pending()}
                self._retries = {
                    key: retry for key, retry in self._retries.items() if key in pending
                }
                if not pending:
                    break
                due_times = {key: self._retries.get(key, RetryState()).due_at for key in pending}
                next_key = min(due_times, key=due_times.__getitem__)
                delay_seconds = due_times[next_key] - self._clock()
                if delay_seconds > 0:
                    return delay_seconds
                self._send_notification(pending[next_key])
        return None

    def run_loop(self) -> None:
        delay_seconds = None
        while not self._should_stop:
            self._wakeup.wait(delay_seconds)
            self._wakeup.clear()
            delay_seconds = self.deliver_pending()

    def request_stop(self) -> None:
        self._should_stop = True
        self._wakeup.set()

    def wait_until_stopped(self, timeout_seconds: float) -> None:
        """Wait for a delivery in progress to finish, so that it is recorded and not repeated."""
        if self._send_lock.acquire(timeout=max(0, timeout_seconds)):
            self._send_lock.release()

    def _list_pending(self) -> list[Alert]:
        alerts, min_severity = self._submission
        name = self._channel.name
        return alerts.list_pending_notifications(
            self._state.announced[name], min_severity, self._state.partly[name]
        )

    def _send_notification(self, alert: Alert) -> None:
        name = self._channel.name
        is_firing = alert.state == "firing"
        firing_targets = self._state.partly[name].get(alert.id)

        def is_delivered(target: str) -> bool:
            return firing_targets is not None and (target in firing_targets) == is_firing

        try:
            self._channel.send(alert, is_delivered)
        except DeliveryError as error:
            if error.delivered_targets and is_firing:
                self._record_delivery(alert, error.delivered_targets.union(firing_targets or ()))
            elif error.delivered_targets:
                self._record_delivery(alert, error.failed_targets)
            self._schedule_retry(alert)
            logger.warning("delivery_failed", channel=name, rule=alert.rule, reason=str(error))
        except Exception as error:
            self._schedule_retry(alert)
            log_bug("delivery_failed", error)
        else:
            self._record_delivery(alert, frozenset())

    def _record_delivery(self, alert: Alert, firing_targets: frozenset[str]) -> None:
        """Persist a complete or partial delivery of `alert`.

        `firing_targets` is empty after a complete delivery. After a partial one, it holds the
        targets whose latest notification says that the alert is firing.
        """
        name = self._channel.name
        partial_deliveries = dict(self._state.partly[name])  # a copy: other threads read it
        partial_deliveries.pop(alert.id, None)
        if firing_targets:
            partial_deliveries[alert.id] = firing_targets
        self._state.partly[name] = partial_deliveries
        if alert.state == "firing" or not firing_targets:
            self._state.announced[name] = apply_notification(self._state.announced[name], alert)
        self._save_state()

    def _schedule_retry(self, alert: Alert) -> None:
        key = (alert.id, alert.state)
        backoff_seconds = self._retries.get(key, RetryState()).backoff_seconds
        self._retries[key] = RetryState(
            due_at=self._clock() + backoff_seconds,
            backoff_seconds=min(2 * backoff_seconds, MAX_BACKOFF_SECONDS),
        )
        self._metrics.delivery_failures[self._channel.name] += 1


def start_delivery_worker(worker: DeliveryWorker) -> None:
    """Run `worker` in its own thread, so that no channel delays another."""
    threading.Thread(target=worker.run_loop, daemon=True).start()
