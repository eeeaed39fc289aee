"""The HTTP layer of the mock APIs of Codex and OpenCode."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.producers.polling import POLL_INTERVAL_SECONDS
from tests.producers.truth_format import Json


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free loopback port until `close`, which also releases stalled requests."""

    def __init__(self, handler_class: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler_class)
        self.closed = threading.Event()
        self.lock = threading.Lock()
        threading.Thread(
            target=self.serve_forever, args=(POLL_INTERVAL_SECONDS,), daemon=True
        ).start()

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()


class JsonRequestHandler(BaseHTTPRequestHandler):
    def serve_request(self, body: Json) -> None:
        raise NotImplementedError

    def log_message(self, format: str, *args: object) -> None:
        """Suppress the access log."""

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        with suppress(ConnectionError):  # scenarios interrupt and kill the producer
            self.serve_request(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def send_body(self, http_status: int, content_type: str, text: str) -> None:
        encoded = text.encode()
        self.send_response(http_status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)
