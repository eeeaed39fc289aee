"""What the ledger knows about agents and skills beyond counts: offers, durations and last use."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from traces_core.ledger.filters import IS_VISIBLE, DispatchFilter, WhereClause
from traces_core.ledger.listing_queries import LISTS_NAME
from traces_core.ledger.route_queries import IS_OWN
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.session_data import AvailableAgents

AGENT_NAME = "json_extract(CAST(details AS TEXT), '$.agent_name')"
IS_TYPED = "json_extract(CAST(details AS TEXT), '$.transcript.typed')"
USER_PROMPT = "json_extract(CAST(details AS TEXT), '$.user_prompt')"


class AgentUsage(Struct, gc=False):
    agent: str
    skill: str
    kind: str
    last_used_at: float
    durations: list[int]  # in milliseconds


class OfferCounts(Struct):
    sessions_by_kind: Counter[str]  # the sessions that list their agents, or their skills
    sessions_by_name: Counter[tuple[str, str]]  # by kind and name


class PickCounts(Struct):
    listed_session_count: int  # sessions that list the name and picked it
    unlisted_session_count: int  # sessions that picked it without listing it
    other_picks: Counter[str]  # by name, in the sessions that list it


class SkillUses(Struct):
    sessions: int
    typed: int = 0  # by the user, as a command
    called: int = 0  # by a model
    started: int = 0  # dispatches whose prompt is the typed command


def iter_agent_usage(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> Iterator[AgentUsage]:
    """Yield partial results, which the caller combines for each agent and for each skill."""
    where = snapshot.build_where(dispatch_filter)
    rows = snapshot.connection.execute(
        "SELECT agent, skill, kind, MAX(ts), group_concat(duration_ms) FROM dispatches "
        f"WHERE duration_ms NOT NULL AND {where.sql} GROUP BY agent, skill, kind",
        where.parameters,
    )
    for agent, skill, kind, last_used_at, durations in rows:
        yield AgentUsage(agent, skill, kind, last_used_at, list(map(int, durations.split(","))))
    for agent, kind in _list_groups(snapshot, dispatch_filter, "agent", "kind"):
        if kind != "skill":
            ts = snapshot.find_time(replace(dispatch_filter, agent=agent, kind=kind))
            yield AgentUsage(agent, "", kind, ts or 0, [])
    for (skill,) in _list_groups(snapshot, dispatch_filter, "skill"):
        ts = snapshot.find_time(replace(dispatch_filter, skill=skill))
        yield AgentUsage("", skill, "skill", ts or 0, [])


def _list_groups(
    snapshot: Snapshot, dispatch_filter: DispatchFilter, *fields: str
) -> set[tuple[str, ...]]:
    return {count.group for count in snapshot.count_groups(dispatch_filter, *fields)}


def list_agents_by_first_use(snapshot: Snapshot) -> list[str]:
    """Return the agents of this installation."""
    first_use = (
        f"SELECT ts FROM dispatches WHERE agent = counts.agent AND {IS_OWN} ORDER BY ts LIMIT 1"
    )
    rows = snapshot.execute_sql(
        "SELECT agent FROM dispatch_counts counts WHERE grouping = 'route' AND ts = 0 "
        f"AND {IS_OWN} "
        f"GROUP BY agent ORDER BY ({first_use}), agent"
    )
    return [agent for (agent,) in rows]


def count_listings(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> OfferCounts:
    """Count the sessions of agent CLIs in which each name was available."""
    counts = OfferCounts(Counter(), Counter())
    where = _build_listing_where(snapshot, dispatch_filter)
    sql = f"SELECT kind, names, COUNT(*) FROM available_agents WHERE {where.sql} GROUP BY 1, 2"
    for kind, names, session_count in snapshot.connection.execute(sql, where.parameters):
        counts.sessions_by_kind[kind] += session_count
        for name in names.splitlines():
            counts.sessions_by_name[kind, name] += session_count
    return counts


def count_offers(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> OfferCounts:
    """Count the sessions in which each name was available, or was a router's candidate."""
    counts, where = count_listings(snapshot, dispatch_filter), snapshot.build_where(dispatch_filter)
    rows = snapshot.connection.execute(
        "SELECT name, COUNT(DISTINCT session) FROM dispatch_tags CROSS JOIN dispatches "
        f"USING (row_id) WHERE role = 'candidate' AND {where.sql} GROUP BY name",
        where.parameters,
    )
    for name, session_count in rows:
        counts.sessions_by_name["agent", name] += session_count
    return counts


def count_picks(
    snapshot: Snapshot, dispatch_filter: DispatchFilter, kind: str, name: str
) -> PickCounts:
    """Count the picks of the agent or skill `name`, and of the others where it was offered."""
    column, is_pick = ("skill", "skill != ''") if kind == "skill" else ("agent", "kind != 'skill'")
    where = snapshot.build_where(replace(dispatch_filter, kind="any"))
    where.add_condition(f"{is_pick} AND result_basis != 'not-found'")
    parameters = where.parameters | {"kind": kind, "name": name}
    sessions = f"SELECT session FROM available_agents WHERE {LISTS_NAME}"
    rows = snapshot.connection.execute(
        f"SELECT {column}, COUNT(*), COUNT(DISTINCT session) FROM dispatches "
        f"WHERE session IN ({sessions}) AND {where.sql} GROUP BY 1",
        parameters,
    ).fetchall()
    (unlisted_session_count,) = snapshot.connection.execute(
        f"SELECT COUNT(DISTINCT session) FROM dispatches WHERE {column} = :name "
        f"AND session NOT IN ({sessions}) AND {where.sql}",
        parameters,
    ).fetchone()
    return PickCounts(
        sum(session_count for picked, _, session_count in rows if picked == name),
        unlisted_session_count,
        Counter({picked: pick_count for picked, pick_count, _ in rows if picked != name}),
    )


def count_skill_uses(snapshot: Snapshot, dispatch_filter: DispatchFilter, skill: str) -> SkillUses:
    """Count the uses of `skill` in agent CLIs, and the dispatches that its typed command began."""
    where = snapshot.build_where(replace(dispatch_filter, kind="any"))
    tables = "dispatches CROSS JOIN dispatch_details USING (row_id)"
    parameters = where.parameters | {"skill": skill, "command": f"/{skill} "}
    rows = snapshot.connection.execute(
        f"SELECT session, COUNT(*), SUM({IS_TYPED}) FROM {tables} WHERE skill = :skill "
        f"AND {IS_TYPED} NOT NULL AND result_basis != 'not-found' AND {where.sql} GROUP BY 1",
        parameters,
    ).fetchall()
    started_sql = (
        f"SELECT COUNT(*) FROM {tables} WHERE session = :session AND kind != 'skill' "
        f"AND NOT {IS_TYPED} AND instr(lower({USER_PROMPT}) || ' ', :command) = 1 AND {where.sql}"
    )
    uses = SkillUses(sessions=len(rows))
    for session, use_count, typed_count in rows:
        uses.typed += typed_count
        uses.called += use_count - typed_count
        if typed_count:
            cursor = snapshot.connection.execute(started_sql, parameters | {"session": session})
            uses.started += cursor.fetchone()[0]
    return uses


def find_display_name(snapshot: Snapshot, agent: str) -> str:
    """Return the lowercase name `agent` in the letter case of its latest dispatch."""
    row = snapshot.execute_sql(
        f"SELECT {AGENT_NAME} FROM dispatches CROSS JOIN dispatch_details USING (row_id) "
        f"WHERE agent = :agent AND kind = 'agent' AND {IS_VISIBLE} ORDER BY ts DESC LIMIT 1",
        agent=agent,
    ).fetchone()
    return str(row[0]) if row and row[0] and row[0].lower() == agent else agent


def iter_available_agents(
    snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> Iterator[AvailableAgents]:
    where = _build_listing_where(snapshot, dispatch_filter)
    columns = ", ".join(AvailableAgents.__struct_fields__)
    sql = f"SELECT {columns} FROM available_agents WHERE {where.sql}"
    return (AvailableAgents(*row) for row in snapshot.connection.execute(sql, where.parameters))


def _build_listing_where(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> WhereClause:
    """Apply the period, project, sessions and source of `dispatch_filter` to `available_agents`."""
    where = snapshot.build_where(
        DispatchFilter(
            kind="any", sessions=dispatch_filter.sessions, project=dispatch_filter.project
        )
    )
    if dispatch_filter.host:  # listings have no host
        where.add_condition("0")
    if dispatch_filter.source:
        where.add_condition(f"source = {where.bind_value(dispatch_filter.source)}")
    if dispatch_filter.since is not None:
        where.add_condition(f"last_ts >= {where.bind_value(dispatch_filter.since)}")
    if dispatch_filter.until is not None:
        where.add_condition(f"first_ts < {where.bind_value(dispatch_filter.until)}")
    return where
