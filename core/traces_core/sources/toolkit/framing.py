"""Splits lines of the log into events. The result does not depend on how the input was batched.

A complete object at the start of a line counts at once, even without its LF. Valid events that
share a line with damaged text are recovered.
"""

import re
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.fileio.lines import LineBatch
from traces_core.formats.route_log import Decision, Outcome, ParsedLine, SkippedLine
from traces_core.sources.toolkit.repair import LENIENT_DECODER, RepairResult, repair_line

MAX_LINE_BYTES = 1 << 20
MAX_FRAGMENTS = 8  # per damaged line
MAX_EXTRA_FIELDS = 32
OVERLONG_LINE = SkippedLine("longer than 1 MiB")
DECODE_ERRORS = (ValueError, RecursionError)

# These patterns run on Latin-1 text, in which one character is one byte.
# An atomic group replaces `(?:...)*+`, which early releases of Python 3.11 match incorrectly.
PADDING = re.compile(r"(?>(?:[ \t\r\n\0]++|\xef\xbb\xbf)*)")
EVENT_START = re.compile(r'\{ ?"type" ?: ?"(?:decision|outcome)"')


class Frames(Struct):
    """Parallel lists of events, their bytes and their line numbers, in file order."""

    extra_fields: tuple[str, ...]  # unknown fields that the strict decoder accepts from now on
    events: list[ParsedLine] = []
    texts: list[bytes] = []
    line_numbers: list[int] = []
    repairs: dict[int, RepairResult] = {}  # by index in the lists


def parse_batch(batch: LineBatch, extra_fields: tuple[str, ...]) -> Frames:
    """Return the events in `batch`, and remove those of its partial line from `batch.partial`."""
    framer = _Framer(Frames(extra_fields), batch.first_line_number, batch.is_first_truncated)
    framer.add_lines(batch.lines)
    if not framer.is_overlong:
        batch.partial = framer.add_leading_objects(batch.partial)
    return framer.frames


@lru_cache(maxsize=8)
def _create_strict_decoder(extra_fields: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Return a decoder that rejects undeclared fields other than `extra_fields`."""
    names = {f"extra_{index}": name for index, name in enumerate(extra_fields)}
    fields = [(attribute, str | float | bool | list[str] | None, None) for attribute in names]
    decision_type, outcome_type = (
        msgspec.defstruct(
            base.__name__, fields, bases=(base,), rename=names, forbid_unknown_fields=True
        )
        for base in (Decision, Outcome)
    )
    return msgspec.json.Decoder(decision_type | outcome_type)


class _Framer:
    def __init__(self, frames: Frames, line_number: int, is_overlong: bool) -> None:
        self.frames, self._line_number = frames, line_number
        self.is_overlong = is_overlong  # the start of the current line was dropped

    def add_lines(self, lines: list[bytes]) -> None:
        """Decode each run of valid lines in one call, and salvage the lines between the runs."""
        frames = self.frames
        has_overlong_line = self.is_overlong or max(map(len, lines), default=0) > MAX_LINE_BYTES
        remaining_lines, index = iter(lines), 0
        while index < len(lines):
            event_count = len(frames.events)
            try:
                if has_overlong_line:
                    next(remaining_lines)
                else:
                    decoder = _create_strict_decoder(frames.extra_fields)
                    frames.events.extend(map(decoder.decode, remaining_lines))
            except DECODE_ERRORS:
                pass  # `extend` keeps the events before the invalid line
            run_length = len(frames.events) - event_count
            frames.texts += map(bytes.strip, lines[index : index + run_length])
            frames.line_numbers += range(self._line_number, self._line_number + run_length)
            self._line_number += run_length
            index += run_length
            if index < len(lines):
                self._recover_line(lines[index])
                self._line_number += 1
                index += 1

    def add_leading_objects(self, data: bytes) -> bytes:
        """Add the complete JSON objects at the start of `data`, and return the remainder."""
        text, end = data.decode("latin-1"), 0
        while True:
            padding = PADDING.match(text, end)
            start = padding.end() if padding else end
            try:
                end = (
                    LENIENT_DECODER.raw_decode(text, start)[1]
                    if text.startswith("{", start)
                    else start
                )
            except DECODE_ERRORS:
                end = start
            if not 0 < end - start <= MAX_LINE_BYTES:
                return data[start:]
            self._add_fragment(data[start:end])

    def _recover_line(self, line: bytes) -> None:
        """Add the events in a `line` that is not exactly one valid event."""
        if not self.is_overlong:
            line = self.add_leading_objects(line)
        if len(line) > MAX_LINE_BYTES:  # a valid event can have been appended to its end
            line, self.is_overlong = line[-MAX_LINE_BYTES:], True
        starts = [match.start() for match in EVENT_START.finditer(line.decode("latin-1"))]
        consumed = 0
        # After MAX_FRAGMENTS only the last event start is tried, which keeps the cost linear.
        for start in [*islice(starts, MAX_FRAGMENTS), *starts[-1:], len(line)]:
            if self.is_overlong:
                self._add_event(OVERLONG_LINE, b"")
                self.is_overlong = False
            elif fragment := line[consumed:start]:
                self._add_fragment(fragment)
            else:
                continue
            consumed = len(line) - len(self.add_leading_objects(line[start:]))

    def _add_fragment(self, text: bytes) -> None:
        try:
            event: ParsedLine = _create_strict_decoder(self.frames.extra_fields).decode(text)
        except DECODE_ERRORS:
            repair = self.frames.repairs[len(self.frames.events)] = repair_line(text)
            event = repair.event
            for diagnostic in repair.diagnostics:
                if diagnostic.kind == "new field":
                    self._add_extra_field(diagnostic.name)
        self._add_event(event, text)

    def _add_event(self, event: ParsedLine, text: bytes) -> None:
        self.frames.events.append(event)
        self.frames.texts.append(text)
        self.frames.line_numbers.append(self._line_number)

    def _add_extra_field(self, name: str) -> None:
        """Let the strict decoder accept the field `name`, since every later line may have it."""
        extra_fields = self.frames.extra_fields
        known_names = {*Decision.__struct_fields__, *Outcome.__struct_fields__, *extra_fields}
        if name.isidentifier() and name not in known_names and len(extra_fields) < MAX_EXTRA_FIELDS:
            self.frames.extra_fields += (name,)
