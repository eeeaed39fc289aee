"""Formats an alert for the terminal and for notifications."""

from collections.abc import Iterator

from traces_core.model.alert import Alert
from traces_core.render import formatting
from traces_core.render.dispatches import format_location
from traces_core.render.terminal import Field, Style, TerminalWriter


def format_title(alert: Alert) -> str:
    state = alert.severity if alert.state == "firing" else "resolved"
    return f"{state}: {alert.rule}" + (" (muted)" if alert.muted else "")


def get_style(alert: Alert) -> Style:
    return "warn" if alert.is_warning and not alert.muted else "bold"


def list_fields(writer: TerminalWriter, alert: Alert) -> Iterator[Field]:
    yield "What", alert.summary
    if alert.since is not None:
        location = f", {format_location(alert.file, alert.first_line)}" if alert.first_line else ""
        yield "Since", writer.format_time(alert.since) + location
    if alert.before and alert.after:
        before = f"{alert.before.count} of {alert.before.of}" if alert.before.of else "no data"
        after = f"{alert.after.count} of {alert.after.of}"
        yield "Count", f"{after} since then; {before} before" if alert.since else f"{after} lately"
    if alert.resolved_at is not None:
        location = f", line {alert.resolved_line}" if alert.resolved_line else ""
        yield "Resolved", writer.format_time(alert.resolved_at) + location
    if alert.state == "firing":
        yield "Cause", alert.cause
        yield "Fix", alert.advice


def write_alert(writer: TerminalWriter, alert: Alert) -> None:
    writer.write_paragraph((format_title(alert), get_style(alert)))
    writer.write_fields(list_fields(writer, alert))


def format_reminder(alerts: list[Alert]) -> str:
    """Return the one-line notice that other commands print while `alerts` are firing."""
    rules = list(dict.fromkeys(alert.rule for alert in alerts))
    return f"Warning: {formatting.format_list(rules, limit=2)} firing. See `traces-client alerts`."
