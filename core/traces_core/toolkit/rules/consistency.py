"""Rules that compare the log with the hooks, the database and the transcripts.

The log alone cannot distinguish a broken recorder from a period without dispatches.
"""

from collections.abc import Iterator

from traces_core.alerts.rules.base import Evidence, Rule, RuleContext
from traces_core.alerts.sliding_window import Window, find_episodes
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.alert import Alert
from traces_core.sources.toolkit.database_reader import decode_database_cursor
from traces_core.toolkit.installation import check_hooks
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.rules.decision_windows import LOG_EVIDENCE, is_log_unreadable

COMPARED_COUNT = 30  # of the latest records
ROW_GRACE_SECONDS, LINE_GRACE_SECONDS = 60, 120  # before a counterpart counts as missing
WINDOW = Window(10, 3)


def _check_counterparts(
    rule: Rule, summary: str, records: list[tuple[float, bool]]
) -> Iterator[Alert]:
    """`records` has each record's time, and whether its counterpart is missing."""
    samples = bytes(is_missing for _, is_missing in records)
    for episode in find_episodes(WINDOW, samples)[-1:]:
        if episode.resolved is None:
            since = records[episode.first][0]
            yield rule.create_alert(summary, since=since, **episode.compute_ratios(samples))


def _find_overlap_start(snapshot: Snapshot) -> float | None:
    """Return the time from which both stores should have every dispatch."""
    log_start = LogQueries(snapshot).find_first_decision_time()
    for file in snapshot.list_files("database"):
        database_start = decode_database_cursor(file.cursor).complete_since
        if database_start is not None and log_start is not None:
            return max(database_start, log_start)
    return None


def find_store_differences(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot = context.snapshot
    since = snapshot.get_cached("overlap start", lambda: _find_overlap_start(snapshot))
    if since is None:
        return
    read_at = min(snapshot.now, snapshot.status.outdated_since.get("database") or snapshot.now)
    until = read_at - ROW_GRACE_SECONDS
    coverage = LogQueries(snapshot).list_store_coverage(since, until, COMPARED_COUNT)
    summary = "Decisions have no row in learning.db"
    if sum(has_row - has_line for _, has_line, has_row in coverage) > 0:
        summary = "Rows of learning.db have no decision in the log"
    records = [(ts, not (has_line and has_row)) for ts, has_line, has_row in coverage]
    yield from _check_counterparts(rule, summary, records)


def _is_either_store_unavailable(snapshot: Snapshot) -> bool:
    has_failure = any(failure.source == "database" for failure in snapshot.read_failures)
    return has_failure or not snapshot.list_files("database") or is_log_unreadable(snapshot)


def find_silent_recorder(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot, log = context.snapshot, LogQueries(context.snapshot)

    def list_calls() -> list[tuple[float, bool]]:
        """Calls from before the first decision are omitted: their lines may be rotated out."""
        calls = log.list_expected_lines(COMPARED_COUNT)
        first_ts = (log.find_first_decision_time() or 0) if calls else 0
        return [call for call in calls if call[0] >= first_ts - LINE_GRACE_SECONDS]

    calls = snapshot.get_cached("expected lines", list_calls)
    if calls and not log.read_failure and (log.files or check_hooks(snapshot, context.state)[1]):
        due_calls = [call for call in calls if call[0] <= snapshot.now - LINE_GRACE_SECONDS]
        summary = "Routed dispatches happen, but no decision is written"
        yield from _check_counterparts(rule, summary, due_calls)


def find_broken_hooks(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    hooks, are_expected = check_hooks(context.snapshot, context.state)
    if are_expected and hooks.problems:
        problems = "; ".join(problem.what for problem in hooks.problems)
        yield rule.create_alert(f"The router's hooks are broken: {problems}")


RULES = [
    Rule(
        "stores-disagree",
        "warning",
        find_store_differences,
        cause="The recorder writes both stores and suppresses errors; one write is failing.",
        advice="Run `traces-client doctor`, and review the latest change to the recorder.",
        evidence=Evidence(LOG_EVIDENCE.dispatch_filter, _is_either_store_unavailable),
    ),
    Rule(
        "recorder-silent",
        "warning",
        find_silent_recorder,
        cause="The recorder hook crashes, is not installed, or does not match the tool in use.",
        advice="Run `traces-client doctor`, and review the latest change to the recorder.",
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "hooks-broken",
        "warning",
        find_broken_hooks,
        cause="A change to the toolkit was not synced, or settings.json was overwritten.",
        advice="`traces-client doctor` shows the fix, which is usually to run install.sh again.",
    ),
]
