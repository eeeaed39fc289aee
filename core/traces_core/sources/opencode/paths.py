"""Locates OpenCode's databases, and names each of their sessions as a virtual file."""

import os
from collections.abc import Mapping

from traces_core.config.paths import get_data_directory
from traces_core.model.json_values import compute_digest

DEFAULT_NAME = "opencode.db"
CHANNEL_PREFIX, CHANNEL_SUFFIX = "opencode-", ".db"
SESSION_SEPARATOR = "#"


def get_database_path(env: Mapping[str, str]) -> str:
    """OpenCode resolves a relative OPENCODE_DB against its data directory."""
    directory = f"{os.path.dirname(get_data_directory(env))}/opencode"
    name = env.get("OPENCODE_DB", "")
    return os.path.normpath(
        os.path.join(directory, name if name not in ("", ":memory:") else DEFAULT_NAME)
    )


def list_database_paths(root_path: str) -> list[str]:
    """Return `root_path`, or if it has the default name, the database of each release channel."""
    directory, root_name = os.path.split(root_path)
    if root_name != DEFAULT_NAME:
        return [root_path]
    try:
        names = sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [
        f"{directory}/{name}"
        for name in names
        if name == DEFAULT_NAME
        or (name.startswith(CHANNEL_PREFIX) and name.endswith(CHANNEL_SUFFIX))
    ]


def build_session_path(database_path: str, session_id: str) -> str:
    escaped_id = session_id.replace("%", "%25").replace(SESSION_SEPARATOR, "%23")
    return f"{database_path}{SESSION_SEPARATOR}{escaped_id}"


def split_session_path(path: str) -> tuple[str, str]:
    """Return the arguments of `build_session_path`."""
    database_path, _, escaped_id = path.rpartition(SESSION_SEPARATOR)
    return database_path, escaped_id.replace("%23", SESSION_SEPARATOR).replace("%25", "%")


def compute_key_prefix(database_path: str) -> str:
    """Return the start of the key of each session in `database_path`."""
    return compute_digest(os.fsencode(os.path.basename(database_path)))


def compute_file_key(database_path: str, session_id: str) -> str:
    return f"{compute_key_prefix(database_path)}/{compute_digest(session_id.encode())}"
