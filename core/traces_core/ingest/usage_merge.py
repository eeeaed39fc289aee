"""Combines the usage of all sources, so that each request and each reported cost counts once."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import astuple, replace

from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.usage import ApiRequest, UsageKey, UsageRow, compute_slot


def merge_usage(rows: list[UsageRow], dispatches: Sequence[DispatchRecord]) -> list[UsageRow]:
    """Return `rows` without duplicates, and a row for each dispatch that has only a total."""
    if any(row.key.is_imported for row in rows):
        rows = _remove_duplicate_imports(rows)
    return [*rows, *_iter_reported_rows(dispatches, {row.key.dispatch_id for row in rows})]


def _remove_duplicate_imports(rows: list[UsageRow]) -> list[UsageRow]:
    """Keep each request's local version, or else the import with the most tokens."""
    imported_rows = [row for row in rows if row.key.is_imported]
    local_rows = [row for row in rows if not row.key.is_imported]
    local_ids = {request.id for row in local_rows for request in row.requests}
    versions = [(request, row) for row in imported_rows for request in row.requests]
    best_versions = {each[0].id: each[0] for each in sorted(versions, key=_rank_version)}
    for row in imported_rows:
        row.requests = [
            request
            for request in row.requests
            if best_versions[request.id] is request and request.id not in local_ids
        ]
    return [*local_rows, *(row for row in imported_rows if row.requests)]


def _rank_version(version: tuple[ApiRequest, UsageRow]) -> tuple[object, ...]:
    request, row = version
    key, is_priced = row.key, request.cost_usd is not None
    return sum(request.tokens), bool(key.project), bool(key.dispatch_id), is_priced, astuple(key)


def _iter_reported_rows(
    dispatches: Iterable[DispatchRecord], counted_ids: set[str]
) -> Iterator[UsageRow]:
    for dispatch in dispatches:
        execution = dispatch.details.execution
        if execution is None or not counted_ids.isdisjoint(dispatch.all_ids):
            continue
        tokens = (*astuple(execution.tokens), 0) if execution.tokens else (0,) * 5
        if execution.cost_usd or any(tokens):
            request = ApiRequest(dispatch.id, dispatch.ts, tokens, execution.cost_usd)
            key = UsageKey(
                source=dispatch.sources.partition(" ")[0],
                session=dispatch.session,
                slot=compute_slot(dispatch.ts),
                dispatch_id=dispatch.id,
                agent=dispatch.agent,
                skill=dispatch.skill,
                model=execution.model or dispatch.model,
                project=dispatch.project,
                host=dispatch.host,
                scope=dispatch.scope,
                is_imported=dispatch.is_imported,
            )
            yield UsageRow(dispatch.group_key, key, [replace(request, is_dispatch_total=True)])
