"""Reads whole texts from the files of agent CLIs, as far as the caller may see them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from traces_core.ledger.listing_queries import iter_listing_positions
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.content import DispatchContent
from traces_core.model.credentials import mask_text
from traces_core.model.dispatch_record import DispatchRecord, FilePosition
from traces_core.sources.registry import find_session_source
from traces_core.sources.sessions.entries import Entry, Offer


def read_content(snapshot: Snapshot, record: DispatchRecord) -> DispatchContent:
    """The content is empty if `record` is from no agent CLI, or if its text is withheld."""
    from traces_core.sources.sessions.content import ContentReader

    details = record.details
    if not (details.content_index and snapshot.may_show_text(record.project)):
        return DispatchContent()
    reader = ContentReader(partial(_read_entries, snapshot, record.sources), details.content_index)
    returned = details.transcript.returned if details.transcript else None
    runs = details.runs
    if runs[-1].status == "running" and record.last_active_at < snapshot.viewpoint.cutoffs.running:
        runs = (*runs[:-1], replace(runs[-1], status="unknown"))
    return reader.read_content(runs, returned)


def read_description(snapshot: Snapshot, kind: str, name: str) -> str | None:
    """Return the latest description with which the agent or skill `name` was offered."""
    for source_name, position in iter_listing_positions(snapshot, kind, name):
        with suppress(OSError):
            for entry in next(_read_entries(snapshot, source_name, position), []):
                if isinstance(entry, Offer) and entry.name.lower() == name:
                    return mask_text(entry.description.strip()) or None
    return None


def _read_entries(
    snapshot: Snapshot, source_names: str, position: FilePosition
) -> Iterator[list[Entry]]:
    source = find_session_source(source_names.split())
    return source.read_entries(position, snapshot.settings.session_filter) if source else iter(())
