"""The recorder's records, and what the records with one id say about a dispatch."""

from collections.abc import Iterable
from typing import Any

from traces_core.formats.recorder_lines import TOKEN_KINDS
from traces_core.model.dispatch import Execution, Tokens
from traces_core.model.record import Record

# The prefixes of group keys, which no session id can have. `forgotten.json` has digests of these.
DISPATCH_GROUP_PREFIX, OTHER_GROUP_PREFIX = "\0id ", "\0aside "
DISPATCH_ENTRY_TYPES = ("decision", "outcome", "ending", "failure")


class RecorderEntry(Record, tag="recorder_entry"):
    """One validated record of a recorder file."""

    entry_type: str
    file_name: str
    line: int
    fields: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.fields.get("id", ""))

    @property
    def record_key(self) -> str:
        # A repeated decision updates the first, so it has the same key.
        ts = 0.0 if self.entry_type == "decision" else self.ts
        return f"{self.entry_type} {self.fields.get('id')} {ts}"

    @property
    def group_key(self) -> str:
        is_about_dispatch = self.entry_type in DISPATCH_ENTRY_TYPES
        return (DISPATCH_GROUP_PREFIX if is_about_dispatch else OTHER_GROUP_PREFIX) + self.id

    def list_link_keys(self) -> Iterable[str]:
        return [self.id] if self.entry_type == "decision" else []

    def get_project(self) -> str:
        return str(self.fields.get("project", ""))

    def build_outcome_fields(self) -> dict[str, Any]:
        """Return an outcome or a failure report with the keys of a log's outcome line."""
        defaults = {"ts": self.ts, "key": self.fields.get("route", ""), "outcome": "failure"}
        return defaults | self.fields | {"file": self.file_name, "line": self.line}


class EntryHistory:
    """The recorder's entries with one id, in the order in which they were written."""

    def __init__(self, entries: Iterable[RecorderEntry]) -> None:
        self.entries = sorted(entries, key=lambda entry: (entry.file_name, entry.line))
        self.decision: dict[str, Any] = {}  # a later decision updates all fields but `ts`
        self.ending: dict[str, Any] = {}
        self.outcomes: list[str] = []
        for entry in self.entries:
            if entry.entry_type == "decision":
                first_ts = self.decision.get("ts", entry.ts)
                self.decision = self.decision | entry.fields | {"ts": first_ts}
            elif entry.entry_type == "ending":
                self.ending = entry.fields
            elif entry.entry_type == "outcome":
                self.outcomes.append(entry.fields["outcome"])

    def get_name(self, field_name: str) -> str:
        """Return the decision's field `field_name` in lower case, or "" if it has none."""
        return str(self.decision.get(field_name, "")).strip().lower()

    def build_execution(self) -> Execution | None:
        ending, is_started = self.ending, self.decision.get("running")
        if not (ending or is_started or "parent" in self.decision):
            return None
        is_running = is_started and not self.outcomes
        counts = ending.get("tokens")
        return Execution(
            status=ending.get("status") or ("running" if is_running else "unknown"),
            parent=self.decision.get("parent"),
            duration_ms=round(ending["duration_ms"]) if "duration_ms" in ending else None,
            model=ending.get("model"),
            tokens=Tokens(*(int(counts.get(kind, 0)) for kind in TOKEN_KINDS)) if counts else None,
            cost_usd=ending.get("cost_usd"),
        )
