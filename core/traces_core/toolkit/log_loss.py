"""Detects that the log has lost decisions without being rotated, for `log-lost-events`."""

from msgspec.structs import replace

from traces_core.alerts.lifecycle import Clock, Debouncer
from traces_core.alerts.state import DaemonState, LogLoss, Watermark
from traces_core.ledger.snapshot import Snapshot
from traces_core.toolkit.log_queries import LogQueries

MIN_LOST_DECISIONS = 5  # fewer than this are assumed to have been edited out on purpose


class LossDetector:
    """A loss differs from a rotation in that no file contains the last seen decisions."""

    def __init__(self, state: DaemonState, clock: Clock) -> None:
        self._state, self._clock = state, clock
        self._debouncer = Debouncer()

    def update_state(self, snapshot: Snapshot) -> None:
        """Compare the log with the state's `watermark`, and set its `loss` if it has shrunk."""
        if LogQueries(snapshot).read_failure:
            return
        if loss := _measure_loss(snapshot, self._state.watermark):
            hold_seconds = 2 * snapshot.settings.config.tick_seconds  # it may be mid-rotation
            if not self._debouncer.filter_stable({"log"}, hold_seconds, self._clock()):
                return
            self._state.loss = loss
        self._debouncer = Debouncer()
        self._state.watermark = _create_watermark(snapshot)


def _measure_loss(snapshot: Snapshot, previous: Watermark) -> LogLoss | None:
    log, metadata = LogQueries(snapshot), snapshot.metadata
    if previous.removal == metadata.log_removal_revision:
        return None
    cursors = [each.cursor for each in log.files if each.cursor.decision_count]
    is_rotated_out = len(log.files) > 1 and bool(cursors) and cursors[0].first_ts > previous.newest
    has_unreadable_copy = any(failure.source == "log" for failure in snapshot.read_failures)
    if is_rotated_out or has_unreadable_copy or previous.forgotten != metadata.tombstones_digest:
        return None
    remaining_count = log.count_decisions_between(previous.oldest, previous.newest)
    threshold = max(1, min(MIN_LOST_DECISIONS, previous.decisions / 2))
    if previous.decisions - remaining_count < threshold:
        return None
    return LogLoss(
        snapshot.now, previous.decisions, remaining_count, previous.newest, previous.oldest
    )


def _create_watermark(snapshot: Snapshot) -> Watermark:
    log, metadata = LogQueries(snapshot), snapshot.metadata
    watermark = Watermark(
        removal=metadata.log_removal_revision, forgotten=metadata.tombstones_digest
    )
    cursors = [each.cursor for each in log.files if each.cursor.decision_count]
    if not cursors:
        return watermark
    first_ts, last_ts, count = cursors[-1].first_ts, cursors[-1].last_ts, cursors[-1].decision_count
    if metadata.tombstones_digest:  # the file still has decisions that the ledger has erased
        count = snapshot.get_cached(
            "kept decisions", lambda: log.count_decisions_between(first_ts, last_ts)
        )
    return replace(watermark, decisions=count, oldest=first_ts, newest=last_ts)
