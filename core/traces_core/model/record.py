"""The base class of everything that a source parses and the ledger stores."""

from collections.abc import Hashable, Iterable
from typing import ClassVar

import msgspec
from msgspec import Struct

from traces_core.model.json_masking import mask_json

ID_DEPTH = 2  # ids are never masked in a record, or in the event or the fields that it wraps


class Record(Struct, tag_field="type", omit_defaults=True, gc=False):
    """One parsed item of a source file, stored as a JSON object.

    A subclass's tag and field names are a stored format. Changing them needs a migration if the
    source keeps history.
    """

    ts: float

    # Appending only such records to a file lets its source try `build_update`.
    is_activity: ClassVar[bool] = False

    @property
    def record_key(self) -> str:
        """An identifier that is equal for every copy of the record."""
        raise NotImplementedError

    @property
    def position(self) -> int:
        """The record's position in its file, if the source orders or replaces records by it."""
        return 0

    def list_link_keys(self) -> Iterable[str]:
        """Return keys that link groups. Groups that share a key are built together."""
        return ()

    @property
    def history_key(self) -> Hashable:
        """An identifier that an edit of the record's text, or a new parser, does not change."""
        return self.record_key

    @property
    def call_key(self) -> str:
        """The `compute_call_key` of the call that the record is about, or ""."""
        return ""

    def encode_masked(self) -> bytes:
        """Return its stored form without credentials. Its keys and its matches must not change."""
        return mask_json(msgspec.json.encode(self), ID_DEPTH)

    def get_project(self) -> str:
        """Return the working directory that `exclude` is tested against, or ""."""
        return ""

    def get_title(self) -> str:
        """Return the text that `redact_text` keeps, or ""."""
        return ""

    def redact_text(self) -> bool:
        """Remove the excerpts and paths that must not outlive the file. Return True if any."""
        return False

    def erase_quotes(self, cutoff: float) -> bool:
        """Remove what it quotes from lines up to the time `cutoff`. Return whether it had any."""
        return False
