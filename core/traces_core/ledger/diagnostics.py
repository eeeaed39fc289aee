"""Summarizes the diagnostics that the sources stored for their files."""

from collections.abc import Sequence

from msgspec import Struct

from traces_core.ledger.schema import format_placeholders
from traces_core.ledger.snapshot import Snapshot

DIAGNOSTICS_WITH_FILES = "diagnostics d JOIN files ON files.id = file_id"
# A line that occurs in several ranked files counts once, in the last of them.
IS_LAST_COPY = (
    "(files.rank = 0 OR NOT EXISTS (SELECT 1 FROM diagnostics o JOIN files f ON f.id = o.file_id "
    "WHERE (o.kind, o.log_time, o.name, o.record_key) = (d.kind, d.log_time, d.name, d.record_key) "
    "AND f.rank > files.rank))"
)


class RecordLocation(Struct, frozen=True):
    ts: float | None
    file: str | None = None
    line: int | None = None


class DiagnosticSummary(Struct, frozen=True):
    kind: str
    name: str
    first: RecordLocation
    count: int


def summarize_by_kind(snapshot: Snapshot, *kinds: str) -> list[DiagnosticSummary]:
    """Return a summary for each name of `kinds`, in the order of their first lines."""
    condition = f"kind IN ({format_placeholders(len(kinds))})"
    return snapshot.get_cached(kinds, lambda: _summarize_where(snapshot, condition, kinds))


def summarize_by_source(snapshot: Snapshot, source: str) -> list[DiagnosticSummary]:
    return _summarize_where(snapshot, "source = ?", [source])


def _summarize_where(
    snapshot: Snapshot, condition: str, parameters: Sequence[str]
) -> list[DiagnosticSummary]:
    # SQLite takes the other columns from the row that has the MIN.
    rows = snapshot.connection.execute(
        "SELECT kind, name, log_time, file_id, line, COUNT(*), "
        "MIN(printf('%020.6f %9d %9d', log_time, 1e6 - rank, line)) AS first_position "
        f"FROM {DIAGNOSTICS_WITH_FILES} WHERE {condition} AND {IS_LAST_COPY} "
        "GROUP BY kind, name ORDER BY first_position, name, kind",
        parameters,
    )
    return [
        DiagnosticSummary(
            kind, name, RecordLocation(ts or None, snapshot.get_file_name(file_id), line), count
        )
        for kind, name, ts, file_id, line, count, _ in rows
        if snapshot.is_file_visible(snapshot.files.by_id[file_id])
    ]


def list_latest_lines(snapshot: Snapshot, kind: str, limit: int = -1) -> list[tuple[int, int, str]]:
    """Return the file id, line and name of the latest diagnostics of `kind`, oldest first."""
    rows = snapshot.connection.execute(
        f"SELECT file_id, line, name FROM {DIAGNOSTICS_WITH_FILES} WHERE kind = ? "
        f"AND {IS_LAST_COPY} ORDER BY rank DESC, line DESC LIMIT ?",
        [kind, limit],
    )
    return rows.fetchall()[::-1]
