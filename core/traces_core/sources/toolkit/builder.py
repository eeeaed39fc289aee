"""Builds a dispatch for each decision of a session, from its log lines and its database rows."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec import UNSET

from traces_core.fileio.tracked_file import HISTORY_KEY
from traces_core.formats.marker import remove_marker
from traces_core.formats.route_log import Decision, get_health_state, meets_demote_floor
from traces_core.model.dispatch import Evidence, State
from traces_core.model.dispatch_record import (
    DecisionTraits,
    DispatchDetails,
    DispatchRecord,
    LoggedLine,
    RepairedLine,
    Tag,
)
from traces_core.model.result import Result, ResultEvidence, resolve_result
from traces_core.model.session_data import UnmatchedOutcome
from traces_core.sources.base import BuildResult, FileRecords
from traces_core.sources.toolkit.event_summary import classify_event
from traces_core.sources.toolkit.join import (
    NOVEMBER_REASONS,
    DecisionItem,
    Item,
    OutcomeItem,
    join_outcomes,
)
from traces_core.sources.toolkit.records import OWN_ROUTERS, DatabaseRow, LogLine
from traces_core.sources.toolkit.repair import parse_leniently, repair_line
from traces_core.sources.toolkit.row_matching import UnloggedDecision, match_rows
from traces_core.sources.toolkit.run_usage import remove_repeated_usage

FAN_OUT_SECONDS = 5
REPORTED_FAILURE = ResultEvidence(Result.FAILED, "report")
PENDING, FINALIZED = State.PENDING.value, State.FINALIZED.value


def build_sessions(parts: Sequence[FileRecords[Any]]) -> BuildResult:
    log_parts: dict[str, list[FileRecords[LogLine]]] = defaultdict(list)
    rows: dict[str, list[DatabaseRow]] = defaultdict(list)
    pruned_keys: set[str] = set()
    for part in parts:
        if part.file.key == HISTORY_KEY:
            pruned_keys.update(row.record_key for row in part.records)
        if part.file.source == "log":
            log_parts[part.group_key].append(part)
        else:
            rows[part.group_key] += part.records
    result = BuildResult()
    for session in dict.fromkeys([*log_parts, *rows]):
        _build_session(result, session, _decode_items(log_parts[session]), rows[session])
    if pruned_keys:  # only a dispatch without a line has the key of its row as its id
        result.pruned_dispatches = [each for each in result.dispatches if each.id in pruned_keys]
    return result


def _build_session(
    result: BuildResult, session: str, items: list[Item], rows: list[DatabaseRow]
) -> None:
    decisions = [item for item in items if isinstance(item, DecisionItem)]
    unlogged = match_rows(decisions, rows) if rows else []
    is_november = any(row.is_november_schema for row in rows) or any(map(_is_november, items))
    for outcome in join_outcomes(items, is_november):
        result.unmatched_outcomes.append(_build_unmatched(session, outcome, is_attached=False))
    project = next((row.project for row in rows if row.project), "")
    dispatches = [_build_logged(session, project, decision) for decision in decisions]
    _set_traits(dispatches, decisions)
    _make_ids_unique(dispatches, decisions)
    snippets = []
    for dispatch, decision in zip(dispatches, decisions, strict=True):
        snippets.append((dispatch, decision.event.request_snippet))
        for report in decision.reports:
            result.unmatched_outcomes.append(_build_unmatched(session, report, is_attached=True))
    for each in unlogged:
        dispatches.append(_build_unlogged(session, project, each))
        snippets.append((dispatches[-1], each.row.task if each.row else ""))
    if rows:
        remove_repeated_usage(snippets)
    result.decision_snippets += snippets
    result.dispatches += dispatches


def _decode_items(parts: list[FileRecords[LogLine]]) -> list[Item]:
    items: list[Item] = []
    for part in parts:
        file_id = part.file.id
        for record in part.records:
            event = record.decode_event()
            if isinstance(event, Decision):
                route = f"{event.agent}:{event.skill}".strip().lower()
                items.append(DecisionItem(record, file_id, event.ts, route, event))
            else:
                route, outcome_class = event.key.strip().lower(), classify_event(event)
                items.append(
                    OutcomeItem(
                        record, file_id, event.ts, route, outcome_class, bool(event.session)
                    )
                )
    return _remove_copies(items) if len(parts) > 1 else items


def _remove_copies(items: list[Item]) -> list[Item]:
    """Keep a line that occurs in several files once, from the last of them."""
    counts: Counter[tuple[int, bytes | str]] = Counter()
    unique_items: dict[tuple[bytes | str, int], Item] = {}
    for item in items:
        # Masking can make different lines equal.
        text = item.record.record_key if item.record.original_keys else item.record.text
        counts[item.file_id, text] += 1
        unique_items[text, counts[item.file_id, text]] = item
    return sorted(unique_items.values(), key=attrgetter("record.log_time"))


def _is_november(item: Item) -> bool:
    """Return whether only a toolkit from November 2026 or later writes a line like `item`."""
    if isinstance(item, DecisionItem):
        return item.event.router == "d" or item.route.startswith("main:")
    return item.outcome_class.reason in NOVEMBER_REASONS


def _build_logged(session: str, project: str, decision: DecisionItem) -> DispatchRecord:
    event, record_key = decision.event, decision.record.record_key
    agent, _, skill = decision.route.partition(":")
    is_numeric = isinstance(event.health_at_decision, float)
    details = DispatchDetails(
        tags=_list_tags(event),
        record_keys=(record_key,),
        ambiguity=decision.ambiguity,
        decision_line=_build_line(decision),
    )
    dispatch = DispatchRecord(
        id=record_key,
        ts=decision.ts,
        session=session,
        kind="agent",
        agent=agent,
        skill=skill,
        sources="log",
        project=project,
        model=(event.model or "").strip().lower(),
        complexity=(event.complexity or "").strip().lower(),
        router=(event.router or "do").strip().lower(),
        health_state=str(get_health_state(is_numeric, event.gate_inputs_present)),
        flags=_build_flags(decision),
        group_key=session,
        task=remove_marker(event.request_snippet),
        details=details,
    )
    evidence = _add_outcome(dispatch, decision)
    if first_row := decision.row or decision.run_row:
        dispatch.sources = "log database"
        details.earlier_ids = (first_row.record_key,)
        _add_rows(details, decision.row, decision.run_row)
        evidence += first_row.list_result_evidence(is_logged=True)
    if decision.reports:
        details.report_lines = tuple(map(_build_line, decision.reports))
        details.record_keys += tuple(report.record.record_key for report in decision.reports)
        evidence.append(REPORTED_FAILURE)
    if evidence:
        resolved = evidence[0] if len(evidence) == 1 else resolve_result(evidence)
        dispatch.result, dispatch.result_basis = str(resolved.result), resolved.basis
    return dispatch


def _add_outcome(dispatch: DispatchRecord, decision: DecisionItem) -> list[ResultEvidence]:
    """Set the state and the outcome of `dispatch`. Return what its outcome line shows."""
    if outcome := decision.outcome:
        outcome_class = outcome.outcome_class
        dispatch.state, dispatch.outcome_delay = FINALIZED, outcome.ts - decision.ts
        dispatch.outcome, dispatch.outcome_basis = outcome_class.outcome, outcome_class.basis
        dispatch.details.outcome_line = _build_line(outcome)
        dispatch.details.record_keys += (outcome.record.record_key,)
        return [outcome_class.evidence]
    if decision.is_passed_over:
        dispatch.state = State.NEVER_FINALIZED.value
    else:
        dispatch.state, dispatch.last_active_at = PENDING, decision.ts
    return []


def _build_line(item: Item) -> LoggedLine:
    record = item.record
    line = LoggedLine(item.file_id, record.line, zlib.crc32(record.event))
    if record.damaged_text:
        repair, original = repair_line(record.damaged_text), parse_leniently(record.damaged_text)
        line.repaired = RepairedLine(repair.fields, original, repair.invalid_fields or None)
    return line


def _build_flags(decision: DecisionItem) -> str:
    event, flags = decision.event, []
    if event.stack:
        flags.append("stack")
    if event.pipeline is not None:
        flags.append("pipeline")
    if event.gate_inputs_present is not None:
        flags.append("gate_inputs_present")
    if event.complexity_invalid is not None:
        flags.append("invalid")
    if event.action in ("demote", "tiebreak"):
        flags.append("advised")
    outcome_class = decision.outcome.outcome_class if decision.outcome else None
    if outcome_class and outcome_class.is_relevant and outcome_class.outcome == "failure":
        flags.append("blamed")
    return " ".join(flags)


def _list_tags(event: Decision) -> tuple[Tag, ...]:
    if not (event.alternates or event.stack or event.pipeline or event.dispatch_reason):
        return ()
    pairs = [
        *(("alternate", name) for name in event.alternates or ()),
        *(("stack", name) for name in event.stack or ()),
        ("pipeline", event.pipeline or ""),
        ("dispatch reason", event.dispatch_reason or ""),
    ]
    return tuple(dict.fromkeys(Tag(role, name.lower()) for role, name in pairs if name))


def _set_traits(dispatches: list[DispatchRecord], decisions: list[DecisionItem]) -> None:
    """Set `log_time` and `traits` of the decisions that the toolkit's own router made."""
    fan_out_ts, has_gate_field = -math.inf, False
    for dispatch, decision in zip(dispatches, decisions, strict=True):
        event = decision.event
        health, gate = event.health_at_decision, event.gate_inputs_present
        is_fan_out_member = abs(decision.ts - fan_out_ts) <= FAN_OUT_SECONDS
        fan_out_ts = fan_out_ts if is_fan_out_member else decision.ts
        has_gate_field = has_gate_field or gate is not None
        if event.router not in OWN_ROUTERS or (health is UNSET and gate is None):
            continue
        traits = dispatch.details.traits = DecisionTraits(
            is_fan_out_member=is_fan_out_member,
            is_invalid=event.complexity_invalid is not None,
            lacks_complexity=not dispatch.complexity,
            needs_model=dispatch.complexity in ("medium", "complex"),
            lacks_model=not dispatch.model,
            is_fallback=dispatch.agent == "general-purpose",
            lacks_outcome=decision.outcome is None,
            has_database_row=decision.row is not None,
        )
        if isinstance(health, float):
            traits.meets_floor = bool(meets_demote_floor(health, event.failure, event.n))
        elif not gate:
            # A gate field that vanishes within a session means that an old recorder is back.
            traits.is_legacy, traits.lacks_gate_fields = has_gate_field, gate is None
        dispatch.log_time = decision.record.log_time


def _make_ids_unique(dispatches: list[DispatchRecord], decisions: list[DecisionItem]) -> None:
    """Give each repetition of an identical line an id that depends on its number."""
    counts: dict[str, int] = {}
    for dispatch, decision in zip(dispatches, decisions, strict=True):
        repetition = counts.get(dispatch.id, 0)
        counts[dispatch.id] = repetition + 1
        if repetition:
            dispatch.id = decision.record.compute_repetition_key(repetition)


def _build_unlogged(session: str, project: str, decision: UnloggedDecision) -> DispatchRecord:
    row = decision.row or decision.run_row
    assert row
    agent, _, skill = row.route.partition(":")
    evidence = resolve_result(row.list_result_evidence(is_logged=False))
    details = DispatchDetails()
    _add_rows(details, decision.row, decision.run_row)
    if decision.row:
        details.router_fields = {"request_snippet": row.task, "complexity": row.complexity or None}
        details.traits = DecisionTraits(has_database_row=True)
    return DispatchRecord(
        id=row.record_key,
        ts=row.ts,
        session=session,
        kind="agent",
        agent=agent,
        skill=skill,
        sources="database",
        state=FINALIZED if row.outcome else PENDING,
        result=str(evidence.result),
        result_basis=evidence.basis,
        last_active_at=0 if row.outcome else row.ts,
        project=project,
        model=row.model,
        complexity=row.complexity,
        group_key=session,
        task=remove_marker(row.task),
        details=details,
    )


def _add_rows(
    details: DispatchDetails, row: DatabaseRow | None, run_row: DatabaseRow | None
) -> None:
    details.record_keys += tuple(each.record_key for each in (row, run_row) if each)
    details.evidence = _build_evidence(row, run_row)
    details.execution = run_row.execution if run_row else None


def _build_evidence(row: DatabaseRow | None, run_row: DatabaseRow | None) -> Evidence:
    fields: dict[str, Any] = {}
    if run_row:
        fields.update(run_id=run_row.id, git_sha=run_row.git_sha, tool_errors=run_row.has_errors)
        fields.update(tokens=run_row.tokens, wall_clock_ms=run_row.wall_clock_ms)
    if row:
        fields.update(row_id=row.id, route_fit=row.route_fit)
        fields.update(row_outcome=row.outcome, outcome_basis=row.outcome_basis)
    if row and row.has_errors is not None:
        fields.update(tool_errors=row.has_errors)
    return Evidence(**fields)


def _build_unmatched(session: str, outcome: OutcomeItem, is_attached: bool) -> UnmatchedOutcome:
    return UnmatchedOutcome(
        group_key=session,
        record_key=outcome.record.record_key,
        ts=outcome.ts,
        route=outcome.route,
        is_failure=outcome.outcome_class.outcome == "failure",
        is_report=outcome.outcome_class.is_report,
        is_routing_relevant=outcome.outcome_class.is_relevant,
        is_attached=is_attached,
        log_time=outcome.record.log_time,
        logged_line=_build_line(outcome),
    )
