"""Errors that are shown to the user as one message, which ends with a suggested action."""


class TracesError(Exception):
    """The request is valid, but the data or resource that it needs is unavailable."""

    code = "unavailable"
    exit_status = 1


class UsageError(TracesError):
    """The request or the configuration is invalid."""

    code = "bad_request"
    exit_status = 2


class UnsupportedSqliteError(TracesError):
    """Python's SQLite library is too old, or lacks an extension that the ledger needs."""


class LedgerAccessError(TracesError):
    """A query or a decoder failed on a ledger that is not corrupt, which is a bug."""

    def __init__(self, action: str, cause: Exception) -> None:
        """`action` names the operation and the file, as in "Reading PATH"."""
        super().__init__(
            f"{action} failed ({cause}). "
            "The file passes its integrity check and was left unchanged. Report this as a bug."
        )


class RequestDeclinedError(TracesError):
    """The daemon declined the request. The client can run it in-process on the same files."""

    code = "declined"
