"""Rules on what the agents of an agent CLI are doing now."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.alerts.sliding_window import GOOD, Samples, Window, find_episodes
from traces_core.ledger import session_queries
from traces_core.model.alert import Alert
from traces_core.model.json_values import DAY_SECONDS, compute_digest
from traces_core.model.session_data import FORMAT_SUSPECT, FORMAT_UNRECOGNIZED
from traces_core.render import formatting
from traces_core.sources.base import Source
from traces_core.sources.registry import list_session_sources

HOUR, WEEK = 3600, 7 * DAY_SECONDS
WINDOW_SIZE = 10
FORMAT_LOOKBACK = 200  # metrics that are loaded to know what is firing now
UNRECOGNIZED_WEIGHT = 3  # in suspect records; it equals the default threshold


def _get_lookback_start(context: RuleContext, seconds: float) -> float:
    """Return a time about `seconds` ago. It changes only hourly, so that results can be cached."""
    return 0 if context.includes_history else (context.snapshot.now - seconds) // HOUR * HOUR


def _create_window(threshold: int) -> Window:
    return Window(WINDOW_SIZE, threshold, clear_count=max(0, threshold - 2))


def _find_timed_episodes(
    context: RuleContext, rows: Sequence[tuple[Any, ...]], window: Window, expiry_seconds: float
) -> Iterator[tuple[Sequence[tuple[Any, ...]], dict[str, Any]]]:
    """Yield each episode's last window of `rows`, and its alert's fields.

    Each row starts with a time and a sample. An episode also ends `expiry_seconds` after its last
    bad sample.
    """
    samples = bytes(row[1] for row in rows)
    episodes = find_episodes(window, samples)
    for episode in episodes if context.includes_history else episodes[-1:]:
        last_bad = len(samples[: episode.resolved].rstrip(bytes([GOOD]))) - 1
        fields: dict[str, Any] = {"since": rows[episode.first][0], "last_at": rows[last_bad][0]}
        if episode.resolved is not None:
            fields.update(state="resolved", resolved_at=rows[episode.resolved][0])
        elif (expires_at := fields["last_at"] + expiry_seconds) < context.snapshot.now:
            fields.update(state="resolved", resolved_at=expires_at)
        last_window = rows[max(0, last_bad + 1 - window.size) : last_bad + 1]
        yield last_window, fields | episode.compute_ratios(samples)


def find_model_mismatches(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot, since = context.snapshot, _get_lookback_start(context, WEEK + DAY_SECONDS)

    def load_results() -> dict[str, list[tuple[float, int]]]:
        return {
            agent: session_queries.list_model_results(snapshot, agent, since - 8 * WEEK)
            for agent in session_queries.list_mismatched_agents(snapshot, since)
        }

    window = _create_window(context.thresholds.model_mismatch)
    cache_name = ("model results", context.includes_history)
    for agent, results in snapshot.get_cached(cache_name, load_results, since).items():
        for _, fields in _find_timed_episodes(context, results, window, WEEK):
            summary = f"{agent} runs on a different model than requested"
            yield rule.create_alert(summary, subject=agent, **fields)


class FormatWindow(Window, frozen=True):
    def should_fire(self, samples: Samples, end: int) -> bool:
        recent = samples[max(0, end - self.size) : end]
        unrecognized_weight = UNRECOGNIZED_WEIGHT * recent.count(FORMAT_UNRECOGNIZED)
        return recent.count(FORMAT_SUSPECT) + unrecognized_weight >= self.fire_count


def find_format_drift(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    for source in list_session_sources():
        yield from _find_source_drift(rule, context, source)


def _find_source_drift(rule: Rule, context: RuleContext, source: Source) -> Iterator[Alert]:
    snapshot, limit = context.snapshot, -1 if context.includes_history else FORMAT_LOOKBACK
    levels = snapshot.get_cached(
        ("format levels", source.name, limit),
        lambda: session_queries.list_format_levels(snapshot, source.name, limit),
    )
    window = FormatWindow(WINDOW_SIZE, context.thresholds.transcript_format)
    # The alert about Claude Code has no subject, because its id is released.
    subject = None if source.name == "transcript" else source.name
    for rows, fields in _find_timed_episodes(context, levels, window, WEEK):
        # A label is a version, followed by a description if a value was unrecognized.
        described_rows = [row for row in rows if row[1] and " " in row[2]]
        _, _, label = (described_rows or rows)[-1]
        version, _, description = label.partition(" ")
        version_number = re.match(r"[\d.]{0,20}", version)
        producer = f"{source.producer_name} {version_number[0] if version_number else ''}"
        summary = f"Dispatches in the transcripts of {producer.strip()} cannot be parsed"
        if description:
            summary += f": unrecognized {description}"
        yield rule.create_alert(summary, subject=subject, **fields)


def find_provider_errors(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot, since = context.snapshot, _get_lookback_start(context, 2 * DAY_SECONDS)
    results = snapshot.get_cached(
        ("provider results", context.includes_history),
        lambda: session_queries.list_provider_results(snapshot, since),
        since,
    )
    window = _create_window(context.thresholds.provider_errors)
    for rows, fields in _find_timed_episodes(context, results, window, DAY_SECONDS):
        causes = ", ".join(sorted({basis for _, is_failed, basis in rows if is_failed}))
        yield rule.create_alert(f"The model provider is failing dispatches ({causes})", **fields)


def find_runaway_sessions(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    snapshot, thresholds = context.snapshot, context.thresholds
    checks = {
        "agents": (thresholds.runaway_agents, "ran {:.0f} agents at once (the limit is {:g})"),
        "depth": (thresholds.runaway_depth, "nested agents {:.0f} deep (the limit is {:g})"),
        "dollars": (
            thresholds.runaway_dollars,
            "spent ${:,.0f} on agents in an hour (the limit is ${:g})",
        ),
    }
    for name, (threshold, template) in checks.items():
        peaks = session_queries.list_peaks(
            snapshot, name, threshold, _get_lookback_start(context, DAY_SECONDS)
        )
        for session, session_peaks in groupby(peaks, itemgetter(0)):
            _, times, values = zip(*session_peaks, strict=True)
            is_resolved = times[-1] + HOUR < snapshot.now
            yield rule.create_alert(
                f"A session {template.format(max(values), threshold)}",
                subject=f"{name}-{compute_digest(session.encode())[:6]}",
                state="resolved" if is_resolved else "firing",
                since=times[0],
                last_at=times[-1],
                resolved_at=times[-1] + HOUR if is_resolved else None,
            )


def find_stalled_dispatches(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    for dispatch in session_queries.list_running_dispatches(context.snapshot):
        silent_seconds = dispatch.details.silent_seconds
        if silent_seconds >= 60 * context.thresholds.stalled_minutes:
            interval = formatting.format_interval(silent_seconds)
            yield rule.create_alert(
                f"{dispatch.agent} has been inactive for {interval}, while its session continued",
                subject=formatting.abbreviate_id(dispatch.id),
                since=dispatch.last_active_at,
                last_at=dispatch.last_active_at + silent_seconds,
            )


RULES = [
    Rule(
        "model-mismatch",
        "warning",
        find_model_mismatches,
        cause="CLAUDE_CODE_SUBAGENT_MODEL, an alias, a fallback or the agent's definition "
        "overrides the call.",
        advice="`traces-client list --concern model-mismatch` shows them. Check those settings.",
    ),
    Rule(
        "provider-errors",
        "warning",
        find_provider_errors,
        cause="A rate limit, an overload or a billing problem. Routing is not the cause.",
        advice="`traces-client failures` lists them. Check your plan's limits and credit, and the "
        "provider's status page.",
    ),
    Rule(
        "runaway",
        "warning",
        find_runaway_sessions,
        cause="An agent may be calling agents in a loop, or a fan-out is larger than intended.",
        advice="`traces-client stats --by session --since 1h` identifies the session. Stop it, or "
        "raise the limit under [thresholds].",
    ),
    Rule(
        "dispatch-stalled",
        "info",
        find_stalled_dispatches,
        cause="It may be waiting for a permission or a hung command, or it may have crashed.",
        advice="`traces-client list --result running` shows it. Check its task in its session.",
    ),
    Rule(
        "transcript-format",
        "warning",
        find_format_drift,
        cause="The program has changed its session format, so results and counts may be missing.",
        advice="Upgrade route-traces. `traces-client check` lists the skipped lines.",
    ),
]
