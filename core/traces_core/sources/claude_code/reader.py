"""Reads what is new in one transcript, or in a subagent's metadata file."""

from collections.abc import Iterator

import msgspec

from traces_core.fileio.files import open_regular, read_small_file
from traces_core.fileio.lines import resume_cursor
from traces_core.model.json_values import compute_digest
from traces_core.sources.base import ALL_POSITIONS, Chunk, ReadRequest, ReadState
from traces_core.sources.claude_code.cursor import TranscriptCursor
from traces_core.sources.claude_code.parser import TranscriptParser
from traces_core.sources.claude_code.paths import METADATA_SUFFIX, TranscriptPath, parse_path
from traces_core.sources.claude_code.schema import parse_embedded_object
from traces_core.sources.sessions.events import SubagentLink

NO_RECORD_ERROR = "no line of it is a transcript's record"

_decode_cursor = msgspec.msgpack.Decoder(TranscriptCursor).decode


def read_file(request: ReadRequest) -> Iterator[Chunk]:
    path = parse_path(request.root.path, request.file.path)
    modified_at = request.file.stat.modified_ns / 1e9 if request.file.stat else 0
    if request.file.path.endswith(METADATA_SUFFIX):
        yield _read_metadata(request, path, modified_at)
    else:
        yield from _read_transcript(request, path, modified_at)


def _read_transcript(
    request: ReadRequest, path: TranscriptPath, modified_at: float
) -> Iterator[Chunk]:
    cursor = _decode_cursor(request.cursor) if request.cursor else TranscriptCursor()
    session_filter = request.session_filter
    is_excluded = session_filter.is_excluded if session_filter.prefixes else None
    with open_regular(request.file.path) as file:
        block_count = len(cursor.lines.prefix.checksums) if request.is_verification else 0
        if not resume_cursor(cursor.lines, file, request.is_modified, block_count):
            cursor = TranscriptCursor()
            yield Chunk(replaces=ALL_POSITIONS)
        yield from TranscriptParser(file, path, cursor, is_excluded).parse_chunks()
    yield Chunk(state=cursor.create_read_state(request.now - modified_at, NO_RECORD_ERROR))


def _read_metadata(request: ReadRequest, path: TranscriptPath, modified_at: float) -> Chunk:
    """Parse a `.meta.json`, which is rewritten while the subagent runs. Its cursor is a digest."""
    data = read_small_file(request.file.path, 1) or b""
    fields = parse_embedded_object(data.decode("utf-8-sig", "replace"))
    unchanged = Chunk(state=ReadState(cursor=request.cursor))
    if not fields or path.workflow_agent_id:  # it may be half written
        return unchanged
    link = SubagentLink(
        ts=0,
        subagent_id=path.subagent_id,
        tool_id=fields.get_string("toolUseId"),
        agent_type=fields.get_string("agentType")[:200],
        teammate_name=fields.get_string("name")[:200],
        is_background=fields.get_string("requestShape") == "background",
        is_stopped_by_user=fields.get_value("stoppedByUser") is True,
    )
    digest = compute_digest(msgspec.msgpack.encode(link)).encode()
    if digest == request.cursor:
        return unchanged
    link.ts = modified_at
    return Chunk(
        records={path.session: [link]}, replaces=ALL_POSITIONS, state=ReadState(cursor=digest)
    )
