"""The socket protocol's messages, one JSON object per line, and the client connection."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from traces_core import __version__
from traces_core.config.settings import Caller
from traces_core.model.errors import UsageError
from traces_core.model.json_values import CONTROL_CHARACTERS, sanitize_json
from traces_core.protocol import transport

MAX_BRACKETS = 64  # bounds the nesting depth, which is at most 3 in a valid request
JSON_STRING_PATTERN = re.compile(rb'"(?>(?:[^"\\]++|\\.)*)"?', re.DOTALL)


class TerminalRequest(Struct, forbid_unknown_fields=True):
    """The thin client's request: a command line for the daemon to parse, run and render."""

    argv: list[str]
    width: int
    colour: bool


class Request(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    protocol: int = transport.PROTOCOL_VERSION
    version: str | None = None  # if set, a daemon of any other version declines the request
    command: str = ""
    args: dict[str, Any] = {}
    terminal: TerminalRequest | None = None
    caller: Caller | None = None  # defaults to the daemon's environment


class ErrorBody(Struct):
    code: str
    message: str


class Response(Struct, kw_only=True):
    protocol: int = transport.PROTOCOL_VERSION
    version: str = __version__
    exit: int = 0
    answer: Raw = Raw(b"null")
    error: ErrorBody | None = None


_decode_request = msgspec.json.Decoder(Request).decode


def encode_json(value: object) -> bytes:
    """Encode `value` as JSON, replacing what UTF-8 cannot encode, such as a non-UTF-8 path."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(sanitize_json(msgspec.to_builtins(value)))


def encode_json_line(value: object) -> bytes:
    """Encode `value` as one line, escaping characters that a terminal or `splitlines` acts on."""
    data = encode_json(value)
    text = data.decode()
    if not text.isprintable():
        data = re.sub(f"[{CONTROL_CHARACTERS}]", _escape_character, text).encode()
    return data + b"\n"


def _escape_character(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def parse_request(line: bytes) -> Request:
    """Decode `line` as a request. Raise UsageError for any invalid input."""
    if len(line) > transport.MAX_REQUEST_BYTES:
        raise UsageError(f"A request is at most {transport.MAX_REQUEST_BYTES // 1024} KiB.")
    # Strings are removed only if the quick count over the whole line exceeds the limit.
    if _has_too_many_brackets(line) and _has_too_many_brackets(JSON_STRING_PATTERN.sub(b"", line)):
        raise UsageError(f"A request holds at most {MAX_BRACKETS} objects and arrays.")
    try:
        request = _decode_request(line)
    except ValueError as error:
        raise UsageError(f'{error}. Send one line such as {{"command":"why"}}.') from None
    if request.protocol != transport.PROTOCOL_VERSION:
        raise UsageError(
            f"Unsupported `protocol` {request.protocol}. "
            f"This daemon supports protocol {transport.PROTOCOL_VERSION}."
        )
    if rb"\u0000" in line.replace(rb"\\", b""):  # an escaped backslash starts no escape
        raise UsageError(
            "The request contains a NUL character, which is invalid in names and paths."
        )
    return request


def _has_too_many_brackets(data: bytes) -> bool:
    return data.count(b"[") + data.count(b"{") > MAX_BRACKETS


class Connection:
    """A client connection to the daemon.

    Methods raise OSError if the daemon is down or unresponsive, and ValueError if its response
    is invalid.
    """

    def __init__(self, socket_paths: list[str]) -> None:
        self._transport = transport.SocketTransport(socket_paths)
        self._buffer = bytearray()

    def close(self) -> None:
        self._transport.close()

    def send_request(self, request: Request) -> Response:
        self._transport.send_bytes(msgspec.json.encode(request) + b"\n")
        return self.receive_response()

    def receive_response(self) -> Response:
        search_offset = 0
        while (newline_index := self._buffer.find(b"\n", search_offset)) < 0:
            search_offset = len(self._buffer)
            self._buffer += self._transport.receive_chunk()
        line = bytes(self._buffer[:newline_index])
        del self._buffer[: newline_index + 1]
        return msgspec.json.decode(line, type=Response)
