"""Adds data that the ledger does not store: queue state, route weight and governance events."""

from collections.abc import Sequence

from msgspec.structs import replace

from traces_core.model.dispatch import Dispatch, Evidence, State
from traces_core.model.errors import TracesError
from traces_core.query.context import Context
from traces_core.sources.toolkit.database import DatabaseMissingError
from traces_core.toolkit.evidence_queries import read_related_evidence
from traces_core.toolkit.files import get_database
from traces_core.toolkit.queue_files import get_queue_state

MAX_CACHED_DISPATCHES = 100


def enrich_dispatches(context: Context, dispatches: Sequence[Dispatch], notes: list[str]) -> None:
    """Set `queue` and `evidence` on the routed `dispatches`. Append read errors to `notes`."""
    routed = [dispatch for dispatch in dispatches if dispatch.is_routed and not dispatch.withheld]
    if not routed:
        return
    for dispatch in routed:
        if dispatch.state is State.PENDING:
            queue_directory = context.settings.queue_dir
            dispatch.queue = get_queue_state(
                queue_directory, dispatch.session or "", dispatch.key, dispatch.ts, context.now
            )
    if any(failure.source == "database" for failure in context.snapshot.read_failures):
        return
    lookups = tuple((dispatch.ts, dispatch.session or "", dispatch.key) for dispatch in routed)
    try:
        results = get_database(context.settings).read_cached(
            read_related_evidence, lookups, should_cache=len(routed) <= MAX_CACHED_DISPATCHES
        )
    except DatabaseMissingError:
        notes.append("There is no learning.db, so tool errors and weights are not known.")
    except TracesError as error:
        notes.append(f"Weights and governance events are omitted: {error}")
    else:
        for dispatch, (weight, events) in zip(routed, results, strict=True):
            if weight or events:
                evidence = dispatch.evidence or Evidence()
                dispatch.evidence = replace(evidence, weight=weight, governance=events)
