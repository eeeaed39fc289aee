"""`rebuild`: parses every source file again."""

from typing import ClassVar

from traces_core.config.settings import ALL_PROFILES
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.errors import UsageError
from traces_core.query.base import Answer, Query, list_read_failure_notes
from traces_core.query.context import Context
from traces_core.render.formatting import format_count
from traces_core.render.terminal import TerminalWriter
from traces_core.sources.registry import list_sources


class RebuildAnswer(Answer, kw_only=True):
    files: int  # that were parsed
    dispatches: int  # in all profiles

    def write_body(self, writer: TerminalWriter) -> None:
        files, dispatches = (
            format_count(self.files, "file"),
            format_count(self.dispatches, "dispatch"),
        )
        writer.write_paragraph(f"Parsed {files} again. The ledger holds {dispatches}.")


class Rebuild(Query[RebuildAnswer]):
    """Parse every source file again, and keep the history of deleted files and imports.

    This runs automatically after an upgrade.

    Example: traces-client rebuild
    """

    reads_ledger: ClassVar[bool] = False

    @property
    def is_local(self) -> bool:
        return True

    def build_answer(self, context: Context) -> RebuildAnswer:
        if context.settings.is_ephemeral:
            raise UsageError("`rebuild` applies only to your own ledger. Omit --learning-dir.")
        context.settings = context.settings.select_profile(ALL_PROFILES)
        context.ledger.invalidate_files(context.settings)
        return context.read_with_snapshot(lambda: _summarize_ledger(context))


def _summarize_ledger(context: Context) -> RebuildAnswer:
    snapshot = context.snapshot
    files = [file for source in list_sources() for file in snapshot.list_files(source.name)]
    return RebuildAnswer(
        files=sum(file.stat is not None and not file.error for file in files),
        dispatches=snapshot.count_dispatches(DispatchFilter()),
        notes=list_read_failure_notes(snapshot),
    )
