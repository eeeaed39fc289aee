"""The report on open and resolved governance events."""

from typing import Annotated, Literal

from traces_core.query.base import Limit, SessionId, describe_flag
from traces_core.query.context import Context
from traces_core.render.terminal import format_clock_time
from traces_core.sources.toolkit.database import ReadOnlyConnection
from traces_core.toolkit.evidence_queries import build_governance_sql, parse_governance_event
from traces_core.toolkit.reports.base import (
    DbReport,
    DbReportAnswer,
    ReportTable,
    resolve_session_id,
)

STATE_CONDITIONS = {
    "open": "AND resolved_at IS NULL",
    "resolved": "AND resolved_at NOT NULL",
    None: "",
}


class Governance(DbReport):
    """Count open and resolved governance events, and list the latest.

    Example: traces-client db governance --state open
    """

    state: Annotated[
        Literal["open", "resolved"] | None, describe_flag("only events in this state")
    ] = None
    type: Annotated[str | None, describe_flag("only this event type", "TYPE")] = None
    session: SessionId = None
    limit: Limit = 20

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        from_clause = (
            f"FROM {build_governance_sql(connection)} "
            "WHERE (?1 IS NULL OR event_type = ?1) AND (?2 IS NULL OR session_id = ?2)"
        )
        parameters = [self.type, resolve_session_id(connection, "governance_events", self.session)]
        (counts,) = connection.fetch_rows(
            "SELECT COUNT(*) - COUNT(resolved_at) AS open, "
            f"COUNT(resolved_at) AS resolved {from_clause}",
            parameters,
        )
        context.check_answer_size(self.limit or counts["open"] + counts["resolved"])
        rows = connection.fetch_rows(
            f"SELECT * {from_clause} {STATE_CONDITIONS[self.state]} ORDER BY id DESC LIMIT ?3",
            [*parameters, self.limit or -1],
        )
        events = [parse_governance_event(row, context.zone) for row in rows]
        table_rows = [
            [
                event.ts and format_clock_time(event.ts, context.zone),
                event.event_type,
                event.severity,
                event.tool_name,
                event.state,
                event.payload,
            ]
            for event in events
        ]
        header = ["time", "type", "severity", "tool", "state", "payload"]
        return DbReportAnswer(
            data=counts | {"events": events},
            facts={"Events": "{open:,} open, {resolved:,} resolved".format(**counts)},
            tables=[ReportTable(header, table_rows)],
        )
