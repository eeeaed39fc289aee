"""Reads what is new in one rollout."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import msgspec

from traces_core.fileio.archives import decompress_zstd
from traces_core.fileio.files import describe_error, open_regular
from traces_core.fileio.lines import read_lines, resume_cursor, split_lines
from traces_core.model.json_values import compute_digest
from traces_core.sources.base import ALL_POSITIONS, Chunk, ReadRequest, ReadState
from traces_core.sources.codex import schema
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.cursor import RolloutCursor
from traces_core.sources.codex.parser import parse_batches
from traces_core.sources.codex.paths import COMPRESSED_SUFFIX
from traces_core.sources.sessions.jsonl import MAX_LINE_BYTES

NO_RECORD_ERROR = "no line of it is a rollout's record"

_decode_cursor = msgspec.msgpack.Decoder(RolloutCursor).decode


def read_rollout(request: ReadRequest) -> Iterator[Chunk]:
    initial_cursor = RolloutCursor(compute_digest(os.fsencode(request.file.path)))
    with open_regular(request.file.path) as file:
        if request.file.path.endswith(COMPRESSED_SUFFIX):
            yield from _read_compressed(request, file, initial_cursor)
        else:
            yield from _read_appended(request, file, initial_cursor)


def _read_appended(request: ReadRequest, file: BinaryIO, cursor: RolloutCursor) -> Iterator[Chunk]:
    if request.cursor:
        stored = _decode_cursor(request.cursor)
        block_count = len(stored.lines.prefix.checksums) if request.is_verification else 0
        is_moved = stored.path_digest != cursor.path_digest
        if not is_moved and resume_cursor(stored.lines, file, request.is_modified, block_count):
            cursor = stored
        else:
            yield Chunk(replaces=ALL_POSITIONS)
    batches = read_lines(file, cursor.lines, MAX_LINE_BYTES)
    yield from parse_batches(ParserContext(request, file, cursor), batches)
    idle_seconds = request.now - os.fstat(file.fileno()).st_mtime
    yield Chunk(state=cursor.create_read_state(idle_seconds, NO_RECORD_ERROR))


def _read_compressed(
    request: ReadRequest, file: BinaryIO, cursor: RolloutCursor
) -> Iterator[Chunk]:
    """Read all of `file`. Codex never appends to a compressed rollout."""
    state = ReadState(cursor=msgspec.msgpack.encode(cursor))
    if request.cursor:
        yield Chunk(replaces=ALL_POSITIONS)
    blocks = chain(decompress_zstd(file, schema.MAX_DECOMPRESSED_MIB), [b"\n"])
    try:
        batches = split_lines(blocks, cursor.lines, MAX_LINE_BYTES)
        yield from parse_batches(ParserContext(request, file, cursor), batches)
        if cursor.diagnostic_count and not cursor.has_valid_line:
            state.error = NO_RECORD_ERROR
    except OSError as error:
        state.error = describe_error(error)
    yield Chunk(state=state)
