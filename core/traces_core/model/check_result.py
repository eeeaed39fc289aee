"""The result of one of `doctor`'s checks."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["ok", "note", "fault"]


class CheckResult(Struct):
    topic: str
    verdict: Verdict
    detail: str
    fix: str | None = None
