"""The ledger's state for one source file."""

from msgspec import Struct

from traces_core.fileio.files import FileStat

HISTORY_KEY = ""  # of the tracked file that holds the records of a scope's deleted files


class TrackedFile(Struct, frozen=True, gc=False):
    """A file as it was last read. Each field is a column of `files`."""

    id: int
    source: str
    scope: str  # of its root; "" if it is visible to every caller
    key: str  # unique within the source and the scope
    path: str = ""  # omitted for session files, unless there is an `error`
    stat: FileStat | None = None
    is_stable: bool = False  # any later write is certain to change `stat`
    version: str = ""  # of the parser and the configuration that it was read with
    cursor: bytes = b""  # in the source's own encoding
    error: str = ""  # why some of it could not be read
    needs_verification: bool = False  # part of what was read has not been compared since a change
    sort_key: tuple[float, ...] = ()  # orders the files that can hold copies of a record
    rank: int = 0  # its index in that order, from 1
    owner: str = ""  # the id of the installation that its records are from, if that is another
