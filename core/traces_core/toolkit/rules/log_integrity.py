"""Rules on the log as a file."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.alerts.sliding_window import BAD, Window, find_episodes
from traces_core.ledger import diagnostics
from traces_core.ledger.diagnostics import RecordLocation
from traces_core.model.alert import Alert
from traces_core.model.json_values import DAY_SECONDS
from traces_core.toolkit.installation import has_no_router
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.rules.decision_windows import LOG_EVIDENCE

NEW_VALUE_DECISIONS = 50  # that must precede a new value, and for which it then counts as new
MAX_BAD_LINES = 10_000  # that are loaded to know what is firing now
SUBJECTS_BY_KIND = {
    "model": "model",
    "new field": "field",
    "new event type": "event type",
    "new outcome value": "outcome or reason",
    "new reason": "outcome or reason",
}


def find_line_episodes(
    rule: Rule,
    context: RuleContext,
    bad_lines: Sequence[tuple[int, int]],
    window: Window,
    summary: str,
) -> Iterator[Alert]:
    """Replay `window` over all lines of all files. `bad_lines` are file ids with line numbers."""
    if not bad_lines:
        return
    log = LogQueries(context.snapshot)
    file_ids = [each.file.id for each in log.files]
    offsets = list(accumulate((each.cursor.lines.line_count for each in log.files), initial=0))
    offsets_by_file = dict(zip(file_ids, offsets, strict=False))
    bad_indexes = [offsets_by_file[file_id] + line - 1 for file_id, line in bad_lines]
    samples = bytearray(max(offsets[-1], max(bad_indexes) + 1))
    for index in bad_indexes:
        samples[index] = BAD

    def get_line_location(index: int) -> RecordLocation:
        file_id = file_ids[min(bisect_right(offsets, index), len(file_ids)) - 1]
        line = index - offsets_by_file[file_id] + 1
        file_name = context.snapshot.get_file_name(file_id)
        return RecordLocation(log.find_line_time(file_id, line), file_name, line)

    episodes = find_episodes(window, samples, min(bad_indexes))
    for episode in episodes if context.includes_history else episodes[-1:]:
        first, fired = get_line_location(episode.first), get_line_location(episode.fired)
        resolved = None if episode.resolved is None else get_line_location(episode.resolved)
        yield rule.create_episode(
            summary, first, fired, resolved, **episode.compute_ratios(samples)
        )


def find_malformed_lines(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    limit = -1 if context.includes_history else MAX_BAD_LINES
    lines = [
        each[:2] for each in diagnostics.list_latest_lines(context.snapshot, "malformed", limit)
    ]
    return find_line_episodes(
        rule, context, lines, Window(20, 1), "Lines of the log cannot be read"
    )


def find_new_values(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    log = LogQueries(context.snapshot)
    first_locations: dict[str, RecordLocation] = {}  # by subject
    for value in diagnostics.summarize_by_kind(context.snapshot, *SUBJECTS_BY_KIND):
        subject = SUBJECTS_BY_KIND[value.kind]
        # An event type, an outcome or a reason can be private text, so it is not named.
        if value.kind in ("model", "new field") and re.fullmatch(r"[\w.-]{1,40}", value.name):
            subject += f" {value.name}"
        first_locations.setdefault(subject, value.first)
    for subject, first in first_locations.items():
        if log.count_decisions_before(first.ts or 0, NEW_VALUE_DECISIONS) == NEW_VALUE_DECISIONS:
            row_id = log.find_decision_row(first.ts or 0, NEW_VALUE_DECISIONS)
            resolved = context.get_dispatch_location(row_id) if row_id else None
            summary = f"The log has a new {subject}"
            yield rule.create_episode(summary, first, first, resolved, subject=subject)


def find_unreadable_log(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    failure = LogQueries(context.snapshot).read_failure
    if failure and not has_no_router(context.snapshot):
        yield rule.create_alert(f"The log cannot be read: {failure.cause}")


def find_lost_events(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot, loss = context.snapshot, context.state.loss
    if loss is None or snapshot.now >= loss.at + DAY_SECONDS:
        return
    period = (loss.oldest, loss.newest)
    remaining_count = snapshot.get_cached(
        "remaining decisions", lambda: LogQueries(snapshot).count_decisions_between(*period), period
    )
    if remaining_count < loss.before:
        summary = (
            f"The log shrank from {loss.before} decisions to {loss.after}, and was not rotated"
        )
        yield rule.create_alert(summary, since=loss.at)


RULES = [
    Rule(
        "malformed-lines",
        "warning",
        find_malformed_lines,
        cause="A hook was killed while writing, the disk filled up, or the file was edited.",
        advice="`traces-client check` shows the error for each line.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "new-values",
        "info",
        find_new_values,
        cause="The router or its hooks were updated.",
        advice="Nothing to fix. The value is kept, and shown as recorded.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "log-unreadable",
        "critical",
        find_unreadable_log,
        cause="The permissions or the owner of the log or its directory changed.",
        advice="Make it a regular file that you can read. Nothing is watched until then.",
    ),
    Rule(
        "log-lost-events",
        "warning",
        find_lost_events,
        cause="The log was truncated, deleted, or replaced by an older copy.",
        advice="Restore it from a backup as route-events.jsonl.1, or mute this if it was intended.",
    ),
]
