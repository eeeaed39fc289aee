"""Notes on the data that an answer is missing, and why."""

import os
from collections.abc import Iterable

from traces_core.ledger import diagnostics
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import Dispatch, HealthState
from traces_core.model.source_files import SKIPPED_LINE, SKIPPED_RECORD
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.sources.registry import list_session_sources
from traces_core.toolkit import installation
from traces_core.toolkit.log_queries import LogQueries

MAX_LISTED_LINES = 5


def has_no_dispatches(context: Context) -> bool:
    return _find_latest_time(context.snapshot) is None


def _find_latest_time(snapshot: Snapshot) -> float | None:
    return snapshot.get_cached(
        "latest time", lambda: snapshot.find_time(DispatchFilter(kind="any"))
    )


def list_general_notes(context: Context) -> list[str]:
    """Return the notes that apply to every answer."""
    snapshot = context.snapshot
    notes = _explain_empty_ledger(context) if has_no_dispatches(context) else []
    future_filter = DispatchFilter(since=snapshot.max_valid_ts)
    has_future = (_find_latest_time(snapshot) or 0) >= snapshot.max_valid_ts
    if has_future and (latest := snapshot.list_dispatches(future_filter, 1)):
        count = formatting.format_count(snapshot.count_dispatches(future_filter), "dispatch")
        latest_id = formatting.abbreviate_id(latest[0].id)
        notes.append(f"Clock skew: {count} in the future ({latest_id}).")
    return notes


def _explain_empty_ledger(context: Context) -> list[str]:
    snapshot, settings = context.snapshot, context.settings
    is_directory_explicit = settings.is_ephemeral or "CLAUDE_LEARNING_DIR" in settings.toolkit_env
    log_note = None
    if is_directory_explicit or os.path.isdir(settings.learning_dir):
        log_note = installation.describe_missing_log(snapshot)
    if log_note and (settings.is_ephemeral or installation.has_toolkit_files(snapshot)):
        return [log_note]
    notes = [_explain_missing_sessions(context)]
    if log_note:
        notes.append(f"For the /do router: {log_note}")
    return notes


def _explain_missing_sessions(context: Context) -> str:
    settings = context.settings
    sources = [
        each for each in list_session_sources() if not each.is_disabled(settings.session_filter)
    ]
    if not sources:
        return f"No dispatch is recorded, and {settings.config_file} disables transcripts."
    sources = [source for source in sources if source.has_data(settings)] or sources
    locations = " or ".join(
        f"{source.producer_name}'s sessions ({root.path})"
        for source in sources
        for root in source.get_roots(settings)
    )
    if context.snapshot.metadata.tombstones_digest:
        return f"No dispatch was found in {locations}, other than any that were forgotten."
    if settings.session_filter.prefixes:
        return f"No dispatch was found in {locations}, outside the excluded directories."
    producers = " or ".join(source.producer_name for source in sources)
    return (
        f"No dispatch was found in {locations}. One appears when {producers} next calls an agent."
    )


def list_coverage_notes(context: Context) -> list[str]:
    """Return the general notes, and one for each kind of skipped line."""
    snapshot, log = context.snapshot, LogQueries(context.snapshot)
    notes = list_general_notes(context)
    if malformed_count := log.count_malformed_lines():
        latest_lines = diagnostics.list_latest_lines(snapshot, "malformed", MAX_LISTED_LINES)
        numbers = formatting.format_list(list(dict.fromkeys(line for _, line, _ in latest_lines)))
        ellipsis = "..., " if malformed_count > MAX_LISTED_LINES else ""
        count = formatting.format_count(malformed_count, "malformed line")
        notes.append(f"Skipped {count} ({ellipsis}{numbers}); see `traces-client check`.")
    if summaries := diagnostics.summarize_by_kind(snapshot, SKIPPED_RECORD):
        count = formatting.format_count(sum(each.count for each in summaries), "recorded line")
        notes.append(f"Skipped {count}; see `traces-client check`.")
    if log.unmatched_counts.orphans and log.decision_counts["decisions"]:
        count = formatting.format_count(log.unmatched_counts.orphans, "outcome line")
        notes.append(f"No decision was found for {count}; see `traces-client check`.")
    return notes


def list_missing_database_notes(context: Context) -> list[str]:
    if installation.lacks_database(context.snapshot):
        return ["There is no learning.db, so failures recorded only there are not counted."]
    return []


def list_transcript_notes(context: Context, dispatch: Dispatch) -> list[str]:
    if not (dispatch.transcript and dispatch.transcript.file):
        return []
    return [
        f"Skipped {formatting.format_count(summary.count, 'line')} of its transcript; "
        "see `traces-client check`."
        for summary in diagnostics.summarize_by_kind(context.snapshot, SKIPPED_LINE)
        if summary.name == dispatch.transcript.file
    ]


def list_unmatched_report_notes(context: Context) -> list[str]:
    if report_count := LogQueries(context.snapshot).unmatched_counts.unattached_reports:
        reports = formatting.format_count(report_count, "failure report")
        return [f"Not counted: {reports} with no decision; see `traces-client failures`."]
    return []


def list_table_notes(dispatches: Iterable[Dispatch]) -> list[str]:
    """Return what a table of `dispatches` has no column for."""
    gate_input_flags, has_ambiguous = [], False
    for dispatch in dispatches:
        has_ambiguous = has_ambiguous or bool(dispatch.ambiguous)
        if dispatch.health_state is HealthState.LEGACY:
            gate_input_flags.append(dispatch.gate_inputs_present)
    notes = []
    if count := gate_input_flags.count(None):
        notes.append(f"{count} of these predate the health-gate instrumentation: no health data.")
    if count := gate_input_flags.count(False):
        notes.append(f"{count} of these had a legacy marker, with no usable health=.")
    if has_ambiguous:
        notes.append("A ? marks an ambiguous match; `why --id ID` explains it.")
    return notes


def describe_unknown_session(prefix: str) -> str:
    return f"No session starts with {prefix!r}. `traces-client stats --by session` lists them."
