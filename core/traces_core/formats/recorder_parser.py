"""Parses the recorder's lines, and erases or masks records in place."""

import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO

import msgspec

from traces_core.fileio.files import describe_error
from traces_core.formats import recorder_lines
from traces_core.model.credentials import has_keyword
from traces_core.model.json_masking import mask_json
from traces_core.model.json_values import sanitize_json

RECORD_PREFIX = b'{"%s":' % recorder_lines.VERSION_KEY.encode()
PADDING = b" \t\r\n\0\xef\xbb\xbf"  # whitespace, NUL and the bytes of a UTF-8 BOM
MAX_RECORDS_PER_LINE = 1000
MAX_LINE_BYTES = 2 * recorder_lines.MAX_RECORD_BYTES  # a truncated record, then a complete one
IDLE_FILE_SECONDS = 5  # after this long without a write, no write is assumed to be in progress

Fields = dict[str, Any]
ParseResult = tuple[str, Fields] | ValueError  # the record type and the fields, or the error

_decode_object = msgspec.json.Decoder(Fields).decode


class UnsupportedVersionError(ValueError):
    pass


def list_recorder_files(directory: str) -> list[str]:
    """Return the paths of the JSONL files in `directory`, which may be missing. Raise OSError."""
    try:
        return [f"{directory}/{name}" for name in os.listdir(directory) if name.endswith(".jsonl")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def parse_object(text: bytes) -> Fields:
    """Parse `text` as a JSON object, leniently if strict parsing fails. Raise only ValueError."""
    try:
        try:
            return _decode_object(text)
        except ValueError:
            value = json.loads(text.decode("utf-8-sig", "replace"))
            return msgspec.convert(sanitize_json(value), Fields)
    except (RecursionError, msgspec.ValidationError):
        raise ValueError("not a JSON object, or nested too deeply") from None


def normalize_keys(fields: Fields) -> tuple[str, Fields]:
    """Return the record type, and the other `fields` with lowercase keys and no version."""
    fields = {name.strip().lower(): value for name, value in fields.items()}
    version = fields.pop(recorder_lines.VERSION_KEY, 0)
    if isinstance(version, int) and version > recorder_lines.VERSION:
        raise UnsupportedVersionError("it is from a newer route-traces")
    record_type = str(fields.pop("type", "")).strip().lower()
    return record_type, fields


def split_records(line: bytes) -> Iterator[tuple[int, bytes, ParseResult]]:
    """Yield the offset, the text and the parse result of each record in `line`.

    A killed writer leaves a truncated record with no newline, so the next one shares its line.
    """
    if not line.strip(PADDING):
        return
    result = _parse_record(line)
    if isinstance(result, tuple) or line.count(RECORD_PREFIX) > MAX_RECORDS_PER_LINE:
        yield 0, line, result
        return
    offsets = [match.start() for match in re.finditer(re.escape(RECORD_PREFIX), line)]
    for start, end in pairwise([0, *offsets, len(line)]):
        text = line[start:end]
        if text.strip(PADDING):
            yield start, text, _parse_record(text)


def _parse_record(text: bytes) -> ParseResult:
    try:
        record_type, fields = normalize_keys(parse_object(text))
        fields = recorder_lines.validate_fields(record_type, fields, strict=False)
    except UnsupportedVersionError as error:
        return error
    except (ValueError, TypeError) as error:
        return ValueError(describe_error(error))
    return (record_type, fields) if "ts" in fields else ValueError("`ts` is required")


def erase_records(file: BinaryIO, should_erase: Callable[[Fields], bool]) -> None:
    """Overwrite with spaces the records that match `should_erase`, and all corrupt records.

    No offset changes, so writers can keep appending to `file`. Records of a newer format version
    are kept, and so is an unterminated last line that may still be being written.
    """

    def erase_record(text: bytes, result: ParseResult) -> bytes:
        is_erased = should_erase(result[1]) if isinstance(result, tuple) else True
        return b"" if is_erased else text

    _overwrite_records(file, erase_record)


def mask_records(file: BinaryIO) -> None:
    """Mask the credentials in `file` in place. It skips the same records as `erase_records`."""
    _overwrite_records(file, lambda text, _: mask_json(text, id_depth=1), has_keyword)


def _overwrite_records(
    file: BinaryIO,
    convert_record: Callable[[bytes, ParseResult], bytes],
    should_parse: Callable[[bytes], bool] = bool,
) -> None:
    """Replace each record with the result of `convert_record`, padded with spaces to its length."""
    fd = file.fileno()
    fcntl.flock(fd, fcntl.LOCK_EX)  # until `file` is closed; masking must not undo an erasure
    file_stat = os.fstat(fd)
    is_idle = time.time() - file_stat.st_mtime > IDLE_FILE_SECONDS
    line_offset = 0
    for line in iter(partial(file.readline, MAX_LINE_BYTES), b""):
        for record_offset, text, result in split_records(line) if should_parse(line) else ():
            is_corrupt = type(result) is ValueError and (is_idle or line.endswith(b"\n"))
            if is_corrupt or isinstance(result, tuple):
                old_text = text.rstrip(b"\n")
                if (new_text := convert_record(old_text, result)) != old_text:
                    os.pwrite(fd, new_text.ljust(len(old_text)), line_offset + record_offset)
        line_offset += len(line)
        if line_offset >= file_stat.st_size:
            break
    os.fsync(fd)
