"""Produces the changes that `watch` streams.

A feed holds a sequence number instead of a queue, so a slow watcher costs no memory.
"""

import math
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from traces_core.alerts.lifecycle import AlertSet, apply_notification
from traces_core.formats.routing import Run
from traces_core.ledger import changes
from traces_core.ledger.changes import ChangeTargets, StoredChange
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.presentation import build_unmatched_line
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert
from traces_core.model.dispatch import Dispatch, OutcomeLine
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.source_files import ChangeType
from traces_core.model.time_matching import MAX_CLOCK_SKEW_SECONDS, MAX_OUTCOME_DELAY_SECONDS
from traces_core.toolkit.log_queries import LogQueries

BATCH_SIZE = 500
MAX_REVISABLE_OUTCOMES = 200


class Change(Struct, omit_defaults=True):
    type: ChangeType | Literal["revised", "stale", "alert", "run", "heartbeat"]
    dispatch: Dispatch | None = None
    outcome: OutcomeLine | None = None
    alert: Alert | None = None
    run: Run | None = None
    newest: float | None = None  # in a heartbeat: the time of the latest record that was sent
    sequence: int | None = None  # the value of `after` that resumes the feed from here


class ChangeFeed:
    def __init__(
        self,
        snapshot: Snapshot,
        since: float | None,
        after: int | None,
        notified_alerts: dict[str, Alert],
    ) -> None:
        """Replay from the time `since`, or resume after the sequence number `after`."""
        last_sequence = changes.get_last_sequence(snapshot)
        self._sequence = last_sequence if after is None else min(after, last_sequence)
        self._since = since or 0
        # An outcome after `since` can belong to a dispatch from up to a day before.
        self._replay_start = None if since is None else since - MAX_OUTCOME_DELAY_SECONDS
        self._newest_ts = since or snapshot.metadata.latest_event_ts or snapshot.now
        self._stale_before = snapshot.stale_before
        self._notified_alerts = notified_alerts
        self._sent_outcomes: dict[StoredChange, str | None] = {}  # with their dispatch's id
        self.has_backlog = False

    def create_heartbeat(self) -> Change:
        if self._replay_start is not None:
            return Change("heartbeat", newest=self._since)
        return Change("heartbeat", newest=self._newest_ts, sequence=self._sequence)

    def list_changes(self, snapshot: Snapshot) -> list[Change]:
        """Return the next batch. `has_backlog` then says whether there may be more."""
        if self._replay_start is not None:
            batch, self.has_backlog = self._replay_page(snapshot, self._replay_start), True
        else:
            stored_changes = changes.list_changes_after(snapshot, self._sequence, BATCH_SIZE)
            batch = list(self._convert_changes(snapshot, stored_changes))
            self.has_backlog = len(stored_changes) == BATCH_SIZE
        valid_times = (
            ts for ts in map(_get_time, batch) if ts <= snapshot.now + MAX_CLOCK_SKEW_SECONDS
        )
        self._newest_ts = max([self._newest_ts, *valid_times])
        stale_row_ids = changes.list_newly_stale(snapshot, self._stale_before)[-BATCH_SIZE:]
        self._stale_before = snapshot.stale_before
        return batch + [Change("stale", snapshot.get_dispatch(row_id)) for row_id in stale_row_ids]

    def iter_alert_changes(self, alerts: AlertSet) -> Iterator[Change]:
        for notification in alerts.list_pending_notifications(self._notified_alerts):
            self._notified_alerts = apply_notification(self._notified_alerts, notification)
            yield Change("alert", alert=notification)

    def _replay_page(self, snapshot: Snapshot, start: float) -> list[Change]:
        """Return a page of history from `start`, without what the stored changes will deliver."""
        page = snapshot.list_dispatches(DispatchFilter(since=start), BATCH_SIZE, oldest=True)
        end = math.nextafter(page[-1].ts, math.inf) if len(page) == BATCH_SIZE else None
        if end is not None:  # include every dispatch with the same time as the last
            page = snapshot.list_dispatches(DispatchFilter(since=start, until=end), 0, oldest=True)
        self._replay_start = end
        replayed = [Change("dispatch", each) for each in page if each.kind != "run"]
        replayed += [Change("outcome", d, d.outcome) for d in page if d.outcome and d.line]
        replayed += [Change("report", each, report) for each in page for report in each.reports]
        if end is None:
            for line, is_report in LogQueries(snapshot).iter_unmatched_outcomes():
                replayed.append(Change("report" if is_report else "outcome", None, line))
        stored_changes = changes.list_changes_after(snapshot, self._sequence)
        targets = changes.find_targets(snapshot, stored_changes)
        upcoming = filter(None, (_build_change(snapshot, targets, each) for each in stored_changes))
        upcoming_identities = set(map(_get_identity, upcoming))
        return [
            change
            for change in sorted(replayed, key=_get_time)
            if _get_time(change) > self._since and _get_identity(change) not in upcoming_identities
        ]

    def _convert_changes(
        self, snapshot: Snapshot, new_changes: list[StoredChange]
    ) -> Iterator[Change]:
        # A later outcome line of a route can move an earlier line to the preceding decision.
        group_keys = {change.group_key for change in new_changes}
        revisable = [change for change in self._sent_outcomes if change.group_key in group_keys]
        targets = changes.find_targets(snapshot, new_changes) if new_changes else ChangeTargets()
        for stored in (*new_changes, *revisable):
            self._sequence = max(self._sequence, stored.sequence)
            if (change := _build_change(snapshot, targets, stored)) is None:
                continue
            change.sequence = self._sequence
            if change.outcome:
                dispatch_id = change.dispatch.id if change.dispatch else None
                if stored in self._sent_outcomes:
                    if self._sent_outcomes[stored] == dispatch_id:
                        continue
                    change.type = "revised"
                self._sent_outcomes[stored] = dispatch_id
            yield change
        self._sent_outcomes = dict(list(self._sent_outcomes.items())[-MAX_REVISABLE_OUTCOMES:])


def _get_time(change: Change) -> float:
    record = change.outcome or change.dispatch
    return record.ts if record else 0


def _get_identity(change: Change) -> tuple[float, str | None]:
    return _get_time(change), change.dispatch.id if change.dispatch else None


def _build_change(
    snapshot: Snapshot, targets: ChangeTargets, stored: StoredChange
) -> Change | None:
    """Return None if the record of `stored` was deleted or is hidden, or is not to be reported."""
    row_id = targets.row_ids.get(stored.record_key)
    current = snapshot.get_current_record(row_id) if row_id else None
    dispatch = snapshot.build_dispatch(current) if current else None
    if stored.type in ("outcome", "report"):
        line = dispatch.outcome if dispatch else None
        if unmatched := targets.unmatched_outcomes.get(stored.record_key):  # reports are all there
            line = build_unmatched_line(unmatched, snapshot.log_lines)
        return Change(stored.type, dispatch, line) if line else None
    if current is None or current.record.kind == "skill":
        return None
    record = current.record
    if record.kind == "run":
        return Change("run", run=msgspec.json.decode(record.details.run, type=Run))
    if stored.type == "dispatch" and not _is_primary_source(snapshot, record, stored.source):
        return None
    return Change(stored.type, dispatch)


def _is_primary_source(snapshot: Snapshot, dispatch: DispatchRecord, source: str) -> bool:
    """A dispatch is reported once: for its line of the log, if it has one or will get one."""
    primary_source = dispatch.sources.partition(" ")[0]
    if dispatch.details.has_route_marker and dispatch.sources == source:
        return not LogQueries(snapshot).files
    return source in (primary_source, "")  # migrated changes have no source
