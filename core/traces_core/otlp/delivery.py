"""The results of sending spans. No message contains a credential."""

from msgspec import Struct

from traces_core.model.errors import TracesError
from traces_core.model.json_values import DAY_SECONDS
from traces_core.otlp.spans import SpanData

MAX_RETRY_AFTER_SECONDS = DAY_SECONDS


class Delivery(Struct):
    """The endpoint's response to one request, unless that request has to be repeated."""

    spans: list[SpanData]
    status: int  # the HTTP status code; unless it is a success, `spans` has one element
    rejected_count: int  # after a partial success, the protocol does not identify these spans

    @property
    def is_success(self) -> bool:
        return self.status < 300


class SpanExportError(TracesError):
    """A request failed for a reason other than its spans, which can be sent again."""

    def __init__(
        self, origin: str, cause: str, is_transient: bool = False, retry_after: float | None = None
    ) -> None:
        """`retry_after` is the delay in seconds that the endpoint asked for."""
        super().__init__(f"Spans were not accepted by {origin}: {cause}.")
        self.is_transient = is_transient
        self.retry_after = retry_after


def describe_rejections(origin: str, deliveries: list[Delivery]) -> str | None:
    rejections = [delivery for delivery in deliveries if delivery.rejected_count]
    if not rejections:
        return None
    rejected_count = sum(delivery.rejected_count for delivery in rejections)
    causes = {
        "partial success" if each.is_success else f"HTTP {each.status}" for each in rejections
    }
    return (
        f"{origin} rejected {rejected_count:,} of the spans ({', '.join(sorted(causes))}); "
        "its log may say why."
    )
