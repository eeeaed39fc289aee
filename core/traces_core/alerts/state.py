"""The alert state file: mutes and delivered notifications.

It cannot be rebuilt from other files. The field names of these structs are its stored keys.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from traces_core.fileio.files import (
    ParsedFileCache,
    describe_error,
    open_private,
    read_small_file,
    write_atomically,
)
from traces_core.model.alert import Alert
from traces_core.model.errors import TracesError

VERSION = 1
MAX_FILE_MIB = 16


class MuteEntry(Struct, frozen=True):
    since: float
    until: float | None = None
    # Without `until`, the mute lasts while these alerts fire. Maps an alert id to the alert's
    # `since`, if the log determines one.
    episodes: dict[str, float | None] = {}

    def is_muting(self, alert: Alert, now: float) -> bool:
        if self.until is not None:
            return now < self.until
        if alert.id not in self.episodes:
            return False
        started_at = self.episodes[alert.id]
        return started_at is None or alert.since is None or started_at == alert.since


class Watermark(Struct, frozen=True):
    """The decision count and time range of the newest log file at the daemon's last poll."""

    decisions: int = 0
    oldest: float = 0
    newest: float = 0
    # Copies of the ledger metadata fields with the same names.
    removal: int = -1
    forgotten: str = ""


class LogLoss(Struct, frozen=True):
    """Decisions disappeared from the log, and no rotation explains it."""

    at: float
    before: int  # the decision count from `oldest` to `newest`
    after: int
    newest: float
    oldest: float = 0


class DaemonState(Struct):
    """The part of the state file that only the daemon writes."""

    announced: dict[str, dict[str, Alert]] = {}  # by channel, then by alert id
    watermark: Watermark = Watermark()
    loss: LogLoss | None = None
    began: float = 0  # the time of the daemon's first evaluation
    toolkit_seen: bool = False
    profile: str = ""  # the Claude Code directory that `toolkit_seen` refers to
    # Partial deliveries, by channel and alert id: the targets last notified that it is firing.
    partly: dict[str, dict[str, frozenset[str]]] = {}

    @property
    def firing(self) -> dict[str, Alert]:
        """The alerts that any channel was last notified of as firing, by id."""
        return {
            alert_id: alert
            for alerts in self.announced.values()
            for alert_id, alert in alerts.items()
        }


class VersionHeader(Struct):
    version: int


class AlertStateFile(VersionHeader):
    mutes: dict[str, MuteEntry] = {}  # by rule
    memory: DaemonState = msgspec.field(default_factory=DaemonState)


class NewerStateVersionError(TracesError):
    pass


def read_state(path: str) -> tuple[AlertStateFile, str | None]:
    """Return the cached state at `path`, which must not be mutated, and a warning or None."""
    try:
        state = _state_cache(path) or AlertStateFile(VERSION)
    except NewerStateVersionError as error:
        return AlertStateFile(VERSION), f"{path} {error}"
    except (OSError, ValueError, RecursionError) as error:
        warning = f"{path} is corrupt ({describe_error(error)}), so no mute applies."
        return AlertStateFile(VERSION), warning
    if os.access(f"{path}.damaged", os.F_OK):
        return (
            state,
            f"A corrupt alert state file was renamed to {path}.damaged. Delete it when done.",
        )
    return state, None


@contextmanager
def edit_state(path: str) -> Iterator[AlertStateFile]:
    """Yield the state at `path` under an exclusive lock, then save it atomically."""
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(f"{path}.lock", "wb", opener=open_private) as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            try:
                data = read_small_file(path, MAX_FILE_MIB)
                state = AlertStateFile(VERSION) if data is None else _parse_state(data)
            except (ValueError, RecursionError):
                os.replace(path, f"{path}.damaged")
                state = AlertStateFile(VERSION)
            yield state
            write_atomically(path, msgspec.json.format(msgspec.json.encode(state)))
    except NewerStateVersionError as error:
        raise TracesError(f"{path} {error}") from None
    except OSError as error:
        raise TracesError(
            f"{path} cannot be saved ({describe_error(error)}). "
            "Check the directory's free space and permissions."
        ) from None


def _parse_state(data: bytes) -> AlertStateFile:
    if msgspec.json.decode(data, type=VersionHeader).version > VERSION:
        raise NewerStateVersionError(
            "is from a newer route-traces and was left unchanged. Upgrade to use it."
        )
    return msgspec.json.decode(data, type=AlertStateFile)


_state_cache = ParsedFileCache(_parse_state, MAX_FILE_MIB)
