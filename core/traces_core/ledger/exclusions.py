"""Remembers which groups were active in an excluded directory, without naming either."""

import sqlite3
from collections.abc import Collection

from traces_core.config.settings import SessionFilter, list_directory_prefixes
from traces_core.model.json_values import compute_digest


def add_excluded_group(connection: sqlite3.Connection, group_key: str, directory: str) -> None:
    """Each ancestor of `directory` is stored, as a later filter can name any."""
    rows = [
        (_hash_text(group_key), _hash_text(each)) for each in list_directory_prefixes(directory)
    ]
    sql = "INSERT OR IGNORE INTO excluded_groups VALUES (?, ?)"
    connection.executemany(sql, rows)


def select_excluded_groups(
    connection: sqlite3.Connection, group_keys: Collection[str], session_filter: SessionFilter
) -> set[str]:
    """Return those `group_keys` that `session_filter` excludes."""
    prefixes = set(map(_hash_text, session_filter.prefixes))
    sql = "SELECT directory_digest FROM excluded_groups WHERE group_digest = ?"
    return {
        group_key
        for group_key in (group_keys if prefixes else ())
        if any(prefix in prefixes for (prefix,) in connection.execute(sql, [_hash_text(group_key)]))
    }


def _hash_text(text: str) -> str:
    return compute_digest(text.encode(errors="replace"))
