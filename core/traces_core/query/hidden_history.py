"""Describes the history that the configuration hides, which no backup includes."""

from traces_core.config.settings import SessionFilter
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import records
from traces_core.ledger.snapshot import Snapshot
from traces_core.render.formatting import format_count
from traces_core.sources.registry import load_source


def describe_hidden_history(snapshot: Snapshot) -> str | None:
    """Return a note on the history and the imports that `[transcripts]` hides, if any."""
    session_filter, hidden_keys = snapshot.settings.session_filter, set()
    for file in snapshot.files.by_id.values() if session_filter != SessionFilter() else ():
        source = load_source(file.source)
        if source.retention == "mirror" or file.stat:  # it is a copy of a file that exists
            continue
        is_disabled = source.is_disabled(session_filter)
        bodies = (body for _, body in records.list_file_records(snapshot.connection, file.id))
        for record in decode_records(source, bodies):
            project = record.get_project()
            if record.call_key and project and (is_disabled or session_filter.is_excluded(project)):
                hidden_keys.add(record.call_key)
    if not hidden_keys:
        return None
    return (
        f"[transcripts] in config.toml hides {format_count(len(hidden_keys), 'stored dispatch')}, "
        "which a backup omits. To include them, remove that setting while you export."
    )
