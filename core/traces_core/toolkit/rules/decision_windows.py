"""Replays a sliding window over the toolkit's decisions, in the order of the log."""

from collections.abc import Iterator

from msgspec import Struct

from traces_core.alerts.rules.base import Evidence, Rule, RuleContext
from traces_core.alerts.sliding_window import Window, find_episodes
from traces_core.ledger.diagnostics import RecordLocation
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.rules.decision_samples import ALL_DECISIONS, DecisionSamples

MAX_LOOKBACK = 4096  # decisions; it is exceeded only for an episode that may still be firing


def is_log_unreadable(snapshot: Snapshot) -> bool:
    return LogQueries(snapshot).read_failure is not None


LOG_EVIDENCE = Evidence(DispatchFilter(source="log"), is_log_unreadable)


class DecisionCheck(Struct, frozen=True):
    sample_sql: str  # an expression on `toolkit_decisions`: GOOD, BAD, BAD_IN_FAN_OUT or IGNORED
    window: Window
    summary: str
    subject: str | None = None


def find_decision_episodes(
    rule: Rule,
    context: RuleContext,
    check: DecisionCheck,
    before: float | None = None,
    final_location: RecordLocation | None = None,
) -> Iterator[Alert]:
    """Yield the alerts over the decisions up to the log time `before`.

    If the rule stops applying at `final_location`, a firing episode resolves there.
    """
    before = (final_location and final_location.ts) or before or context.snapshot.max_valid_ts
    window = check.window
    lookback = ALL_DECISIONS if context.includes_history else window.initial_lookback
    while True:
        loaded = DecisionSamples(context.snapshot, check.sample_sql, before, lookback)
        start = 0 if loaded.is_complete else window.find_replay_start(loaded.samples)
        episodes = find_episodes(window, loaded.samples, start or 0)
        is_warning = bool(episodes) and episodes[-1].resolved is None and rule.severity != "info"
        needs_more = lookback < MAX_LOOKBACK or is_warning or window.needs_full_lookback
        if start is not None or not needs_more:
            break
        lookback *= 4

    def get_sample_location(index: int) -> RecordLocation:
        return context.get_dispatch_location(loaded.row_ids[index])

    for episode in episodes if context.includes_history else episodes[-1:]:
        first = fired = RecordLocation(None)
        if start is not None or episode.first >= window.size:  # or else it began before the samples
            first, fired = get_sample_location(episode.first), get_sample_location(episode.fired)
        resolved = (
            final_location if episode.resolved is None else get_sample_location(episode.resolved)
        )
        ratios = episode.compute_ratios(loaded.samples)
        yield rule.create_episode(
            check.summary, first, fired, resolved, subject=check.subject, **ratios
        )
