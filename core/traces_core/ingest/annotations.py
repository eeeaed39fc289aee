"""Applies the recorder's entries to the dispatches with their ids, whichever source built those."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from traces_core.formats.recorder_entries import EntryHistory, RecorderEntry
from traces_core.formats.routing import Run
from traces_core.ledger.built_rows import GroupRows
from traces_core.model.dispatch import State
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord, Tag
from traces_core.model.result import Result, ResultEvidence, resolve_result
from traces_core.model.session_data import UnmatchedOutcome

RECORDER = "recorder"
RESULTS_BY_VERDICT = {"success": Result.APPROVED, "failure": Result.FAILED}
RESULTS_BY_STATUS = {
    "completed": Result.CLEAN,
    "error": Result.FAILED,
    "interrupted": Result.STOPPED,
}
ROUTER_FIELDS = ("complexity", "pipeline", "router", "stack", "routing")

# The dispatches that imports have, by an install id and an id there. "" is this installation.
ImportIndex = Mapping[tuple[str, str], DispatchRecord]


def apply_annotations(
    entries: list[RecorderEntry],
    dispatches: list[DispatchRecord],
    import_index: ImportIndex,
    rows: GroupRows,
) -> list[DispatchRecord]:
    """Return `dispatches` with `entries` applied. Add the entries that match none to `rows`."""
    entries_by_id: dict[str, list[RecorderEntry]] = defaultdict(list)
    for entry in entries:
        entries_by_id[entry.id].append(entry)
    # A decision recorded under the id of a session's call is about that call.
    call_ids = {dispatch.id for dispatch in dispatches if dispatch.details.transcript}
    dispatches = [d for d in dispatches if d.sources != RECORDER or d.id not in call_ids]
    dispatches_by_id: dict[str, list[DispatchRecord]] = defaultdict(list)
    for dispatch in dispatches:
        for dispatch_id in entries_by_id.keys() & dispatch.all_ids:
            dispatches_by_id[dispatch_id].append(dispatch)
    entries_by_dispatch: dict[int, list[RecorderEntry]] = defaultdict(list)
    for entry in entries:
        for dispatch in _select_targets(entry, dispatches_by_id[entry.id], import_index):
            entries_by_dispatch[id(dispatch)].append(entry)
    matched_ids: set[str] = set()
    for dispatch in dispatches:
        if own_entries := entries_by_dispatch.get(id(dispatch)):
            matched_ids.update(entry.id for entry in own_entries)
            _apply_history(dispatch, EntryHistory(own_entries))
    for dispatch_id in sorted(entries_by_id.keys() - matched_ids):
        _add_unmatched(entries_by_id[dispatch_id], rows)
    return dispatches


def _select_targets(
    entry: RecorderEntry, candidates: list[DispatchRecord], import_index: ImportIndex
) -> list[DispatchRecord]:
    """Return the dispatches that `entry` is about. `candidates` are those that have its id.

    A router or a gateway can use the same id on another machine, for another dispatch.
    """
    install = entry.fields.get("install", "")
    if not install and (local_dispatches := [each for each in candidates if not each.is_imported]):
        return local_dispatches
    if dispatch := import_index.get((install, entry.id)):
        return [dispatch]
    return [each for each in candidates if not _is_only_recorded(each)]


def _is_only_recorded(dispatch: DispatchRecord) -> bool:
    if dispatch.is_imported and dispatch.details.origin:
        return dispatch.details.origin.sources == (RECORDER,)
    return dispatch.sources == RECORDER


def _add_unmatched(entries: list[RecorderEntry], rows: GroupRows) -> None:
    if entries[0].id:
        rows.references.append((entries[0].group_key, entries[0].id))
    for entry in entries:
        is_failure = entry.entry_type == "failure" or entry.fields.get("outcome") == "failure"
        if is_failure and "install" not in entry.fields:
            fields = entry.build_outcome_fields()
            outcome = UnmatchedOutcome(
                group_key=entry.group_key,
                record_key=entry.record_key,
                ts=entry.ts,
                route=fields["key"],
                is_failure=True,
                is_report=True,
                recorded_fields=fields,
            )
            rows.unmatched_outcomes.append(outcome)


def _apply_history(dispatch: DispatchRecord, history: EntryHistory) -> None:
    if dispatch.sources != RECORDER:
        dispatch.sources += f" {RECORDER}"
    details = dispatch.details
    details.record_keys += tuple(entry.record_key for entry in history.entries)
    details.recorder_locations = tuple(f"{e.file_name}:{e.line}" for e in history.entries)
    details.error = ": ".join(filter(None, map(history.ending.get, ("error", "reason")))) or None
    for entry in history.entries:
        if entry.entry_type == "failure":
            details.recorded_reports += (entry.build_outcome_fields(),)
        elif entry.entry_type == "outcome":
            has_verdict = details.verdict and details.verdict["outcome"] in RESULTS_BY_VERDICT
            if entry.fields["outcome"] in RESULTS_BY_VERDICT or not has_verdict:
                details.verdict = entry.build_outcome_fields()
    if history.decision:
        _apply_decision(details, history.decision)
    _update_result(dispatch, history)


def _apply_decision(details: DispatchDetails, decision: dict[str, Any]) -> None:
    if router_fields := {name: decision[name] for name in ROUTER_FIELDS if name in decision}:
        details.router_fields = (details.router_fields or {}) | router_fields
    details.stated_reason = decision.get("reason", details.stated_reason)
    names = []
    if "routing" in decision:
        run = Run(id="", path="", routing=decision["routing"])
        details.candidates = tuple(run.list_candidates())
        names += [("candidate", worker) for worker in run.statuses]
    names += [("stack", skill) for skill in decision.get("stack", ())]
    names.append(("pipeline", decision.get("pipeline", "")))
    tags = [Tag(role, name.lower()) for role, name in names if name]
    details.tags = tuple(dict.fromkeys([*details.tags, *tags]))


def _update_result(dispatch: DispatchRecord, history: EntryHistory) -> None:
    """The latest success or failure overrules all other evidence."""
    details, outcomes, status = dispatch.details, history.outcomes, history.ending.get("status")
    evidence = [dispatch.result_evidence]
    if status:
        evidence.append(ResultEvidence(RESULTS_BY_STATUS[status], status))
    if details.recorded_reports:
        evidence.append(ResultEvidence(Result.FAILED, "report"))
    if "neutral" in outcomes:
        evidence.append(ResultEvidence(Result.CLEAN, "neutral"))
    resolved = resolve_result(evidence)
    if details.verdict and (verdict := RESULTS_BY_VERDICT.get(details.verdict["outcome"])):
        if resolved.result not in (verdict, Result.UNKNOWN):
            details.overruled = resolved
        resolved = ResultEvidence(verdict, "verdict")
    dispatch.result, dispatch.result_basis = resolved.result.value, resolved.basis
    is_running = resolved.result is Result.RUNNING
    if is_running and "neutral" in outcomes:
        dispatch.fallback_result, dispatch.result_basis = Result.CLEAN.value, "neutral"
    if (outcomes or status) and details.decision_line is None:
        dispatch.state = State.FINALIZED.value
        dispatch.outcome = outcomes[-1] if outcomes else "none"
        dispatch.last_active_at = dispatch.last_active_at if is_running else 0
