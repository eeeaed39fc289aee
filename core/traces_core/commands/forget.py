"""`forget`: erases dispatches from this product's files, and keeps them from being read again."""

from typing import Annotated, ClassVar

from msgspec.structs import replace

from traces_core.commands.filters import resolve_host, resolve_project, resolve_sessions
from traces_core.config.settings import ALL_PROFILES, Settings
from traces_core.fileio.files import describe_error
from traces_core.formats import recorder_parser
from traces_core.ingest.forget_selection import ForgetSelection
from traces_core.ingest.unfiltered import open_unfiltered_snapshot
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.quarantine import delete_quarantined_file, list_quarantined_files
from traces_core.ledger.tombstones import add_tombstones
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.base import Answer, Query, SessionId, describe_flag, list_read_failure_notes
from traces_core.query.context import Context, When
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter


class ForgetAnswer(Answer, kw_only=True):
    dispatches: int = 0
    skills: int = 0  # of those, the skills that were loaded
    sessions: int = 0  # whose main thread's usage matches
    erased: bool = False

    @property
    def exit_status(self) -> int:
        return 0 if self.erased else 1

    def write_body(self, writer: TerminalWriter) -> None:
        count = formatting.format_count(self.dispatches - self.skills, "dispatch")
        if self.skills:
            count += f" and {formatting.format_count(self.skills, 'loaded skill')}"
        if self.sessions:
            count += f", and the usage of {formatting.format_count(self.sessions, 'session')}"
        if self.erased:
            writer.write_paragraph(f"Erased {count}. Other programs' files are unchanged.")
        elif self.dispatches or self.sessions:
            writer.write_paragraph(
                f"This would erase {count} permanently. Nothing was changed; add --yes to confirm."
            )
        else:
            writer.write_paragraph("No dispatch matches, so nothing was erased.")


class Forget(Query[ForgetAnswer], kw_only=True):
    """Permanently erase dispatches from route-traces' files, and never import them again.

    Without --yes it only counts them. With several flags, all must match.

    Example: traces-client forget --before 2026-01
    """

    session: SessionId = None
    project: Annotated[str | None, describe_flag("only sessions in this directory", "DIR")] = None
    host: Annotated[str | None, describe_flag("only data from this host", "NAME")] = None
    before: Annotated[When | None, describe_flag("only data before this time", "TIME")] = None
    yes: Annotated[bool, describe_flag("confirm the erasure")] = False

    reads_ledger: ClassVar[bool] = False

    @property
    def is_local(self) -> bool:
        return True

    def build_answer(self, context: Context) -> ForgetAnswer:
        if not (self.session or self.project or self.host or self.before is not None):
            raise UsageError(
                "At least one of --session, --project, --host or --before is required."
            )
        if context.settings.is_ephemeral:
            raise UsageError("`forget` applies only to your own ledger. Omit --learning-dir.")
        settings = context.settings = context.settings.select_profile(ALL_PROFILES)
        answer = context.read_with_snapshot(lambda: self._forget_matches(context))
        if self.yes and not context.ledger.purge_erased_data(settings):
            raise TracesError(
                f"The data is erased, but {settings.ledger_file} could not be rewritten, and may "
                "contain remnants. Check free space and permissions, close any program that "
                "reads it, and run this again."
            )
        answer.notes += [
            f"The corrupt ledger {path} may contain matching text. It is deleted if any dispatch "
            "matches."
            for path in list_quarantined_files(settings.data_directory)
        ]
        return answer

    def _forget_matches(self, context: Context) -> ForgetAnswer:
        """Count the matches, excluded ones included. With `yes`, write their tombstones."""
        with open_unfiltered_snapshot(context.snapshot) as snapshot:
            answer, selection = self._select_data(replace(context, _snapshot=snapshot))
            answer.notes = list_read_failure_notes(snapshot)
        if self.yes:
            _erase_files(context.settings, selection)
            answer.erased = selection.has_match
        return answer

    def _select_data(self, context: Context) -> tuple[ForgetAnswer, ForgetSelection]:
        until = None if self.before is None else context.parse_period(self.before)[0]
        dispatch_filter = DispatchFilter(
            kind="any",
            sessions=resolve_sessions(context, self.session),
            project=resolve_project(context, self.project) if self.project else None,
            host=resolve_host(context, self.host) if self.host else None,
            until=None if until is None else min(context.now, until),
        )
        answer = ForgetAnswer(
            dispatches=context.snapshot.count_dispatches(dispatch_filter),
            skills=context.snapshot.count_dispatches(replace(dispatch_filter, kind="skill")),
        )
        selection = ForgetSelection(context.snapshot, dispatch_filter, self.session)
        answer.sessions = len(selection.usage_sessions)
        return answer, selection


def _erase_files(settings: Settings, selection: ForgetSelection) -> None:
    """Write the tombstones, blank the recorder's selected lines, and delete corrupt ledgers."""
    directory = settings.data_directory
    try:
        add_tombstones(
            directory, selection.global_cutoff, selection.group_cutoffs, selection.call_cutoffs
        )
        for path in sorted(recorder_parser.list_recorder_files(settings.recorder_directory)):
            with open(path, "r+b") as file:
                recorder_parser.erase_records(file, selection.select_recorded_line)
        for path in list_quarantined_files(directory) if selection.has_match else ():
            delete_quarantined_file(path)
    except OSError as error:
        raise TracesError(
            f"The erasure is incomplete, because {directory} cannot be written "
            f"({describe_error(error)}). Fix that, and run this again."
        ) from None
