"""`watch`, the only streaming command. The daemon and the client run the same loop."""

import time
from collections.abc import Callable, Iterator
from typing import Annotated

from msgspec import Meta

from traces_core.alerts.lifecycle import AlertSet
from traces_core.commands.change_feed import Change, ChangeFeed
from traces_core.model.alert import Alert
from traces_core.query.base import Command, Since
from traces_core.query.context import Context
from traces_core.render import alerts, dispatch_detail, dispatches, formatting
from traces_core.render.runs import flatten_value
from traces_core.render.terminal import Cell, Style, TerminalWriter

HEARTBEAT_SECONDS = 1.0
STYLES_BY_OUTCOME: dict[str, Style] = {"success": "good", "failure": "bad"}


class WatchRequest(Command):
    since: Since = None
    after: Annotated[int, Meta(ge=0, le=1 << 62)] | None = None
    firing: list[str] = []  # the ids of the alerts that the subscriber has already received

    def iter_changes(
        self,
        context: Context,
        get_active_alerts: Callable[[], AlertSet],
        wait_for_change: Callable[[], object],
        notified_alerts: dict[str, Alert] | None = None,
    ) -> Iterator[Change]:
        """Yield changes and heartbeats indefinitely.

        `wait_for_change` must return when data may have changed, or within HEARTBEAT_SECONDS.
        `notified_alerts` holds the alerts that the subscriber has already received.
        """
        clock_offset = context.set_clock(self.now).now - time.time() if self.now is not None else 0
        since, _ = context.parse_window(self.since, None)
        feed = context.read_with_snapshot(
            lambda: ChangeFeed(context.snapshot, since, self.after, notified_alerts or {})
        )
        last_heartbeat_at = float("-inf")
        while True:
            context.now = time.time() + clock_offset
            context.settings.reload_config()
            if time.monotonic() - last_heartbeat_at >= HEARTBEAT_SECONDS:
                last_heartbeat_at = time.monotonic()
                yield feed.create_heartbeat()
            yield from context.read_with_snapshot(lambda: feed.list_changes(context.snapshot))
            yield from feed.iter_alert_changes(get_active_alerts())
            if not feed.has_backlog:
                wait_for_change()


def write_change(writer: TerminalWriter, change: Change) -> None:
    ts, cells = _describe_change(change)
    timestamp = writer.format_time(writer.now if ts is None else ts, seconds=True)
    writer.write_line((f"{timestamp}  {change.type:8}  ", "dim"), *cells)


def _describe_change(change: Change) -> tuple[float | None, list[Cell]]:
    """Return the timestamp to show for `change` (None for the current time), and its cells."""
    dispatch = change.dispatch
    if alert := change.alert:
        return None, [(alerts.format_title(alert), alerts.get_style(alert)), f"  {alert.summary}"]
    if run := change.run:
        routing = run.routing or {}
        return run.ts, [(run.id, "bold"), f"  {flatten_value(routing.get('picked'))}"]
    if outcome := change.outcome:
        style = STYLES_BY_OUTCOME.get(outcome.outcome, "plain")
        target = f"for {formatting.abbreviate_id(dispatch.id)}" if dispatch else "with no decision"
        return outcome.ts, [
            (outcome.key, "bold"),
            (f"  {outcome.outcome}", style),
            f" {target}: {dispatch_detail.describe_reason(outcome)}",
        ]
    assert dispatch is not None
    cells: list[Cell] = [(dispatches.format_route(dispatch), "bold"), "  "]
    if change.type == "ended":
        cells += [dispatches.format_result(dispatch), "  "]
    cells.append(f"{formatting.abbreviate_id(dispatch.id)}: {dispatch.task or ''}")
    ts = dispatch.ts if change.type == "dispatch" else None
    return ts, cells
