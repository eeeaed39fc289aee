"""Statistics for `why` on an agent or skill that was never or rarely picked."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from traces_core.ledger import agent_queries
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter

MAX_PICK_RATE = 0.2  # picked in at most this share of the sessions that offered it is rare
MAX_ALTERNATIVES = 5


class OfferStats(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    sessions: int  # sessions that list the available agents or skills
    offered_in: int  # sessions that offered `name`
    picked_in: int = 0  # sessions that offered and picked it
    picked_unlisted_in: int = 0  # sessions that picked it, and whose transcripts do not list it
    picked: dict[str, int] = {}  # other picks in the sessions that offered it, most frequent first
    is_skill_too: bool = False  # a skill has the same name as this agent
    not_found: int = 0  # calls to `name` that failed because it did not exist

    @property
    def was_picked(self) -> bool:
        return bool(self.picked_in or self.picked_unlisted_in)


def count_offers(snapshot: Snapshot, search_filter: DispatchFilter) -> agent_queries.OfferCounts:
    cache_name = "offers" if search_filter == DispatchFilter() else "filtered offers"
    return snapshot.get_cached(
        cache_name, lambda: agent_queries.count_listings(snapshot, search_filter), search_filter
    )


def compute_offer_stats(
    snapshot: Snapshot, search_filter: DispatchFilter, name: str, kind: str | None = None
) -> OfferStats | None:
    """Return the statistics of the agent or skill `name`, within `search_filter`.

    Returns None if no session lists its offers, if `name` ran without being offered, or if its
    pick rate exceeds `MAX_PICK_RATE`. Without `kind`, an agent takes precedence over a skill.
    """
    offers = count_offers(snapshot, search_filter)
    if not offers.sessions_by_kind:
        return None
    is_agent = ("agent", name) in offers.sessions_by_name
    is_skill = ("skill", name) in offers.sessions_by_name
    offer_kind = kind or ("skill" if is_skill and not is_agent else "agent")
    offered_count = offers.sessions_by_name[offer_kind, name]
    counts = snapshot.count_groups(replace(search_filter, name=name, kind="any"), "result_basis")
    not_found_count = sum(count.dispatch_count for count in counts if count.group == ("not-found",))
    started_count = sum(count.dispatch_count for count in counts) - not_found_count
    if started_count and not offered_count:
        return None
    picks = snapshot.get_cached(
        "picked",
        lambda: agent_queries.count_picks(snapshot, search_filter, offer_kind, name),
        (search_filter, offer_kind, name),
    )
    # A session that picked it had it available, also if its transcript has no listing.
    picked_count = picks.listed_session_count + picks.unlisted_session_count
    if picked_count > MAX_PICK_RATE * (offered_count + picks.unlisted_session_count):
        return None
    return OfferStats(
        name=name,
        kind=offer_kind,
        sessions=offers.sessions_by_kind[offer_kind],
        offered_in=offered_count,
        picked_in=picks.listed_session_count,
        picked_unlisted_in=picks.unlisted_session_count,
        picked=dict(picks.other_picks.most_common(MAX_ALTERNATIVES)),
        is_skill_too=is_skill and offer_kind == "agent",
        not_found=not_found_count,
    )


def describe_listing_sessions(stats: OfferStats) -> str:
    session_count = formatting.format_count(stats.sessions, "session")
    return f"{session_count} with {'a skill' if stats.kind == 'skill' else 'an agent'} listing"


def write_offer_stats(
    writer: TerminalWriter,
    stats: OfferStats,
    description: str | None,
    display_names: Mapping[str, str],
) -> None:
    """`display_names` maps lowercase agent names to the letter case of their definitions."""
    alternatives = not_found = None
    if stats.offered_in:
        picks = [f"{display_names.get(n, n)} ({count:,})" for n, count in stats.picked.items()]
        alternatives = ", ".join(picks) or f"no other {stats.kind}"
    if stats.not_found:
        calls = formatting.format_count(stats.not_found, "call")
        not_found = f"{calls} named it, and it was not found"
    headline = f"{display_names.get(stats.name, stats.name)} {_describe_picks(stats)}"
    writer.write_paragraph((headline, "bold"))
    writer.write_fields(
        [
            ("Description", " ".join(description.split()) if description else None),
            ("Selected instead", alternatives),
            ("Not found", not_found),
            ("Out of", describe_listing_sessions(stats) if stats.offered_in else None),
        ]
    )


def _describe_picks(stats: OfferStats) -> str:
    if not stats.offered_in:
        return f"was never offered in the {describe_listing_sessions(stats)}"
    offered = "offered as a skill" if stats.kind == "skill" else "offered"
    if stats.is_skill_too:
        offered = "offered as an agent"
    offers = f"was {offered} in {formatting.format_count(stats.offered_in, 'session')}"
    if not stats.was_picked:
        return f"{offers}, and never picked"
    if not stats.picked_unlisted_in:
        return f"{offers}, and picked in {stats.picked_in:,}"
    total = formatting.format_count(stats.picked_in + stats.picked_unlisted_in, "session")
    return (
        f"was picked in {total}: {stats.picked_in:,} of the {stats.offered_in:,} that list it, "
        f"and {stats.picked_unlisted_in:,} whose transcripts do not"
    )
