"""The base class of the sources for agent CLIs."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from traces_core.config.settings import SessionFilter, Settings
from traces_core.model.dispatch_record import FilePosition
from traces_core.sources.base import (
    AppendedRecords,
    BuildContext,
    BuildResult,
    BuildUpdate,
    Chunk,
    FileRecords,
    ReadRequest,
    Root,
    Source,
)
from traces_core.sources.sessions.price_cache import compute_price_version

if TYPE_CHECKING:
    from traces_core.sources.sessions.entries import Entry
    from traces_core.sources.sessions.events import AnyEvent
    from traces_core.sources.sessions.recency import SessionFiles


class UnreadLocation(Struct, frozen=True):
    """Sessions that exist on this machine and are not read by default."""

    description: str
    advice: str


class SessionSource(Source):
    """A subclass implements `get_roots`, `list_files`, `read_events` and `read_entries`.

    It inherits dispatches with runs, usage, cost and concerns, and the alerts on those.
    """

    retention = "keep_redacted"
    has_many_files = True
    newest_tested_version: ClassVar[str] = ""  # of the agent CLI
    returns_first_report: ClassVar[bool] = False  # `transcript.returned` is otherwise the last one

    def read_events(self, request: ReadRequest) -> Iterator[Chunk]:
        """Yield chunks whose records are `sessions.events`, by session id. Raise OSError.

        The report and the error of an `AgentResult` are whole, and are shortened afterwards.
        """
        raise NotImplementedError

    def read_entries(
        self, position: FilePosition, session_filter: SessionFilter
    ) -> Iterator[list["Entry"]]:
        """Yield the entries of each line of one thread, from `position` on. Raise OSError."""
        return iter(())

    def list_newest_sessions(
        self, root: Root, settings: Settings
    ) -> tuple[int, Iterator["SessionFiles"]]:
        """Return the approximate size of `root`, and its sessions with the latest first."""
        from traces_core.sources.sessions.recency import list_newest_files

        return list_newest_files(root, self.list_files(root, None).files)

    def list_unread_locations(self, settings: Settings) -> list[UnreadLocation]:
        return []

    def read_records(self, request: ReadRequest) -> Iterator[Chunk]:
        from traces_core.sources.sessions.chunks import prepare_chunks

        yield from prepare_chunks(request, self.read_events(request))

    def find_retracted_records(
        self, removed: Sequence["AnyEvent"], group_records: Sequence["AnyEvent"]
    ) -> list["AnyEvent"]:
        """A call is retracted if it has no result and no agent file. A typed skill has neither."""
        from traces_core.sources.sessions.session_index import SessionIndex

        retracted_keys = {
            history.call.history_key
            for history in SessionIndex({"": group_records}, {}).histories
            if not (history.result or history.subagent_id or history.links or history.updates)
            and not history.call.is_typed
        }
        return [record for record in removed if record.history_key in retracted_keys]

    def get_record_type(self) -> Any:
        from traces_core.sources.sessions.events import AnyEvent

        return AnyEvent

    def get_build_version(self) -> str:
        return compute_price_version()

    def build_update(self, appended: AppendedRecords) -> BuildUpdate | None:
        from traces_core.sources.sessions.appends import build_update

        return build_update(self.name, appended)

    def build_dispatches(
        self, parts: Sequence[FileRecords["AnyEvent"]], context: BuildContext
    ) -> BuildResult:
        from traces_core.sources.sessions.builder import build_sessions

        return build_sessions(self, parts, context)
