"""What the `record` commands share: their answer, and reading and appending records."""

import os
from typing import Any, ClassVar

import msgspec

from traces_core.fileio.files import describe_error
from traces_core.formats import recorder_lines
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import Dispatch
from traces_core.model.errors import RequestDeclinedError, UsageError
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context
from traces_core.render.terminal import TerminalWriter, escape_control_characters

RECORD_TYPES_WITH_PROJECT = ("decision", "evidence", "governance", "run")


class RecordAnswer(Answer, kw_only=True):
    id: str | None = None
    recorded: int = 0
    said: str = ""

    def write_text(self, writer: TerminalWriter) -> None:
        """Write only `said`, unwrapped, because a script may parse it."""
        writer.width = 0
        if self.said:
            writer.write_paragraph(self.said)


class RecordCommand(Query[RecordAnswer], kw_only=True):
    reads_ledger: ClassVar[bool] = False

    def get_record_fields(self) -> dict[str, Any]:
        """Return the flags specific to this command, which have the record's field names."""
        flags = msgspec.structs.asdict(self)
        return {name: flags[name] for name in flags if name not in Query.__struct_fields__}

    def get_time_field(self, context: Context) -> dict[str, float]:
        """Return `ts` if `--now` is given. The default is the time at which a line is encoded."""
        return {} if self.now is None else {"ts": context.now}

    def write_record(
        self, context: Context, record_type: str, confirmation: str = "", **fields: Any
    ) -> RecordAnswer:
        """Append one record. The answer prints `confirmation` if set, or else the record's id.

        A generated id derives from the request's nonce, so a retried request counts once.
        """
        caller = context.settings.caller
        if record_type != "failure" and not fields.get("id"):
            nonce = caller.env.get("TRACES_NONCE", "")
            fields["id"] = recorder_lines.generate_id(record_type, nonce)
        if record_type in RECORD_TYPES_WITH_PROJECT:
            fields["project"] = caller.cwd
        fields |= self.get_time_field(context)
        line_count = append_lines(context, [encode_record(record_type, fields)])
        output = confirmation or fields["id"]
        if confirmation and not line_count:
            output = ""
        return RecordAnswer(id=fields["id"], recorded=line_count, said=output)


def encode_record(record_type: str, fields: dict[str, Any], error_prefix: str = "") -> bytes:
    try:
        return recorder_lines.encode_line(record_type, fields)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{error_prefix}{error}. Nothing was recorded.") from None


def append_lines(context: Context, lines: list[bytes]) -> int:
    """Append `lines` to the recorder's file, and return how many were written.

    A write error only prints a warning, so that a full disk does not fail the caller's script.
    """
    directory = context.settings.recorder_directory
    try:
        recorder_lines.append_lines(directory, b"".join(lines))
    except OSError as error:
        if context.daemon:
            raise RequestDeclinedError(f"The daemon cannot write to {directory}.") from None
        cause = describe_error(error)
        print_warning(f"nothing was recorded, as {directory} cannot be written ({cause}).")
        return 0
    return len(lines)


def print_warning(warning: str) -> None:
    os.write(2, f"traces-client: {escape_control_characters(warning)}\n".encode())


def get_install_field(snapshot: Snapshot, dispatch: Dispatch) -> dict[str, str]:
    """Return the `install` of an outcome, if `dispatch` belongs to another installation."""
    origin = snapshot.find_record(dispatch).details.origin if dispatch.is_imported else None
    return {"install": origin.install} if origin and origin.host else {}


def read_file_argument(
    context: Context, argument: str, label: str, max_bytes: int = recorder_lines.MAX_RECORD_BYTES
) -> bytes:
    """Read the file `argument`, or standard input for "-". `label` names it in error messages."""
    path = context.settings.caller.resolve_path(argument)
    if context.daemon and not os.path.isfile(path):
        raise RequestDeclinedError(f"{path} is not a regular file, so the client must read it.")
    is_stdin = argument == "-"
    try:
        with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"{label}: {path} cannot be read ({describe_error(error)}).") from None
    if len(data) > max_bytes:
        raise UsageError(f"{label} is larger than the limit of {max_bytes >> 20} MiB.")
    return data
