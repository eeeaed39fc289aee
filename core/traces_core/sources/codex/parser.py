"""Decodes a rollout's lines, and reports those that cannot be decoded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from traces_core.fileio.lines import LineBatch
from traces_core.model.source_files import SKIPPED_LINE
from traces_core.sources.base import Chunk
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.handlers import handle_line, is_required
from traces_core.sources.codex.schema import (
    HEADER_DECODER,
    LINE_DECODER,
    TYPE_DECODER,
)
from traces_core.sources.sessions.decoding import DECODE_ERRORS, decode_json, parse_timestamp
from traces_core.sources.sessions.events import SessionActivity, UnrecognizedRecord
from traces_core.sources.sessions.jsonl import MAX_LINE_BYTES, MINUTE_PREFIX_LENGTH, PADDING


def parse_batches(context: ParserContext, batches: Iterable[LineBatch]) -> Iterator[Chunk]:
    for batch in batches:
        byte_count = _parse_batch(context, batch)
        chunks = context.take_chunks()
        chunks[-1].byte_count = byte_count
        yield from chunks


def _parse_batch(context: ParserContext, batch: LineBatch) -> int:
    """Parse the lines of `batch`, and return their size."""
    offset = batch.offset
    for context.line_number, data in enumerate(batch.lines, batch.first_line_number):
        context.span = (offset, len(data))
        offset += len(data) + 1
        if len(data) > MAX_LINE_BYTES:
            context.add_diagnostic(SKIPPED_LINE)
            continue
        try:
            _parse_line(context, data)
        except DECODE_ERRORS:
            _skip_line(context, data)
    context.line_number = batch.first_line_number + len(batch.lines)
    if b"}\r{" in batch.partial:  # records that are separated by CR will never get their LF
        context.add_diagnostic(SKIPPED_LINE)
    elif len(batch.partial) <= MAX_LINE_BYTES and batch.partial.rstrip().endswith(b"}"):
        context.span = (offset, len(batch.partial))
        with suppress(*DECODE_ERRORS):  # only its LF may be missing
            _parse_line(context, batch.partial)
            batch.partial = b""
    return offset - batch.offset


def _parse_line(context: ParserContext, data: bytes) -> None:
    cursor, line = context.cursor, decode_json(data, LINE_DECODER)
    cursor.has_valid_line = True
    if line.timestamp:
        is_new_minute = not cursor.timestamp.startswith(line.timestamp[:MINUTE_PREFIX_LENGTH])
        if is_new_minute:
            ts = parse_timestamp(line.timestamp)
            if cursor.active_agents and not context.subagent_id:
                context.add_event(SessionActivity(ts, ""))
        cursor.timestamp = line.timestamp[:40]
    handle_line(context, line)


def _skip_line(context: ParserContext, data: bytes) -> None:
    """Report a line that cannot be decoded, unless its type is one that is not needed."""
    if not data.strip(PADDING):
        return
    with suppress(*DECODE_ERRORS):
        header, payload_type = decode_json(data, HEADER_DECODER), ""
        with suppress(*DECODE_ERRORS):
            payload_type = decode_json(header.payload, TYPE_DECODER).type
        if is_required(header.type, payload_type):
            context.add_event(UnrecognizedRecord(context.get_time(), "", context.version))
        elif header.type or header.id or header.record_type:
            context.cursor.has_valid_line = True
            return
    context.cursor.is_answered = True  # it may have been the answer, so infer no failure
    context.add_diagnostic(SKIPPED_LINE)
