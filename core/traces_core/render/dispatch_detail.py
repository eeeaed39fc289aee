"""Formats one dispatch in full, for `why`. Each value is recorded, or is labelled as missing."""

from collections.abc import Iterator

from traces_core.formats.route_log import LOG_NAME, REASONS, meets_demote_floor
from traces_core.model.dispatch import (
    Dispatch,
    Evidence,
    GovernanceEvent,
    OutcomeLine,
    RecordMapping,
)
from traces_core.model.result import Result
from traces_core.render import execution, formatting
from traces_core.render.dispatches import (
    describe_basis,
    format_location,
    format_result,
    format_route,
)
from traces_core.render.terminal import Cell, Field, Style, TerminalWriter
from traces_core.sources.registry import list_session_sources

DEMOTE_FLOOR_DESCRIPTIONS = {
    True: "meets the demote floor",
    False: "does not meet the demote floor",
    None: "the demote floor cannot be evaluated without both counts",
}
KNOWN_KEYS = {"type", *RecordMapping.__annotations__, *Dispatch.__annotations__}
RESULT_LABELS = {Result.CLEAN: "no failure recorded", Result.UNKNOWN: "result unknown"}
FAILURE_LABELS_BY_ROUTING_RELEVANCE = {
    True: "a routing failure",
    False: "a failure, not of routing",
    None: "a failure",
}


def get_program_name(dispatch: Dispatch) -> str | None:
    """Return the name of the agent CLI that recorded `dispatch`, if one did."""
    sources = (source for source in list_session_sources() if source.name in dispatch.sources)
    return next((source.producer_name for source in sources), None)


def format_headline(dispatch: Dispatch) -> str:
    result = RESULT_LABELS.get(dispatch.result, dispatch.result)
    if dispatch.ambiguous:
        result += " (ambiguous)"
    headline = f"{format_route(dispatch)} → {result}: {describe_basis(dispatch)}"
    run = dispatch.execution
    if run and run.status == run.final_status == "error" and run.reported_status == "completed":
        headline += f", though {get_program_name(dispatch) or 'its program'} marked it completed"
    return headline


def list_fields(writer: TerminalWriter, dispatch: Dispatch) -> Iterator[Field]:
    yield from execution.list_concern_fields(dispatch)
    yield from _iter_summary_fields(writer, dispatch)
    yield from execution.list_fields(dispatch)
    if dispatch.line is not None and not dispatch.withheld:
        yield from _iter_log_fields(dispatch)
    elif not dispatch.transcript:
        yield from _iter_recorder_fields(dispatch)
    yield from _iter_verdict_fields(writer, dispatch)
    if dispatch.evidence:
        yield from _iter_evidence_fields(writer, dispatch, dispatch.evidence)
    yield from _iter_unrecognized_fields(dispatch)


def _iter_summary_fields(writer: TerminalWriter, dispatch: Dispatch) -> Iterator[Field]:
    timestamp = writer.format_time(dispatch.ts, seconds=True)
    age = formatting.format_age(dispatch.ts, writer.now)
    session = f"session {formatting.format_session(dispatch.session)}"
    if program_name := get_program_name(dispatch):
        session = f"{program_name} {session}"
    yield "When", f"{timestamp} ({age}), {session}"
    if dispatch.is_imported:
        yield "Host", dispatch.host
    if dispatch.withheld:
        yield "Task", ("withheld, as it is another project's", "dim")
    elif dispatch.task:
        yield "Task", dispatch.task
    elif dispatch.kind != "skill":
        placeholder = "not recorded or not exported" if dispatch.is_imported else "not recorded"
        yield "Task", (placeholder, "dim")
    yield "Project", dispatch.project
    if dispatch.stated_reason and not dispatch.transcript:
        yield "Reason", f'"{dispatch.stated_reason}"'


def _iter_recorder_fields(dispatch: Dispatch) -> Iterator[Field]:
    if not (dispatch.execution and dispatch.execution.model == dispatch.model):
        yield "Model", dispatch.model
    yield "Stack", ", ".join(dispatch.stack) if dispatch.stack else None
    yield "Pipeline", dispatch.pipeline
    yield "Router", dispatch.router
    yield "Error", dispatch.error


def _iter_verdict_fields(writer: TerminalWriter, dispatch: Dispatch) -> Iterator[Field]:
    if verdict := dispatch.verdict:
        reason = f': "{verdict.reason}"' if verdict.reason else ""
        yield "Verdict", f"{verdict.outcome}, recorded {writer.format_time(verdict.ts)}{reason}"
    if overruled := dispatch.overruled:
        original = Dispatch(dispatch, result=overruled.result, result_basis=overruled.basis or None)
        result = RESULT_LABELS.get(overruled.result, overruled.result)
        yield "Overrules", f"{result}: {describe_basis(original)}"
    if dispatch.ambiguous:
        yield "Ambiguous", (dispatch.ambiguous, "warn")
    for report in dispatch.reports:
        yield "Report", (_format_failure_report(report), "bad")


def _iter_unrecognized_fields(dispatch: Dispatch) -> Iterator[Field]:
    """Yield the recorded keys that no other field shows, and the values that are invalid."""
    extra_pairs = [
        f"{key}={value}"
        for key, value in (dispatch.recorded or {}).items()
        if key.lower() not in KNOWN_KEYS or key in Dispatch.get_reserved_keys()
    ]
    yield "Also", ", ".join(extra_pairs) or None
    invalid_pairs = [f"{key}={value!r}" for key, value in (dispatch.unreadable or {}).items()]
    yield "Unreadable", ", ".join(invalid_pairs) or None


def _iter_log_fields(dispatch: Dispatch) -> Iterator[Field]:
    complexity = f"complexity {dispatch.complexity}" if dispatch.complexity else "no complexity"
    if dispatch.complexity_invalid:
        complexity = f'complexity "{dispatch.complexity_invalid}" was rejected as invalid'
    yield "Model", f"{dispatch.model or 'not recorded'}, {complexity}"
    yield "Stack", ", ".join(dispatch.stack) if dispatch.stack else None
    yield "Pipeline", dispatch.pipeline
    yield "Router", dispatch.router
    yield "Dispatch reason" if dispatch.stated_reason else "Reason", dispatch.dispatch_reason
    yield "Flags", ", ".join(dispatch.d_flags) if dispatch.d_flags else None
    yield "Health", _format_health(dispatch)
    alternates = dispatch.alternates
    yield "Alternates", ", ".join(alternates) if alternates else ("none recorded", "dim")
    yield "Outcome", _format_outcome(dispatch)


def _format_health(dispatch: Dispatch) -> Cell:
    health = dispatch.health_at_decision
    if health is not None:
        dispatch_count = "not recorded" if dispatch.n is None else dispatch.n
        failure_count = "not recorded" if dispatch.failure is None else dispatch.failure
        meets_floor = meets_demote_floor(health, dispatch.failure, dispatch.n)
        counts = f"dispatches {dispatch_count}, failures {failure_count}"
        text = f"{health:g} ({counts}): {DEMOTE_FLOOR_DESCRIPTIONS[meets_floor]}"
        if dispatch.action:
            text += f". The gate advised {dispatch.action}; advice never changed the route"
        return text, "warn" if meets_floor else "plain"
    if "health_at_decision" in (dispatch.unreadable or {}):
        return "recorded, but not as a number", "warn"
    if dispatch.gate_inputs_present:
        return "no weight was read (health=-), which is normal"
    if dispatch.gate_inputs_present is None:
        return "legacy: this line predates the health-gate instrumentation", "dim"
    return "legacy marker: its health= was missing or malformed", "warn"


def describe_reason(line: OutcomeLine) -> str:
    if line.reason is None:
        if line.outcome.lower() == "success":
            return "no reason recorded; at the time it meant only that nobody complained"
        return "no reason recorded"
    description = REASONS.get(line.reason.lower())
    return f"{description} ({line.reason})" if description else line.reason


def _format_outcome(dispatch: Dispatch) -> Cell:
    if line := dispatch.outcome:
        delay = formatting.format_interval(max(0, line.ts - dispatch.ts))
        _, style = format_result(dispatch)
        return f"{line.outcome} after {delay}: {describe_reason(line)}", style
    if dispatch.cause == "passed_over":
        return (
            "no outcome recorded; never finalized, as later dispatches in its session have outcomes"
        )
    if dispatch.cause == "expired":
        return "no outcome recorded; never finalized, as it has expired"
    if dispatch.queue == "taken":
        return (
            "pending in the log, but it has left the session's queue: the Stop hook probably "
            "consumed it, and no outcome line will come"
        )
    if dispatch.queue == "waiting":
        return "pending: the session's queue shows it waiting for the next prompt", "warn"
    return "pending: not yet finalized; a line may come with the session's next prompt", "warn"


def _format_failure_report(report: OutcomeLine) -> str:
    label = FAILURE_LABELS_BY_ROUTING_RELEVANCE[report.routing_relevant]
    if report.guess:
        label += " (inferred: the report names no session)"
    return f"{label}: {report.reason or 'no reason given'}"


def _iter_evidence_fields(
    writer: TerminalWriter, dispatch: Dispatch, evidence: Evidence
) -> Iterator[Field]:
    """Yield the fields from learning.db, each with its source in brackets."""
    row_reference = f"[row {evidence.row_id}]"
    run_reference = f"[run {evidence.run_id}]"
    if evidence.tool_errors is not None:
        reference = run_reference if evidence.row_id is None else row_reference
        if evidence.tool_errors:
            yield "Tool call", (f"reported an error {reference}", "bad")
        else:
            yield "Tool call", f"reported no error {reference}"
    if evidence.route_fit:
        style: Style = "plain" if evidence.route_fit == "ok" else "bad"
        yield "Route fit", (f"the agent's verdict was {evidence.route_fit} {row_reference}", style)
    elif evidence.row_outcome:
        basis = f" on the basis {evidence.outcome_basis}" if evidence.outcome_basis else ""
        matches_log = dispatch.outcome and dispatch.outcome.outcome == evidence.row_outcome
        caveat = "; that may be a sibling's" if dispatch.line and not matches_log else ""
        yield "Scored", f"{evidence.row_outcome}{basis}{caveat} {row_reference}"
    if telemetry := _format_telemetry(evidence):
        yield "Run", f"{telemetry} {run_reference}"
    if (weight := evidence.weight) and weight.confidence is not None:
        confidence = f"{weight.confidence:.2f} now"
        if dispatch.health_at_decision is not None:
            confidence += f", {dispatch.health_at_decision:g} then"
        counts = f"dispatches {weight.n}, failures {weight.failure}"
        yield "Weight", f"{confidence} ({counts}) [learnings]"
    for event in evidence.governance:
        yield "Governance", f"{_format_governance_event(writer, event)} [governance_events]"


def _format_telemetry(evidence: Evidence) -> str:
    parts = []
    if evidence.git_sha:
        parts.append(f"git {evidence.git_sha[:10]}")
    if evidence.tokens is not None:
        parts.append(f"{evidence.tokens:,.0f} tokens")
    if evidence.wall_clock_ms is not None:
        parts.append(formatting.format_interval(evidence.wall_clock_ms / 1000))
    return ", ".join(parts)


def _format_governance_event(writer: TerminalWriter, event: GovernanceEvent) -> str:
    time_of_day = writer.format_time(event.ts, seconds=True).partition(" ")[2]
    details = [
        event.event_type,
        event.severity,
        event.tool_name,
        "blocked" if event.blocked else None,
        event.state,
        "session not recorded" if event.session is None else None,
    ]
    return f"{time_of_day} {', '.join(filter(None, details))}"


def describe_sources(dispatch: Dispatch) -> str:
    """Return the id of `dispatch` and the location of each record that it was built from."""
    locations_by_source = {
        LOG_NAME: list(_iter_log_locations(dispatch)),
        "learning.db": list(_iter_database_locations(dispatch.evidence or Evidence())),
        "the recorder": dispatch.records or [],
    }
    if transcript := dispatch.transcript:
        source = transcript.file or "a transcript that has been deleted"
        locations_by_source[source] = [f"call line {transcript.line}"]
    parts = [f"id {dispatch.id}"]
    if dispatch.is_imported:
        parts.append("imported")
    for source, locations in locations_by_source.items():
        if locations:
            parts.append(f"{source}: {', '.join(locations)}")
    return "; ".join(parts)


def _iter_log_locations(dispatch: Dispatch) -> Iterator[str]:
    if dispatch.line:
        yield f"decision {format_location(dispatch.file, dispatch.line)}"
        if outcome := dispatch.outcome:
            yield f"outcome {format_location(outcome.file, outcome.line)}"
    for report in dispatch.reports:
        if report.recorded:
            yield f"report {format_location(report.file, report.line)}"


def _iter_database_locations(evidence: Evidence) -> Iterator[str]:
    if evidence.row_id is not None:
        yield f"evidence_route_decisions row {evidence.row_id}"
    if evidence.run_id is not None:
        yield f"telemetry_runs run {evidence.run_id}"
