"""Answers one request line with response lines.

If the daemon cannot give exactly the answer that the client would compute, it declines, and the
client then computes it.
"""

import os
import time
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Raw

from traces_core import __version__
from traces_core.commands import COMMANDS, cli, load_command
from traces_core.commands.alerts_test import TryChannels
from traces_core.commands.doctor import Doctor
from traces_core.commands.status import Status
from traces_core.commands.watch import WatchRequest
from traces_core.config.settings import Caller, Settings, is_same_directory
from traces_core.model.errors import RequestDeclinedError, TracesError, UsageError
from traces_core.protocol.messages import (
    ErrorBody,
    Request,
    Response,
    TerminalRequest,
    encode_json,
    parse_request,
)
from traces_core.query.base import Command, Query
from traces_core.query.context import Context
from traces_daemon.logger import log_bug
from traces_daemon.runtime import Runtime


def encode_error(error: TracesError) -> bytes:
    body = ErrorBody(error.code, str(error).encode(errors="replace").decode())
    return msgspec.json.encode(Response(exit=error.exit_status, error=body)) + b"\n"


def _encode_answer(answer: Any, exit_status: int = 0) -> bytes:
    response = Response(exit=exit_status, answer=Raw(encode_json(answer)))
    return msgspec.json.encode(response) + b"\n"


class RequestHandler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def __call__(self, line: bytes) -> Iterator[bytes]:
        with self._runtime.activity.track_request():
            yield from self._handle_request(line)

    def _handle_request(self, line: bytes) -> Iterator[bytes]:
        started_at = time.perf_counter()
        try:
            request = parse_request(line)
            self._check_version(request)
            if request.command == "watch":
                yield from self._stream_changes(request)
            elif request.terminal:
                yield self._handle_terminal_request(request, request.terminal)
            else:
                yield self._handle_typed_request(request)
            self._runtime.metrics.query_seconds.record_value(time.perf_counter() - started_at)
        except TracesError as error:
            yield encode_error(error)
        except cli.HelpRequested:
            yield encode_error(RequestDeclinedError("The client prints its own help."))
        except Exception as error:
            log_bug("query_failed", error)
            yield encode_error(RequestDeclinedError("Internal error in the daemon. See its log."))

    def _check_version(self, request: Request) -> None:
        if request.version not in (None, __version__):
            raise RequestDeclinedError(f"This daemon is version {__version__}.")
        if request.command != "status" and self._runtime.upgrade_detector.has_changed():
            raise RequestDeclinedError(
                "route-traces was upgraded, and the daemon is about to restart."
            )

    def _handle_typed_request(self, request: Request) -> bytes:
        if request.command not in COMMANDS:
            raise UsageError(f"`command` must be watch or one of: {', '.join(COMMANDS)}.")
        query_type = load_command(COMMANDS[request.command])
        query = cli.build_command(query_type, request.args, request.command)
        assert isinstance(query, Query)
        answer = query.execute_query(self._create_context(request.caller, query))
        return _encode_answer(answer, answer.exit_status)

    def _handle_terminal_request(self, request: Request, terminal: TerminalRequest) -> bytes:
        """Return a header with the exit status, the stream and the length, and then the text.

        For `report --html`, the header also has the length of the page, which follows the text.
        """
        pages: list[bytes] = []
        try:
            invocation = cli.parse_arguments(terminal.argv, COMMANDS)
            assert isinstance(invocation.command, Query)
            context = self._create_context(request.caller, invocation.command, is_terminal=True)
            context.rendered_pages = pages
            answer = invocation.command.execute_query(context)
        except (RequestDeclinedError, cli.UnknownCommandError):
            raise  # the client knows further commands to suggest
        except TracesError as error:
            output = cli.format_error(error)
            return b"%d 2 %d\n%s" % (error.exit_status, len(output), output)
        output = cli.render_answer(
            answer, context, invocation.json, terminal.width, terminal.colour
        )
        if pages:
            (page,) = pages
            header = b"%d %d %d %d\n" % (answer.exit_status, answer.stream, len(output), len(page))
            return header + output + page
        return b"%d 1 %d\n%s" % (answer.exit_status, len(output), output)

    def _stream_changes(self, request: Request) -> Iterator[bytes]:
        watch = cli.build_command(WatchRequest, request.args, "watch")
        assert isinstance(watch, WatchRequest)
        context, monitor = self._create_context(request.caller, watch), self._runtime.monitor
        known_alerts = monitor.alerts.resolved | monitor.alerts.firing
        notified = {id_: known_alerts[id_] for id_ in watch.firing if id_ in known_alerts}
        wait_for_change = self._runtime.change_notifier.create_waiter()
        changes = watch.iter_changes(context, lambda: monitor.alerts, wait_for_change, notified)
        for change in changes:
            self._runtime.activity.record_activity()
            yield _encode_answer(change)

    def _create_context(
        self, caller: Caller | None, command: Command, is_terminal: bool = False
    ) -> Context:
        runtime, own_settings = self._runtime, self._runtime.settings
        if (
            isinstance(command, Query)
            and command.is_local
            and not (is_terminal and command.can_return_page)
        ):
            raise RequestDeclinedError("This runs in the caller's own process. Use traces-client.")
        if runtime.kind == "on-demand" and isinstance(command, Doctor | TryChannels):
            raise RequestDeclinedError("An on-demand daemon has no channels. Use traces-client.")
        settings = own_settings
        if caller is not None or command.learning_dir is not None:
            settings = command.resolve_settings(caller or own_settings.caller)
        if not is_same_directory(settings.learning_dir, own_settings.learning_dir):
            raise RequestDeclinedError(f"This daemon serves {own_settings.learning_dir}.")
        if not isinstance(command, Status | TryChannels):
            if not _has_same_ledger(settings, own_settings):
                runtime.activity.record_contention()
                raise RequestDeclinedError(
                    f"This daemon keeps {own_settings.ledger_file}, for {own_settings.claude_dir}."
                )
            settings.claude_dir = own_settings.claude_dir
        runtime.activity.record_activity()
        settings.data_directory = own_settings.data_directory
        settings.learning_dir = own_settings.learning_dir
        zone = _load_time_zone(settings.caller.env.get("TZ"))
        if isinstance(command, Query) and not command.reads_ledger:
            return runtime.create_context(settings, zone)
        return runtime.create_ready_context(settings, zone)


def _has_same_ledger(settings: Settings, own_settings: Settings) -> bool:
    """Return whether the caller's `settings` mean the daemon's ledger, profile and exclusions."""
    # A caller without XDG_DATA_HOME, such as cron, is assumed to mean the daemon's ledger.
    has_other_ledger = (
        "XDG_DATA_HOME" in settings.caller.env
        and settings.data_directory != own_settings.data_directory
    )
    has_other_filter = (
        settings.config_file != own_settings.config_file
        and settings.session_filter != own_settings.session_filter
    )
    has_other_profile = not is_same_directory(settings.claude_dir, own_settings.claude_dir)
    return not (has_other_ledger or has_other_filter or has_other_profile)


def _load_time_zone(name: str | None) -> tzinfo | None:
    """Return the zone for the caller's TZ value `name`, or None if it equals the daemon's."""
    if name == os.environ.get("TZ"):
        return None
    key = "/etc/localtime" if name is None else name.removeprefix(":") or "UTC"
    try:
        if key != "/etc/localtime":
            return ZoneInfo(key)
        with open(key, "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError, KeyError):
        raise RequestDeclinedError("Only the caller's C library can read its TZ.") from None
