"""Detects and decompresses compressed files."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import BinaryIO

from traces_core.fileio.cursor import CHUNK_BYTES

MODULE_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
UNSUPPORTED_SUFFIXES = (".zst", ".lz4", ".lz", ".br", ".zip", ".7z", ".tar", ".tgz", ".z")
MAX_COMPRESSION_RATIO = 200  # real logs have a compression ratio of about 10
MIN_SIZE_LIMIT_BYTES = 4 << 20  # decompressed size that is allowed at any ratio


def is_archive(path: str) -> bool:
    return path.lower().endswith((*MODULE_BY_SUFFIX, *UNSUPPORTED_SUFFIXES))


def decompress_file(path: str, file: BinaryIO) -> Iterator[bytes]:
    """Yield the decompressed chunks of `file`, in the format that the suffix of `path` names.

    Every failure raises OSError. For a corrupt file, the readable chunks are yielded first.
    """
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in MODULE_BY_SUFFIX or path.lower().endswith(f".tar{suffix}"):
        raise OSError(errno.EINVAL, "its format is not supported; unpack it, or use gzip")
    max_bytes = max(MIN_SIZE_LIMIT_BYTES, MAX_COMPRESSION_RATIO * os.fstat(file.fileno()).st_size)
    if _exceeds_size(MODULE_BY_SUFFIX[suffix], file, max_bytes):
        raise OSError(
            errno.EFBIG, f"it expands over {MAX_COMPRESSION_RATIO} times; unpack it yourself"
        )
    yield from _read_chunks(MODULE_BY_SUFFIX[suffix], file)


def decompress_zstd(file: BinaryIO, limit_mib: int) -> Iterator[bytes]:
    """Like `decompress_file`, for a Zstandard `file` that expands to at most `limit_mib` MiB."""
    if _exceeds_size(ZSTD_MODULE, file, limit_mib << 20):
        raise OSError(
            errno.EFBIG, f"it expands to over the limit of {limit_mib:,} MiB; unpack it yourself"
        )
    yield from _read_chunks(ZSTD_MODULE, file)


def _exceeds_size(module_name: str, file: BinaryIO, max_bytes: int) -> bool:
    """Decompression is fast compared with parsing, so a first pass only checks the size."""
    size = 0
    with suppress(OSError):
        for chunk in _read_chunks(module_name, file):
            size += len(chunk)
            if size > max_bytes:
                return True
    return False


def _read_chunks(module_name: str, file: BinaryIO) -> Iterator[bytes]:
    try:
        file.seek(0)
        with import_module(module_name).open(file) as stream:
            yield from iter(partial(stream.read1, CHUNK_BYTES), b"")
    except ImportError:
        raise OSError(errno.ENOSYS, f"the Python module {module_name} is missing") from None
    except Exception as error:  # each compression module has its own exception types
        if isinstance(error, OSError) and error.errno:  # the disk failed, not the decoder
            raise
        raise OSError(errno.EINVAL, "it is corrupt or truncated") from None
