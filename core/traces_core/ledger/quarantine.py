"""Damaged ledger files. One is kept only until it is salvaged, or if that lost history."""

import os
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from traces_core.fileio.files import read_small_file, write_atomically

QUARANTINE_INFIX = ".damaged-"
REPORT_SUFFIX = "-loss"
SIDE_FILE_SUFFIXES = ("-wal", "-shm", REPORT_SUFFIX, f"{REPORT_SUFFIX}.new")


class HistoryLoss(Struct, frozen=True, kw_only=True):
    """What neither a damaged ledger nor a source file could supply."""

    record_count: int = 0
    dispatch_count: int = 0  # that are missing entirely
    is_exact: bool = False  # otherwise the counts are lower bounds
    period: tuple[float, float] | None = None  # of the affected dispatches


def quarantine_file(path: str) -> None:
    """Rename a damaged ledger. Its write-ahead log is beside it after every step."""
    stat = os.stat(path)  # the name is the same if this is killed and runs again
    modified_at = time.strftime("%Y%m%d-%H%M%S", time.gmtime(stat.st_mtime))
    new_path = f"{path}{QUARANTINE_INFIX}{modified_at}-{stat.st_ino}"
    try:
        os.link(f"{path}-wal", f"{new_path}-wal")
    except OSError:  # it is missing or already linked, or hard links are not supported
        with suppress(FileNotFoundError):
            os.rename(f"{path}-wal", f"{new_path}-wal")
    os.rename(path, new_path)
    _delete_side_files(path)


def list_quarantined_files(directory: str) -> list[str]:
    with suppress(OSError):
        names = sorted(name for name in os.listdir(directory) if QUARANTINE_INFIX in name)
        return [f"{directory}/{name}" for name in names if not name.endswith(SIDE_FILE_SUFFIXES)]
    return []


def delete_quarantined_file(path: str) -> None:
    """Delete `path` with its side files. Raise OSError."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    _delete_side_files(path)


def delete_orphaned_side_files(directory: str) -> None:
    """Delete what is left of the quarantined files that the user has deleted."""
    with suppress(OSError):
        for name in os.listdir(directory):
            if QUARANTINE_INFIX not in name or not name.endswith(SIDE_FILE_SUFFIXES):
                continue
            side_path = f"{directory}/{name}"
            # `quarantine_file` makes a second link to the log before it renames the ledger.
            if os.stat(side_path).st_nlink == 1 and not os.path.exists(
                side_path.rpartition("-")[0]
            ):
                os.unlink(side_path)


def read_loss(path: str) -> HistoryLoss | None:
    """Return the result of salvaging the quarantined `path`, or None if that is still to do."""
    with suppress(OSError, ValueError):
        data = read_small_file(path + REPORT_SUFFIX, limit_mib=1) or b""
        return msgspec.json.decode(data, type=HistoryLoss)
    return None


def write_loss(path: str, loss: HistoryLoss) -> None:
    write_atomically(path + REPORT_SUFFIX, msgspec.json.encode(loss))


def _delete_side_files(path: str) -> None:
    for suffix in SIDE_FILE_SUFFIXES:
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)
