"""Debounces alert state changes, and computes the notifications that a subscriber still needs.

A change that a log line proves applies immediately. Any other change must persist for two ticks,
because a file can appear corrupt while it is being saved or synced.
"""

from collections.abc import Callable, Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from traces_core.alerts.evaluation import evaluate_alerts
from traces_core.alerts.state import DaemonState
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import RANK_BY_SEVERITY, Alert, Severity

MAX_RESOLVED_ALERTS = 100
# An alert does not fire if its last evidence is this much older than the first evaluation.
HISTORICAL_AGE_SECONDS = 3600

Clock = Callable[[], float]  # monotonic, in seconds


class AlertSet(Struct, frozen=True):
    """The alerts at one point in time, by id. It is immutable, so any thread may read it."""

    firing: dict[str, Alert] = {}
    resolved: dict[str, Alert] = {}

    def list_pending_notifications(
        self,
        notified_alerts: Mapping[str, Alert],
        min_severity: Severity = "info",
        partially_delivered_ids: Collection[str] = (),
    ) -> list[Alert]:
        """Return the resolved and then the firing alerts that a subscriber has yet to receive.

        `notified_alerts` are those that it last received as firing. `partially_delivered_ids`
        are those that reached only some of its targets.
        """
        resolved_alerts = [
            self.resolved.get(alert_id) or replace(alert, state="resolved")
            for alert_id, alert in notified_alerts.items()
            if alert_id not in self.firing
        ]
        firing_alerts = [
            alert
            for alert_id, alert in self.firing.items()
            if alert_id not in notified_alerts or alert_id in partially_delivered_ids
            if not alert.muted
            and RANK_BY_SEVERITY[alert.severity] >= RANK_BY_SEVERITY[min_severity]
        ]
        return resolved_alerts + firing_alerts


def apply_notification(notified_alerts: Mapping[str, Alert], alert: Alert) -> dict[str, Alert]:
    """Return a copy of `notified_alerts`, with `alert` added if firing and removed otherwise."""
    updated_alerts = dict(notified_alerts)
    updated_alerts.pop(alert.id, None)
    if alert.state == "firing":
        updated_alerts[alert.id] = alert
    return updated_alerts


class Debouncer:
    def __init__(self) -> None:
        self._first_seen_at: dict[str, float] = {}

    def filter_stable(self, keys: set[str], debounce_seconds: float, now: float) -> set[str]:
        """Return those `keys` that were passed in every call for at least `debounce_seconds`."""
        self._first_seen_at = {key: self._first_seen_at.get(key, now) for key in keys}
        return {key for key in keys if now - self._first_seen_at[key] >= debounce_seconds}


class AlertTracker:
    def __init__(self, state: DaemonState, clock: Clock) -> None:
        self._state = state
        self._clock = clock
        self.alerts = AlertSet(state.firing)
        self.detected_ids: set[str] = set()  # firing at the last evaluation, before debouncing
        self.evaluated_at = 0.0
        self._debouncer = Debouncer()
        self._removal_revision: int | None = None
        self._removed_at = float("-inf")

    def update_alerts(self, snapshot: Snapshot) -> AlertSet:
        """Evaluate the rules on `snapshot`, and return the debounced alerts."""
        debounce_seconds = 2 * snapshot.settings.config.tick_seconds
        now = self._clock()
        if self._removal_revision not in (None, snapshot.metadata.log_removal_revision):
            self._removed_at = now
        self._removal_revision = snapshot.metadata.log_removal_revision
        # Just after lines were removed, the log may be partially written and proves nothing.
        is_log_stable = now - self._removed_at >= debounce_seconds

        self._state.began = self._state.began or snapshot.now
        firing = dict(self.alerts.firing)
        ended = dict(self.alerts.resolved)
        evaluation = evaluate_alerts(snapshot, self._state, firing.values())
        self.detected_ids = set(evaluation.firing)
        self.evaluated_at = snapshot.now

        changed_ids = evaluation.firing.keys() ^ firing.keys()
        stable_ids = self._debouncer.filter_stable(changed_ids, debounce_seconds, now)
        for alert_id, alert in evaluation.firing.items():
            has_evidence = (is_log_stable and alert.first_line) or alert.last_at
            is_confirmed = alert_id in stable_ids or has_evidence
            if alert_id in firing or (is_confirmed and not self._is_historical(alert)):
                firing[alert_id] = alert
        latest_resolutions = {alert.id: alert for alert in evaluation.ended}
        for alert_id, alert in latest_resolutions.items():
            has_stopped = alert_id in firing and alert_id not in evaluation.firing
            is_confirmed = alert_id in stable_ids or (is_log_stable and alert.resolved_line)
            if has_stopped and is_confirmed:
                del firing[alert_id]
                ended.pop(alert_id, None)  # so that it is reinserted as the newest entry
                ended[alert_id] = alert
        self.alerts = AlertSet(firing, dict(list(ended.items())[-MAX_RESOLVED_ALERTS:]))
        return self.alerts

    def _is_historical(self, alert: Alert) -> bool:
        cutoff = self._state.began - HISTORICAL_AGE_SECONDS
        return alert.last_at is not None and alert.last_at < cutoff
