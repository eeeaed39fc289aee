"""The fast path: sends one command line to the daemon and receives the rendered output."""

import os
from _collections_abc import Iterable  # `os` has already loaded it
from _json import encode_basestring_ascii as encode_json_string

from traces_core import __version__
from traces_core.config import paths
from traces_core.protocol import transport

INTERACTIVE_COMMANDS = ("watch", "tui", "mcp", "completion")  # never sent to the daemon

CommandResult = tuple[int, bytes, int]  # exit status, output, file descriptor for the output


def query_daemon(argv: list[str], timeout_seconds: float | None = None) -> CommandResult | None:
    """Run `argv` in the daemon. Return None unless a complete response arrives.

    With `timeout_seconds`, stop waiting once the daemon has sent nothing for that long.
    """
    if "--no-daemon" in argv:
        return None
    env = paths.get_forwarded_environment()
    cwd = paths.get_working_directory()
    request = _encode_request(argv, env, cwd)
    try:
        connection = transport.SocketTransport(paths.get_socket_paths(env, cwd), timeout_seconds)
        try:
            connection.send_bytes(request)
            header, _, first_chunk = connection.receive_chunk().partition(b"\n")
            # A declined request gets a JSON response, which raises ValueError here.
            exit_status, output_fd, byte_count, *page_sizes = map(int, header.split())
            total_byte_count = byte_count + sum(page_sizes)
            output = bytearray(first_chunk)
            while len(output) < total_byte_count:
                output += connection.receive_chunk()
        finally:
            connection.close()
        if len(output) != total_byte_count:
            return None
        if page_sizes:
            from traces_client.html_page import write_page

            write_page(argv, bytes(output[byte_count:]))  # if it fails, so does the fallback
    except (OSError, ValueError):
        return None
    return exit_status, bytes(output[:byte_count]), output_fd


def _encode_request(argv: list[str], env: dict[str, str], cwd: str) -> bytes:
    """Build the request's JSON line by hand, because importing `json` is slow."""
    width, has_colour = transport.get_terminal_settings()
    env_json = ",".join(
        f"{encode_json_string(name)}:{encode_json_string(value)}" for name, value in env.items()
    )
    argv_json = ",".join(map(encode_json_string, argv))
    return (
        f'{{"version":"{__version__}",'
        f'"caller":{{"cwd":{encode_json_string(cwd)},"env":{{{env_json}}}}},'
        f'"terminal":{{"argv":[{argv_json}],'
        f'"width":{width},"colour":{str(has_colour).lower()}}}}}\n'
    ).encode()


def write_answer(argv: list[str], result: CommandResult) -> int:
    """Like `write_result`, but a terminal gets a pager for a long answer of `show`."""
    exit_status, output, output_fd = result
    if argv[0] == "show" and os.isatty(1) and output.count(b"\n") >= os.get_terminal_size(1).lines:
        from traces_client.pager import run_pager

        if run_pager(output):
            return exit_status
    return write_result(exit_status, output, output_fd)


def write_result(exit_status: int, output: bytes, output_fd: int = 1) -> int:
    return write_chunks(exit_status, [output], output_fd)


def write_chunks(exit_status: int, chunks: Iterable[bytes], output_fd: int = 1) -> int:
    """Write `chunks` to `output_fd`. Return `exit_status`, or 1 if the write fails.

    A closed pipe is not a failure.
    """
    try:
        for chunk in chunks:
            transport.write_output(chunk, output_fd)
    except BrokenPipeError:
        pass
    except OSError as error:
        transport.write_output(f"traces-client: {describe_write_error(error)}\n".encode(), 2)
        return 1
    return exit_status


def describe_write_error(error: OSError) -> str:
    return f"the output cannot be written ({error.strerror})."
