"""Posts OTLP requests over HTTP, and raises SpanExportError for failures of the endpoint."""

import gzip
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import urlsplit

import requests

from traces_core import __version__
from traces_core.config.paths import APP_NAME
from traces_core.config.schema import get_url_origin
from traces_core.otlp.delivery import MAX_RETRY_AFTER_SECONDS, SpanExportError
from traces_core.otlp.options import ExportOptions
from traces_core.render.formatting import format_duration

TRACES_URL_PATH = "/v1/traces"
TRANSIENT_STATUSES = {408, 429, 502, 503, 504}
# These are about the URL, the credentials or the protocol, so any other span would get them too.
CONFIGURATION_STATUSES = {
    *range(300, 400),
    *(401, 402, 403, 404, 405, 406, 407, 410, 414, 415, 421, 426, 431, 501, 505, 511),
}
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}
CAUSE_BY_ERROR_TYPE = {
    requests.exceptions.SSLError: "its certificate is not trusted, or it refused the client's",
    requests.exceptions.ProxyError: "the proxy cannot be reached",
    requests.exceptions.Timeout: "the request timed out",
    requests.exceptions.ConnectionError: "it cannot be reached",
    requests.exceptions.InvalidHeader: "a header contains an invalid character",
    requests.exceptions.RequestException: "the URL or the response is invalid",
    OSError: "a certificate or key file cannot be read",
}


class HttpTransport:
    def __init__(self, options: ExportOptions) -> None:
        self.origin = get_url_origin(options.endpoint)
        self._options = options
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"{APP_NAME}/{__version__}"
        self._session.headers.update(options.headers)
        self._session.headers["Content-Type"] = "application/x-protobuf"
        self._session.headers.pop("Content-Encoding", None)
        if options.compression in COMPRESSORS:
            self._session.headers["Content-Encoding"] = options.compression
        # Without `auth`, requests sends a ~/.netrc entry, which matches any port or any host.
        self._session.auth = _apply_url_credentials
        if certificate := options.client_certificate:
            key = options.client_key
            self._session.cert = (certificate, key) if key else certificate

    def post_request(self, body: bytes) -> requests.Response:
        """Return a response that is a success, or an error that `body` may have caused."""
        if compress := COMPRESSORS.get(self._options.compression):
            body = compress(body)
        try:
            response = self._session.post(
                _build_traces_url(self._options.endpoint),
                body,
                timeout=self._options.timeout_seconds,
                verify=self._options.certificate,
                allow_redirects=False,
            )
        except Exception as error:  # its message can contain the URL or a header
            is_transient = isinstance(error, requests.ConnectionError | requests.Timeout)
            raise SpanExportError(self.origin, _describe_error(error), is_transient) from None
        self._check_response(response)
        return response

    def _check_response(self, response: requests.Response) -> None:
        status = response.status_code
        cause = f"it returned HTTP {status}"
        if status in TRANSIENT_STATUSES:
            if retry_after := _parse_retry_after(response.headers):
                cause += f", and asked for a delay of {format_duration(retry_after)}"
            raise SpanExportError(self.origin, cause, True, retry_after)
        if status in CONFIGURATION_STATUSES:
            raise SpanExportError(self.origin, cause)
        if response.ok and response.headers.get("content-type", "").startswith("text/html"):
            cause = "it returned a web page, so it is not an OTLP endpoint"
            raise SpanExportError(self.origin, cause)


def _build_traces_url(endpoint: str) -> str:
    url = urlsplit(endpoint)
    path = url.path.rstrip("/").removesuffix(TRACES_URL_PATH) + TRACES_URL_PATH
    return url._replace(path=path).geturl()


def _apply_url_credentials(request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.prepare_auth(None)
    return request


def _describe_error(error: Exception) -> str:
    for error_type, cause in CAUSE_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return cause
    return f"the request could not be made ({type(error).__name__})"


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds, or None unless it is valid and positive."""
    value = headers.get("Retry-After", "")
    try:
        seconds = float(value)
    except ValueError:
        if (retry_at := _parse_http_date(value)) is None:
            return None
        # The server's clock can differ from this machine's.
        seconds = retry_at - (_parse_http_date(headers.get("Date", "")) or time.time())
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else None


def _parse_http_date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if fields := parsedate_tz(text):
            return mktime_tz(fields)
    return None
