"""Claude Code's session hook and status line. They never fail or block, and have few imports."""

import _json
import os

from traces_client import fast_path
from traces_core.protocol import transport

DAEMON_TIMEOUT_SECONDS = 0.2
STDIN_TIMEOUT_SECONDS = 3  # for each read of standard input
IN_PROCESS_TIMEOUT_SECONDS = 3  # reached when a very large log is read without a daemon
MAX_INPUT_BYTES = 32 << 20
READ_SIZE_BYTES = 1 << 20
MAX_WARNING_CHARACTERS = 2000


class JsonScannerOptions:
    """The options that `json` would pass to its C scanner. Importing `json` is slow."""

    strict = False
    object_hook = object_pairs_hook = array_hook = None
    parse_int = parse_float = parse_constant = float


def run_hook(argv: list[str]) -> None:
    if argv != ["session-start"]:
        transport.write_output(b"usage: traces-client hook session-start\n", 2)
        return
    try:
        _write_alert_message()
    except Exception:
        return  # an error in this hook must not disrupt the user's session


def set_session_from_stdin(argv: list[str]) -> None:
    """Set CLAUDE_CODE_SESSION_ID from the payload, unless `argv` has a session or help flag."""
    if any(argument.startswith(("--session", "--help", "-h")) for argument in argv):
        return
    session_id = _read_payload().get("session_id")
    if isinstance(session_id, str) and session_id.isprintable():
        os.environ["CLAUDE_CODE_SESSION_ID"] = session_id


def _read_payload() -> dict[str, object]:
    """Return the JSON object on standard input, or {}, without waiting for end of file."""
    from select import select

    buffer = bytearray()
    try:
        while not os.isatty(0) and len(buffer) <= MAX_INPUT_BYTES:
            readable_fds, _, _ = select([0], [], [], STDIN_TIMEOUT_SECONDS)
            if not readable_fds:
                break
            chunk = os.read(0, READ_SIZE_BYTES)
            if not chunk:
                break
            buffer += chunk
            if chunk.rstrip().endswith(b"}") and (payload := _parse_json_object(buffer)):
                return payload
    except OSError:
        pass
    return {}


def _parse_json_object(buffer: bytearray) -> dict[str, object]:
    """Return the JSON object at the start of `buffer`, or {} if there is no complete one."""
    try:
        scan_json = _json.make_scanner(JsonScannerOptions)  # type: ignore[arg-type]
    except (AttributeError, TypeError):  # a later Python has changed this private API
        from json import JSONDecoder

        scan_json = JSONDecoder(strict=False, parse_int=float).raw_decode  # type: ignore[assignment]
    try:
        value, _ = scan_json(buffer.decode(errors="replace").lstrip("\ufeff \t\r\n"), 0)
    except Exception:  # unless `json` is imported, the scanner's exception type varies
        return {}
    return value if isinstance(value, dict) else {}


def _write_alert_message() -> None:
    """Write the firing alerts, if any, as the `systemMessage` of the hook's JSON output."""
    argv = ["alerts", "--brief"]
    os.environ["NO_COLOR"] = "1"
    os.environ["COLUMNS"] = "0"
    result = fast_path.query_daemon(argv, DAEMON_TIMEOUT_SECONDS)
    exit_status, output, _ = result or _query_in_process(argv)
    if exit_status not in (0, 3) or not output:
        return
    warnings = output.decode()[:MAX_WARNING_CHARACTERS]
    message = f"route-traces: {warnings}Run `traces-client alerts` for the cause and the fix."
    message_json = _json.encode_basestring_ascii(message)
    transport.write_output(f'{{"systemMessage":{message_json}}}\n'.encode())


def _query_in_process(argv: list[str]) -> fast_path.CommandResult:
    """Run `argv` without the daemon. The process exits with status 0 if that times out."""
    import signal

    from traces_client import in_process
    from traces_core.commands import cli
    from traces_core.config.settings import Caller

    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(IN_PROCESS_TIMEOUT_SECONDS)
    invocation = cli.parse_arguments(argv, in_process.ALL_COMMANDS)
    settings = invocation.command.resolve_settings(Caller.capture_process())
    return in_process.run_query(invocation, settings, is_latency_sensitive=True)
