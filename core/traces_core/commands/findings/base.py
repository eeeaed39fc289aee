"""A finding, the input of every rule, and the phrases that the rules share."""

import math
import shlex
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from traces_core.commands.report_spend import PeriodUsage
from traces_core.ledger.agent_queries import find_display_name
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.statistics import GroupCount, Tally
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.terminal import format_clock_time

T = TypeVar("T")

CLAUDE_CODE_SOURCE = "transcript"


class ReportFinding(Struct, frozen=True):
    kind: str
    text: str  # the amount, and the evidence for it
    command: str  # a command line that shows the underlying dispatches or costs
    dispatches: int
    cost_usd: float | None = None
    agent: str | None = None
    claim: bool = False  # it is the result of a significance test
    action: str = ""  # the setting or the action that addresses it


class FindingScope(Struct, frozen=True):
    """The data that a report covers."""

    context: Context
    filter: DispatchFilter
    counts: list[GroupCount]  # the matches of `filter`, by agent and basis
    usage: PeriodUsage

    @property
    def snapshot(self) -> Snapshot:
        return self.context.snapshot

    def get_cached(self, name: str, compute: Callable[[], T], match_count: int) -> T:
        """Return `compute()`, which must depend only on the `match_count` rows that match.

        A relative `--since` moves with every query, but selects the same rows until their count
        changes. A result for any other filter is not cached.
        """
        if self.filter != DispatchFilter(since=self.filter.since):
            return compute()
        return self.snapshot.get_cached(("finding", name), compute, match_count)

    def count_with_concern(self, concern: str, *fields: str) -> list[GroupCount]:
        if not self.counts or self.filter.concern not in (None, concern):
            return []
        return self.snapshot.count_groups(replace(self.filter, concern=concern), *fields)

    def format_agent(self, agent: str) -> str:
        return format_code(find_display_name(self.snapshot, agent))

    def format_date(self, ts: float) -> str:
        return format_clock_time(ts, self.context.zone)[:10]

    def format_command(self, *arguments: str, period: DispatchFilter | None = None) -> str:
        """Return a command line with the time bounds of `period`, by default the report's."""
        period = period or self.filter
        argv = ["traces-client", *arguments]
        for flag, ts in (("--since", period.since), ("--until", period.until)):
            if ts:
                clock_time = format_clock_time(ts, self.context.zone, seconds=True)
                argv += [flag, clock_time.replace(" ", "T")]
        return shlex.join(argv)


def build_period(first_ts: float, last_ts: float) -> DispatchFilter:
    """Return the shortest period of whole seconds that includes `first_ts` and `last_ts`."""
    return DispatchFilter(since=math.floor(first_ts), until=math.floor(last_ts) + 1)


def sum_known_costs(costs: Sequence[float | None]) -> float | None:
    known_costs = [cost for cost in costs if cost is not None]
    return round(sum(known_costs), 6) if known_costs else None


def format_code(name: str) -> str:
    """Return `name` as a Markdown code span, in which markup, links and mentions are inert."""
    return f"`{name.replace('`', '?').replace('|', '?')[:100] or '(none)'}`"


def describe_costs(costs: Sequence[float | None]) -> str:
    """Return a sentence on the `costs` of some dispatches, in which None is an unknown cost."""
    priced_count = sum(cost is not None for cost in costs)
    return _describe_cost(sum_known_costs(costs), priced_count, len(costs))


def describe_tally_cost(tally: Tally) -> str:
    return _describe_cost(tally.cost_usd, tally.priced, tally.dispatches)


def _describe_cost(cost_usd: float | None, priced_count: int, dispatch_count: int) -> str:
    if not priced_count:
        return "The cost is unknown."
    cost = formatting.format_dollars(cost_usd)
    if priced_count == dispatch_count:
        return f"That cost {cost}."
    return f"That cost {cost} for the {priced_count:,} whose cost is known."
