"""Serves socket connections, one thread each, with limits on count, request size and idle time."""

import errno
import resource
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from traces_core.model.errors import RequestDeclinedError
from traces_core.protocol import transport
from traces_daemon.logger import logger
from traces_daemon.request_handler import encode_error

MAX_CLIENTS = 512
RECEIVE_TIMEOUT_SECONDS = 60  # within a request, and between two requests
SEND_TIMEOUT_SECONDS = 10  # responses are queued only in the socket's buffer


class SocketServer:
    def __init__(self, handle_request: Callable[[bytes], Iterable[bytes]]) -> None:
        self._handle_request = handle_request
        self._client_slots = threading.BoundedSemaphore(MAX_CLIENTS)
        _raise_descriptor_limit(4 * MAX_CLIENTS)

    def serve_socket(self, listener: socket.socket) -> None:
        threading.Thread(target=self._accept_connections, args=[listener], daemon=True).start()

    def _accept_connections(self, listener: socket.socket) -> None:
        listener.setblocking(True)
        while True:
            try:
                client, _ = listener.accept()
            except OSError as error:
                if error.errno in (errno.EBADF, errno.EINVAL):  # the listener was closed
                    return
                time.sleep(0.05)  # probably out of file descriptors
                continue
            if not self._client_slots.acquire(blocking=False):
                _reject_connection(client)
                continue
            try:
                threading.Thread(target=self._handle_connection, args=[client], daemon=True).start()
            except RuntimeError:  # out of threads
                client.close()
                self._client_slots.release()

    def _handle_connection(self, client: socket.socket) -> None:
        try:
            with client, client.makefile("rb") as requests, suppress(OSError):
                if not transport.is_peer_owner(client):
                    logger.warning("client_refused", reason="it runs as another user")
                    return
                client.settimeout(RECEIVE_TIMEOUT_SECONDS)
                while line := requests.readline(transport.MAX_REQUEST_BYTES + 1):
                    client.settimeout(SEND_TIMEOUT_SECONDS)
                    if line.strip():
                        for response in self._handle_request(line):
                            client.sendall(response)
                    if len(line) > transport.MAX_REQUEST_BYTES:
                        return
                    client.settimeout(RECEIVE_TIMEOUT_SECONDS)
        finally:
            self._client_slots.release()


def _reject_connection(client: socket.socket) -> None:
    error = RequestDeclinedError(f"The daemon has {MAX_CLIENTS} clients already.")
    with client, suppress(OSError):
        client.send(encode_error(error))


def _raise_descriptor_limit(descriptor_count: int) -> None:
    """Raise the soft limit (256 on macOS) to `descriptor_count`, or to the hard limit if lower."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(descriptor_count, hard_limit))
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
