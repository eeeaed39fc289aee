"""Relates a name to the agents and skills that were offered or used."""

from traces_core.commands.offer_stats import count_offers
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import Dispatch

MAX_SIMILAR_NAMES = 3
MAX_COMPARED_LENGTH = 100


def list_names(snapshot: Snapshot, kind: str | None = None) -> list[str]:
    """Return the names of `kind`, or of both kinds: the used ones, then the most offered."""
    routes = snapshot.get_cached("routes", snapshot.list_routes)
    keys = sorted({key for route in routes for key in zip(("agent", "skill"), route, strict=True)})
    keys += [
        key for key, _ in count_offers(snapshot, DispatchFilter()).sessions_by_name.most_common()
    ]
    return list(dict.fromkeys(name for each, name in keys if name and kind in (None, each)))


def list_qualified_names(snapshot: Snapshot, name: str, kind: str | None = None) -> list[str]:
    """Return the names that are `name` with a `plugin:` prefix."""
    return [each for each in list_names(snapshot, kind) if each.endswith(f":{name}")]


def list_similar_names(snapshot: Snapshot, name: str) -> list[str]:
    """Return the names that contain `name` or resemble it, with or without a `plugin:` prefix."""
    from difflib import get_close_matches

    names = list_names(snapshot)
    if ":" in name:
        names += [":".join(route) for route in snapshot.list_routes() if all(route)]
    names_by_spelling = {each.rpartition(":")[2]: each for each in reversed(names)}
    names_by_spelling |= {each: each for each in names}
    spellings = get_close_matches(name[:MAX_COMPARED_LENGTH], sorted(names_by_spelling))
    matches = [each for each in names if name in each]
    matches += [names_by_spelling[spelling] for spelling in spellings]
    return list(dict.fromkeys(matches))[:MAX_SIMILAR_NAMES]


def explain_missing_name(snapshot: Snapshot, dispatch: Dispatch) -> str | None:
    """Return what the name in the `not-found` call `dispatch` refers to, if that is recorded."""
    is_skill_call = dispatch.kind == "skill"
    name = ((dispatch.skill if is_skill_call else dispatch.agent) or "").lower()
    kind, other_kind = ("skill", "agent") if is_skill_call else ("agent", "skill")
    offers = count_offers(snapshot, DispatchFilter()).sessions_by_name
    if (kind, name) in offers:
        return f"{name} was offered at another time or in another session"
    if qualified_names := [n for k, n in offers if k == kind and n.endswith(f":{name}")]:
        return f"the call omits the plugin prefix of {' or '.join(qualified_names)}"
    other_filter = DispatchFilter(kind=other_kind, result="clean")
    other_names = {count.group[0] for count in snapshot.count_groups(other_filter, other_kind)}
    other_names.update(each for each_kind, each in offers if each_kind == other_kind)
    if any(name in (each, each.rpartition(":")[2]) for each in other_names):
        if is_skill_call:
            return f"{name} is an agent, and was called as a skill"
        return f"{name} is a skill, and was called as an agent"
    return None
