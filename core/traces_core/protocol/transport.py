"""Socket constants and I/O. The thin client imports this module, so keep its imports minimal."""

import _socket
import os
import sys

PROTOCOL_VERSION = 1
MAX_REQUEST_BYTES = 64 * 1024
PROBE_INTERVAL_SECONDS = 2.0  # without data, before a client checks that the daemon is responsive
RESPONSE_TIMEOUT_SECONDS = 120  # applies even while the daemon is responsive


def get_terminal_settings() -> tuple[int, bool]:
    """Return the width of standard output (0 if unknown), and whether to use colour."""
    columns = os.environ.get("COLUMNS", "")
    is_terminal = os.isatty(1)
    if columns.isdecimal() and len(columns) < 5:
        width = int(columns)
    else:
        width = os.get_terminal_size(1).columns if is_terminal else 0
    is_colour_disabled = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    return width, is_terminal and not is_colour_disabled


def write_output(output: bytes, descriptor: int = 1) -> None:
    remaining = memoryview(output)
    while remaining:
        try:
            written_bytes = os.write(descriptor, remaining)
            remaining = remaining[written_bytes:]
        except BlockingIOError:  # a parent such as Node may leave the pipe non-blocking
            from select import select

            select([], [descriptor], [])


def is_peer_owner(peer: _socket.socket) -> bool:
    """Return whether the process connected to `peer` runs as the current user."""
    if sys.platform == "darwin":
        credentials = peer.getsockopt(0, 1, 76)  # SOL_LOCAL, LOCAL_PEERCRED, struct xucred
    else:
        credentials = peer.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    peer_uid = int.from_bytes(credentials[4:8], sys.byteorder)  # the second field of both structs
    return peer_uid == os.geteuid()


class SocketTransport:
    """A connection to a process of the current user. Every failure raises OSError."""

    def __init__(self, socket_paths: list[str], timeout_seconds: float | None = None) -> None:
        """Connect to the first of `socket_paths` that accepts.

        If `timeout_seconds` is set, fail after that long without data, even if the daemon is
        only busy.
        """
        self._timeout_seconds = timeout_seconds
        errors = []
        for path in socket_paths:
            try:
                self._connection = _connect_socket(path, timeout_seconds or PROBE_INTERVAL_SECONDS)
            except OSError as error:
                errors.append(error)
            else:
                self.path = path
                return
        raise errors[0]

    def close(self) -> None:
        self._connection.close()

    def send_bytes(self, data: bytes) -> None:
        self._connection.sendall(data)

    def receive_chunk(self) -> bytes:
        """Return the next chunk. Wait for a slow daemon, but fail on an unresponsive one."""
        if not self._timeout_seconds:
            for _ in range(int(RESPONSE_TIMEOUT_SECONDS / PROBE_INTERVAL_SECONDS)):
                try:
                    return self._read_chunk()
                except TimeoutError:
                    self._check_responsive()
        return self._read_chunk()

    def _read_chunk(self) -> bytes:
        if data := self._connection.recv(1 << 18):
            return data
        raise ConnectionResetError("the daemon closed the connection")

    def _check_responsive(self) -> None:
        """Send `status`, which never blocks, on a new connection. Raise OSError on timeout."""
        probe = SocketTransport([self.path], timeout_seconds=PROBE_INTERVAL_SECONDS)
        try:
            probe.send_bytes(b'{"command":"status"}\n')
            probe.receive_chunk()
        finally:
            probe.close()


def _connect_socket(path: str, timeout_seconds: float) -> _socket.socket:
    peer = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        peer.settimeout(timeout_seconds)
        # The path of a symlink may be too long for a socket address.
        peer.connect(os.path.realpath(path) if os.path.islink(path) else path)
        if not is_peer_owner(peer):
            raise PermissionError("it belongs to another user")
    except OSError:
        peer.close()
        raise
    return peer
