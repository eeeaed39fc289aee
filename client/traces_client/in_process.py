"""Runs a command in this process, with the same code that the daemon runs."""

import gc
import os
import time

from traces_client import autostart, fast_path
from traces_core.commands import COMMANDS, cli
from traces_core.config.settings import Caller, Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.model.errors import TracesError, UnsupportedSqliteError
from traces_core.protocol import transport
from traces_core.query.base import A, Command, Query
from traces_core.query.context import Context

ALL_COMMANDS = COMMANDS | {
    name: f"traces_client.interactive.{name.capitalize()}Command"
    for name in fast_path.INTERACTIVE_COMMANDS
}
PROGRESS_DELAY_SECONDS = 1
UNSUPPORTED_SQLITE_STATUS = "unsupported SQLite; run traces-client doctor"


class InteractiveCommand(Command, kw_only=True):
    """A command that does its own input and output instead of returning an Answer."""

    def run_in_foreground(self, invocation: cli.Invocation) -> None:
        raise NotImplementedError


def run_command(argv: list[str]) -> int:
    """Parse and run `argv`, write its output, and return the exit status."""
    try:
        invocation = cli.parse_arguments(argv, ALL_COMMANDS)
        if isinstance(invocation.command, InteractiveCommand):
            gc.enable()
            invocation.command.run_in_foreground(invocation)
            return 0
        return _run_query_with_autostart(argv, invocation)
    except cli.HelpRequested as help_text:
        return fast_path.write_result(0, str(help_text).encode())
    except TracesError as error:
        if argv[0] == "statusline" and isinstance(error, UnsupportedSqliteError):
            return fast_path.write_result(0, _format_status_line(UNSUPPORTED_SQLITE_STATUS))
        return fast_path.write_result(error.exit_status, cli.format_error(error), 2)


def _run_query_with_autostart(argv: list[str], invocation: cli.Invocation) -> int:
    """Write the answer first, so that spawning the daemon does not delay it."""
    query, is_statusline = invocation.command, argv[0] == "statusline"
    assert isinstance(query, Query)
    settings = query.resolve_settings(Caller.capture_process())
    will_start_daemon = not invocation.no_daemon and autostart.should_start_daemon(
        query, settings, is_default_enabled=is_statusline or os.isatty(2)
    )
    result = run_query(invocation, settings, is_statusline, will_start_daemon)
    exit_status = fast_path.write_answer(argv, result)
    if will_start_daemon:
        autostart.start_daemon(settings)
    return exit_status


def _format_status_line(text: str) -> bytes:
    from traces_core.commands.statusline import get_line_width
    from traces_core.render.terminal import truncate_text

    terminal_width, _ = transport.get_terminal_settings()
    return f"{truncate_text(text, get_line_width(terminal_width))}\n".encode()


def run_query(
    invocation: cli.Invocation,
    settings: Settings,
    is_latency_sensitive: bool,
    will_start_daemon: bool = False,
) -> fast_path.CommandResult:
    """Execute the query of `invocation` and render its answer.

    With `is_latency_sensitive`, the ledger uses a short lock timeout and skips slow work.
    """
    query = invocation.command
    assert isinstance(query, Query)
    autostart.stop_conflicting_daemon(settings, should_wait=not is_latency_sensitive)
    progress = ProgressIndicator()
    ledger = SyncedLedger(
        settings, "hook" if is_latency_sensitive else "client", progress.show_progress
    )
    context = Context(settings=settings, ledger=ledger, streams_json=invocation.json)
    try:
        preview = None if invocation.no_daemon else _get_preview(query, context, will_start_daemon)
        answer = preview or query.execute_query(context)
    finally:
        progress.clear_line()
        context.ledger.close()
    if invocation.json and answer.is_spooled:
        exit_status = fast_path.write_chunks(answer.exit_status, answer.iter_json_chunks())
        return exit_status, b"", answer.stream
    output = cli.render_answer(answer, context, invocation.json, *transport.get_terminal_settings())
    return answer.exit_status, output, answer.stream


def _get_preview(query: Query[A], context: Context, will_start_daemon: bool) -> A | None:
    """Answer from the newest sessions, but only if a daemon will complete the first import."""
    if not query.supports_preview or query.is_local or os.path.exists(context.settings.ledger_file):
        return None
    if not (will_start_daemon or autostart.is_daemon_importing(context.settings)):
        return None
    from traces_core.query.preview import preview_answer

    return preview_answer(query, context)


class ProgressIndicator:
    """Shows ingest progress after PROGRESS_DELAY_SECONDS, if standard error is a terminal."""

    def __init__(self) -> None:
        delay_seconds = PROGRESS_DELAY_SECONDS if os.isatty(2) else float("inf")
        self._visible_at = time.monotonic() + delay_seconds
        self._displayed_text = ""

    def show_progress(self, completed_fraction: float) -> None:
        text = f"Importing your history (first run only): {completed_fraction:.0%}"
        if time.monotonic() > self._visible_at and text != self._displayed_text:
            self._displayed_text = text
            transport.write_output(f"\r{text}".encode(), 2)

    def clear_line(self) -> None:
        if self._displayed_text:
            transport.write_output(b"\r\x1b[K", 2)
