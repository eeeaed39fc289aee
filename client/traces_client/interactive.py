"""The commands that do their own input and output. Each imports its dependencies lazily."""

import os
import time
from typing import TYPE_CHECKING, Annotated, Literal

from traces_client.fast_path import describe_write_error
from traces_client.in_process import ALL_COMMANDS, InteractiveCommand
from traces_core.commands import cli
from traces_core.config.extras import require_extra
from traces_core.ledger.requirements import require_supported_sqlite
from traces_core.model.errors import TracesError, UsageError
from traces_core.protocol import transport
from traces_core.protocol.messages import encode_json_line
from traces_core.query.base import Since, describe_flag
from traces_core.render.terminal import TerminalWriter

if TYPE_CHECKING:
    from traces_client.client import Client


def _create_client(invocation: cli.Invocation) -> "Client":
    from traces_client.client import Client

    return Client(invocation.command.learning_dir, daemon=not invocation.no_daemon)


def _write_stdout(output: bytes) -> None:
    """Raise BrokenPipeError for a closed pipe, and TracesError for any other failure."""
    try:
        transport.write_output(output)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TracesError(describe_write_error(error)) from None


class WatchCommand(InteractiveCommand):
    """Stream dispatches, outcomes and alerts until Ctrl-C.

    Example: traces-client watch --since 1h
    """

    since: Since = None
    after: Annotated[int | None, describe_flag("resume after this `sequence` number", "N")] = None

    def run_in_foreground(self, invocation: cli.Invocation) -> None:
        from select import POLLERR, poll

        from traces_core.commands.watch import write_change

        stdout_poller = poll()
        stdout_poller.register(1, POLLERR)
        changes = _create_client(invocation).watch(self.since, self.now, self.after)
        for index, change in enumerate(changes):
            if index == 0 and os.isatty(2):
                transport.write_output(b"Watching. Stop with Ctrl-C.\n", 2)
            if change.type == "heartbeat":
                is_pipe_closed = any(event & POLLERR for _, event in stdout_poller.poll(0))
                if is_pipe_closed:
                    return
            elif invocation.json:
                _write_stdout(encode_json_line(change))
            else:
                writer = TerminalWriter(*transport.get_terminal_settings(), None, time.time())
                write_change(writer, change)
                _write_stdout(str(writer).encode())


class TuiCommand(InteractiveCommand):
    """Browse dispatches, runs, alerts and trends, live.

    Example: traces-client tui
    """

    def run_in_foreground(self, invocation: cli.Invocation) -> None:
        require_extra("tui")
        if not (os.isatty(0) and os.isatty(1)):
            raise UsageError("`tui` needs a terminal. In a pipe, use `list` or `watch`.")
        require_supported_sqlite()
        from traces_client.tui.app import TracesApp

        TracesApp(_create_client(invocation), self.now).run()


class McpCommand(InteractiveCommand):
    """Serve read-only tools to a model, over MCP on standard input and output.

    Example: traces-client mcp
    """

    def run_in_foreground(self, invocation: cli.Invocation) -> None:
        require_extra("mcp")
        from traces_client.mcp_server import run_server

        run_server(self.learning_dir, should_use_daemon=not invocation.no_daemon, now=self.now)


class CompletionCommand(InteractiveCommand):
    """Print a shell completion script, to save in the shell's completion directory.

    Example: traces-client completion bash
    """

    shell: Annotated[Literal["bash", "zsh", "fish"], describe_flag("your shell", positional=True)]

    def run_in_foreground(self, invocation: cli.Invocation) -> None:
        import shtab

        root_parser = cli.Parser(prog=cli.PROGRAM)
        parsers = {"": root_parser}
        subparsers = {"": root_parser.add_subparsers()}
        # The path is "" for a group with no class.
        class_paths = dict.fromkeys(cli.GROUP_DESCRIPTIONS, "") | ALL_COMMANDS
        for name, class_path in class_paths.items():
            group, _, subcommand = name.rpartition(" ")
            if group not in subparsers:
                subparsers[group] = parsers[group].add_subparsers()
            summary = cli.get_summary(name, class_path)
            parsers[name] = subparsers[group].add_parser(subcommand, help=summary)
            if class_path:
                cli.add_command_flags(parsers[name], class_path)
        _write_stdout(shtab.complete(root_parser, self.shell).encode())
