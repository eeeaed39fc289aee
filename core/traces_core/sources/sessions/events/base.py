"""The base classes of events."""

from collections.abc import Hashable

from traces_core.model.record import Record

MIN_UNIQUE_ID_LENGTH = 16  # shorter subagent ids can recur in unrelated sessions


class SessionEvent(Record):
    """Sessions are linked by the calls that a fork copies, and by agents that outlive `/clear`."""

    subagent_id: str  # of the subagent whose transcript holds the event; "" for the main thread

    @property
    def record_key(self) -> str:
        return f"{type(self).__name__} {self.subagent_id} {self.ts}"

    @property
    def history_key(self) -> Hashable:
        return type(self), self.subagent_id, self.ts, getattr(self, "tool_id", "")


class PositionedEvent(SessionEvent, kw_only=True):
    """An event whose line `show` reads again."""

    path: str = ""  # "" once the file no longer has the line
    offset: int = 0

    def redact_text(self) -> bool:
        had_path, self.path, self.offset = bool(self.path), "", 0
        return had_path


def list_subagent_keys(subagent_id: str) -> list[str]:
    return [f"subagent {subagent_id}"] if len(subagent_id) >= MIN_UNIQUE_ID_LENGTH else []
