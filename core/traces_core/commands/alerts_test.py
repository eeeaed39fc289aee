"""The `alerts test` command, which sends a test alert through every channel."""

from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

from traces_core.alerts import channels
from traces_core.model.alert import Alert
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context
from traces_core.render.terminal import TerminalWriter

TEST_ALERT = Alert(
    rule="test",
    severity="info",
    summary="This is a test of the channel",
    cause="Someone ran `traces-client alerts test`.",
    advice="Nothing to fix.",
)


class ChannelTestAnswer(Answer, kw_only=True):
    channels: dict[str, str | None] = {}  # the error by channel name; None if delivered

    @property
    def exit_status(self) -> int:
        return 0 if self.channels and not any(self.channels.values()) else 1

    def write_body(self, writer: TerminalWriter) -> None:
        writer.write_fields(
            (name, (error, "bad") if error else ("delivered", "good"))
            for name, error in self.channels.items()
        )


class TryChannels(Query[ChannelTestAnswer]):
    """Send a test alert through every notification channel, from the daemon if one is running.

    Example: traces-client alerts test
    """

    reads_ledger: ClassVar[bool] = False

    def build_answer(self, context: Context) -> ChannelTestAnswer:
        settings = context.get_delivery_settings()
        configured_channels = channels.list_configured_channels(settings)
        if not configured_channels:
            hint = f"Add `urls` or `command` under [notify] in {settings.config_file}."
            return ChannelTestAnswer(
                notes=[f"No desktop or other notification channel is available. {hint}"]
            )
        with ThreadPoolExecutor(len(configured_channels)) as pool:
            errors_by_channel = dict(pool.map(_send_test_alert, configured_channels))
        answer = ChannelTestAnswer(channels=errors_by_channel)
        if not context.daemon:
            answer.notes.append(
                "The test was sent from this shell; the service may have different proxy or "
                "desktop settings. Only the daemon sends real alerts, so start it and test again."
            )
        return answer


def _send_test_alert(channel: channels.Channel) -> tuple[str, str | None]:
    """Return the name of `channel` and its delivery error, if any."""
    try:
        channel.send(TEST_ALERT, lambda target: False)
    except channels.DeliveryError as error:
        return channel.name, str(error)
    return channel.name, None
