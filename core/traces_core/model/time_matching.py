"""Matches the records of one dispatch across two stores that share no id."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from traces_core.model.json_values import DAY_SECONDS

# A record's timestamp, and a key that must be equal in both stores.
TimedKey = tuple[float, Hashable]

# A database row's timestamp has a resolution of one second, and its write may wait for a lock.
ROW_EARLY_SECONDS = 2
ROW_LATE_SECONDS = 15
# From a decision to its outcome: the toolkit's queue timeout, plus a margin for its running time.
MAX_OUTCOME_DELAY_SECONDS = DAY_SECONDS + 60
MAX_CLOCK_SKEW_SECONDS = 60  # by which a writer's clock may be ahead


def match_by_time(
    records: Sequence[TimedKey],
    candidates: Sequence[TimedKey],
    early_seconds: float = ROW_EARLY_SECONDS,
    late_seconds: float = ROW_LATE_SECONDS,
) -> list[int | None]:
    """Return, for each of `records`, the index of its match in `candidates`, or None.

    The match is the first unmatched candidate with the same key, from `early_seconds` before the
    record to `late_seconds` after it. Both sequences must be sorted by time, because only order
    distinguishes records with equal keys.
    """
    unmatched_by_key: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, (_, key) in enumerate(candidates):
        unmatched_by_key[key].append(index)
    matches: list[int | None] = []
    for ts, key in records:
        indexes = unmatched_by_key[key]
        while indexes and candidates[indexes[0]][0] < ts - early_seconds:
            indexes.popleft()
        if indexes and candidates[indexes[0]][0] <= ts + late_seconds:
            matches.append(indexes.popleft())
        else:
            matches.append(None)
    return matches
