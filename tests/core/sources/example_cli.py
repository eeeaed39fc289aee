"""A complete source for an imaginary agent CLI, which writes `~/example-cli/SESSION.jsonl`.

Each line is one session event as JSON.
"""

import os
from pathlib import Path

import msgspec

from traces_core.fileio.files import get_file_stat, open_regular
from traces_core.fileio.lines import LineCursor, read_lines, resume_cursor
from traces_core.model.json_values import compute_digest
from traces_core.model.source_files import SKIPPED_LINE, Diagnostic
from traces_core.sources.base import ALL_POSITIONS, Chunk, FileInfo, FileListing, ReadState, Root
from traces_core.sources.sessions.events import AnyEvent
from traces_core.sources.sessions.source import SessionSource


class Line(msgspec.Struct):
    cwd: str
    event: AnyEvent


class ExampleCliSource(SessionSource):
    name = "example"
    label = "examples"
    producer_name = "Example CLI"

    def get_roots(self, settings):
        return [Root(settings.caller.resolve_path("~/example-cli"), watch="tree")]

    def list_files(self, root, changed):
        paths = changed or map(str, Path(root.path).glob("*.jsonl"))
        return FileListing(
            [FileInfo(compute_digest(os.fsencode(p)), p, get_file_stat(p)) for p in paths]
        )

    def read_events(self, request):
        path, cursor = request.file.path, LineCursor()
        if request.cursor:
            cursor = msgspec.msgpack.decode(request.cursor, type=LineCursor)
        with open_regular(path) as file:
            if not resume_cursor(cursor, file, request.is_modified):
                cursor = LineCursor()
                yield Chunk(replaces=ALL_POSITIONS)
            for batch in read_lines(file, cursor, max_line_bytes=1 << 20):
                for number, text in enumerate(batch.lines, batch.first_line_number):
                    try:
                        line = msgspec.json.decode(text, type=Line)
                        yield Chunk(records={Path(path).stem: [line.event]}, project=line.cwd)
                    except ValueError:
                        yield Chunk(diagnostics=[Diagnostic(SKIPPED_LINE, path, number)])
        yield Chunk(state=ReadState(cursor=msgspec.msgpack.encode(cursor)))
