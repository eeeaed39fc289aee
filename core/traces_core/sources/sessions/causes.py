"""The `result_basis` of a model provider's HTTP error, which is the same for every agent CLI."""

CAUSES_BY_HTTP_STATUS = {
    401: "authentication",
    402: "billing",
    403: "authentication",
    413: "prompt-too-long",
    429: "rate-limit",
    503: "overloaded",
    529: "overloaded",
}
