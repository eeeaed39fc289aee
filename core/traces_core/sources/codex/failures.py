"""Classifies the errors that end a run."""

import re

from traces_core.sources.codex.schema import get_value
from traces_core.sources.sessions.causes import CAUSES_BY_HTTP_STATUS

CAUSES_BY_ERROR_CODE = {
    "context_window_exceeded": "prompt-too-long",
    "usage_limit_exceeded": "rate-limit",
    "rate_limit_exceeded": "rate-limit",
    "server_overloaded": "overloaded",
    "unauthorized": "authentication",
}
# Codex gives an exhausted balance the same code as a usage limit.
BILLING = re.compile(r"quota exceeded|insufficient.quota|billing|out of credits|spend cap", re.I)
PATTERNS_BY_CAUSE = {
    "prompt-too-long": r"context window",
    "rate-limit": r"usage limit|rate.limit|\b429\b",
    "overloaded": r"at capacity|high demand|overloaded|\b503\b",
    "authentication": r"\b40[13]\b|unauthorized",
}


def classify_error(message: str, error_info: object = None) -> str:
    """Return the `result_basis` of an error. `error_info` is its `codex_error_info`, if any."""
    message = message[:300]
    if BILLING.search(message):
        return "billing"
    if isinstance(error_info, str) and error_info in CAUSES_BY_ERROR_CODE:
        return CAUSES_BY_ERROR_CODE[error_info]
    for details in error_info.values() if isinstance(error_info, dict) else ():
        http_status = get_value(details, "http_status_code")
        if isinstance(http_status, int) and http_status in CAUSES_BY_HTTP_STATUS:
            return CAUSES_BY_HTTP_STATUS[http_status]
    for cause, pattern in PATTERNS_BY_CAUSE.items():
        if re.search(pattern, message, re.I):
            return cause
    return "api-error"
