"""`traces-daemon`: run in the foreground, or manage the user service."""

import argparse
import os
import sys

from traces_core import __version__
from traces_core.ledger.requirements import require_supported_sqlite
from traces_core.model.errors import TracesError
from traces_core.render.terminal import escape_control_characters

STDOUT_FD = 1
STDERR_FD = 2


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="traces-daemon",
        description="Watch session files and the router's log, serve traces-client and send "
        "alerts. Without an action it runs in the foreground until SIGTERM or SIGINT.",
        epilog="example: traces-daemon install",
    )
    parser.add_argument(
        "action",
        nargs="?",
        choices=["install", "uninstall", "stop"],
        help="set up and start the user service (systemd or launchd), remove it, "
        "or stop a daemon that a query started",
    )
    parser.add_argument(
        "--learning-dir", metavar="DIR", help="the directory of the log and learning.db"
    )
    parser.add_argument("--on-demand", type=int, dest="lock_fd", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def main() -> None:
    arguments = _build_parser().parse_args()
    _ensure_standard_descriptors()
    try:
        if arguments.action not in ("uninstall", "stop"):
            require_supported_sqlite()
        if arguments.action == "stop":
            from traces_daemon.on_demand import stop_on_demand_daemon

            _write_line(stop_on_demand_daemon(), STDOUT_FD)
        elif arguments.action:
            from traces_daemon.service import installation

            if arguments.action == "install":
                message = installation.install_service(arguments.learning_dir)
            else:
                message = installation.uninstall_service(arguments.learning_dir)
            _write_line(message, STDOUT_FD)
        else:
            # structlog would import rich, if installed, for tracebacks that are never printed.
            sys.modules["rich"] = None  # type: ignore[assignment]
            from traces_daemon.allocator import use_single_arena
            from traces_daemon.daemon import run_daemon

            use_single_arena()
            run_daemon(arguments.learning_dir, arguments.lock_fd)
    except TracesError as error:
        _write_line(f"traces-daemon: {error}", STDERR_FD)
        sys.exit(error.exit_status)


def _write_line(text: str, descriptor: int) -> None:
    """Write `text` as UTF-8, so that a path is printed even if the locale cannot encode it."""
    os.write(descriptor, f"{escape_control_characters(text)}\n".encode())


def _ensure_standard_descriptors() -> None:
    """Open /dev/null on each closed standard descriptor.

    Otherwise the next opened file would reuse the descriptor, and receive the log output.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR_FD:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
