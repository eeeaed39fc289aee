"""Tracks how much of a file was read, and detects changes to that prefix by block checksums.

After an append, only the first block and the last few are compared at once. The caller can compare
the others later, a few at a time.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from msgspec import Struct

BLOCK_BYTES = 1 << 18
CHUNK_BYTES = 4 * BLOCK_BYTES
TAIL_BLOCK_COUNT = 5  # compared after every append


class ChecksumCursor(Struct, array_like=True):
    size: int = 0
    checksums: list[int] = []  # one per block
    unverified_count: int = 0  # blocks at the start that have not been compared since an append

    def verify_prefix(self, file: BinaryIO, is_modified: bool = True) -> bool:
        """Return whether `file` still starts with the bytes that were read.

        If it `is_modified` without having grown, every block is compared.
        """
        block_count, size = len(self.checksums), os.fstat(file.fileno()).st_size
        if size < self.size:
            return False
        if size == self.size and is_modified:
            self.unverified_count = 0
            return self._compare_blocks(file, range(block_count))
        tail_start = max(0, block_count - TAIL_BLOCK_COUNT)
        self.unverified_count = self.unverified_count or tail_start
        first_block = range(min(1, tail_start))
        return self._compare_blocks(file, [*first_block, *range(tail_start, block_count)])

    def verify_more(self, file: BinaryIO, block_count: int) -> bool:
        """Compare up to `block_count` of the blocks that `verify_prefix` skipped."""
        end = self.unverified_count
        self.unverified_count = max(0, end - block_count)
        return self._compare_blocks(file, range(self.unverified_count, end))

    def read_appended(self, file: BinaryIO) -> Iterator[bytes]:
        """Yield the bytes from the cursor to the current end of `file`, and advance."""
        end = os.fstat(file.fileno()).st_size
        while data := os.pread(file.fileno(), max(0, min(CHUNK_BYTES, end - self.size)), self.size):
            self._update_checksums(memoryview(data))
            yield data

    def read_tail(self, file: BinaryIO, length: int) -> bytes:
        """Return the last `length` bytes before the cursor."""
        return os.pread(file.fileno(), length, self.size - length)

    def _update_checksums(self, data: memoryview) -> None:
        while data:
            block_offset = self.size % BLOCK_BYTES
            part, data = data[: BLOCK_BYTES - block_offset], data[BLOCK_BYTES - block_offset :]
            self.checksums.append(zlib.crc32(part, self.checksums.pop() if block_offset else 0))
            self.size += len(part)

    def _compare_blocks(self, file: BinaryIO, indexes: Iterable[int]) -> bool:
        for index in indexes:
            offset = index * BLOCK_BYTES
            data = os.pread(file.fileno(), min(BLOCK_BYTES, self.size - offset), offset)
            if zlib.crc32(data) != self.checksums[index]:
                return False
        return True
