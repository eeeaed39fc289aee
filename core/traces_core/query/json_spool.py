"""Buffers a large JSON array outside the heap.

Output starts only after the query has succeeded. A query that runs again after a ledger recovery
therefore prints nothing twice, and a slow reader keeps no read transaction open.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

from traces_core.protocol.messages import encode_json_line


class JsonArraySpool:
    """Stores encoded items in an unnamed temporary file, or in memory if that cannot be written."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._chunk_sizes: list[int] = []  # of the chunks in `_file`
        self._memory_chunks: list[bytes] = []  # the chunks after those

    def append_items(self, items: Sequence[object]) -> None:
        """Append `items`, which must not be empty."""
        separator = b"," if self._chunk_sizes or self._memory_chunks else b""
        chunk = separator + encode_json_line(items).removeprefix(b"[").removesuffix(b"]\n")
        if not self._memory_chunks:
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                if self._file.write(chunk) == len(chunk):
                    self._chunk_sizes.append(len(chunk))
                    return
        self._memory_chunks.append(chunk)

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the JSON between the array's brackets, and close the file."""
        if self._file:
            with self._file as file:
                file.seek(0)
                yield from map(file.read, self._chunk_sizes)
        yield from self._memory_chunks
