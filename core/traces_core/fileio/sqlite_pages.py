"""Reads the pages of a SQLite database and of its write-ahead log, without SQLite.

This needs no lock, no writable directory and no valid header. The format is described at
https://sqlite.org/fileformat2.html.
"""

import os
import struct
from contextlib import suppress
from typing import BinaryIO

from traces_core.fileio.files import open_regular

HEADER_SIZE, WAL_HEADER_SIZE, FRAME_HEADER_SIZE = 100, 32, 24
PAGE_SIZES = [1 << exponent for exponent in range(9, 16)]
BYTE_ORDER_BY_WAL_MAGIC = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}


def decode_integer(data: bytes, offset: int, size: int = 4) -> int:
    return int.from_bytes(data[offset : offset + size])


class PageFile:
    """The pages of a database as of its last commit. They are numbered from 1."""

    def __init__(self, path: str, default_page_size: int) -> None:
        """`default_page_size` applies if the header has no valid one. Raise OSError."""
        wal = b""
        with suppress(FileNotFoundError), open_regular(f"{os.path.realpath(path)}-wal") as wal_file:
            wal = wal_file.read()
        self._file: BinaryIO = open_regular(path)
        header = self._read_bytes(0, HEADER_SIZE)
        sizes = (decode_integer(wal, 8), decode_integer(header, 16, size=2))
        self.page_size = next((size for size in sizes if size in PAGE_SIZES), default_page_size)
        self._wal_pages, committed_page_count = _read_committed_frames(wal, self.page_size)
        file_size = os.fstat(self._file.fileno()).st_size
        self.page_count = committed_page_count or -(-file_size // self.page_size)

    def close(self) -> None:
        self._file.close()

    def read_page(self, number: int) -> bytes:
        """The result is shorter than `page_size` if part of the page is missing or unreadable."""
        if not 1 <= number <= self.page_count:
            return b""
        offset = (number - 1) * self.page_size
        return self._wal_pages.get(number) or self._read_bytes(offset, self.page_size)

    def _read_bytes(self, offset: int, size: int) -> bytes:
        try:
            return os.pread(self._file.fileno(), size, offset)
        except OSError:  # a bad sector
            return b""


def _read_committed_frames(wal: bytes, page_size: int) -> tuple[dict[int, bytes], int]:
    """Return the committed pages by number, and the database's page count, or 0 without any."""
    committed_pages: dict[int, bytes] = {}
    uncommitted_pages, page_count = {}, 0
    byte_order = BYTE_ORDER_BY_WAL_MAGIC.get(wal[:4])
    if byte_order is None or len(wal) < WAL_HEADER_SIZE:
        return committed_pages, page_count
    salt, checksum = wal[16:24], _extend_checksum((0, 0), wal[:24], byte_order)
    frame_size = FRAME_HEADER_SIZE + page_size
    for offset in range(WAL_HEADER_SIZE, len(wal) - frame_size + 1, frame_size):
        header = wal[offset : offset + FRAME_HEADER_SIZE]
        page = wal[offset + FRAME_HEADER_SIZE : offset + frame_size]
        checksum = _extend_checksum(checksum, header[:8] + page, byte_order)
        if header[8:16] != salt or struct.unpack(">II", header[16:]) != checksum:
            break
        uncommitted_pages[decode_integer(header, 0)] = page
        if page_count_at_commit := decode_integer(header, 4):
            committed_pages |= uncommitted_pages
            uncommitted_pages, page_count = {}, page_count_at_commit
    return committed_pages, page_count


def _extend_checksum(checksum: tuple[int, int], data: bytes, byte_order: str) -> tuple[int, int]:
    first, second = checksum
    for even_word, odd_word in struct.iter_unpack(f"{byte_order}II", data):
        first = (first + even_word + second) & 0xFFFFFFFF
        second = (second + odd_word + first) & 0xFFFFFFFF
    return first, second
