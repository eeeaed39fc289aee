"""Grouped tallies of dispatches, shared by `agents`, `stats` and `report`.

Every tally is a sum of the rows of `Snapshot.count_groups`, which can scan all matching
dispatches. The groups and the total are therefore derived from one call wherever possible.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.statistics import GroupCount, Tally, sum_counts, sum_counts_by_group
from traces_core.model.times import get_midnight
from traces_core.query.context import Context
from traces_core.render.formatting import PERIOD_FORMATS

CHRONOLOGICAL_GROUPINGS = ("session", "day", "week")
TREND_BUCKET_COUNT = 8
SESSION_BATCH_SIZE = 101  # the default limit of `stats`, plus one to detect truncation


class Aggregation(Struct, frozen=True):
    groups: Iterator[Tally]  # lazy, and valid only while the snapshot is open
    counts: list[GroupCount]  # these include each dispatch exactly once
    trends: list[list[int]]  # likewise

    def compute_total(self) -> Tally:
        trend = [sum(counts) for counts in zip(*self.trends, strict=True)]
        return replace(sum_counts("all", self.counts), trend=trend)


def aggregate_dispatches(
    context: Context,
    dispatch_filter: DispatchFilter,
    group_by: str,
    *,
    detail_fields: Sequence[str] = (),
    trend_edges: Sequence[float] = (),
) -> Aggregation:
    """Tally the matches of `dispatch_filter` by `group_by`: a field, "day" or "week".

    The groups of `CHRONOLOGICAL_GROUPINGS` are ordered latest first and have no trend. Other groups
    are ordered largest first, and `detail_fields` subdivide their `counts`. `trend_edges` is the
    result of `compute_trend_edges`, or empty for no trend.
    """
    snapshot = context.snapshot
    has_one_group_each = group_by not in (*CHRONOLOGICAL_GROUPINGS, "stack")
    trends = {}
    if group_by == "session":
        groups = _iter_session_tallies(snapshot, dispatch_filter)
    elif group_by in ("day", "week"):
        groups = iter_period_tallies(context, dispatch_filter, is_weekly=group_by == "week")
    else:
        counts = snapshot.count_groups(dispatch_filter, group_by, *detail_fields)
        groups = sum_counts_by_group(counts)
        if trend_edges:
            trends = snapshot.count_trends(dispatch_filter, group_by, trend_edges)
            groups = (replace(tally, trend=trends[tally.name]) for tally in groups)
    if has_one_group_each:
        return Aggregation(groups, counts, list(trends.values()))
    # The groups are read lazily, or count a dispatch once for each skill in its stack.
    total_trends = (
        snapshot.count_trends(dispatch_filter, "kind", trend_edges) if trend_edges else {}
    )
    return Aggregation(groups, snapshot.count_groups(dispatch_filter), list(total_trends.values()))


def compute_trend_edges(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> list[float]:
    """Return the timestamps that divide the first-to-last-match interval into equal buckets.

    The list is empty if and only if no dispatch matches `dispatch_filter`.
    """
    first_ts = snapshot.find_time(dispatch_filter, oldest=True)
    if first_ts is None:
        return []
    until = dispatch_filter.until or snapshot.max_valid_ts
    last_ts = snapshot.find_time(replace(dispatch_filter, until=until)) or first_ts
    return [
        first_ts + (last_ts - first_ts) * index / TREND_BUCKET_COUNT
        for index in range(1, TREND_BUCKET_COUNT)
    ]


def iter_period_tallies(
    context: Context, dispatch_filter: DispatchFilter, *, is_weekly: bool
) -> Iterator[Tally]:
    """Yield a tally per non-empty day or ISO week in the caller's time zone, latest first."""
    name_format = PERIOD_FORMATS["week" if is_weekly else "day"]
    remaining_filter = dispatch_filter
    while (last_ts := context.snapshot.find_time(remaining_filter)) is not None:
        first_day = get_midnight(last_ts, context.zone)
        first_day -= timedelta(days=first_day.weekday() if is_weekly else 0)
        start_ts = min(last_ts, first_day.timestamp())
        period_filter = replace(remaining_filter, since=max(start_ts, dispatch_filter.since or 0))
        counts = context.snapshot.count_groups(period_filter)
        yield sum_counts(first_day.strftime(name_format), counts)
        remaining_filter = replace(remaining_filter, until=start_ts)


def _iter_session_tallies(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> Iterator[Tally]:
    """Yield a tally per session, latest first. A run has no session and forms its own group."""
    sessions = snapshot.iter_sessions(dispatch_filter)
    while batch := tuple(islice(sessions, SESSION_BATCH_SIZE)):
        counts = snapshot.count_groups(replace(dispatch_filter, sessions=batch), "session")
        tallies = {tally.name: tally for tally in sum_counts_by_group(counts)}
        for session in batch:
            yield replace(tallies[session], name=session.removeprefix("\0"))
