"""Encodes spans as an OTLP request.

This uses the protobuf messages directly: the SDK's tracer would apply the sampler, limits and
resource that `OTEL_*` variables set for other programs.
"""

from collections.abc import Iterable, Mapping

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from traces_core import __version__
from traces_core.config.paths import APP_NAME
from traces_core.model.result import Result
from traces_core.otlp.spans import SpanData

STATUS_BY_RESULT = {Result.FAILED: Status.STATUS_CODE_ERROR, Result.APPROVED: Status.STATUS_CODE_OK}
DEFAULT_RESOURCE = {
    "service.name": APP_NAME,
    "service.version": __version__,
    "telemetry.sdk.language": "python",
    "telemetry.sdk.name": "traces_core.otlp",
    "telemetry.sdk.version": __version__,
}
MAX_INT64 = 2**63 - 1


def encode_request(spans: Iterable[SpanData], resource_attributes: Mapping[str, object]) -> bytes:
    scope = InstrumentationScope(name=APP_NAME, version=__version__)
    resource_spans = ResourceSpans(
        resource=Resource(
            attributes=_encode_attributes({**DEFAULT_RESOURCE, **resource_attributes})
        ),
        scope_spans=[ScopeSpans(scope=scope, spans=map(_encode_span, spans))],
    )
    return ExportTraceServiceRequest(resource_spans=[resource_spans]).SerializeToString()


def _encode_span(span: SpanData) -> Span:
    return Span(
        name=_replace_surrogates(span.name),
        kind=Span.SPAN_KIND_INTERNAL,
        trace_id=span.trace_id.to_bytes(16),
        span_id=span.span_id.to_bytes(8),
        parent_span_id=b"" if span.parent_id is None else span.parent_id.to_bytes(8),
        start_time_unix_nano=_clamp_integer(span.start_ns, 0),
        end_time_unix_nano=_clamp_integer(span.end_ns, 0),
        attributes=_encode_attributes(span.attributes),
        status=Status(code=STATUS_BY_RESULT.get(span.result, Status.STATUS_CODE_UNSET)),
    )


def _encode_attributes(attributes: Mapping[str, object]) -> list[KeyValue]:
    return [
        KeyValue(key=_replace_surrogates(name), value=_encode_value(value))
        for name, value in attributes.items()
    ]


def _encode_value(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=_clamp_integer(value, -MAX_INT64))
        case float():
            return AnyValue(double_value=value)
        case tuple():
            return AnyValue(array_value=ArrayValue(values=map(_encode_value, value)))
        case _:
            return AnyValue(string_value=_replace_surrogates(str(value)))


def _clamp_integer(value: int, minimum: int) -> int:
    return max(minimum, min(value, MAX_INT64))


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
