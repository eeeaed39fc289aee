"""The alert model. No field contains private text."""

from typing import Literal

from msgspec import Struct

Severity = Literal["info", "warning", "critical"]
RANK_BY_SEVERITY: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


class Ratio(Struct, frozen=True):
    count: int
    of: int


class Alert(Struct, frozen=True, kw_only=True):
    rule: str
    subject: str | None = None  # distinguishes alerts of the same rule
    severity: Severity
    state: Literal["firing", "resolved"] = "firing"
    summary: str
    cause: str
    advice: str
    since: float | None = None
    last_at: float | None = None  # time of the latest evidence, if old evidence must not notify
    resolved_at: float | None = None
    file: str | None = None  # the file that contains `first_line`
    first_line: int | None = None
    fired_line: int | None = None
    resolved_line: int | None = None
    before: Ratio | None = None
    after: Ratio | None = None
    muted: bool = False
    host: str | None = None

    @property
    def id(self) -> str:
        return f"{self.rule}/{self.subject}" if self.subject else self.rule

    @property
    def is_warning(self) -> bool:
        return self.state == "firing" and self.severity != "info"
