"""The error responses of the Messages API, by the name of the ending that each causes."""

from tests.producers.claude_code.script import ApiError

API_ERRORS = {
    "rate-limit": ApiError(429, "rate_limit_error", "This request would exceed your rate limit."),
    "server-error": ApiError(500, "api_error", "Internal server error"),
    "overloaded": ApiError(529, "overloaded_error", "Overloaded"),
    "prompt-too-long": ApiError(
        400, "invalid_request_error", "prompt is too long: 1000512 tokens > 1000000 maximum"
    ),
    "credit-balance": ApiError(
        400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."
    ),
    "model-not-found": ApiError(404, "not_found_error", "model: not found"),
}
