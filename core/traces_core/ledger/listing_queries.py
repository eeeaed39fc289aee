"""Finds the lines in which a session was offered an agent or a skill."""

from collections.abc import Iterator

import msgspec

from traces_core.ledger.filters import IS_VISIBLE
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch_record import FilePosition

LISTS_NAME = "kind = :kind AND instr(char(10) || names || char(10), char(10) || :name || char(10))"


def iter_listing_positions(
    snapshot: Snapshot, kind: str, name: str
) -> Iterator[tuple[str, FilePosition]]:
    """Yield the source and the position of each listing that may describe `name`, newest first."""
    rows = snapshot.execute_sql(
        f"SELECT source, project, positions FROM available_agents WHERE {LISTS_NAME} "
        f"AND {IS_VISIBLE} AND positions != '' ORDER BY last_ts DESC",
        kind=kind,
        name=name,
    )
    for source, project, positions in rows:
        if snapshot.may_show_text(project):
            for position in reversed(msgspec.json.decode(positions, type=list[FilePosition])):
                yield source, position
