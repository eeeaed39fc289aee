"""The burst-suffix join, which decides which outcome line of a session finalizes which decision.

The producer queues each session's dispatches and drains the queue oldest first. A drain writes one
line per dispatch within milliseconds, which is called a burst. Most drains write nothing, so the
queue holds only the session's latest decisions. A burst with m lines for a route therefore
finalizes the last m open decisions of that route, in order, and skips every other open decision.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from traces_core.formats.route_log import Decision, OutcomeClass
from traces_core.model.time_matching import MAX_OUTCOME_DELAY_SECONDS
from traces_core.sources.toolkit.records import DatabaseRow, LogLine

BURST_GAP_SECONDS = 5
MAX_QUEUE_LENGTH = 500  # the producer's limit
STALE_SECONDS = 6 * 3600
SIMULTANEOUS_SECONDS = 0.5

# Since November 2026 the Stop hook takes only some entries from the queue, and a misrouted dispatch
# can leave it without a line. The queue is then not always a suffix of the session's decisions.
STALE_REASON, TOOL_ERRORS_REASON = "stale-no-reaction", "tool-errors"
PARTIAL_DRAIN_REASONS = (STALE_REASON, TOOL_ERRORS_REASON)
NOVEMBER_REASONS = frozenset(
    {
        STALE_REASON,
        "acceptance-shared-multi-dispatch",
        "reaction-scored-on-sibling",
        "session-end-no-reaction",
    }
)

SIBLINGS_AMBIGUITY = (
    "siblings on this route were recorded together, so their outcomes may be swapped"
)
SURPLUS_AMBIGUITY = "more decisions on this route were waiting than there are outcome lines for"

_get_ts = attrgetter("ts")


class OutcomeItem(Struct, eq=False, gc=False):
    """An outcome line."""

    record: LogLine
    file_id: int
    ts: float
    route: str
    outcome_class: OutcomeClass
    has_session: bool


class DecisionItem(Struct, eq=False, gc=False):
    """A decision line, and what has been matched with it."""

    record: LogLine
    file_id: int
    ts: float
    route: str
    event: Decision
    row: DatabaseRow | None = None  # from `evidence_route_decisions`
    run_row: DatabaseRow | None = None  # from `telemetry_runs`
    outcome: OutcomeItem | None = None
    reports: tuple[OutcomeItem, ...] = ()
    is_passed_over: bool = False
    ambiguity: str | None = None


Item = DecisionItem | OutcomeItem
ItemType = TypeVar("ItemType", DecisionItem, OutcomeItem)


def join_outcomes(items: list[Item], is_november: bool) -> list[OutcomeItem]:
    """Match the outcomes among `items` with the decisions, and return those that match none.

    `is_november` says that the session was recorded by a toolkit from November 2026 or later.
    """
    orphans = _match_bursts(items, is_november)
    if orphans and items != (sorted_items := sorted(items, key=_get_ts)):
        # File order is more reliable than time order, unless the lines were shuffled.
        is_shuffled = len(_match_bursts(_reset_items(sorted_items), is_november)) < len(orphans)
        orphans = _match_bursts(_reset_items(sorted_items if is_shuffled else items), is_november)
    reports = [item for item in items if type(item) is OutcomeItem and item.outcome_class.is_report]
    return orphans + _attach_reports(reports, items) if reports else orphans


def _reset_items(items: list[Item]) -> list[Item]:
    for item in items:
        if isinstance(item, DecisionItem):
            item.outcome, item.is_passed_over, item.ambiguity = None, False, None
    return items


def _match_bursts(items: list[Item], is_november: bool) -> list[OutcomeItem]:
    open_decisions: list[DecisionItem] = []
    burst: list[OutcomeItem] = []
    unmatched: list[OutcomeItem] = []
    for item in items:
        if isinstance(item, DecisionItem):
            if burst:
                unmatched += _apply_burst(open_decisions, burst, is_november)
                burst = []
            open_decisions.append(item)
        elif not item.outcome_class.is_report:
            if burst and abs(item.ts - burst[-1].ts) > BURST_GAP_SECONDS:
                unmatched += _apply_burst(open_decisions, burst, is_november)
                burst = []
            burst.append(item)
    if burst:
        unmatched += _apply_burst(open_decisions, burst, is_november)
    return _match_remaining(unmatched, items) if unmatched else []


def _apply_burst(
    open_decisions: list[DecisionItem], burst: list[OutcomeItem], is_november: bool
) -> list[OutcomeItem]:
    """Remove the decisions that `burst` ends from `open_decisions`. Return its unmatched lines."""
    burst_ts = burst[0].ts
    is_partial = all(outcome.outcome_class.reason in PARTIAL_DRAIN_REASONS for outcome in burst)
    start = max(0, len(open_decisions) - MAX_QUEUE_LENGTH - len(burst)) if is_partial else 0
    earliest_ts = burst_ts - MAX_OUTCOME_DELAY_SECONDS
    queued = [each for each in open_decisions[start:] if earliest_ts <= each.ts <= burst_ts]
    if is_november:
        unmatched = _match_november_burst(queued, burst)
    else:
        unmatched = _match_suffix(queued, burst, may_be_sparse=is_partial)
    still_open = []
    for decision in open_decisions[start:]:
        if decision.outcome is None:
            if is_partial or decision.ts > burst_ts:
                still_open.append(decision)
            else:
                decision.is_passed_over = True
    open_decisions[start:] = still_open
    return unmatched


def _match_november_burst(
    queued: list[DecisionItem], burst: list[OutcomeItem]
) -> list[OutcomeItem]:
    """Match stale lines first, then tool errors, then the others, using the database's flags."""
    outcomes_by_reason: dict[str, list[OutcomeItem]] = defaultdict(list)
    for outcome in burst:
        reason = outcome.outcome_class.reason
        outcomes_by_reason[reason if reason in PARTIAL_DRAIN_REASONS else ""].append(outcome)
    unmatched, decisions_by_route = [], _group_by_route(queued)
    for reason in (*PARTIAL_DRAIN_REASONS, ""):
        for route, outcomes in _group_by_route(outcomes_by_reason[reason]).items():
            decisions = decisions_by_route[route]
            eligible = [each for each in decisions if _is_eligible(each, reason, burst[0].ts)]
            well_routed = [each for each in eligible if not (each.row and each.row.is_misrouted)]
            candidates = well_routed if len(well_routed) >= len(outcomes) else eligible
            unmatched += _match_suffix(candidates, outcomes, may_be_sparse=True)
    return unmatched


def _is_eligible(decision: DecisionItem, reason: str, burst_ts: float) -> bool:
    """Return whether an outcome line with `reason` can be about `decision`."""
    has_errors = decision.row.has_errors if decision.row else None
    if decision.outcome:
        return False
    if reason == TOOL_ERRORS_REASON:
        return has_errors is not False
    return not has_errors and (reason != STALE_REASON or burst_ts - decision.ts >= STALE_SECONDS)


def _match_suffix(
    queued: list[DecisionItem], burst: list[OutcomeItem], may_be_sparse: bool
) -> list[OutcomeItem]:
    """Match each route's lines with its last decisions, in order. Return the unmatched lines.

    If the queue `may_be_sparse`, an earlier decision could have been meant instead.
    """
    if len(queued) == len(burst) == 1 and queued[0].route == burst[0].route:
        queued[0].outcome = burst[0]
        return []
    unmatched, decisions_by_route = [], _group_by_route(queued)
    for route, outcomes in _group_by_route(burst).items():
        decisions = decisions_by_route[route]
        matched = decisions[-len(outcomes) :]
        for decision, outcome in zip(matched, outcomes, strict=False):
            decision.outcome = outcome
        unmatched += outcomes[len(matched) :]
        if may_be_sparse and len(decisions) > len(outcomes):
            for decision in decisions[-len(outcomes) - 1 :]:
                decision.ambiguity = decision.ambiguity or SURPLUS_AMBIGUITY
        for index in range(1, len(matched)):
            previous, current = outcomes[index - 1].outcome_class, outcomes[index].outcome_class
            is_simultaneous = abs(matched[index].ts - matched[index - 1].ts) <= SIMULTANEOUS_SECONDS
            if is_simultaneous and previous.evidence != current.evidence:
                matched[index].ambiguity = matched[index - 1].ambiguity = SIBLINGS_AMBIGUITY
    return unmatched


def _match_remaining(outcomes: list[OutcomeItem], items: list[Item]) -> list[OutcomeItem]:
    """Match each of `outcomes` if exactly one earlier decision of its route has no outcome."""
    decisions_by_route = _group_by_route(
        decision for decision in _sort_decisions(items) if decision.outcome is None
    )
    orphans = []
    for outcome in outcomes:
        decisions = decisions_by_route[outcome.route]
        if bisect_right(decisions, outcome.ts, key=_get_ts) == 1:
            decision = decisions.pop(0)
            decision.outcome, decision.is_passed_over = outcome, False
        else:
            orphans.append(outcome)
    return orphans


def _attach_reports(reports: list[OutcomeItem], items: list[Item]) -> list[OutcomeItem]:
    """Attach each report to the latest earlier decision of its route. Return the others."""
    unmatched, decisions_by_route = [], _group_by_route(_sort_decisions(items))
    for report in sorted(reports, key=attrgetter("ts", "record.line")):
        decisions = decisions_by_route[report.route]
        earlier_count = bisect_right(decisions, report.ts, key=_get_ts)
        max_delay = math.inf if report.has_session else MAX_OUTCOME_DELAY_SECONDS
        if earlier_count and report.ts - decisions[earlier_count - 1].ts <= max_delay:
            decisions[earlier_count - 1].reports += (report,)
        else:
            unmatched.append(report)
    return unmatched


def _sort_decisions(items: list[Item]) -> list[DecisionItem]:
    return sorted((item for item in items if isinstance(item, DecisionItem)), key=_get_ts)


def _group_by_route(items: Iterable[ItemType]) -> dict[str, list[ItemType]]:
    """Return a `defaultdict` that keeps the order of `items`."""
    groups: dict[str, list[ItemType]] = defaultdict(list)
    for item in items:
        groups[item.route].append(item)
    return groups
