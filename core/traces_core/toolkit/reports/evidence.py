"""Reports on the evidence tables, which store individual events and decisions."""

import hashlib
from typing import Annotated

from traces_core.fileio.files import decode_json
from traces_core.query.base import describe_flag
from traces_core.query.context import Context
from traces_core.render.formatting import format_count
from traces_core.sources.toolkit.database import ReadOnlyConnection, Row
from traces_core.sources.toolkit.tables import build_decisions_sql
from traces_core.toolkit.reports.base import (
    DbReport,
    DbReportAnswer,
    ReportTable,
    build_table,
    escape_like_pattern,
    format_local_time,
    resolve_session_id,
)

MAX_EVENTS = 500
MAX_DECISIONS = 200
INVESTIGATE_FAILURE_RATE = 0.65
WATCH_FAILURE_RATE = 0.25
RESULT_LABELS = {True: "ok", False: "failed", None: None}

EventLimit = Annotated[int, describe_flag("the maximum number of rows, from 1 to 500", "N")]
RouteKey = Annotated[str, describe_flag("a route", "AGENT:SKILL", positional=True)]


def _decode_json_cell(value: object, default: object) -> object:
    """Decode `value` as JSON. Return `default` if it is empty, and `value` if it is invalid."""
    try:
        return decode_json(str(value).encode(), object) if value else default
    except ValueError:
        return value


def _convert_optional_bool(value: object) -> bool | None:
    return None if value is None else bool(value)


def _read_events(
    connection: ReadOnlyConnection,
    limit: int,
    condition: str = "1",
    *parameters: str,
    **column_values: str | int | None,
) -> list[Row]:
    """Return the latest events that match the SQL `condition` and equal `column_values`.

    `parameters` are bound to `condition`. A column value of None is ignored.
    """
    if not connection.get_columns("evidence_events"):
        return []
    filters = {column: value for column, value in column_values.items() if value is not None}
    where_clause = " AND ".join([f"({condition})", *(f"{column} = ?" for column in filters)])
    order = connection.build_newest_first_order("ts")
    rows = connection.fetch_rows(
        f"SELECT * FROM evidence_events WHERE {where_clause} ORDER BY {order} LIMIT ?",
        [*parameters, *filters.values(), _clamp_limit(limit, MAX_EVENTS)],
    )
    for row in rows:
        row["success"] = _convert_optional_bool(row.get("success"))
        row["metadata"] = _decode_json_cell(row.get("metadata"), {})
    return rows


def _clamp_limit(limit: int, maximum: int) -> int:
    """Clamp `limit` to the range from 1 to `maximum`. A `limit` of 0 means `maximum`."""
    return max(1, min(limit or maximum, maximum))


def _build_events_table(context: Context, events: list[Row], title: str = "") -> ReportTable:
    rows = (
        {
            "time": format_local_time(context, event.get("ts")),
            "type": event.get("event_type"),
            "route": event.get("route_key") or event.get("agent") or event.get("skill"),
            "result": RESULT_LABELS[event["success"]],
            "detail": event.get("error") or event.get("target") or event.get("action"),
        }
        for event in events
    )
    return build_table(rows, "time", "type", "route", "result", "detail", title=title)


def _build_events_answer(context: Context, events: list[Row]) -> DbReportAnswer:
    return DbReportAnswer(data=events, tables=[_build_events_table(context, events)])


class EvidenceFailures(DbReport):
    """List the latest evidence events that failed. `failures` lists dispatches instead.

    Example: traces-client db evidence-failures --limit 10
    """

    route_key: Annotated[str | None, describe_flag("only this route", "AGENT:SKILL")] = None
    agent: Annotated[str | None, describe_flag("only this agent", "NAME")] = None
    skill: Annotated[str | None, describe_flag("only this skill", "NAME")] = None
    limit: EventLimit = 50

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        return self._list_events(connection, context, success=0)

    def _list_events(
        self, connection: ReadOnlyConnection, context: Context, **column_values: str | int | None
    ) -> DbReportAnswer:
        column_values |= {"route_key": self.route_key, "agent": self.agent, "skill": self.skill}
        events = _read_events(connection, self.limit, "1", **column_values)
        return _build_events_answer(context, events)


class EvidenceRecent(EvidenceFailures):
    """List the latest evidence events.

    Example: traces-client db evidence-recent --type route_outcome
    """

    session: Annotated[
        str | None, describe_flag("a session id, or a unique prefix of one", "ID")
    ] = None
    type: Annotated[str | None, describe_flag("only this event type", "TYPE")] = None
    failures: Annotated[bool, describe_flag("only failed events")] = False

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        session = resolve_session_id(connection, "evidence_events", self.session)
        success = 0 if self.failures else None
        return self._list_events(
            connection, context, session_id=session, event_type=self.type, success=success
        )


class EvidenceFileHistory(DbReport):
    """List the evidence events whose target contains some text.

    Example: traces-client db evidence-file-history billing/
    """

    target: Annotated[
        str, describe_flag("a path, or a substring of a target", "TARGET", positional=True)
    ]
    limit: EventLimit = 50

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        digest = hashlib.sha256(self.target.encode()).hexdigest()[:24]
        pattern = f"%{escape_like_pattern(self.target)}%"
        condition = "target_hash = ? OR target LIKE ? ESCAPE '!'"
        events = _read_events(connection, self.limit, condition, digest, pattern)
        return _build_events_answer(context, events)


def _read_decisions(
    connection: ReadOnlyConnection, route_key: str, limit: int
) -> tuple[Row, list[Row]]:
    """Return the decision totals of `route_key`, and its latest `limit` decisions."""
    from_clause = (
        f"FROM {build_decisions_sql(connection)} WHERE route_key = ?1 "
        "OR route_key IS NULL AND agent || ':' || COALESCE(skill, '') = ?1"
    )
    (totals,) = connection.fetch_rows(
        "SELECT COUNT(*) AS decisions, "
        "COUNT(CASE WHEN failure = 1 OR outcome = 'failure' THEN 1 END) AS failures, "
        "COUNT(CASE WHEN outcome IN ('success', 'weak_success') THEN 1 END) AS successes, "
        f"MAX(updated_at) AS last_seen {from_clause}",
        [route_key],
    )
    if not totals["decisions"]:  # the table may not exist
        return totals, []
    decisions = connection.fetch_rows(
        f"SELECT * FROM evidence_route_decisions WHERE id IN (SELECT id {from_clause}) "
        f"ORDER BY {connection.build_newest_first_order('created_at')} LIMIT ?2",
        [route_key, limit],
    )
    for row in decisions:
        row["failure"] = _convert_optional_bool(row.get("failure"))
        row["gate_inputs_present"] = bool(row.get("gate_inputs_present"))
        row["stack"] = _decode_json_cell(row.get("stack"), [])
        row["alternates"] = _decode_json_cell(row.get("alternates"), [])
    return totals, decisions


def _build_route_context(
    connection: ReadOnlyConnection, context: Context, route_key: str, limit: int
) -> DbReportAnswer:
    limit = _clamp_limit(limit, MAX_DECISIONS)
    totals, decisions = _read_decisions(connection, route_key, limit)
    failures = _read_events(connection, limit, route_key=route_key, success=0)
    table_rows = (
        row
        | {"time": format_local_time(context, row.get("created_at")), "tool_error": row["failure"]}
        for row in decisions
    )
    columns = ("time", "model", "tool_error", "outcome", "request_snippet")
    summary = (
        f"{format_count(totals['decisions'], 'decision')}, "
        f"{totals['failures']} failed, {totals['successes']} succeeded"
    )
    notes = []
    if decisions and not connection.recorded_sql:
        notes.append("A row's outcome may be a sibling's; `traces-client list` has the log's.")
    return DbReportAnswer(
        data={"route_key": route_key, "totals": totals, "recent": decisions, "failures": failures},
        facts={route_key: summary},
        tables=[
            build_table(table_rows, *columns, title="Recent"),
            _build_events_table(context, failures, "Failures"),
        ],
        notes=notes,
    )


class RouteQuery(DbReport):
    key: RouteKey

    @property
    def route(self) -> str:
        key = self.key.strip().lower()
        return key if ":" in key else f"{key}:"  # the route of an agent with no skill


class EvidenceRouteContext(RouteQuery):
    """Show a route's totals, latest decisions and latest failures.

    Example: traces-client db evidence-route-context reviewer-code:parallel-code-review
    """

    limit: Annotated[
        int, describe_flag("the maximum number of rows per table, from 1 to 200", "N")
    ] = 20

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        return _build_route_context(connection, context, self.route, self.limit)


class EvidenceDecide(RouteQuery):
    """Show the toolkit's advice on a route: keep, watch or investigate.

    Example: traces-client db evidence-decide reviewer-code:parallel-code-review
    """

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        route_context = _build_route_context(connection, context, self.route, limit=10).data
        recommendation, confidence, reasons = _evaluate_route(route_context["totals"])
        return DbReportAnswer(
            data={
                "route_key": self.route,
                "recommendation": recommendation,
                "confidence": confidence,
                "reasons": reasons,
                "context": route_context,
            },
            facts={
                self.route: f"{recommendation} (confidence {confidence})",
                "Reason": " ".join(reasons),
            },
        )


def _evaluate_route(totals: Row) -> tuple[str, str, list[str]]:
    """Return the recommendation, its confidence and its reasons for a route's decision `totals`."""
    decision_count = totals["decisions"]
    if not decision_count:
        return "no_data", "none", ["No decision is recorded for this route."]
    failure_rate = totals["failures"] / decision_count
    if failure_rate > INVESTIGATE_FAILURE_RATE:
        recommendation = "investigate"
    elif failure_rate >= WATCH_FAILURE_RATE:
        recommendation = "watch"
    else:
        recommendation = "keep"
    min_decision_count = 4 if recommendation == "watch" else 3
    confidence = "medium" if decision_count >= min_decision_count else "low"
    reasons = [f"Decisions recorded: {decision_count}.", f"Failure rate: {failure_rate:.0%}."]
    if totals["successes"]:
        reasons.append(f"Successes recorded: {totals['successes']}.")
    return recommendation, confidence, reasons
