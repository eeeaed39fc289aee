"""Identifies a thread from its `session_meta`, and finds the root thread of its session."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from traces_core.fileio.archives import decompress_zstd
from traces_core.fileio.files import open_regular
from traces_core.fileio.lines import iter_lines, read_blocks, skip_bytes
from traces_core.sources.codex import paths
from traces_core.sources.codex.schema import (
    LINE_DECODER,
    MAX_DECOMPRESSED_MIB,
    Payload,
    get_string,
    get_value,
)
from traces_core.sources.sessions.decoding import DECODE_ERRORS, decode_json
from traces_core.sources.sessions.jsonl import MAX_LINE_BYTES

MAX_DEPTH = 32  # of nested subagents
DEFAULT_ROLE = "default"


class ThreadOrigin(Struct, frozen=True):
    """What started a subagent's thread."""

    parent_id: str
    role: str
    is_spawned: bool  # by `spawn_agent`; reviews and guardians have no call
    is_parent_root: bool
    task_name: str


def parse_origin(metadata: Payload) -> ThreadOrigin | None:
    """Return None if `metadata` is a root thread's."""
    subagent = get_value(metadata.source, "subagent")
    if not subagent:
        return None
    spawn = get_value(subagent, "thread_spawn")
    if spawn:
        role = metadata.agent_role or get_string(spawn, "agent_role") or DEFAULT_ROLE
    else:
        role = get_string(subagent) or get_string(subagent, "other") or "subagent"
    return ThreadOrigin(
        parent_id=get_string(spawn, "parent_thread_id") or metadata.parent_thread_id or "",
        role=role,
        is_spawned=bool(spawn),
        is_parent_root=get_value(spawn, "depth") == 1,
        task_name=get_string(spawn, "agent_path").rpartition("/")[2],
    )


def find_root_thread(home: str, thread_id: str, metadata: Payload | None = None) -> str:
    """Return the id of the root thread, or of the first ancestor whose rollout is unreadable."""
    for _ in range(MAX_DEPTH):
        metadata = metadata or _read_metadata(home, thread_id)
        origin = parse_origin(metadata) if metadata else None
        if not (metadata and origin):
            break
        if metadata.session_id and metadata.session_id != thread_id:
            return metadata.session_id
        if origin.is_parent_root or not origin.parent_id:
            return origin.parent_id or thread_id
        thread_id, metadata = origin.parent_id, None
    return thread_id


def read_rollout_lines(path: str, offset: int = 0) -> Iterator[bytes]:
    """Yield the lines from `offset` on, which counts decompressed bytes. Raise OSError."""
    with open_regular(path) as file:
        if path.endswith(paths.COMPRESSED_SUFFIX):
            blocks = skip_bytes(decompress_zstd(file, MAX_DECOMPRESSED_MIB), offset)
        else:
            blocks = read_blocks(file, offset)
        yield from iter_lines(blocks, MAX_LINE_BYTES)


def _read_metadata(home: str, thread_id: str) -> Payload | None:
    for path in paths.find_thread_paths(home, thread_id):
        with suppress(OSError, *DECODE_ERRORS):
            first_line = next(filter(bytes.strip, read_rollout_lines(path)), b"")
            return decode_json(first_line, LINE_DECODER).payload
    return None
