"""The context of a query: the caller's settings, clock and time zone, and a snapshot."""

import os
import time
from collections.abc import Callable
from datetime import tzinfo
from typing import Literal, TypeVar

from msgspec import Struct, field

from traces_core.config.settings import Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model import times
from traces_core.model.errors import RequestDeclinedError, UsageError
from traces_core.model.statistics import Histogram
from traces_core.sources.registry import list_session_sources

T = TypeVar("T")
When = str | float  # a time expression such as "2h", or epoch seconds
DaemonKind = Literal["service", "foreground", "on-demand"]

MAX_DAEMON_ITEMS = 10_000  # in one answer, which bounds the daemon's memory


class DaemonMetrics(Struct):
    """The daemon's own performance."""

    query_seconds: Histogram
    lag_seconds: float = 0
    delivery_failures: dict[str, int] = {}


class DaemonInfo(Struct, frozen=True):
    pid: int
    ready: bool
    version: str
    learning_dir: str
    started_at: float
    watching: Literal["file events", "timer only"]
    progress: float  # of the first import, from 0 to 1
    entries: int  # lines of the log
    waiting_bytes: int  # of its incomplete last line
    failing_channels: list[str]
    vitals: DaemonMetrics
    socket: str = ""
    kind: DaemonKind | None = None  # None from a version that does not report it


class Context(Struct, kw_only=True):
    settings: Settings
    ledger: SyncedLedger
    now: float = field(default_factory=time.time)
    zone: tzinfo | None = None  # None for this process's time zone
    daemon: DaemonInfo | None = None  # set when the daemon is the one answering
    daemon_settings: Settings | None = None  # they apply to alert delivery
    streams_json: bool = False  # the caller prints `Answer.iter_json_chunks`, and reads no field
    rendered_pages: list[bytes] | None = None  # if set, it receives the page instead of a file
    _snapshot: Snapshot | None = None

    def set_clock(self, now: When | None) -> "Context":
        if now is not None:
            self.now = self.parse_period(now)[0]
        return self

    def read_with_snapshot(self, read: Callable[[], T], is_idle: bool = False) -> T:
        """Return `read()`, with `snapshot` set. It is called again after a recovery."""

        def call_reader(snapshot: Snapshot) -> T:
            self._snapshot = snapshot
            try:
                return read()
            finally:
                self._snapshot = None

        return self.ledger.read_snapshot(self.settings, self.now, call_reader, is_idle)

    @property
    def has_snapshot(self) -> bool:
        return self._snapshot is not None

    @property
    def snapshot(self) -> Snapshot:
        assert self._snapshot is not None
        return self._snapshot

    def get_delivery_settings(self) -> Settings:
        """Return the settings that alerts are sent with: the daemon's, if it is answering."""
        if self.daemon_settings is None:
            return self.settings
        # A new instance reads `config.toml` again.
        return Settings(self.daemon_settings.caller, self.daemon_settings.learning_dir)

    def check_answer_size(self, item_count: int) -> None:
        """In the daemon, decline an answer with a high `item_count`. The client then builds it."""
        if self.daemon and item_count > MAX_DAEMON_ITEMS:
            raise RequestDeclinedError(
                f"The daemon returns at most {MAX_DAEMON_ITEMS} items at once. Page with `limit` "
                "and `until`, or use traces-client."
            )

    def parse_period(self, value: When) -> tuple[float, float]:
        text = value if isinstance(value, str) else f"{value:f}"
        return times.parse_period(text, self.now, self.zone)

    def parse_window(
        self, since: When | None, until: When | None
    ) -> tuple[float | None, float | None]:
        """Return the start and the end. A day or a month given as `until` is included whole."""
        start = None if since is None else self.parse_period(since)[0]
        end = None if until is None else self.parse_period(until)[1]
        if start is not None and end is not None and start > end:
            raise UsageError(
                f"The period from {since} to {until} ends before it starts. Swap them."
            )
        return start, end

    @property
    def own_session(self) -> str | None:
        """The caller's session. If agent CLIs run each other, the one with the latest dispatch."""
        sessions = (source.get_caller_session(self.settings) for source in list_session_sources())
        candidates = tuple(filter(None, sessions))
        if len(candidates) > 1:
            latest_sessions = self.snapshot.iter_sessions(
                DispatchFilter(kind="any", sessions=candidates)
            )
            return next(latest_sessions, candidates[0])
        return candidates[0] if candidates else None

    @property
    def own_projects(self) -> list[str]:
        """The caller's directory, and the projects of the caller's session."""
        caller, session = self.settings.caller, self.own_session
        directory = caller.resolve_path(caller.env.get("CLAUDE_PROJECT_DIR") or ".")
        counts = self.snapshot.count_groups(
            DispatchFilter(kind="any", sessions=(session,) if session else ()), "project"
        )
        return [directory, os.path.realpath(directory), *(count.group[0] for count in counts)]
