"""Builds dispatches from the stored records of linked groups. This can run in a worker."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from traces_core.config.settings import SessionFilter
from traces_core.fileio.tracked_file import TrackedFile
from traces_core.ingest.merge import merge_results
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger.built_rows import EncodedRows, GroupRows, encode_rows
from traces_core.ledger.tombstones import Tombstones
from traces_core.model.json_values import DAY_SECONDS
from traces_core.sources.base import BuildContext, BuildResult, FileRecords
from traces_core.sources.registry import load_source

StoredPart = tuple[str, TrackedFile, list[bytes]]  # a group key, a file, and its record bodies

NO_FILTER = SessionFilter()


class BuildRequest(Struct, kw_only=True):
    group_ids: dict[str, int]  # by group key
    components: list[list[StoredPart]]  # the records of each set of linked groups
    session_filter: SessionFilter
    excluded_groups: set[str]  # the keys of those that were active in an excluded directory
    tombstones: Tombstones


def build_rows(request: BuildRequest) -> GroupRows:
    rows = GroupRows()
    for component in request.components:
        parts = [
            FileRecords(group_key, file, decode_records(load_source(file.source), bodies))
            for group_key, file, bodies in component
        ]
        if request.session_filter == NO_FILTER:
            merge_results(_build_results(parts), _collect_scopes(parts), rows)
        else:
            _build_filtered(parts, request, rows)
    # An outcome line soon after an erased period has probably lost its decision to the erasure.
    get_cutoff = request.tombstones.get_cutoff
    rows.unmatched_outcomes = [
        outcome
        for outcome in rows.unmatched_outcomes
        if outcome.is_report or outcome.ts > get_cutoff(outcome.group_key) + DAY_SECONDS
    ]
    return rows


def generate_encoded_rows(request: BuildRequest) -> Iterator[EncodedRows]:
    """Yield the one result of `request`. This is the form that a worker's task has."""
    yield encode_rows(request.group_ids, build_rows(request))


def _build_filtered(parts: list[FileRecords[Any]], request: BuildRequest, rows: GroupRows) -> None:
    """Add to `rows` what is built from the records that the configuration does not hide."""
    session_filter, visible_parts = request.session_filter, []
    hidden_projects: dict[str, str] = {}  # by group key
    for part in parts:
        source = load_source(part.file.source)
        if source.is_disabled(session_filter):
            projects = filter(None, (record.get_project() for record in part.records))
            hidden_projects.update((part.group_key, project) for project in projects)
        elif source.keeps_history or part.group_key not in request.excluded_groups:
            is_excluded = session_filter.is_excluded
            part.records = [each for each in part.records if not is_excluded(each.get_project())]
            visible_parts += [part] if part.records else []
    first_index = len(rows.dispatches)
    merge_results(_build_results(visible_parts), _collect_scopes(visible_parts), rows)
    for dispatch in rows.dispatches[first_index:]:
        # Without its project, a log line's text would be shown to the models of every project.
        dispatch.project = dispatch.project or hidden_projects.get(dispatch.group_key, "")
        if dispatch.group_key in request.excluded_groups:
            dispatch.details.traits = None  # its log line is not missing, only left out


def _build_results(parts: list[FileRecords[Any]]) -> dict[str, BuildResult]:
    """Run each source's builder on its share of the `parts` of one component."""
    parts_by_builder: dict[str, list[FileRecords[Any]]] = defaultdict(list)
    first_decision_times: dict[str, float] = {}
    for part in sorted(parts, key=lambda part: (part.file.rank, part.file.id)):
        source = load_source(part.file.source)
        parts_by_builder[source.builder or source.name].append(part)
        if source.reads_learning_directory and len(parts) > 1:
            earlier_ts = first_decision_times.get(part.group_key, math.inf)
            first_decision_times[part.group_key] = min(earlier_ts, *(r.ts for r in part.records))
    context = BuildContext(first_decision_times)
    return {
        name: load_source(name).build_dispatches(own_parts, context)
        for name, own_parts in parts_by_builder.items()
    }


def _collect_scopes(parts: Iterable[FileRecords[Any]]) -> dict[tuple[str, str], str]:
    """Return the scopes of the files that hold each group, by source and group key."""
    scopes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for part in parts:
        if part.file.scope:
            scopes[part.file.source, part.group_key].add(part.file.scope)
    return {key: " ".join(sorted(names)) for key, names in scopes.items()}
