"""Runs a source's parser on one file, and encodes its records. This can run in a worker.

The records of every source pass through `encode_chunk`, which masks their credentials.
"""

from collections.abc import Iterator
from itertools import chain, islice

import msgspec
from msgspec import Struct

from traces_core.fileio.files import describe_error
from traces_core.ingest.masking import RECORDER_SOURCE, mask_recorder_file
from traces_core.ledger.records import RecordRow
from traces_core.model.credentials import find_keyword_indexes, mask_text
from traces_core.model.record import Record
from traces_core.sources.base import ALL_POSITIONS, Chunk, ReadRequest, ReadState, Source

encode_record = msgspec.json.Encoder().encode


class EncodedChunk(Struct):
    chunk: Chunk  # without its records
    rows: dict[str, list[RecordRow]] = {}  # by group key
    sessionless_rows: list[tuple[str, RecordRow]] = []
    link_keys: dict[str, set[str]] = {}  # by group key
    has_masked_records: bool = False
    has_only_activity: bool = False  # see `Record.is_activity`


def read_file(source: Source, request: ReadRequest) -> Iterator[EncodedChunk]:
    """Yield the file's chunks. If it cannot be opened, its stored records are kept."""
    has_started = has_unmasked_lines = False
    try:
        for chunk in source.read_records(request):
            if not (has_started or request.cursor):
                yield EncodedChunk(Chunk(replaces=ALL_POSITIONS))
            has_started = True
            encoded = encode_chunk(chunk)
            # A line with a diagnostic has no record, and can have a credential too.
            has_unmasked_lines |= encoded.has_masked_records or bool(chunk.diagnostics)
            yield encoded
        if has_unmasked_lines and source.name == RECORDER_SOURCE:
            mask_recorder_file(request.file.path)
    except OSError as error:
        state = ReadState(cursor=b"" if has_started else request.cursor)
        if isinstance(error, FileNotFoundError):
            state.needs_retry = True
        else:
            state.error = describe_error(error)
        yield EncodedChunk(Chunk(state=state))


def encode_chunk(chunk: Chunk) -> EncodedChunk:
    encoded = EncodedChunk(msgspec.structs.replace(chunk, records={}, sessionless_records=[]))
    sessionless_records = (record for _, record in chunk.sessionless_records)
    all_records = [*chain.from_iterable(chunk.records.values()), *sessionless_records]
    rows, encoded.has_masked_records = _encode_rows(all_records)
    encoded.has_only_activity = all(record.is_activity for record in all_records)
    remaining_rows = iter(rows)
    for group_key, records in chunk.records.items():
        encoded.rows[group_key] = list(islice(remaining_rows, len(records)))
        if link_keys := {key for record in records for key in record.list_link_keys()}:
            encoded.link_keys[group_key] = link_keys
    for (route, _), row in zip(chunk.sessionless_records, remaining_rows, strict=True):
        encoded.sessionless_rows.append((route, row))
    for diagnostic in chunk.diagnostics:
        diagnostic.name = mask_text(diagnostic.name)
    return encoded


def _encode_rows(records: list[Record]) -> tuple[list[RecordRow], bool]:
    """Return the masked row of each of `records`, and whether any had a credential."""
    bodies, has_credential = list(map(encode_record, records)), False
    for index in find_keyword_indexes(bodies):
        masked_body = records[index].encode_masked()
        has_credential |= masked_body != bodies[index]
        bodies[index] = masked_body
    pairs = zip(records, bodies, strict=True)
    return [(record.position, record.ts, body) for record, body in pairs], has_credential
