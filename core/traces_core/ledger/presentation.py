"""Converts stored records to the released `Dispatch` and `OutcomeLine` mappings."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from traces_core.formats.export_details import restore_details
from traces_core.ledger.filters import Viewpoint
from traces_core.ledger.log_lines import LogLineReader
from traces_core.model.dispatch import (
    Candidate,
    Dispatch,
    Execution,
    HealthState,
    OutcomeLine,
    State,
)
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord
from traces_core.model.result import Result
from traces_core.model.session_data import UnmatchedOutcome


class CurrentRecord(Struct, gc=False):
    """A stored dispatch, with its state and result after expiry."""

    record: DispatchRecord
    state: str
    result: str


def build_dispatch(current: CurrentRecord, log: LogLineReader, viewpoint: Viewpoint) -> Dispatch:
    record, details = current.record, current.record.details
    dispatch = Dispatch.create_empty()
    dispatch.update(
        id=record.id,
        kind=record.kind,
        sources=record.sources.split(),
        host=record.host or viewpoint.host,
        project=record.project or None,
        task=record.task or None,
        result=Result(current.result),
        result_basis=None if current.result == Result.RUNNING else record.result_basis or None,
        state=State(current.state) if current.state else None,
        ambiguous=details.ambiguity,
        agent_version=details.agent_version or None,
        candidates=list(details.candidates),
        health_state=HealthState(record.health_state) if record.health_state else None,
        evidence=details.evidence,
        transcript=details.transcript,
        asked=details.user_prompt or None,
        ts=record.ts,
        session=None if record.kind == "run" else record.session,
        key=f"{record.agent}:{record.skill}",
        agent=details.agent_name if details.agent_name.lower() == record.agent else record.agent,
        skill=record.skill,
        model=record.model or None,
    )
    if current.state == State.NEVER_FINALIZED:
        dispatch.cause = "expired" if record.state == State.PENDING else "passed_over"
    _add_log_lines(dispatch, details, log)
    if details.backup:
        restore_details(dispatch, details.backup)
    dispatch.update(details.router_fields or {})
    _add_session_details(dispatch, record, viewpoint)
    _add_recorder_details(dispatch, details)
    if not viewpoint.may_show_text(record.project):
        dispatch.withhold_text()
    return dispatch


def build_unmatched_line(outcome: UnmatchedOutcome, log: LogLineReader) -> OutcomeLine:
    if outcome.logged_line:
        return log.read_outcome(outcome.logged_line)
    return OutcomeLine(outcome.recorded_fields or {})


def _add_log_lines(dispatch: Dispatch, details: DispatchDetails, log: LogLineReader) -> None:
    if details.decision_line:
        log.copy_line(dispatch, details.decision_line)
    if details.outcome_line:
        dispatch.outcome = log.read_outcome(details.outcome_line)
    for line in details.report_lines:
        report = log.read_outcome(line)
        report.guess = not report.session
        dispatch.reports.append(report)


def _add_session_details(dispatch: Dispatch, record: DispatchRecord, viewpoint: Viewpoint) -> None:
    details, cutoffs = record.details, viewpoint.cutoffs
    dispatch.stated_reason = details.stated_reason or dispatch.stated_reason
    dispatch.concerns = list(details.concerns)
    if 0 < details.undelivered_since < cutoffs.delivery:
        dispatch.concerns.append("never-delivered")
    if details.execution:
        is_active = record.last_active_at >= cutoffs.running
        dispatch.execution = _complete_execution(details.execution, is_active)
    if not details.candidates:
        dispatch.candidates += _build_candidates(details.offered_agents, record.agent)
        dispatch.candidates += _build_candidates(details.offered_skills, record.skill)


def _complete_execution(execution: Execution, is_active: bool) -> Execution:
    """Fill in the fields that a source with single runs omits, and expire `running`."""
    status, final_status = execution.status, execution.final_status or execution.status
    if not is_active:
        status = "unknown" if status == "running" else status
        final_status = "unknown" if final_status == "running" else final_status
    models = execution.models or list(filter(None, [execution.model]))
    return replace(execution, status=status, final_status=final_status, models=models)


def _build_candidates(names: Sequence[str], picked_name: str) -> list[Candidate]:
    return [
        Candidate(name, "picked" if name.lower() == picked_name else "offered") for name in names
    ]


def _add_recorder_details(dispatch: Dispatch, details: DispatchDetails) -> None:
    """A restored backup can already have values from another installation's recorder."""
    dispatch.overruled, dispatch.error = details.overruled, details.error or dispatch.error
    if details.recorder_locations:
        dispatch.records = [*(dispatch.records or ()), *details.recorder_locations]
    dispatch.reports += map(OutcomeLine, details.recorded_reports)
    has_decisive_verdict = dispatch.verdict and dispatch.verdict.outcome != "neutral"
    if details.verdict and (details.verdict["outcome"] != "neutral" or not has_decisive_verdict):
        dispatch.verdict = OutcomeLine(details.verdict)
        dispatch.outcome = dispatch.outcome if dispatch.line else dispatch.verdict
