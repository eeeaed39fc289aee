"""A real webhook, and a real OTLP receiver, on loopback."""

import gzip
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def find_free_port():
    """Return a port that a server can bind with SO_REUSEADDR.

    The port is left in TIME_WAIT, so the kernel assigns it to no other socket for a minute.
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with socket.create_connection(address):
            server.accept()[0].close()  # The side that closes first enters TIME_WAIT.
    return address[1]


class RequestLog(list):
    port, reply = 0, b""


@contextmanager
def serve_webhook(
    answer=lambda message: 200,
    read=lambda request, body: json.loads(body),
    port=0,
    tls_context=None,
):
    """Run a webhook server, and yield the list of messages that it answered with status 200.

    `read` decodes a request into a message, and `answer` returns that message's HTTP status,
    or a pair of status and response headers.
    """
    received = RequestLog()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = read(self, self.rfile.read(int(self.headers["Content-Length"])))
            response = answer(message)
            status, headers = response if isinstance(response, tuple) else (response, {})
            if status == 200:
                received.append(message)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(received.reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        received.port = server.server_port
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield received
        finally:
            server.shutdown()


def serve_collector(answer=lambda request: 200, port=0, tls_context=None):
    """Run an OTLP/HTTP receiver. Each request has its `path`, `headers`, `body` and `spans`."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def decode_value(any_value):
        value = getattr(any_value, any_value.WhichOneof("value"))
        return [decode_value(item) for item in value.values] if hasattr(value, "values") else value

    def decode_request(request, body):
        if request.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        spans = [
            {
                attribute.key: decode_value(attribute.value)
                for attribute in (*group.resource.attributes, *span.attributes)
            }
            | {"name": span.name, "trace": span.trace_id.hex(), "span": span.span_id.hex()}
            | {"parent": span.parent_span_id.hex(), "status": span.status.code}
            | {"start": span.start_time_unix_nano / 1e9, "end": span.end_time_unix_nano / 1e9}
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return SimpleNamespace(path=request.path, headers=request.headers, body=body, spans=spans)

    return serve_webhook(answer, decode_request, port, tls_context)
