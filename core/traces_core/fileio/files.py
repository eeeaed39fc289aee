"""Reads and writes files that another process may be changing."""

import errno
import json
import os
import stat
import time
from collections.abc import Callable
from functools import lru_cache
from typing import BinaryIO, Generic, TypeVar

import msgspec
from msgspec import Struct

from traces_core.model.json_values import MAX_DEPTH_MESSAGE, sanitize_json

T = TypeVar("T")

# File timestamps are coarse, so a write just after a stat call can leave them unchanged.
TIMESTAMP_RESOLUTION_NS = 20_000_000


class FileStat(Struct, frozen=True, array_like=True, gc=False):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def get_file_stat(path: str) -> FileStat | None:
    """Return the metadata that identifies the version of `path`, or None if it does not exist."""
    try:
        result = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStat(result.st_ino, result.st_size, result.st_mtime_ns, result.st_ctime_ns)


def is_stat_stable(file_stat: FileStat) -> bool:
    """Return whether any future write to the file is guaranteed to change `file_stat`."""
    return abs(time.time_ns() - file_stat.modified_ns) > TIMESTAMP_RESOLUTION_NS


def open_regular(path: str) -> BinaryIO:
    """Open `path` for reading. Raise OSError for a pipe or device, which could block forever."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a regular file", path)
    return open(descriptor, "rb", buffering=0)


def open_private(path: str, flags: int) -> int:
    """Open `path`, creating it with mode 0600. Pass this function as the `opener` of `open`."""
    return os.open(path, flags, 0o600)


def write_atomically(path: str, data: bytes) -> None:
    """Replace the contents of `path` with `data`. The caller must exclude other writers."""
    temporary_path = f"{path}.new"
    with open(temporary_path, "wb", opener=open_private) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(temporary_path, path)


def read_small_file(path: str, limit_mib: int) -> bytes | None:
    """Return the contents of `path`, or None if it is missing. Raise OSError above `limit_mib`."""
    try:
        with open_regular(path) as file:
            if os.fstat(file.fileno()).st_size > limit_mib << 20:
                raise OSError(errno.EFBIG, f"larger than the limit of {limit_mib} MiB", path)
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


class ParsedFileCache(Generic[T]):
    """Caches `parse` of up to `max_entries` files of at most `limit_mib` until they change."""

    def __init__(self, parse: Callable[[bytes], T], limit_mib: int, max_entries: int = 16) -> None:
        self._parse = parse
        self._limit_mib = limit_mib
        self._load_cached = lru_cache(maxsize=max_entries)(self._load_file)

    def __call__(self, path: str) -> T | None:
        file_stat = get_file_stat(path)
        if file_stat is None:
            return None
        if is_stat_stable(file_stat):
            return self._load_cached(path, file_stat)
        return self._load_file(path, file_stat)

    def _load_file(self, path: str, _file_stat: FileStat) -> T | None:
        """Read and parse `path`. `_file_stat` is only part of the cache key."""
        data = read_small_file(path, self._limit_mib)
        return None if data is None else self._parse(data)


def decode_json(data: bytes, target_type: type[T]) -> T:
    """Decode `data` as `target_type`. Raise ValueError for any invalid input.

    This uses the `json` module because it also accepts a BOM and UTF-16.
    """
    try:
        return msgspec.convert(sanitize_json(json.loads(data)), target_type, strict=False)
    except RecursionError:
        raise ValueError(MAX_DEPTH_MESSAGE) from None


def describe_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON at line {error.lineno}, column {error.colno}"
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
