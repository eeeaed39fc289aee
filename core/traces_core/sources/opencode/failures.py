"""Classifies the errors of messages and of tool calls."""

import re

from traces_core.sources.opencode.messages import Failure
from traces_core.sources.sessions.causes import CAUSES_BY_HTTP_STATUS

ABORT_TYPES = ("MessageAbortedError", "aborted")
ABORT_MESSAGE = re.compile(
    r"Tool execution (?:aborted|interrupted)|(?:Task |Subagent )?[Cc]ancelled"
)
DENIAL_MESSAGE = re.compile(r"The user (?:has specified a rule|rejected permission)")
# The first cause that matches the HTTP status, or the error's type and message, applies:
# an exhausted quota can have the status 429.
PATTERNS_BY_CAUSE = {
    "billing": r"provider\.quota|credit balance|insufficient.(?:quota|credit|balance)"
    r"|exceeded your current quota",
    "prompt-too-long": r"context.?(?:overflow|length|window)|prompt is too long",
    "rate-limit": r"rate.?limit|too many requests",
    "overloaded": r"overloaded",
    "authentication": r"provider\.?auth|api.key|unauthorized",
}
MAX_CLASSIFIED_LENGTH = 500


def is_abort(failure: Failure | None) -> bool:
    if failure is None:
        return False
    return failure.type in ABORT_TYPES or bool(ABORT_MESSAGE.match(failure.message))


def is_denial(failure: Failure) -> bool:
    return failure.type == "permission.rejected" or bool(DENIAL_MESSAGE.match(failure.message))


def classify_api_error(failure: Failure) -> str:
    """Return the `result_basis` of the error of an assistant message."""
    text = f"{failure.type} {failure.message[:MAX_CLASSIFIED_LENGTH]}"
    status_cause = CAUSES_BY_HTTP_STATUS.get(failure.http_status or 0)
    for cause, pattern in PATTERNS_BY_CAUSE.items():
        if cause == status_cause or re.search(pattern, text, re.IGNORECASE):
            return cause
    return "api-error"
