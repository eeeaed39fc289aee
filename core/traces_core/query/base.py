"""The base classes of commands. A query's fields are its flags, and its docstring is its help."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from traces_core.config.paths import compute_directory_digest
from traces_core.config.settings import Caller, Settings
from traces_core.ledger.profiles import list_profile_directories
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.errors import UsageError
from traces_core.protocol.messages import encode_json_line
from traces_core.query.context import Context, When
from traces_core.query.ledger_notes import list_ledger_notes
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter

MAX_LISTED_READ_FAILURES = 3
# An empty value for these, as from an unset shell variable or a model, means that none was given.
UNSET_IF_EMPTY = (
    *("now", "session", "agent", "since", "until", "model", "project", "host", "id", "profile"),
)


def describe_flag(
    description: str, metavar: str | None = None, positional: bool = False, words: bool = False
) -> Meta:
    """Return a field's annotation. With `words`, it is positional and can span several words."""
    extra = {"metavar": metavar, "positional": positional or words, "words": words}
    return Meta(description=description, extra=extra)


Since = Annotated[
    When | None, describe_flag("from this time: 2h, 7d, monday, last week, 2026-08-27", "TIME")
]
Until = Annotated[
    When | None, describe_flag("up to this time; a day, week or month is inclusive", "TIME")
]
Limit = Annotated[
    int, Meta(ge=0, le=1 << 31), describe_flag("the maximum number of rows; 0 for no limit", "N")
]
SessionId = Annotated[
    str | None, describe_flag("a session id: full, a unique prefix, or as printed", "ID")
]
Profile = Annotated[
    str | None, describe_flag("another Claude Code profile's directory, or all", "DIR|all")
]


class Answer(Struct, kw_only=True):
    served_by: Literal["daemon", "direct"] = "direct"
    notes: list[str] = []  # on what the answer may be missing

    @property
    def exit_status(self) -> int:
        return 0

    @property
    def stream(self) -> int:
        """The file descriptor to print it on."""
        return 1

    @property
    def is_spooled(self) -> bool:
        """Whether its JSON is too large to join in memory."""
        return False

    def get_json_value(self) -> Any:
        return self

    def iter_json_chunks(self) -> Iterator[bytes]:
        """Yield the consecutive parts of the JSON line."""
        yield encode_json_line(self.get_json_value())

    def write_body(self, writer: TerminalWriter) -> None:
        raise NotImplementedError

    def write_text(self, writer: TerminalWriter) -> None:
        """Write the body and then the notes. If there is no body, the notes have no label."""
        self.write_body(writer)
        writer.write_blank_line()
        label = "Note: " if len(writer) else ""
        for note in self.notes:
            writer.write_paragraph((note, "dim") if label else note, label)
        writer.trim_blank_line()


A = TypeVar("A", bound=Answer)


class Command(Struct, kw_only=True, forbid_unknown_fields=True):
    now: Annotated[When | None, describe_flag("use this as the current time", "TIME")] = None
    learning_dir: Annotated[
        str | None, describe_flag("the directory of the log and learning.db", "DIR")
    ] = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if isinstance(value, os.PathLike):
                setattr(self, name, os.fspath(value))
            elif value == "" and name in UNSET_IF_EMPTY:
                setattr(self, name, None)

    @property
    def uses_project_settings(self) -> bool:
        """Whether the project's Claude Code settings may select the directories that it reads."""
        return True

    def resolve_settings(self, caller: Caller, learning_dir: str | None = None) -> Settings:
        """`learning_dir` is the default for `--learning-dir`."""
        learning_dir = self.learning_dir or learning_dir
        settings = Settings(caller, learning_dir)
        if self.uses_project_settings and not learning_dir:
            return settings.apply_project_settings()
        return settings


class Query(Command, Generic[A], kw_only=True):
    for_model: Annotated[bool, describe_flag("withhold the text of other projects")] = False

    reads_ledger: ClassVar[bool] = True
    is_shareable: ClassVar[bool] = False  # its output may be published, so notes omit paths

    @property
    def is_local(self) -> bool:
        """Whether it must run in the caller's own process, and never in the daemon."""
        return self.get_profile() is not None

    @property
    def uses_project_settings(self) -> bool:
        return self.reads_ledger and not self.is_local

    @property
    def can_return_page(self) -> bool:
        """Whether `is_local` is true only because it writes a page, which a client can write."""
        return False

    @property
    def supports_preview(self) -> bool:
        """Whether the newest sessions alone can determine its answer."""
        return False

    def prepare_preview(self, answer: A) -> float | None:
        """Remove what needs the whole history from `answer`, which is from the newest sessions.

        Return the time before which no session can change it, or None if any session can.
        """
        return None

    def get_profile(self) -> str | None:
        """Return the value of `--profile`, if the command has that flag."""
        return getattr(self, "profile", None)

    def needs_snapshot(self, settings: Settings) -> bool:
        return self.reads_ledger

    def build_answer(self, context: Context) -> A:
        raise NotImplementedError

    def collect_notes(self, context: Context, answer: A) -> list[str]:
        return answer.notes

    def execute_query(self, context: Context) -> A:
        context.set_clock(self.now)
        if profile := self.get_profile():
            context.settings = context.settings.select_profile(profile)
        if self.needs_snapshot(context.settings):
            answer = context.read_with_snapshot(lambda: self._build_with_notes(context))
        else:
            answer = self.build_answer(context)
        answer.served_by = "daemon" if context.daemon else "direct"
        return answer

    def _build_with_notes(self, context: Context) -> A:
        if self.get_profile() and not context.settings.shows_all_profiles:
            _check_profile_exists(context.snapshot)
        is_restricted = self.for_model and not context.settings.config.mcp.all_projects
        if is_restricted:
            context.snapshot.restrict_text(context.own_projects)
        answer = self.build_answer(context)
        answer.notes = self.collect_notes(context, answer)
        answer.notes += list_read_failure_notes(
            context.snapshot, self.is_shareable or is_restricted
        )
        return answer


def _check_profile_exists(snapshot: Snapshot) -> None:
    """Raise UsageError if the selected profile is neither on disk nor in the ledger."""
    directory = snapshot.settings.claude_dir
    is_stored = compute_directory_digest(directory) in snapshot.files.list_scopes()
    if not (is_stored or os.path.isdir(directory)):
        known_profiles = ", ".join([*list_profile_directories(snapshot.connection), "all"])
        raise UsageError(f"There is no profile at {directory}. --profile takes: {known_profiles}.")


def list_read_failure_notes(snapshot: Snapshot, hides_paths: bool = False) -> list[str]:
    failures, notes = snapshot.read_failures, list_ledger_notes(snapshot.status, hides_paths)
    for failure in failures[:MAX_LISTED_READ_FAILURES]:
        name = failure.path
        if hides_paths:
            is_database = failure.source == "database"  # its name is the same everywhere
            name = (
                os.path.basename(name) if is_database else f"A file of the {failure.source} source"
            )
        notes.append(f"{name} cannot be read ({failure.cause}), so this may be incomplete.")
    if len(failures) > MAX_LISTED_READ_FAILURES:
        others = formatting.format_count(len(failures) - MAX_LISTED_READ_FAILURES, "more file")
        notes.append(f"Also unreadable: {others}; see `traces-client check`.")
    return notes
