"""Combines what different sources built from the same groups, so each dispatch appears once."""

from collections.abc import Mapping
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from traces_core.formats.dispatch_identity import group_duplicates
from traces_core.formats.export_lines import IMPORT_SOURCE, DispatchLine
from traces_core.ingest.annotations import ImportIndex, apply_annotations
from traces_core.ingest.call_matching import merge_calls
from traces_core.ingest.reported_usage import remove_duplicate_costs
from traces_core.ingest.usage_merge import merge_usage
from traces_core.ledger.built_rows import GroupRows
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.sources.base import BuildResult
from traces_core.sources.import_result import ImportResult
from traces_core.sources.registry import load_source


class _LocalIdentity(Struct, gc=False):
    """The `DispatchIdentity` of a local dispatch."""

    id: str
    earlier_ids: tuple[str, ...]
    ts: float
    session: str | None
    sources: tuple[str, ...]
    install: str
    dispatch: DispatchRecord


def merge_results(
    results: Mapping[str, BuildResult], scopes: Mapping[tuple[str, str], str], rows: GroupRows
) -> None:
    """Add the `results` for one set of linked groups to `rows`.

    `results` is keyed by source, and `scopes` by source and group key.
    """
    if scopes:
        _assign_scopes(results, scopes)
    local_results = [result for source, result in results.items() if source != IMPORT_SOURCE]
    dispatches = [dispatch for result in local_results for dispatch in result.dispatches]
    decisions = [each for result in local_results for each in result.decision_snippets]
    if calls := [call for result in local_results for call in result.calls]:
        merged_calls = set(map(id, merge_calls(calls, decisions)))
        dispatches = [dispatch for dispatch in dispatches if id(dispatch) not in merged_calls]
    if len(local_results) > 1:
        remove_duplicate_costs([decision for decision, _ in decisions], dispatches)
    pruned_dispatches = (each for result in local_results for each in result.pruned_dispatches)
    if unlisted_ids := {id(each) for each in pruned_dispatches if not each.details.transcript}:
        dispatches = [dispatch for dispatch in dispatches if id(dispatch) not in unlisted_ids]
    entries = [entry for result in local_results for entry in result.annotations]
    import_index: ImportIndex = {}
    if isinstance(imported := results.get(IMPORT_SOURCE), ImportResult):
        _remove_duplicate_rows(imported, local_results)
        originals = _find_originals(imported, dispatches) if dispatches else {}
        if entries:
            import_index = _index_imports(imported, originals)
        dispatches += [each for each in imported.dispatches if id(each) not in originals]
    if entries:
        dispatches = apply_annotations(entries, dispatches, import_index, rows)
    rows.dispatches += dispatches
    rows.usage += merge_usage([row for each in results.values() for row in each.usage], dispatches)
    for source, result in results.items():
        rows.unmatched_outcomes += result.unmatched_outcomes
        rows.table_rows += result.table_rows
        for metric in result.metrics:
            rows.metrics.append((source, scopes.get((source, metric.session), ""), metric))
        for listing in result.available_agents:
            scope = scopes.get((source, listing.session), "")
            rows.available_agents.append((source, scope, listing))


def _assign_scopes(
    results: Mapping[str, BuildResult], scopes: Mapping[tuple[str, str], str]
) -> None:
    for source, result in results.items():
        has_profiles = load_source(source).keeps_history
        for dispatch in result.dispatches:
            dispatch.scope = scopes.get((source, dispatch.group_key), "")
            dispatch.profile = dispatch.scope.partition(" ")[0] if has_profiles else ""
        for row in result.usage:
            row.key = replace(row.key, scope=scopes.get((source, row.group_key), ""))


def _remove_duplicate_rows(imported: ImportResult, local_results: list[BuildResult]) -> None:
    """Remove the imported recorder entries and offers that local files also have."""
    local_tables = {row.group_key for result in local_results for row in result.table_rows}
    imported.table_rows = [row for row in imported.table_rows if row.group_key not in local_tables]
    listed = {(each.session, each.kind) for r in local_results for each in r.available_agents}
    imported.available_agents = [
        each for each in imported.available_agents if (each.session, each.kind) not in listed
    ]


def _find_originals(
    imported: ImportResult, local_dispatches: list[DispatchRecord]
) -> dict[int, DispatchRecord]:
    """Return the local dispatch that each import duplicates, by the `id()` of that import.

    A dispatch that was moved with its backup takes the backup's origin, and is exported with it.
    """
    dispatches_by_line = {
        id(line): dispatch
        for dispatch, lines in zip(imported.dispatches, imported.lines, strict=True)
        for line in lines
    }
    identities: list[_LocalIdentity | DispatchLine] = [
        *(_identify_local(each, imported.own_install) for each in local_dispatches),
        *(line for lines in imported.lines for line in lines),
    ]
    originals = {}
    for group in group_duplicates(identities):
        copies = [dispatches_by_line[id(each)] for each in group if isinstance(each, DispatchLine)]
        for local in (each.dispatch for each in group if isinstance(each, _LocalIdentity)):
            originals.update(dict.fromkeys(map(id, copies), local))
            origins = filter(None, (copy.details.origin for copy in copies))
            local.details.origin = next((each for each in origins if each.has_text), None)
    return originals


def _index_imports(imported: ImportResult, originals: Mapping[int, DispatchRecord]) -> ImportIndex:
    index = {}
    for dispatch, lines in zip(imported.dispatches, imported.lines, strict=True):
        for line in lines:
            installs = (
                (line.install, "") if line.install == imported.own_install else (line.install,)
            )
            for key in product(installs, line.identifiers):
                index[key] = originals.get(id(dispatch), dispatch)
    return index


def _identify_local(dispatch: DispatchRecord, install: str) -> _LocalIdentity:
    earlier_ids, sources = dispatch.details.earlier_ids, tuple(dispatch.sources.split())
    return _LocalIdentity(
        dispatch.id, earlier_ids, dispatch.ts, dispatch.session, sources, install, dispatch
    )
