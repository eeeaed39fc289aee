"""Reads the lines that were appended to a file. Every line-based source uses this reader."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from msgspec import Struct, field

from traces_core.fileio.cursor import ChecksumCursor

# How many skipped blocks are compared during a normal read, and during a verification pass.
BLOCKS_PER_READ, BLOCKS_PER_VERIFICATION = 8, 128
SEEK_BLOCK_BYTES = 1 << 15  # small, because a reader that seeks often needs only a few lines


class LineCursor(Struct, array_like=True):
    """A position in a file of lines. It holds no text."""

    prefix: ChecksumCursor = field(default_factory=ChecksumCursor)
    line_count: int = 0  # of complete lines
    partial_size: int = 0  # unconsumed bytes of the incomplete last line
    is_overlong: bool = False  # the start of that line was dropped


class LineBatch(Struct):
    """The lines that one block of input completes. A line ends at an LF byte and nowhere else."""

    lines: list[bytes]  # without their LF
    first_line_number: int  # from 1
    offset: int  # of the first line
    is_first_truncated: bool  # the first line, or else `partial`, lacks its start
    partial: bytes  # the incomplete last line; the consumer removes what it has used of it


def resume_cursor(
    cursor: LineCursor, file: BinaryIO, is_modified: bool, block_count: int = BLOCKS_PER_READ
) -> bool:
    """Return whether reading `file` can continue at `cursor`.

    `block_count` is the number of earlier blocks to compare, beyond the first and the last few.
    """
    prefix = cursor.prefix
    return prefix.verify_prefix(file, is_modified) and prefix.verify_more(file, block_count)


def read_lines(file: BinaryIO, cursor: LineCursor, max_line_bytes: int) -> Iterator[LineBatch]:
    """Yield the lines of `file` after `cursor`, and advance it."""
    partial = cursor.prefix.read_tail(file, cursor.partial_size)
    offset = cursor.prefix.size - len(partial)
    return split_lines(cursor.prefix.read_appended(file), cursor, max_line_bytes, partial, offset)


def read_blocks(file: BinaryIO, offset: int) -> Iterator[bytes]:
    file.seek(offset)
    return iter(partial(file.read, SEEK_BLOCK_BYTES), b"")


def skip_bytes(blocks: Iterable[bytes], byte_count: int) -> Iterator[bytes]:
    """Yield `blocks` without their first `byte_count` bytes."""
    for block in blocks:
        if byte_count < len(block):
            yield block[byte_count:]
        byte_count = max(0, byte_count - len(block))


def iter_lines(blocks: Iterable[bytes], max_line_bytes: int) -> Iterator[bytes]:
    """Yield each line of `blocks` that is within the limit, also a last one without its LF."""
    for batch in split_lines(chain(blocks, [b"\n"]), LineCursor(), max_line_bytes):
        yield from (line for line in batch.lines if len(line) <= max_line_bytes)


def split_lines(
    blocks: Iterable[bytes],
    cursor: LineCursor,
    max_line_bytes: int,
    partial: bytes = b"",
    offset: int = 0,
) -> Iterator[LineBatch]:
    """Yield the lines in `blocks`, which follow the `partial` line at `offset`.

    Only the last `max_line_bytes` of an incomplete line are carried to the next batch.
    """
    for block in _join_blocks_within_line(blocks, max_line_bytes):
        data = partial + block
        *lines, partial = data.split(b"\n")
        batch = LineBatch(lines, cursor.line_count + 1, offset, cursor.is_overlong, partial)
        yield batch
        is_still_overlong = cursor.is_overlong and not lines
        cursor.is_overlong = is_still_overlong or len(batch.partial) > max_line_bytes
        partial = batch.partial[-max_line_bytes:]
        cursor.line_count += len(lines)
        cursor.partial_size = len(partial)
        offset += len(data) - len(partial)


def _join_blocks_within_line(blocks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """Join consecutive blocks without an LF, so that a long line is not copied for each one."""
    pending: list[bytes] = []
    size = 0
    for block in blocks:
        pending.append(block)
        size += len(block)
        if b"\n" in block or size >= max_bytes:
            yield b"".join(pending)
            pending, size = [], 0
    if pending:
        yield b"".join(pending)
