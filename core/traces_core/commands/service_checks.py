"""`doctor`'s checks of the daemon, its service, its alert channels and its spans."""

import os
from collections.abc import Iterator

from traces_core.alerts import channels
from traces_core.commands.status import Status
from traces_core.config import extras
from traces_core.config.schema import get_url_origin
from traces_core.config.service_files import read_service_command
from traces_core.fileio.files import describe_error
from traces_core.ledger import outbox
from traces_core.model.check_result import CheckResult
from traces_core.query.context import Context
from traces_core.render.formatting import format_age, format_count

INSTALL_ADVICE = "Run `traces-daemon install`."
SPAN_FAILURE_ADVICE = (
    "Check `endpoint` and `headers` under [otlp]; OTEL_* variables apply only if "
    "OTEL_EXPORTER_OTLP_ENDPOINT names the same server. The daemon retries automatically."
)
SPAN_REJECTION_ADVICE = (
    "See the endpoint's log. Then correct [otlp], or run `traces-client export --otlp URL`."
)


def check_background_work(context: Context) -> list[CheckResult]:
    return [
        *_check_daemon(context),
        _check_service(context),
        *_check_channels(context),
        *_check_spans(context),
    ]


def _check_daemon(context: Context) -> Iterator[CheckResult]:
    status = Status().build_answer(context)
    advice = " ".join(status.notes)
    if status.daemon is None:
        yield CheckResult("daemon", "note", "No daemon is answering.", advice)
        return
    if status.daemon.kind == "on-demand":
        detail = f"Started on demand as pid {status.daemon.pid}, so it sends no alert or span."
        yield CheckResult("daemon", "note", detail, advice)
        return
    detail = f"Running as pid {status.daemon.pid} ({status.daemon.watching})."
    yield CheckResult("daemon", "fault" if advice else "ok", detail, advice or None)
    for name in status.daemon.failing_channels:
        detail = f"The daemon cannot deliver to {name}."
        yield CheckResult(
            "channels", "fault", detail, "`traces-client alerts test` shows the error."
        )


def _check_service(context: Context) -> CheckResult:
    try:
        command = read_service_command(context.settings.caller.env)
    except (OSError, ValueError) as error:
        detail = f"Its file cannot be read ({describe_error(error)})."
        return CheckResult("service", "fault", detail, INSTALL_ADVICE)
    if command is None:
        return CheckResult("service", "note", "Not installed.", INSTALL_ADVICE)
    for path in filter(os.path.isabs, command):
        if not os.access(path, os.X_OK):
            detail = f"It cannot start, because {path} is missing or not executable."
            return CheckResult("service", "fault", detail, INSTALL_ADVICE)
    return CheckResult("service", "ok", "Installed, and starts at login.")


def _check_channels(context: Context) -> Iterator[CheckResult]:
    settings = context.get_delivery_settings()
    if settings.config_file != context.settings.config_file:
        detail = (
            f"The daemon reads its alert settings from {settings.config_file}, not from your "
            "config."
        )
        yield CheckResult(
            "channels", "note", detail, "Run `traces-daemon install` from this shell."
        )
    configured_channels = channels.list_configured_channels(settings)
    location = "" if context.daemon else " in this shell"
    for channel in configured_channels:
        try:
            channel.check()
        except channels.DeliveryError as error:
            yield CheckResult(
                "channels", "fault", f"{channel.name} cannot work{location}.", str(error)
            )
        else:
            detail = f"{channel.name} is configured{location}; `alerts test` tests it."
            yield CheckResult("channels", "ok", detail)
    if not configured_channels:
        detail = "Alerts reach only the daemon's log and `watch`."
        yield CheckResult("channels", "note", detail, "Add `urls` or `command` under [notify].")


def _check_spans(context: Context) -> Iterator[CheckResult]:
    if not (endpoint := context.get_delivery_settings().config.otlp.endpoint):
        return
    status = outbox.read_status(context.snapshot.connection)
    backlog = (
        f"{format_count(status.final_count, 'span')} waiting, and {status.open_count:,} not yet "
        "final"
    )
    if rejected_count := status.rejected_count + status.dropped_count:
        backlog += f"; {rejected_count:,} rejected"
    if fix := extras.describe_missing_extra("otlp"):
        yield CheckResult("spans", "fault", f"They cannot be sent; {backlog}.", fix)
    elif status.failed_at is not None:
        detail = (
            f"{backlog}. Last attempt {format_age(status.failed_at, context.now)}: {status.error}"
        )
        fix = (
            SPAN_REJECTION_ADVICE
            if rejected_count and not status.final_count
            else SPAN_FAILURE_ADVICE
        )
        yield CheckResult("spans", "fault", detail, fix)
    else:
        detail = f"The daemon sends them to {get_url_origin(endpoint)}; {backlog}."
        if rejected_count:
            detail += f" The last error: {status.error}"
            yield CheckResult("spans", "note", detail, SPAN_REJECTION_ADVICE)
            return
        if status.error:
            detail += f" The last error (resolved): {status.error}"
        yield CheckResult("spans", "ok", detail)
