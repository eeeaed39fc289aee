"""`import`: adds exports to the ledger, either all of them or none."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, ClassVar

from msgspec import Meta

from traces_core.fileio.files import describe_error
from traces_core.formats.export_lines import IMPORT_SOURCE, AnyDataLine, DispatchLine, RecordLine
from traces_core.formats.export_parser import InvalidExportError, read_export
from traces_core.ingest.importer import import_lines
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.base import Answer, Query, describe_flag
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter

READ_BUFFER_BYTES = 1 << 20


class ImportAnswer(Answer, kw_only=True):
    dispatches: int = 0  # in the files
    hosts: list[str] = []
    new: int = 0

    def write_body(self, writer: TerminalWriter) -> None:
        hosts = f" from {formatting.format_list(self.hosts)}" if self.hosts else ""
        writer.write_paragraph(
            f"Imported {formatting.format_count(self.new, 'new dispatch')}{hosts}."
        )
        if known_count := self.dispatches - self.new:
            writer.write_paragraph(
                f"The other {known_count:,} already exist and are up to date, or were forgotten."
            )


class Import(Query[ImportAnswer], kw_only=True):
    """Import the output of `export` from other machines or from a backup.

    File order does not matter, and importing a file twice creates no duplicates.

    Example: traces-client import alice.jsonl ci.jsonl
    """

    files: Annotated[
        list[str],
        Meta(min_length=1),
        describe_flag("an export file, or - for standard input", "FILE", True),
    ]

    reads_ledger: ClassVar[bool] = False

    @property
    def is_local(self) -> bool:
        return True

    def build_answer(self, context: Context) -> ImportAnswer:
        settings, answer = context.settings, ImportAnswer()
        if settings.is_ephemeral:
            raise UsageError("`import` applies only to your own ledger. Omit --learning-dir.")
        byte_count = 0
        for name in self.files:
            with suppress(OSError):
                byte_count += os.path.getsize(settings.caller.resolve_path(name))

        def import_files(transaction: IngestTransaction) -> None:
            answer.dispatches = 0  # this runs again after a recovery
            for name in self.files:
                import_lines(transaction, _read_lines(context, name, answer))

        def count_imports() -> int:
            return context.snapshot.count_dispatches(DispatchFilter(source=IMPORT_SOURCE))

        earlier_count = context.read_with_snapshot(count_imports)
        context.ledger.write_records(settings, byte_count, import_files)
        answer.new = max(0, context.read_with_snapshot(count_imports) - earlier_count)
        return answer


def _read_lines(
    context: Context, name: str, answer: ImportAnswer
) -> Iterator[tuple[AnyDataLine, int]]:
    """Yield the lines of the file `name` with their sizes, and count them in `answer`."""
    is_stdin, hosts = name == "-", dict.fromkeys(answer.hosts)
    label = "Standard input" if is_stdin else name
    try:
        path = 0 if is_stdin else context.settings.caller.resolve_path(name)
        with open(path, "rb", READ_BUFFER_BYTES, closefd=not is_stdin) as file:
            for line, size in read_export(file):
                if isinstance(line, DispatchLine) and line.kind != "skill":
                    answer.dispatches += 1
                elif isinstance(line, RecordLine):  # `db` reads the ledger only if this exists
                    os.makedirs(context.settings.recorder_directory, mode=0o700, exist_ok=True)
                hosts[line.host] = None
                yield line, size
    except InvalidExportError as error:
        raise TracesError(
            f"{label}, line {error.line_number}: {error}. Nothing was imported. Fix or omit the "
            "file."
        ) from None
    except OSError as error:
        raise TracesError(
            f"{label} cannot be read ({describe_error(error)}). Nothing was imported. Check the "
            "path."
        ) from None
    answer.hosts = list(hosts)
