"""The HTTP server that Prometheus scrapes."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from traces_core.commands.metrics import Metrics
from traces_core.config.schema import MetricsConfig
from traces_core.model.errors import TracesError
from traces_core.query.context import Context
from traces_daemon.logger import log_bug

MAX_CONNECTIONS = 16


class MetricsHandler(BaseHTTPRequestHandler):
    server: "MetricsHttpServer"
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            return self.send_error(HTTPStatus.NOT_FOUND, explain="Scrape /metrics")
        # With DNS rebinding, a web page could otherwise read the response.
        if self.server.is_loopback and not _is_loopback(_parse_host(self.headers.get("Host"))):
            return self.send_error(HTTPStatus.FORBIDDEN, explain="Use 127.0.0.1 or localhost")
        try:
            body = Metrics().execute_query(self.server.create_context()).exposition.encode()
        except TracesError:
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="Reading the log")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: object) -> None:
        """Disable the access log."""


class MetricsHttpServer(ThreadingHTTPServer):
    """Serves at most MAX_CONNECTIONS connections at a time, and closes any others."""

    def __init__(self, config: MetricsConfig, create_context: Callable[[], Context]) -> None:
        self.address_family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        self.is_loopback = _is_loopback(config.host)
        self.create_context = create_context
        self._connection_slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        super().__init__((config.host, config.port or 0), MetricsHandler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connection_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass
        except Exception as error:
            log_bug("scrape_failed", error)
        finally:
            self._connection_slots.release()


def serve_metrics(
    config: MetricsConfig, create_context: Callable[[], Context]
) -> MetricsHttpServer:
    """Start a server at the address in `config`, in a background thread."""
    server = MetricsHttpServer(config, create_context)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 1}, daemon=True).start()
    return server


def _parse_host(host_header: str | None) -> str:
    """Return the host name in `host_header`, or "" if it is malformed."""
    try:
        return urlsplit(f"//{host_header or 'localhost'}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
