"""`export`: dispatches as JSON lines on standard output, or as spans."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Annotated

from msgspec.structs import replace

from traces_core.commands.filters import StateFilteredQuery
from traces_core.config.schema import get_url_origin
from traces_core.config.settings import ALL_PROFILES
from traces_core.formats.export_lines import (
    EXPORT_VERSION,
    VERSION_WITHOUT_USAGE,
    DispatchLine,
    EndLine,
    StartLine,
)
from traces_core.ledger.export import Exporter
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.errors import TracesError, UsageError
from traces_core.otlp.batch import BATCH_SIZE, create_exporter
from traces_core.otlp.delivery import Delivery, describe_rejections
from traces_core.otlp.spans import build_span, get_final_time
from traces_core.protocol import transport
from traces_core.protocol.messages import encode_json_line
from traces_core.query.base import Answer, describe_flag
from traces_core.query.context import Context
from traces_core.query.hidden_history import describe_hidden_history
from traces_core.query.ledger_notes import list_missing_history_notes
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter
from traces_core.toolkit.coverage_notes import describe_unknown_session
from traces_core.toolkit.enrichment import enrich_dispatches

LINES_PER_WRITE = 500
MAX_REQUEST_RETRIES = 3


class ExportAnswer(Answer, kw_only=True):
    dispatches: int = 0
    sent_to: str | None = None
    open: int = 0  # that were not sent, as they may still change
    rejected: int = 0  # by the endpoint
    is_complete: bool = True  # otherwise the notes say why

    @property
    def exit_status(self) -> int:
        return 0 if self.is_complete else 1

    @property
    def stream(self) -> int:
        return 1 if self.sent_to and self.is_complete else 2

    def write_body(self, writer: TerminalWriter) -> None:
        if not self.is_complete:
            writer.write_paragraph(("The export is incomplete.", "warn"))
        if self.sent_to:
            writer.write_paragraph(
                f"Sent {formatting.format_count(self.dispatches, 'span')} to {self.sent_to}."
            )
            if self.open:
                writer.write_paragraph(
                    f"Omitted {formatting.format_count(self.open, 'dispatch')} with no final "
                    "result yet."
                )
        elif os.isatty(2):
            writer.write_paragraph(
                f"Exported {formatting.format_count(self.dispatches, 'dispatch')}."
            )


class Export(StateFilteredQuery[ExportAnswer], kw_only=True, dict=True):
    """Write dispatches and usage as JSON lines, for `import` on another machine.

    They contain names, metrics and session ids, but no task, excerpt, reason, path or project.

    Example: traces-client export --since 7d
    """

    with_text: Annotated[bool, describe_flag("add all private text, to make a backup")] = False
    otlp: Annotated[
        str | None, describe_flag("send spans to this OTLP/HTTP endpoint instead", "URL")
    ] = None

    @property
    def is_local(self) -> bool:
        return True

    def get_profile(self) -> str | None:
        """A backup covers every profile, unless one is selected."""
        return self.profile or (ALL_PROFILES if self.with_text else None)

    @cached_property
    def _output(self) -> "_ExportOutput":
        return _ExportOutput()

    def build_answer(self, context: Context) -> ExportAnswer:
        answer, snapshot = self._export_dispatches(context), context.snapshot
        has_missing_history = list_missing_history_notes(snapshot.status)
        answer.is_complete = not (has_missing_history or snapshot.read_failures or answer.rejected)
        if self.with_text and (note := describe_hidden_history(context.snapshot)):
            answer.notes.append(note)
        return answer

    def _export_dispatches(self, context: Context) -> ExportAnswer:
        if self.with_text and (self.otlp is not None or self.for_model):
            raise UsageError("--with-text cannot be combined with --otlp or --for-model.")
        snapshot, dispatch_filter = context.snapshot, self.build_filter(context, self.state)
        if dispatch_filter.sessions == ():
            raise TracesError(describe_unknown_session(self.session or ""))
        exporter = Exporter(snapshot)
        if self.otlp is not None:
            return _send_spans(
                context, self._iter_lines(context, exporter, dispatch_filter), self.otlp
            )
        filter_with_skills = replace(dispatch_filter, kind=dispatch_filter.kind or "any")
        lines: Iterator[object] = self._iter_lines(context, exporter, filter_with_skills)
        usage_lines = exporter.iter_usage_lines(dispatch_filter, self.with_text)
        first_usage = list(islice(usage_lines, 1))
        lines = chain(lines, first_usage, usage_lines)
        if self.with_text:
            _make_output_private()
            if replace(dispatch_filter, since=None, until=None) == DispatchFilter():
                lines = chain(lines, exporter.iter_backup_lines(dispatch_filter))
        self._output.write_export(lines, EXPORT_VERSION if first_usage else VERSION_WITHOUT_USAGE)
        return ExportAnswer(dispatches=snapshot.count_dispatches(dispatch_filter))

    def _iter_lines(
        self, context: Context, exporter: Exporter, dispatch_filter: DispatchFilter
    ) -> Iterator[DispatchLine]:
        snapshot = context.snapshot
        row_ids = iter(snapshot.list_row_ids(dispatch_filter, oldest=True))
        while batch := list(map(snapshot.get_current_record, islice(row_ids, LINES_PER_WRITE))):
            dispatches = list(map(snapshot.build_dispatch, batch))
            if self.with_text:
                enrich_dispatches(context, dispatches, [])
            for current, dispatch in zip(batch, dispatches, strict=True):
                yield exporter.build_line(current.record, dispatch, self.with_text)


def _make_output_private() -> None:
    """If standard output is a file, make it private. The shell creates it readable by anyone."""
    with suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(1).st_mode):
            os.fchmod(1, mode & 0o700)


class _ExportOutput:
    """If the ledger is recovered during an export, the query runs again and continues here."""

    def __init__(self) -> None:
        self._has_started = False
        self._line_count = 0
        self._written_keys: set[int] = set()

    def write_export(self, lines: Iterator[object], version: int) -> None:
        earlier_keys, self._written_keys = self._written_keys, self._written_keys.copy()
        if earlier_keys:
            lines = (line for line in lines if _get_dispatch_key(line) not in earlier_keys)
        try:
            if not self._has_started:
                transport.write_output(encode_json_line(StartLine(version)))
                self._has_started = True
            while batch := list(islice(lines, LINES_PER_WRITE)):
                transport.write_output(b"".join(map(encode_json_line, batch)))
                self._line_count += len(batch)
                self._written_keys.update(filter(None, map(_get_dispatch_key, batch)))
            transport.write_output(encode_json_line(EndLine(self._line_count)))
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TracesError(
                f"The export is truncated, because it cannot be written ({error.strerror}). Run "
                "it again."
            ) from None
        self._has_started, self._line_count, self._written_keys = False, 0, set()


def _get_dispatch_key(line: object) -> int | None:
    return hash((line.install, line.id, line.ts)) if isinstance(line, DispatchLine) else None


def _send_spans(context: Context, lines: Iterator[DispatchLine], url: str) -> ExportAnswer:
    snapshot = context.snapshot
    try:
        answer = ExportAnswer(sent_to=get_url_origin(url))
    except ValueError:
        raise UsageError("--otlp takes an address such as http://localhost:4318.") from None
    exporter = create_exporter(context.settings, url, MAX_REQUEST_RETRIES)
    rejections: list[Delivery] = []
    while batch := list(islice(lines, BATCH_SIZE)):
        spans = [build_span(snapshot, line) for line in batch if not get_final_time(snapshot, line)]
        try:
            for delivery in exporter.send_spans(spans):
                answer.dispatches += len(delivery.spans) - delivery.rejected_count
                answer.rejected += delivery.rejected_count
                if delivery.rejected_count:
                    rejections.append(delivery)
        except TracesError as error:
            count = formatting.format_count(answer.dispatches, "span")
            raise TracesError(
                f"{error} Sent {count} before the error; resending creates no duplicates."
            ) from None
        answer.open += len(batch) - len(spans)
    if note := describe_rejections(exporter.origin, rejections):
        answer.notes.append(note)
    return answer
