"""Maintains `dispatch_counts`, which answers most counting queries without reading dispatches.

Its columns have the same names as those of `dispatches`, so one WHERE clause fits both tables. Each
row belongs to a grouping, which keeps some columns and leaves the others empty.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct, field

from traces_core.ledger.row_blocks import create_block, insert_block
from traces_core.model.dispatch_record import DispatchRecord, Tag
from traces_core.model.json_values import DAY_SECONDS

# Every grouping keeps these.
COMMON_COLUMNS = (
    *("scope", "is_imported", "kind", "state", "result", "result_basis", "fallback_result"),
    *("outcome", "outcome_basis"),
)
ATTRIBUTE_COLUMNS = (
    *("sources", "host", "project", "model", "unexpected_model", "complexity", "router"),
    *("health_state", "flags", "model_used", "effort"),
)


class Grouping(Struct, frozen=True):
    name: str
    own_columns: tuple[str, ...]
    is_daily: bool  # `ts` is the start of a UTC day; otherwise it is 0

    @property
    def columns(self) -> tuple[str, ...]:
        return self.own_columns + COMMON_COLUMNS


# It counts a dispatch once for each skill in its stack, or under "" if it has no stack.
STACK_GROUPING = Grouping("daily stack", ("stack",), is_daily=True)
# A query uses the first grouping that has its columns, so the smaller ones come first.
GROUPINGS = (
    Grouping("attributes", ATTRIBUTE_COLUMNS, is_daily=False),
    Grouping("route", ("agent", "skill", "agent_version"), is_daily=False),
    Grouping(
        "daily origin",
        ("sources", "host", "project", "model", "model_used", "effort", "complexity", "router"),
        is_daily=True,
    ),
    Grouping("daily agent", ("agent", "agent_version"), is_daily=True),
    Grouping("daily skill", ("skill",), is_daily=True),
    Grouping("daily fields", ("model", "complexity", "health_state", "flags"), is_daily=True),
    STACK_GROUPING,
)
DIMENSION_COLUMNS = ("agent", "skill", "agent_version", *ATTRIBUTE_COLUMNS, "stack")


class CommonValues(Struct, frozen=True, cache_hash=True, gc=False):
    """The values of COMMON_COLUMNS. Caching their hash halves the time of counting."""

    values: tuple[Any, ...]


RollupKey = tuple[Any, ...]  # `CommonValues`, `ts`, and the values of the grouping's own columns

_get_common_values = attrgetter(*COMMON_COLUMNS)


# Before 3.35, SQLite requires the conflict target, which is the table's primary key.
UPSERT_SQL = (
    f"ON CONFLICT (grouping, ts, {', '.join(DIMENSION_COLUMNS + COMMON_COLUMNS)}) "
    "DO UPDATE SET dispatch_count = dispatch_count + excluded.dispatch_count, "
    "cost_usd = cost_usd + excluded.cost_usd, priced_count = priced_count + excluded.priced_count"
)


class GroupingTotals(Struct):
    counts: Counter[RollupKey] = field(default_factory=Counter)
    costs: dict[RollupKey, float] = {}
    priced_counts: Counter[RollupKey] = field(default_factory=Counter)

    def count_keys(self, keys: list[RollupKey], costs: list[float | None], sign: int) -> None:
        """Add each of `keys` with its element of `costs`, or subtract it if `sign` is -1."""
        if sign < 0:
            self.counts.subtract(keys)
        else:
            self.counts.update(keys)
        if costs.count(None) == len(costs):
            return
        for key, cost in zip(keys, costs, strict=True):
            if cost is not None:
                self.costs[key] = self.costs.get(key, 0) + sign * cost
                self.priced_counts[key] += sign


class RollupUpdate:
    """Accumulates changes to `dispatch_counts`."""

    def __init__(self) -> None:
        self._totals = {grouping: GroupingTotals() for grouping in GROUPINGS}

    @property
    def key_count(self) -> int:
        return sum(len(totals.counts) for totals in self._totals.values())

    def count_dispatches(self, dispatches: Sequence[DispatchRecord], is_removed: bool) -> None:
        days = [int(dispatch.ts // DAY_SECONDS) * DAY_SECONDS for dispatch in dispatches]
        executions = map(attrgetter("details.execution"), dispatches)
        costs = [execution.cost_usd if execution else None for execution in executions]
        sign = -1 if is_removed else 1
        commons = list(map(cache(CommonValues), map(_get_common_values, dispatches)))
        for grouping, totals in self._totals.items():
            if grouping is STACK_GROUPING:
                continue
            times = days if grouping.is_daily else repeat(0, len(dispatches))
            columns = (map(attrgetter(column), dispatches) for column in grouping.own_columns)
            totals.count_keys(list(zip(commons, times, *columns, strict=True)), costs, sign)
        stack_keys, stack_costs = [], []
        for dispatch, common, day, cost in zip(dispatches, commons, days, costs, strict=True):
            for name in _list_stack(dispatch.details.tags):
                stack_keys.append((common, day, name))
                stack_costs.append(cost)
        self._totals[STACK_GROUPING].count_keys(stack_keys, stack_costs, sign)

    def add_update(self, other: "RollupUpdate") -> None:
        for grouping, totals in self._totals.items():
            other_totals = other._totals[grouping]
            totals.counts.update(other_totals.counts)
            totals.priced_counts.update(other_totals.priced_counts)
            for key, cost in other_totals.costs.items():
                totals.costs[key] = totals.costs.get(key, 0) + cost

    def flush_counts(self, connection: sqlite3.Connection) -> None:
        for grouping, totals in self._totals.items():
            if totals.counts:
                _write_totals(connection, grouping, totals)
                self._totals[grouping] = GroupingTotals()


def _list_stack(tags: tuple[Tag, ...]) -> Sequence[str]:
    """Return the values of `stack` under which a dispatch with `tags` counts."""
    names = [tag.name for tag in tags if tag.role == "stack"] if tags else None
    return names or ("",)


def _write_totals(
    connection: sqlite3.Connection, grouping: Grouping, totals: GroupingTotals
) -> None:
    name, costs, priced_counts = grouping.name, totals.costs, totals.priced_counts
    columns = f"grouping, ts, {', '.join(grouping.columns)}, dispatch_count, cost_usd, priced_count"
    rows = (
        (name, *key[1:], *key[0].values, count, costs.get(key, 0), priced_counts.get(key, 0))
        for key, count in totals.counts.items()
    )
    insert_block(connection, create_block(f"dispatch_counts ({columns})", rows), UPSERT_SQL)
    unused_columns = (each for each in DIMENSION_COLUMNS if each not in grouping.columns)
    conditions = [f"{column} = ?" for column in grouping.columns]
    conditions += [f"{column} = ''" for column in unused_columns]
    connection.executemany(
        f"DELETE FROM dispatch_counts WHERE grouping = '{name}' AND ts = ? "
        f"AND {' AND '.join(conditions)} AND dispatch_count = 0",
        ((*key[1:], *key[0].values) for key, count in totals.counts.items() if count <= 0),
    )
