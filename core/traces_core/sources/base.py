"""The interface between a source and ingest.

A source lists files, parses them into records, and builds dispatches from records. It never touches
the ledger. Ingest applies exclusion, erasure and retention to everything that a source returns.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from traces_core.config.settings import SessionFilter, Settings
from traces_core.fileio.files import FileStat
from traces_core.fileio.tracked_file import TrackedFile
from traces_core.formats.marker import Marker
from traces_core.formats.recorder_entries import RecorderEntry
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.record import Record
from traces_core.model.session_data import (
    AvailableAgents,
    SessionMetric,
    TableRow,
    UnmatchedOutcome,
)
from traces_core.model.source_files import ChangeEvent, CounterName, Diagnostic, ReadFailure
from traces_core.model.usage import UsageRow

R = TypeVar("R", bound=Record)


class Root(Struct, frozen=True):
    """A location in which a source looks for files."""

    path: str
    # How the daemon watches it: as a directory tree, as a file with its rotated copies, or not.
    watch: Literal["tree", "file", "none"] = "none"
    # A root with a scope is visible only to callers whose settings yield a root with that scope.
    # The files of a root without one are removed when the settings no longer yield it.
    scope: str = ""
    profile_directory: str = ""  # of the agent CLI, if `scope` is the id of a profile


class FileInfo(Struct, frozen=True, gc=False):
    key: str  # identifies the file within its scope
    path: str
    stat: FileStat | None  # None if a changed path no longer exists


class FileListing(Struct):
    files: list[FileInfo] = []
    failures: list[ReadFailure] = []  # directories that could not be listed
    unlisted_key_prefixes: list[str] = []  # files with these keys are not known to be deleted


class ReadRequest(Struct, frozen=True, kw_only=True):
    root: Root
    file: FileInfo
    cursor: bytes  # from the last read; empty to read from the start
    is_modified: bool  # the file's stat has changed since that read
    is_verification: bool = False  # the purpose is to compare more of what was read before
    now: float
    latest_event_ts: float | None  # the highest `Chunk.latest_event_ts` so far
    session_filter: SessionFilter


class ReadState(Struct, kw_only=True):
    """The state of a file after a read. Ingest stores it in the `TrackedFile`."""

    cursor: bytes
    error: str = ""
    needs_retry: bool = False  # read it again even if it does not change
    needs_verification: bool = False
    sort_key: tuple[float, ...] = ()


class Chunk(Struct, kw_only=True):
    """Part of a file's parsed content. All chunks of a read are committed together."""

    records: dict[str, list[Any]] = {}  # `Record`s, by group key
    # Records without a session, each with a route. They join its latest dispatch's group.
    sessionless_records: list[tuple[str, Any]] = []
    replaces: tuple[int, int] | None = None  # the first and last position that are now invalid
    project: str = ""  # the working directory of the records, if `exclude` applies to them
    # The group key and the working directory of lines that `session_filter` made the parser skip.
    skipped_groups: set[tuple[str, str]] = set()
    diagnostics: list[Diagnostic] = []
    changes: list[ChangeEvent] = []
    counters: dict[CounterName, int] = {}  # added to the monitoring counters
    latest_event_ts: float | None = None
    byte_count: int = 0  # of input, for progress reports
    state: ReadState | None = None  # set in the last chunk


ALL_POSITIONS = (0, 1 << 62)


class FileRecords(Struct, Generic[R], gc=False):
    """The records of one group from one file, in order."""

    group_key: str
    file: TrackedFile
    records: list[R]


class RoutedCall(Struct, gc=False):
    """A top-level call in a session, which a router's decision can be matched with."""

    dispatch: DispatchRecord
    markers: list[Marker]
    title: str
    returned_at: float | None  # None until it has returned
    is_successful: bool


class BuildResult(Struct, kw_only=True, gc=False):
    dispatches: list[DispatchRecord] = []
    available_agents: list[AvailableAgents] = []
    metrics: list[SessionMetric] = []
    unmatched_outcomes: list[UnmatchedOutcome] = []
    table_rows: list[TableRow] = []
    usage: list[UsageRow] = []

    # Input for `ingest.merge`, which does all matching between sources.
    calls: list[RoutedCall] = []
    decision_snippets: list[tuple[DispatchRecord, str]] = []  # each with the task as recorded
    annotations: list[RecorderEntry] = []
    # Those of `dispatches` that only pruned records show. Each is listed only if a call matches it.
    pruned_dispatches: list[DispatchRecord] = []


class AppendedRecords(Protocol):
    """The activity records that one file has added to a group, and access to what was built."""

    group_key: str
    new_records: list[Any]

    def load_records(self, limit: int) -> list[Any]:
        """Return the file's last `limit` records in the group, new ones too. -1 means all."""

    def load_running_dispatches(self) -> list[DispatchRecord]: ...

    def load_latest_usage(self) -> list[UsageRow]:
        """Return the rows of the main thread's last two slots."""

    def load_dispatch_usage(self, dispatch_id: str) -> list[UsageRow]: ...

    def is_shared(self, link_keys: list[str]) -> bool:
        """Return whether another group has any of `link_keys`."""


class BuildUpdate(Struct, kw_only=True):
    dispatches: list[DispatchRecord] = []  # each replaces the running one with its id
    removed_usage: list[UsageRow]
    usage: list[UsageRow]


class Source:
    """The base class of sources. A source's module must be cheap to import."""

    name: ClassVar[str]  # the released value in `sources`
    label: ClassVar[str] = ""  # names its root in `doctor`
    producer_name: ClassVar[str] = ""  # of the program that writes its files, for messages
    # Records that leave their file are deleted, or kept without excerpts. "keep" has no files.
    retention: ClassVar[Literal["mirror", "keep_redacted", "keep"]] = "mirror"
    # An exception to "mirror": a pruned record stays while a dispatch has it in `record_keys`.
    keeps_pruned_evidence: ClassVar[bool] = False
    environment_variables: ClassVar[tuple[str, ...]] = ()  # that its roots depend on
    parser_version: ClassVar[int] = 1  # a change, like a release, makes its files be parsed again
    builder: ClassVar[str] = ""  # the source that builds dispatches from its records, if another
    reads_learning_directory: ClassVar[bool] = False
    has_many_files: ClassVar[bool] = False  # listing all of them is too slow for every query
    idle_read_seconds: ClassVar[float] = 0  # the minimum time between reads that no query needs

    @property
    def keeps_history(self) -> bool:
        return self.retention == "keep_redacted"

    def is_disabled(self, session_filter: SessionFilter) -> bool:
        return self.keeps_history and session_filter.is_disabled(self.name)

    def get_roots(self, settings: Settings) -> list[Root]:
        raise NotImplementedError

    def has_data(self, settings: Settings) -> bool:
        """Return whether any of its roots exists."""
        return any(os.path.exists(root.path) for root in self.get_roots(settings))

    def get_profile_root(self, location: str) -> Root:
        """Return the root whose `profile_directory` is `location`, if its roots have profiles."""
        raise NotImplementedError

    def get_caller_session(self, settings: Settings) -> str | None:
        """Return the id of the session that the caller runs in, if its producer exposes that."""
        return None

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        """Stat the files in `root`, or only those at or below the paths in `changed`.

        Raise OSError if `root` exists and cannot be listed.
        """
        raise NotImplementedError

    def list_caller_paths(self, root: Root, settings: Settings) -> list[str] | None:
        """Return the paths of the caller's own session, or None if the caller is in none."""
        return None

    def read_records(self, request: ReadRequest) -> Iterator[Chunk]:
        """Parse the file from `request.cursor`. This can run in a worker process. Raise OSError."""
        raise NotImplementedError

    def find_retracted_records(
        self, removed: Sequence[Any], group_records: Sequence[Any]
    ) -> list[Any]:
        """Return those of `removed` that the producer took back, so that they are not history.

        `removed` have left a file that still exists. `group_records` includes them.
        """
        return []

    def create_prune_predicate(self, cursor: bytes) -> Callable[[Any], bool]:
        """Return a test of whether a record that has left a file was deleted for its age.

        `cursor` is from the read that no longer found it. Only `keeps_pruned_evidence` needs this.
        """
        raise NotImplementedError

    def get_record_type(self) -> Any:
        """Return the `Record` subclass, or the union of them, that `read_records` yields."""
        raise NotImplementedError

    def get_build_version(self) -> str:
        """Return a value that changes when equal records would give different dispatches."""
        return ""

    def build_dispatches(
        self, parts: Sequence[FileRecords[Any]], context: "BuildContext"
    ) -> BuildResult:
        """Build from all of this source's records in a set of linked groups. This must be pure."""
        raise NotImplementedError

    def build_update(self, appended: AppendedRecords) -> BuildUpdate | None:
        """Return what `build_dispatches` would change, or None to have the group built again."""
        return None


class BuildContext(Struct, frozen=True):
    """What a builder may know about the records of other sources in the same groups."""

    first_decision_times: dict[str, float]  # by group key: the time of a router's first record
