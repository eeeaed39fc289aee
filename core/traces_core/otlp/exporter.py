"""Sends spans, and splits a rejected request until only the offending spans remain."""

import time
from collections.abc import Iterator

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from traces_core.otlp.delivery import Delivery, SpanExportError
from traces_core.otlp.encoding import encode_request
from traces_core.otlp.options import ExportOptions
from traces_core.otlp.spans import SpanData
from traces_core.otlp.transport import HttpTransport

MAX_RETRY_DELAY_SECONDS = 60


class SpanExporter:
    def __init__(self, options: ExportOptions, max_retries: int) -> None:
        """A request is repeated up to `max_retries` times after a transient failure."""
        self._transport = HttpTransport(options)
        self._resource_attributes = options.resource_attributes
        self._max_retries = max_retries
        self.origin = self._transport.origin

    def send_spans(self, spans: list[SpanData]) -> Iterator[Delivery]:
        """Yield deliveries that cover `spans`. After SpanExportError, the others are unsent."""
        if not spans:
            return
        delivery = self._post_with_retries(spans)
        if delivery.is_success or len(spans) == 1:
            yield delivery
        else:
            middle = len(spans) // 2
            yield from self.send_spans(spans[:middle])
            yield from self.send_spans(spans[middle:])

    def _post_with_retries(self, spans: list[SpanData]) -> Delivery:
        for retry_count in range(self._max_retries):
            try:
                return self._post_spans(spans)
            except SpanExportError as error:
                delay_seconds = error.retry_after or 2**retry_count
                if not error.is_transient or delay_seconds > MAX_RETRY_DELAY_SECONDS:
                    raise
                time.sleep(delay_seconds)
        return self._post_spans(spans)

    def _post_spans(self, spans: list[SpanData]) -> Delivery:
        response = self._transport.post_request(encode_request(spans, self._resource_attributes))
        status = response.status_code
        if response.ok:
            return Delivery(spans, status, min(_parse_rejected_count(response.content), len(spans)))
        # A server error for an empty request too is an outage, which no span has caused.
        if status >= 500 and self._transport.post_request(b"").status_code >= 500:
            raise SpanExportError(self.origin, f"it returned HTTP {status}", is_transient=True)
        return Delivery(spans, status, len(spans))


def _parse_rejected_count(body: bytes) -> int:
    try:
        return max(0, ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans)
    except DecodeError:
        return 0
