"""Detects that the installed package was replaced.

It compares file metadata, because a new commit may have the same version number.
"""

import traces_core
from traces_core.fileio.files import get_file_stat


class UpgradeDetector:
    def __init__(self) -> None:
        self._startup_fingerprint = _read_fingerprint()
        self._last_fingerprint = self._startup_fingerprint

    def has_changed(self) -> bool:
        return _read_fingerprint() != self._startup_fingerprint

    def is_upgrade_complete(self) -> bool:
        """Return whether a new package is installed, and is unchanged since the previous call."""
        fingerprint = _read_fingerprint()
        is_stable = fingerprint == self._last_fingerprint
        self._last_fingerprint = fingerprint
        return is_stable and fingerprint not in (None, self._startup_fingerprint)


def _read_fingerprint() -> tuple[int, int] | None:
    file_stat = get_file_stat(traces_core.__file__)
    return (file_stat.inode, file_stat.modified_ns) if file_stat else None
