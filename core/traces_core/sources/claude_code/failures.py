"""Classifies the errors that end a run. Structured fields take precedence over wording."""

import re

from traces_core.sources.claude_code.schema import LazyJsonObject
from traces_core.sources.sessions.causes import CAUSES_BY_HTTP_STATUS

TERMINATION_PREFIX = "Agent terminated early due to an API error: "
# Older releases return the API's error as the agent's report, with the status `completed`.
API_ERROR_START = re.compile(
    r"API Error(?:$|[:(.]| [(\d])|Prompt is too long|Credit balance is too low"
    r"|You['\u2019](?:ve hit your|re out of extra usage)"
)
TURN_LIMIT = re.compile(r"stopped at its \d+-turn limit")
CAUSES_BY_ERROR_TYPE = {
    "rate_limit": "rate-limit",
    "overloaded": "overloaded",
    "billing_error": "billing",
    "authentication_failed": "authentication",
    "oauth_org_not_allowed": "authentication",
}
PATTERNS_BY_CAUSE = {
    "billing": r"credit balance",
    "prompt-too-long": r"prompt is too long",
    "rate-limit": r"^You['\u2019](?:ve hit|re out of)|\b429\b|rate.limit",
    "overloaded": r"\b529\b|overloaded",
    "authentication": r"\b40[13]\b",
}
DETAILS = re.compile(r"error type (\w+)(?:, HTTP (\d{3}))?")


def classify_api_error(text: str, error_type: str = "", http_status: int | None = None) -> str:
    """Return the `result_basis` of an API error.

    If `error_type` is not given, it and `http_status` are taken from the details in `text`.
    """
    if not error_type and (details := DETAILS.search(text[:2000])):
        error_type, http_status = details[1], int(details[2] or 0)
    if cause := CAUSES_BY_ERROR_TYPE.get(error_type) or CAUSES_BY_HTTP_STATUS.get(http_status or 0):
        return cause
    for cause, pattern in PATTERNS_BY_CAUSE.items():
        if re.search(pattern, text[:200], re.IGNORECASE):
            return cause
    return "api-error"


def parse_structured_failure(failure: LazyJsonObject) -> tuple[str, str]:
    """Return the cause and the message of a `toolResultRemedy` or an `origin.failure`."""
    message = failure.get_string("message")
    return classify_api_error(f"{message[:1000]} {failure.get_string('details')}"), message


def find_failure(text: str) -> tuple[str, str] | None:
    """Return the cause and the message if `text` starts with a known error, or else None."""
    text = text.strip()
    first_paragraph = text.partition("\n\n")[0]
    if text.startswith(TERMINATION_PREFIX) or API_ERROR_START.match(text):
        text = text.removeprefix(TERMINATION_PREFIX)
        return classify_api_error(text), first_paragraph.removeprefix(TERMINATION_PREFIX)
    if text.startswith("NOTE: this agent") and (limit := TURN_LIMIT.search(text[:200])):
        return "turn-limit", f"The agent {limit[0]}."
    if text.startswith("Agent stalled:"):
        return "stalled", first_paragraph
    return None


def describe_turn_limit(turn_limit: LazyJsonObject) -> tuple[str, str]:
    """Return the cause and the message for a `turnLimit` object."""
    turn_count = turn_limit.get_count("turns")
    limit = f"{turn_count}-turn limit" if turn_count else "turn limit"
    return "turn-limit", f"The agent stopped at its {limit}."
