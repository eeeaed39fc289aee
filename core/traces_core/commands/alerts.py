"""The `alerts` command, which lists firing and resolved alerts."""

from typing import Annotated

from traces_core.alerts import evaluation
from traces_core.alerts.state import read_state
from traces_core.model.alert import Alert
from traces_core.query.base import Answer, Query, describe_flag
from traces_core.query.context import Context
from traces_core.render import alerts
from traces_core.render.terminal import TerminalWriter
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_general_notes


class AlertsAnswer(Answer, kw_only=True):
    alerts: list[Alert] = []
    muted_until: dict[str, float] = {}
    brief: bool = False
    watched: bool = True  # there are dispatches to evaluate
    blind: bool = False  # at least one source could not be read

    @property
    def exit_status(self) -> int:
        if any(alert.is_warning for alert in self.alerts):
            return 3
        return 0 if self.watched or self.alerts else 1

    def write_text(self, writer: TerminalWriter) -> None:
        """With `brief`, omit the notes: the session-start hook shows any output as a warning."""
        if self.brief:
            self.write_body(writer)
        else:
            super().write_text(writer)

    def write_body(self, writer: TerminalWriter) -> None:
        if self.brief:
            for alert in self.alerts:
                writer.write_line((f"{alert.rule}: ", "warn"), f"{alert.summary}.")
            return
        if self.watched and not any(alert.state == "firing" for alert in self.alerts):
            if self.blind:
                writer.write_paragraph(
                    ("No alert is firing, but some data could not be read.", "warn")
                )
            else:
                writer.write_paragraph(("No alert is firing.", "good"))
        for alert in self.alerts:
            writer.write_blank_line()
            alerts.write_alert(writer, alert)
        writer.write_blank_line()
        for rule, until in self.muted_until.items():
            writer.write_paragraph((f"{rule} is muted until {writer.format_time(until)}.", "dim"))


class Alerts(Query[AlertsAnswer]):
    """Show the alerts that are firing. Exit with 3 if one is a warning or worse.

    See also `alerts mute`, `alerts unmute` and `alerts test`.

    Example: traces-client alerts --all
    """

    all: Annotated[bool, describe_flag("include resolved alerts")] = False
    brief: Annotated[bool, describe_flag("print only one line per unmuted warning")] = False

    def build_answer(self, context: Context) -> AlertsAnswer:
        if self.brief:
            return AlertsAnswer(alerts=evaluation.list_warnings(context.snapshot), brief=True)
        matching_alerts = evaluation.find_alerts(context.snapshot, history=self.all)
        state, read_error = read_state(context.settings.state_file)
        has_dispatches = not has_no_dispatches(context)
        notes = list_general_notes(context)
        if read_error:
            notes.append(read_error)
        muted_until = {
            rule: mute.until
            for rule, mute in state.mutes.items()
            if mute.until and mute.until > context.now
        }
        return AlertsAnswer(
            alerts=matching_alerts,
            muted_until=muted_until,
            watched=has_dispatches,
            blind=bool(context.snapshot.read_failures),
            notes=notes,
        )
