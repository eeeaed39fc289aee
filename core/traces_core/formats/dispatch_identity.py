"""Decides which dispatches, from any number of installations, are the same one.

- A call is identified by its tool id and its time.
- The id of a toolkit's decision is a digest that includes its time, so it is unique by itself.
- A run is identified by its id and its time.
- A router chooses the ids that it records, so they are unique only with a time or an install id.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, TypeVar

from traces_core.model.call_ids import UNIQUE_TOOL_ID_PREFIX, get_tool_id
from traces_core.model.json_values import DAY_SECONDS

RECORDER_ONLY = ("recorder",)
TOOLKIT_SOURCES = frozenset(("log", "database"))
NON_CALL_SOURCES = TOOLKIT_SOURCES | {"recorder", "run"}  # every other source is an agent CLI


class DispatchIdentity(Protocol):
    id: str
    earlier_ids: tuple[str, ...]
    ts: float
    session: str | None
    sources: tuple[str, ...]
    install: str


T = TypeVar("T", bound=DispatchIdentity)


def is_call(identity: DispatchIdentity) -> bool:
    return not NON_CALL_SOURCES.issuperset(identity.sources)


def get_identity_key(each: DispatchIdentity) -> tuple[str, float, str, tuple[str, ...], str, str]:
    """Return all the values that `group_duplicates` reads, in a sortable form."""
    earlier_ids = "\0".join(each.earlier_ids)
    return each.id, each.ts, each.session or "", each.sources, earlier_ids, each.install


class DisjointSets:
    """A union-find structure over the indexes from 0 to `size` - 1."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def find_root(self, index: int) -> int:
        parents = self._parents
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def merge_sets(self, index: int, other_index: int) -> None:
        self._parents[self.find_root(other_index)] = self.find_root(index)

    def merge_by_keys(self, indexed_keys: Iterable[tuple[int, Hashable]]) -> None:
        """Merge the sets of the indexes that share a key."""
        first_indexes: dict[Hashable, int] = {}
        for index, key in indexed_keys:
            self.merge_sets(first_indexes.setdefault(key, index), index)

    def list_sets(self) -> list[list[int]]:
        indexes_by_root = defaultdict(list)
        for index in range(len(self._parents)):
            indexes_by_root[self.find_root(index)].append(index)
        return list(indexes_by_root.values())


def group_duplicates(identities: Sequence[T]) -> list[list[T]]:
    """Return one list for each distinct dispatch. The order of `identities` has no effect."""
    ids = [get_tool_id(each.id) for each in identities]
    ids += [earlier_id for each in identities for earlier_id in each.earlier_ids]
    if len(set(ids)) == len(ids):
        return [[each] for each in identities]
    ordered = sorted(identities, key=get_identity_key)
    return [[ordered[index] for index in indexes] for indexes in _Matcher(ordered).match_all()]


class _Matcher:
    def __init__(self, identities: Sequence[DispatchIdentity]) -> None:
        self._identities, self._sets = identities, DisjointSets(len(identities))
        self._calls_by_id: dict[str, list[int]] = defaultdict(list)
        for index, identity in enumerate(identities):
            if is_call(identity):
                self._calls_by_id[identity.id].append(index)

    def match_all(self) -> list[list[int]]:
        self._sets.merge_by_keys(
            (index, key) for index, each in enumerate(self._identities) for key in _list_keys(each)
        )
        for index, identity in enumerate(self._identities):
            self._match_nearest_call(index, identity)
        self._match_earlier_ids()
        return self._sets.list_sets()

    def _match_nearest_call(self, index: int, identity: DispatchIdentity) -> None:
        """Match an `identity` that has the id of a call, but the time of a decision about it."""
        if identity.sources == RECORDER_ONLY:
            is_match = _is_recorded_call
        elif is_call(identity) and not TOOLKIT_SOURCES.isdisjoint(identity.sources):
            is_match = _is_logged_call
        else:
            return
        # A call without a decision has its own time, so it is the best match.
        candidates = [
            (not TOOLKIT_SOURCES.isdisjoint(call.sources), abs(call.ts - identity.ts), call_index)
            for call_index in self._calls_by_id.get(identity.id, ())
            if (call := self._identities[call_index]).ts != identity.ts
            or identity.sources == RECORDER_ONLY
            if is_match(identity, call)
        ]
        if candidates:
            self._sets.merge_sets(min(candidates)[2], index)

    def _match_earlier_ids(self) -> None:
        """Two exports can pair one decision with different calls, which must stay distinct."""
        decision_indexes: dict[str, int] = {}
        successors: dict[str, list[int]] = defaultdict(list)
        for index, identity in enumerate(self._identities):
            if not is_call(identity):
                decision_indexes[identity.id] = index
            for earlier_id in identity.earlier_ids:
                successors[earlier_id].append(index)
        tool_ids = {
            self._sets.find_root(index): get_tool_id(call_id)
            for call_id, indexes in self._calls_by_id.items()
            for index in indexes
        }
        for earlier_id, (first_index, *other_indexes) in successors.items():
            first = self._identities[first_index]
            # Likewise for one row of the database, and two lines of the log.
            indexes = [i for i in other_indexes if is_call(first) or is_call(self._identities[i])]
            if earlier_id in decision_indexes:
                indexes.append(decision_indexes[earlier_id])
            for index in indexes:
                roots = self._sets.find_root(first_index), self._sets.find_root(index)
                own_tool_ids = {tool_ids[root] for root in roots if root in tool_ids}
                if len(own_tool_ids) < 2:
                    self._sets.merge_sets(*roots)
                    tool_ids.update((roots[0], tool_id) for tool_id in own_tool_ids)


def _list_keys(identity: DispatchIdentity) -> list[Hashable]:
    """Identities that share any of these keys are the same dispatch."""
    if is_call(identity):
        return [("call", get_tool_id(identity.id), identity.ts)]
    if identity.sources == RECORDER_ONLY:
        return [("recorder", identity.id, identity.ts), ("recorder", identity.id, identity.install)]
    return [("run", identity.id, identity.ts) if "run" in identity.sources else identity.id]


def _is_recorded_call(decision: DispatchIdentity, call: DispatchIdentity) -> bool:
    """A decision that is recorded under the id of a call is about that call."""
    return decision.install == call.install or "recorder" in call.sources


def _is_logged_call(decision: DispatchIdentity, call: DispatchIdentity) -> bool:
    is_unique = decision.session == call.session or call.id.startswith(UNIQUE_TOOL_ID_PREFIX)
    return is_unique and abs(decision.ts - call.ts) <= DAY_SECONDS
