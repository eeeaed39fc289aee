"""The `traces-client` entry point: sends the command line to the daemon and prints the response.

Interpreter start-up is nearly all of the run time, and `import re` alone would add over 50% to it.
This code path therefore imports only `os` and a few built-in modules.
"""

import os
import sys

from traces_client import fast_path


def main() -> None:
    argv = sys.argv[1:] or ["overview"]
    try:
        if argv[0] == "hook":
            from traces_client.hooks import run_hook

            run_hook(argv[1:])
            exit_status = 0
        else:
            exit_status = _run_command(argv)
    except KeyboardInterrupt:
        exit_status = 130
    except BrokenPipeError:  # for example under `| head`
        exit_status = 0
    os._exit(exit_status)  # all output is written, so skip the slow interpreter shutdown


def _run_command(argv: list[str]) -> int:
    """Run `argv` in the daemon, or else in this process. Return the exit status."""
    command_name = argv[0]
    timeout_seconds = None
    if command_name == "statusline":
        from traces_client.hooks import DAEMON_TIMEOUT_SECONDS, set_session_from_stdin

        set_session_from_stdin(argv)
        timeout_seconds = DAEMON_TIMEOUT_SECONDS
    if command_name == "record":
        # The nonce makes the in-process retry idempotent if the daemon dies while it responds.
        os.environ["TRACES_NONCE"] = os.urandom(8).hex()
    if command_name not in fast_path.INTERACTIVE_COMMANDS:
        result = fast_path.query_daemon(argv, timeout_seconds)
        if result:
            return fast_path.write_answer(argv, result)
    import gc

    gc.disable()  # one query creates too few reference cycles to justify collection pauses
    from traces_client import in_process

    return in_process.run_command(argv)
