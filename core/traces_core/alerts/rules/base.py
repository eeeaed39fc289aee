"""The definition of an alert rule, and its input."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from traces_core.alerts.state import DaemonState
from traces_core.config.schema import Thresholds
from traces_core.ledger.diagnostics import RecordLocation
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert, Severity


class RuleContext(Struct, kw_only=True):
    snapshot: Snapshot
    state: DaemonState
    includes_history: bool = False  # every past episode is needed, not only the latest

    @property
    def thresholds(self) -> Thresholds:
        return self.snapshot.settings.config.thresholds

    def get_dispatch_location(self, row_id: int, prefers_outcome: bool = False) -> RecordLocation:
        """Return the location of a dispatch, or of its outcome line if `prefers_outcome`."""
        dispatch = self.snapshot.get_dispatch(row_id)
        record = dispatch.outcome if prefers_outcome and dispatch.outcome else dispatch
        return RecordLocation(record.ts, record.file, record.line)


class Evidence(Struct, frozen=True):
    """The dispatches that a rule evaluates. An alert does not resolve because they are missing."""

    dispatch_filter: DispatchFilter
    is_unavailable: Callable[[Snapshot], bool]
    is_per_route: bool = False  # an alert's subject is the route whose dispatches it is about


class Rule(Struct, frozen=True):
    name: str
    severity: Severity
    find_alerts: Callable[["Rule", RuleContext], Iterable[Alert]]
    cause: str
    advice: str
    is_cacheable: bool = False  # its result depends only on the ledger and the thresholds
    evidence: Evidence | None = None

    def create_alert(self, summary: str, **fields: Any) -> Alert:
        """`summary` must hold no private text."""
        fields.update(summary=summary, cause=self.cause, advice=self.advice)
        return Alert(rule=self.name, severity=self.severity, **fields)

    def create_episode(
        self,
        summary: str,
        first: RecordLocation,
        fired: RecordLocation,
        resolved: RecordLocation | None,
        **fields: Any,
    ) -> Alert:
        """Return an alert that starts at `first`, fires at `fired` and ends at `resolved`."""
        return self.create_alert(
            summary,
            state="resolved" if resolved else "firing",
            since=first.ts,
            resolved_at=resolved.ts if resolved else None,
            file=first.file,
            first_line=first.line,
            fired_line=fired.line,
            resolved_line=resolved.line if resolved else None,
            **fields,
        )
