"""`record -`: records the JSON lines on standard input."""

from typing import Any

import msgspec

from traces_core.commands.record_base import (
    RECORD_TYPES_WITH_PROJECT,
    RecordAnswer,
    RecordCommand,
    append_lines,
    encode_record,
    get_install_field,
    print_warning,
    read_file_argument,
)
from traces_core.config.settings import ALL_PROFILES
from traces_core.fileio.files import describe_error
from traces_core.formats import recorder_lines, recorder_parser
from traces_core.formats.recorder_references import REFERENCED_TYPES
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.toolkit import recorder_views

MAX_STDIN_BYTES = 64 << 20


class InputRecord(msgspec.Struct):
    line_number: int
    record_type: str
    fields: dict[str, Any]
    encoded: bytes = b""

    def encode_fields(self) -> None:
        self.encoded = encode_record(self.record_type, self.fields, f"Line {self.line_number}: ")


class RecordLines(RecordCommand, kw_only=True):
    """Record the JSON lines on standard input: all of them, or none if one is invalid.

    Example: traces-client record -
    """

    @property
    def is_local(self) -> bool:
        return True

    def build_answer(self, context: Context) -> RecordAnswer:
        data = read_file_argument(context, "-", "Standard input", MAX_STDIN_BYTES)
        records = [
            self._parse_line(context, line_number, line)
            for line_number, line in enumerate(data.split(b"\n"), 1)
            if line.strip(recorder_parser.PADDING)
        ]
        warnings = []
        if references := _list_external_references(records):
            context.settings = context.settings.select_profile(ALL_PROFILES)
            warnings = context.read_with_snapshot(
                lambda: _resolve_references(context.snapshot, references)
            )
        line_count = append_lines(context, [each.encoded for each in records]) if records else 0
        for warning in warnings if line_count else ():
            print_warning(warning)
        confirmation = f"Recorded {formatting.format_count(line_count, 'line')}."
        last_id = records[-1].fields.get("id") if records else None
        return RecordAnswer(id=last_id, recorded=line_count, said=confirmation)

    def _parse_line(self, context: Context, line_number: int, line: bytes) -> InputRecord:
        try:
            record_type, fields = recorder_parser.normalize_keys(recorder_parser.parse_object(line))
        except ValueError as error:
            raise UsageError(
                f"Line {line_number}: {describe_error(error)}. Nothing was recorded."
            ) from None
        if record_type in RECORD_TYPES_WITH_PROJECT:
            defaults = {
                "id": recorder_lines.generate_id(record_type),
                "project": context.settings.caller.cwd,
            }
            fields = defaults | fields
        if fields.get("ts") is None:
            fields |= self.get_time_field(context)
        record = InputRecord(line_number, record_type, fields)
        record.encode_fields()
        return record


def _list_external_references(records: list[InputRecord]) -> list[InputRecord]:
    """Return the `records` that refer to an id which none of them introduces."""
    introduced_ids = {(each.record_type, each.fields.get("id")) for each in records}
    return [
        each
        for each in records
        if each.record_type in REFERENCED_TYPES
        and each.fields.get("id")
        and (REFERENCED_TYPES[each.record_type], each.fields["id"]) not in introduced_ids
    ]


def _resolve_references(snapshot: Snapshot, records: list[InputRecord]) -> list[str]:
    """Raise TracesError for an unknown id. Return a warning instead if the record is a failure.

    A failure needs no dispatch, as it also counts for its route. An outcome of an imported
    dispatch gets its `install`.
    """
    warnings = []
    for record in records:
        record_id, prefix = record.fields["id"], f"Line {record.line_number}:"
        if record.record_type == "resolve":
            if not recorder_views.is_governance_event(snapshot, record_id):
                raise TracesError(
                    f"{prefix} no recorded governance event has the id {record_id!r}, so nothing "
                    "was recorded. `db governance --json` shows the ids."
                )
        elif dispatch := snapshot.find_by_id(record_id, whole=True):
            if record_id.lower() == f"{dispatch.id}@{dispatch.host}".lower():
                record.fields["id"] = dispatch.id
            if record.record_type == "outcome":
                record.fields = get_install_field(snapshot, dispatch) | record.fields
            record.encode_fields()
        elif record.record_type == "failure":
            warnings.append(
                f"{prefix} no dispatch has the id {record_id!r}, so the failure was recorded "
                "only for its route."
            )
        else:
            raise TracesError(
                f"{prefix} no dispatch has the id {record_id!r}, so nothing was recorded. "
                "`list` shows the ids."
            )
    return warnings
