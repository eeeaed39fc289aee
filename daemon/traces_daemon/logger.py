"""The daemon's log: one JSON object per line on stderr. Logging never raises."""

import os
import traceback
from contextlib import suppress

import structlog


class StderrSink:
    """A structlog sink that ignores write errors, such as a closed pipe or a full disk."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    info = warning = error = critical = msg


logger: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    StderrSink(),
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.dev.ConsoleRenderer(colors=not os.environ.get("NO_COLOR"))
        if os.isatty(2)
        else structlog.processors.JSONRenderer(),
    ],
    wrapper_class=structlog.make_filtering_bound_logger("info"),
)


def log_bug(event: str, error: BaseException) -> None:
    """Log the type and traceback of `error`, but not its message, which may hold private text."""
    frames = traceback.extract_tb(error.__traceback__)
    locations = [f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames]
    logger.error(event, error=type(error).__name__, at=locations)


class DeduplicatedErrorLog:
    """Logs an error that is checked on every tick, but only when its detail changes."""

    def __init__(self, event: str) -> None:
        self._event = event
        self._last_detail = ""

    def log_error(self, detail: str) -> None:
        if detail != self._last_detail:
            logger.error(self._event, detail=detail)
        self._last_detail = detail

    def clear_error(self) -> None:
        self._last_detail = ""
