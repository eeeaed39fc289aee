"""Keeps the prices that were derived from genai-prices, whose import takes longer than a query."""

import os
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from traces_core import __version__
from traces_core.config.paths import get_cache_directory
from traces_core.fileio.files import read_small_file, write_atomically
from traces_core.model.json_values import compute_digest

MAX_ENTRY_MIB = 1


@cache
def compute_price_version() -> str:
    """Return a checksum of the installed genai-prices, without importing it."""
    spec, checksum = find_spec("genai_prices"), 0
    if spec and spec.origin:
        directory = os.path.dirname(spec.origin)
        for name in sorted(name for name in os.listdir(directory) if name.endswith(".py")):
            with open(f"{directory}/{name}", "rb") as file:
                checksum = zlib.crc32(file.read(), checksum)
    return f"{checksum:08x}"


def read_entry(model: str) -> bytes | None:
    """Return what was stored for `model` by this release, with the installed genai-prices."""
    with suppress(OSError, ValueError):
        data, header = read_small_file(_get_path(model), MAX_ENTRY_MIB) or b"", _get_header()
        return data.removeprefix(header) if data.startswith(header) else None
    return None


def write_entry(model: str, data: bytes) -> None:
    with suppress(OSError):  # the prices are then derived again next time
        path = _get_path(model)
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        write_atomically(path, _get_header() + data)  # concurrent writers have equal data


def _get_header() -> bytes:
    return f"{__version__} {compute_price_version()}\n".encode()


def _get_path(model: str) -> str:
    return f"{get_cache_directory(os.environ)}/prices/{compute_digest(model.encode())}"
