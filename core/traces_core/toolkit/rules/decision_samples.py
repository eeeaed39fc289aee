"""Loads one sample for each of the toolkit's decisions, in the order of the log."""

import math
import time
from array import array
from collections.abc import Callable
from functools import cached_property
from itertools import chain, compress
from typing import TypeVar

from traces_core.ledger.schema import HISTORY_AGE_SECONDS
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.json_values import DAY_SECONDS
from traces_core.toolkit.log_queries import IS_LOGGED, LogQueries

Values = TypeVar("Values", bytes, "array[int]")

IGNORED = 3  # the sample of a decision that a rule does not evaluate
ALL_DECISIONS = -1  # as a limit

_DIGIT_VALUES = bytes.maketrans(b"0123", bytes(range(4)))
_IS_EVALUATED = bytes(sample != IGNORED for sample in range(256))  # a translation table


class DecisionSamples:
    """The samples of the last `limit` decisions before the log time `before`, oldest first."""

    def __init__(self, snapshot: Snapshot, sample_sql: str, before: float, limit: int) -> None:
        """`sample_sql` can use the parameter `:gated_since`."""
        self._snapshot, self._sample_sql = snapshot, sample_sql
        self._before, self._limit = before, limit
        gated_era = LogQueries(snapshot).find_era_start("gated")
        self._gated_since = (gated_era and gated_era.ts) or math.inf
        self._all_samples = self._load_values(sample_sql, self._read_samples)
        self.samples = self._all_samples.replace(bytes([IGNORED]), b"")
        self.is_complete = len(self._all_samples) != limit  # it starts at the first decision

    @cached_property
    def row_ids(self) -> "array[int]":
        """The row id of each of `samples`."""
        row_ids = self._load_values("row_id", self._read_row_ids)
        return array("Q", compress(row_ids, self._all_samples.translate(_IS_EVALUATED)))

    def _load_values(self, name: str, read: Callable[[float, float], Values]) -> Values:
        """Return `read` of the log times in question. The old part of a whole history is cached."""
        if self._limit != ALL_DECISIONS:
            return read(0, self._before)
        history_end = (time.time() - 2 * HISTORY_AGE_SECONDS) // DAY_SECONDS * DAY_SECONDS
        boundary = min(history_end, self._before // DAY_SECONDS * DAY_SECONDS)
        version = (
            boundary,
            self._gated_since,
            self._snapshot.metadata.history_revision,
            LogQueries(self._snapshot).find_last_log_time(boundary),
        )
        cached_values = self._snapshot.get_versioned(
            ("decision samples", name), lambda: read(0, boundary), version
        )
        return cached_values + read(boundary, self._before)

    def _read_samples(self, since: float, before: float) -> bytes:
        """One string of digits is several times faster to fetch than a row for each decision."""
        (digits,) = self._snapshot.execute_sql(
            f"SELECT group_concat(value, '') FROM ({_build_values_sql(self._sample_sql)})",
            since=since,
            before=before,
            limit=self._limit,
            gated_since=self._gated_since,
        ).fetchone()
        return str(digits or "").encode().translate(_DIGIT_VALUES)[::-1]

    def _read_row_ids(self, since: float, before: float) -> "array[int]":
        sql = _build_values_sql("row_id")
        rows = self._snapshot.execute_sql(sql, since=since, before=before, limit=self._limit)
        return array("Q", chain.from_iterable(rows))[::-1]


def _build_values_sql(value_sql: str) -> str:
    """Return a query for `value_sql` of each decision in a range of log times, newest first."""
    return (
        f"SELECT {value_sql} AS value FROM toolkit_decisions "
        f"WHERE log_time >= :since AND log_time < :before AND +{IS_LOGGED} "
        "ORDER BY log_time DESC LIMIT :limit"
    )
