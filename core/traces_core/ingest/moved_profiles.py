"""Recognizes a profile whose directory was moved, so that its history follows it."""

import os
import sqlite3
from contextlib import suppress

from traces_core.config.paths import compute_path_digest
from traces_core.ingest.ledger_update import LedgerUpdate
from traces_core.ingest.retention import HistoryKeeper
from traces_core.ledger import profiles, records
from traces_core.ledger.file_table import FileTable
from traces_core.ledger.profiles import Profile
from traces_core.sources.base import Root, Source


def describe_profile(root: Root) -> Profile | None:
    """Return the current state of the profile of `root`, if it has one and exists."""
    if directory := root.profile_directory:
        with suppress(OSError):
            modified_ns = os.stat(root.path if os.path.exists(root.path) else directory).st_mtime_ns
            return Profile(root.scope, directory, os.path.realpath(directory), modified_ns)
    return None


def find_earlier_scopes(
    connection: sqlite3.Connection,
    files: FileTable,
    source: Source,
    root: Root,
    changed_group_ids: set[int],
) -> list[str]:
    """Return the scopes of the profiles that no longer exist, and were moved to `root`.

    The evidence is the same path, the same modification time, or a common session among
    `changed_group_ids`.
    """
    other_scopes = files.get_scopes(source.name).keys() - {root.scope}
    if not (other_scopes and (profile := describe_profile(root))):
        return []
    stored_profiles, earlier_scopes = profiles.read_profiles(connection), []
    for scope in sorted(other_scopes):
        old = stored_profiles.get(scope)
        if old and os.path.exists(old.real_directory) and not _is_redirected(old):
            continue
        # The id is all that a migrated ledger may have, and it is a digest of the path.
        has_same_path = scope == compute_path_digest(profile.directory)
        is_moved = old is not None and (
            old.directory == profile.directory
            or os.path.realpath(old.real_directory) == profile.real_directory
            or old.modified_ns == profile.modified_ns
        )
        scopes = {scope, root.scope}
        if has_same_path or is_moved or _share_group(connection, files, scopes, changed_group_ids):
            earlier_scopes.append(scope)
    return earlier_scopes


def adopt_moved_profiles(
    update: LedgerUpdate, history: HistoryKeeper, source: Source, root: Root
) -> None:
    """Move everything that the earlier scopes of `root` have to its history."""
    connection, changed_ids = update.connection, update.records.changed_group_ids
    for scope in find_earlier_scopes(connection, update.files, source, root, changed_ids):
        for file in list(update.files.get_files(source.name, scope).values()):
            history.retire_file(file, root.scope)
        profiles.delete_profile(connection, scope)
        if profile := describe_profile(root):
            profiles.save_profile(connection, profile)


def _is_redirected(profile: Profile) -> bool:
    return os.path.realpath(profile.real_directory) != profile.real_directory


def _share_group(
    connection: sqlite3.Connection, files: FileTable, scopes: set[str], group_ids: set[int]
) -> bool:
    return any(
        scopes <= {files.by_id[file_id].scope for file_id in file_ids}
        for file_ids in records.list_group_files(connection, group_ids).values()
    )
