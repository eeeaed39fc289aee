"""Parses and validates an export."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import msgspec
from msgspec.structs import astuple

from traces_core.formats import export_details, recorder_lines
from traces_core.formats.export_lines import (
    EXPORT_VERSION,
    AnyDataLine,
    DispatchLine,
    EndLine,
    RecordLine,
    StartLine,
    UsageLine,
)
from traces_core.model.json_values import MAX_DEPTH_MESSAGE
from traces_core.model.usage import MAX_TOKEN_COUNT, compute_slot

MAX_LINE_MIB = 64
MAX_NUMBER = 10**18  # of a count, a duration or a cost
ERRORS_BY_MAGIC_BYTES = {
    b"\x1f\x8b": "it is compressed; unpack it first",
    b"PK": "it is a zip file; unpack it first",
    codecs.BOM_UTF16_LE: "it is UTF-16; save it as UTF-8",
    codecs.BOM_UTF16_BE: "it is UTF-16; save it as UTF-8",
}

_decode_line = msgspec.json.Decoder(StartLine | EndLine | AnyDataLine).decode


class InvalidExportError(ValueError):
    def __init__(self, line_number: int, cause: str) -> None:
        super().__init__(cause)
        self.line_number = line_number


def read_export(file: BinaryIO) -> Iterator[tuple[AnyDataLine, int]]:
    """Yield each data line of `file` with its size. Raise InvalidExportError.

    The file can hold several exports, one after another.
    """
    line_number, data_count, is_inside, is_complete = 0, 0, False, False
    for line_number, text in enumerate(iter(partial(file.readline, MAX_LINE_MIB << 20), b""), 1):
        try:
            if not is_inside:
                is_inside, data_count = _parse_start_line(text), 0
            elif isinstance(line := _decode_line(text), AnyDataLine):
                data_count += 1
                yield _validate_line(line), len(text)
            elif isinstance(line, StartLine):
                raise ValueError("the export before this one is truncated")
            elif line.lines != data_count:
                raise ValueError(
                    f"it should have {line.lines:,} lines of data, and has {data_count:,}"
                )
            else:
                is_inside, is_complete = False, True
        except (ValueError, TypeError, RecursionError) as error:
            if text.strip():
                raise InvalidExportError(line_number, _describe_cause(error, text)) from None
    if is_inside or not is_complete:
        cause = "it is truncated" if is_inside else "it is empty"
        raise InvalidExportError(max(1, line_number), cause)


def _parse_start_line(text: bytes) -> bool:
    """Return True if `text` starts an export, and False if it is blank. Raise ValueError."""
    for magic_bytes, cause in ERRORS_BY_MAGIC_BYTES.items():
        if text.startswith(magic_bytes):
            raise ValueError(cause)
    if not (text := text.removeprefix(codecs.BOM_UTF8).strip()):
        return False
    version = re.search(rb'"route_traces_export"\s*:\s*(\d{1,9})', text[:1000])
    if version and int(version[1]) > EXPORT_VERSION:
        raise ValueError("it is from a newer route-traces; upgrade this installation")
    if not (version and isinstance(_decode_line(text), StartLine)):
        raise ValueError("it has no `traces-client export` header")
    return True


def _describe_cause(error: Exception, text: bytes) -> str:
    if len(text) >= MAX_LINE_MIB << 20:
        return f"the line is longer than the limit of {MAX_LINE_MIB} MiB"
    if isinstance(error, RecursionError):
        return f"the line is {MAX_DEPTH_MESSAGE}"
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text"
    if type(error) is msgspec.DecodeError:
        return "the line is not valid JSON" if text.endswith(b"\n") else "it is truncated"
    return str(error)[:300]


def _validate_line(line: AnyDataLine) -> AnyDataLine:
    if isinstance(line, RecordLine):
        line.fields = recorder_lines.validate_fields(line.record_type, line.fields, strict=False)
        if not 0 <= line.line < MAX_NUMBER:
            raise ValueError("`line` is not a line number")
    elif isinstance(line, UsageLine):
        _validate_requests(line)
    elif isinstance(line, DispatchLine):
        if line.execution or line.candidates:
            _validate_numbers(line)
        if line.details:
            _validate_details(line)
    return line


def _validate_requests(line: UsageLine) -> None:
    for request in line.requests:
        if len(request.tokens) != 5 or not all(0 <= n < MAX_TOKEN_COUNT for n in request.tokens):
            raise ValueError("the `tokens` of a request are not five valid counts")
        amounts = (request.cost_usd or 0, request.rebuild_usd, request.long_context_usd)
        if min(amounts) < 0 or max(*amounts, abs(request.short_ttl_usd)) >= MAX_NUMBER:
            raise ValueError("the cost of a request is not a valid amount")
        if (
            compute_slot(request.ts) != compute_slot(line.ts)
            or not 0 <= request.cache_ttl < 1 << 31
        ):
            raise ValueError("the times of a request are outside the 15 minutes of its line")


def _validate_details(line: DispatchLine) -> None:
    details = bytes(line.details)
    export_details.validate_json(details)
    if line.kind != "run":
        export_details.validate_details(details)
    elif ((run := line.build_run()).id, run.ts) != (line.id, line.ts):
        raise ValueError("`details` are of another run")


def _validate_numbers(line: DispatchLine) -> None:
    numbers: list[float | None] = [candidate.rank for candidate in line.candidates]
    if execution := line.execution:
        numbers += (execution.duration_ms, execution.cost_usd, execution.files_edited)
        numbers += (execution.tool_calls, execution.tool_errors)
        numbers += astuple(execution.tokens) if execution.tokens else ()
    if max(map(abs, filter(None, numbers)), default=0) >= MAX_NUMBER:
        raise ValueError(f"a number is over the limit of {MAX_NUMBER:.0e}")
