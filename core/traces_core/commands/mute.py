"""`alerts mute` and `alerts unmute`. A muted alert is still listed, but sends no notification."""

from typing import Annotated

from msgspec import field

from traces_core.alerts import evaluation, state
from traces_core.alerts.registry import RULES
from traces_core.model.errors import TracesError, UsageError
from traces_core.model.json_values import MAX_TS
from traces_core.model.times import parse_duration
from traces_core.query.base import Answer, Query, describe_flag
from traces_core.query.context import Context
from traces_core.render.terminal import TerminalWriter


class MuteAnswer(Answer, kw_only=True):
    rule: str
    muted: bool
    until: float | None = None

    def write_body(self, writer: TerminalWriter) -> None:
        until = "it resolves" if self.until is None else writer.format_time(self.until)
        status = f"muted until {until}" if self.muted else "not muted"
        writer.write_paragraph(f"{self.rule} is {status}.")


class RuleQuery(Query[MuteAnswer]):
    rule: Annotated[
        str, describe_flag("the rule's name, as `alerts` shows it", "RULE", positional=True)
    ]

    @property
    def is_local(self) -> bool:
        return True

    def resolve_rule(self) -> str:
        rule = self.rule.strip().lower().replace("_", "-")
        if rule not in RULES:
            raise UsageError(f"There is no rule {self.rule!r}. The rules are {', '.join(RULES)}.")
        return rule


class Mute(RuleQuery):
    """Mute a rule until its alert resolves, or for a duration.

    Example: traces-client alerts mute legacy-marker --for 2d
    """

    for_: Annotated[str | None, describe_flag("the duration: 30m, 2h, 7d", "TIME")] = field(
        default=None, name="for"
    )

    def build_answer(self, context: Context) -> MuteAnswer:
        rule = self.resolve_rule()
        if self.for_ is not None:
            if not (seconds := parse_duration(self.for_)):
                raise UsageError(f"--for {self.for_!r} is not a duration. Try 30m, 2h or 7d.")
            mute = state.MuteEntry(context.now, until=min(context.now + seconds, MAX_TS))
        else:
            start_times_by_id = {
                alert.id: alert.since if alert.file else None
                for alert in evaluation.find_alerts(context.snapshot)
                if alert.rule == rule
            }
            if not start_times_by_id:
                raise TracesError(f"{rule} is not firing. To mute it in advance, add --for 7d.")
            mute = state.MuteEntry(context.now, None, start_times_by_id)
        with state.edit_state(context.settings.state_file) as alert_state:
            alert_state.mutes[rule] = mute
        return MuteAnswer(rule=rule, muted=True, until=mute.until)


class Unmute(RuleQuery):
    """Unmute a rule.

    Example: traces-client alerts unmute legacy-marker
    """

    def build_answer(self, context: Context) -> MuteAnswer:
        rule = self.resolve_rule()
        with state.edit_state(context.settings.state_file) as alert_state:
            alert_state.mutes.pop(rule, None)
        return MuteAnswer(rule=rule, muted=False)
