"""Notification channels. No channel name or error contains a URL, which is usually a secret."""

import hashlib
import html
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.config import extras
from traces_core.config.settings import Settings
from traces_core.fileio.files import describe_error
from traces_core.model.alert import Alert
from traces_core.model.errors import TracesError
from traces_core.render import alerts
from traces_core.render.terminal import TerminalWriter

PROGRAM_TIMEOUT_SECONDS = 20  # seconds until a notification program is killed
READ_TIMEOUT_SECONDS = 60  # for a notification service; Apprise's default is 4
DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY")
APPRISE_TYPE_BY_SEVERITY = {"info": "info", "warning": "warning", "critical": "failure"}


# One URL can have several targets. This returns whether a target already has the notification.
IsDelivered = Callable[[str], bool]


class DeliveryError(TracesError):
    def __init__(
        self,
        message: str,
        delivered_targets: Iterable[str] = (),
        failed_targets: Iterable[str] = (),
    ) -> None:
        super().__init__(message)
        self.delivered_targets = frozenset(delivered_targets)
        self.failed_targets = frozenset(failed_targets)


class Channel(Struct, frozen=True):
    name: str  # stable while the channel's configuration is unchanged
    send: Callable[[Alert, IsDelivered], None]  # raises DeliveryError
    check: Callable[[], object]  # raises DeliveryError if `send` cannot work; sends nothing


def list_configured_channels(settings: Settings) -> list[Channel]:
    notify = settings.config.notify
    channels = []
    if notify.desktop and _has_desktop():
        program = "osascript" if sys.platform == "darwin" else "notify-send"
        channels.append(Channel("desktop", _send_to_desktop, partial(_check_program, program)))
    # Apprise allows several URLs in one string.
    urls = [url for entry in notify.urls for url in re.split(r"[,\s]+(?=\w+://)", entry)]
    for url in dict.fromkeys(urls):
        scheme, separator, _ = url.partition("://")
        prefix = scheme if separator and scheme.isalnum() else "url"
        name = f"{prefix}-{_compute_short_digest(url)}"
        channels.append(
            Channel(name, partial(_send_with_apprise, url), partial(_create_apprise_service, url))
        )
    if notify.command:
        program, *arguments = notify.command
        if "/" in program:
            program = settings.resolve_config_path(program)
        argv = [program, *arguments]
        name = f"command-{_compute_short_digest(repr(notify.command))}"
        channels.append(
            Channel(name, partial(_send_to_command, argv), partial(_check_program, program))
        )
    return channels


def _compute_short_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:6]


def _format_message(alert: Alert) -> tuple[str, str]:
    """Return the title and body of the notification for `alert`."""
    writer = TerminalWriter(0, False, None, time.time())
    for label, value in alerts.list_fields(writer, alert):
        writer.write_paragraph(value or "", f"{label}: ")
    return f"route-traces {alerts.format_title(alert)}", str(writer).strip()


def _has_desktop() -> bool:
    """Return whether there is a display, or else both a session bus and `notify-send`.

    A session bus alone is not sufficient, because headless servers have one too.
    """
    if sys.platform == "darwin" or any(map(os.environ.get, DISPLAY_VARIABLES)):
        return True
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR")
    has_session_bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS") or (
        runtime_directory and os.path.exists(f"{runtime_directory}/bus")
    )
    return bool(has_session_bus and shutil.which("notify-send"))


def _send_to_desktop(alert: Alert, _is_delivered: IsDelivered) -> None:
    title, body = _format_message(alert)
    if sys.platform == "darwin":
        script = (
            "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend"
        )
        _run_program(["osascript", "-e", script, title, body])
    else:
        # The body is markup, and notify-send reads backslash escapes in it.
        body = html.escape(body, quote=False).replace("\\", "\\\\")
        _run_program(["notify-send", "--app-name=route-traces", "--", title, body])


def _send_to_command(argv: Sequence[str], alert: Alert, _is_delivered: IsDelivered) -> None:
    _run_program(argv, msgspec.json.encode(alert) + b"\n")


def _check_program(program: str) -> None:
    if not shutil.which(program):
        raise DeliveryError(f"{program} is not installed, or is not executable.")


def _run_program(argv: Sequence[str], stdin: bytes = b"") -> None:
    try:
        with subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                process.communicate(stdin, PROGRAM_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise DeliveryError(
                    f"{argv[0]} did not finish in {PROGRAM_TIMEOUT_SECONDS} s."
                ) from None
    except (OSError, ValueError) as error:
        raise DeliveryError(f"{argv[0]} cannot be run ({describe_error(error)}).") from None
    if process.returncode:
        raise DeliveryError(
            f"{argv[0]} exited with {process.returncode}. Run it manually to see the error."
        )


def _create_apprise_service(url: str) -> Any:
    """Return the Apprise plugin for `url`. Raise DeliveryError."""
    if message := extras.describe_missing_extra("notify"):
        raise DeliveryError(message)
    import apprise

    logging.getLogger("apprise").disabled = True  # its messages can quote the URL
    service = apprise.Apprise.instantiate(url)
    if service is None:
        raise DeliveryError(
            "Apprise does not accept this URL. A plain webhook is json://HOST/PATH."
        )
    if "rto=" not in url.lower():
        service.socket_read_timeout = READ_TIMEOUT_SECONDS
    service.retry = 0  # DeliveryWorker schedules the retries
    return service


def _send_with_apprise(url: str, alert: Alert, is_delivered: IsDelivered) -> None:
    service = _create_apprise_service(url)
    import apprise

    attempted_targets: set[str] = set()
    delivered_targets: set[str] = set()

    # Apprise calls these hooks with each target, and with a bare `object()` for the whole message.
    def should_skip_target(key: object, per_message: bool = False) -> bool:
        if type(key) is object:
            return False
        target = _compute_short_digest(repr(key))
        if is_delivered(target):
            return True
        attempted_targets.add(target)
        return False

    def mark_delivered(key: object, per_message: bool = False) -> None:
        delivered_targets.add(_compute_short_digest(repr(key)))

    service.is_delivered = should_skip_target
    service.mark_delivered = mark_delivered
    title, body = _format_message(alert)
    notify_type = APPRISE_TYPE_BY_SEVERITY[alert.severity] if alert.state == "firing" else "success"
    if not apprise.Apprise(service).notify(body, title, notify_type, body_format="text"):
        subject = "One of its targets" if delivered_targets else "The service"
        message = (
            f"{subject} is unreachable or rejected the request. Check the URL, its token and any "
            "proxy."
        )
        raise DeliveryError(
            message, delivered_targets & attempted_targets, attempted_targets - delivered_targets
        )
