"""Findings on the cost of context: expired caches, long main threads and large forks."""

from collections.abc import Iterator

from traces_core.commands.findings.base import (
    CLAUDE_CODE_SOURCE,
    FindingScope,
    ReportFinding,
    build_period,
    describe_costs,
    sum_known_costs,
)
from traces_core.ledger.model_queries import list_forks
from traces_core.model.usage import LONG_CONTEXT_TOKENS, MAIN_AGENT
from traces_core.render.formatting import format_count, format_dollars

MIN_WEEKLY_CACHE_TTL_USD = 10
MIN_CACHE_TTL_SHARE = 0.05
MIN_WEEKLY_LONG_CONTEXT_USD = 20
MIN_LONG_CONTEXT_SHARE = 0.2
LARGE_FORK_TOKENS = 200_000


def _compute_share(scope: FindingScope, amount_usd: float, min_weekly_usd: float) -> float:
    """Return `amount_usd` as a share of all spend, or 0 if it is under `min_weekly_usd` a week."""
    if amount_usd < min_weekly_usd * scope.usage.week_count:
        return 0
    return amount_usd / scope.usage.total.cost_usd


def find_short_cache_ttl(scope: FindingScope) -> Iterator[ReportFinding]:
    if (usage := scope.usage.main_threads.get(CLAUDE_CODE_SOURCE)) is None:
        return
    share = _compute_share(scope, usage.short_ttl_usd, MIN_WEEKLY_CACHE_TTL_USD)
    if share < MIN_CACHE_TTL_SHARE:
        return
    yield ReportFinding(
        "cache-ttl",
        f"The 5-minute prompt cache cost {format_dollars(usage.short_ttl_usd)} more than a 1-hour "
        f"cache, {share:.0%} of spend. That is the main thread's cache rebuilds after pauses of "
        "5 to 60 minutes, less the higher price of 1-hour cache writes. All of its cache "
        f"rebuilds cost {format_dollars(usage.rebuild_usd)}.",
        scope.format_command("cost", f"--agent={MAIN_AGENT}", "--source", CLAUDE_CODE_SOURCE),
        dispatches=0,
        cost_usd=round(usage.short_ttl_usd, 6),
        action='Set `"promptCacheTtl": "1h"` in Claude Code\'s `settings.json`.',
    )


def find_long_contexts(scope: FindingScope) -> Iterator[ReportFinding]:
    total = scope.usage.total
    share = _compute_share(scope, total.long_context_usd, MIN_WEEKLY_LONG_CONTEXT_USD)
    if share < MIN_LONG_CONTEXT_SHARE:
        return
    by_source = scope.usage.main_threads
    if max(by_source, key=lambda name: by_source[name].long_context_usd) == CLAUDE_CODE_SOURCE:
        action = (
            "Run `/clear` between tasks, or set "
            f'`"autoCompactWindow": {LONG_CONTEXT_TOKENS}` in Claude Code\'s `settings.json`.'
        )
    else:
        action = "Start a new session for each task, or compact earlier."
    overlap = " It overlaps the cost of cache rebuilds." if total.rebuild_usd else ""
    yield ReportFinding(
        "long-context",
        f"Context beyond {LONG_CONTEXT_TOKENS:,} tokens cost "
        f"{format_dollars(total.long_context_usd)}, {share:.0%} of spend. That is its share of the "
        f"input cost of {format_count(total.long_context_count, 'main-thread request')}.{overlap}",
        scope.format_command("cost", "--by", "session"),
        dispatches=0,
        cost_usd=round(total.long_context_usd, 6),
        action=f"{action} Compaction has a cost of its own.",
    )


def find_large_forks(scope: FindingScope) -> Iterator[ReportFinding]:
    if not any(count.group[0] == "fork" for count in scope.counts):
        return
    all_forks = list_forks(scope.snapshot, scope.filter)
    forks = [fork for fork in all_forks if fork.first_context_tokens >= LARGE_FORK_TOKENS]
    if not forks:
        return
    costs = [fork.cost_usd for fork in forks]
    sizes = sorted({fork.first_context_tokens for fork in forks})
    size = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
    yield ReportFinding(
        "large-fork",
        f"{format_count(len(forks), 'fork')} started with {size} tokens of context, which each "
        f"later request reads again. {describe_costs(costs)}",
        scope.format_command(
            "list", "--agent=fork", period=build_period(forks[0].ts, forks[-1].ts)
        ),
        len(forks),
        sum_known_costs(costs),
        "fork",
        action="Fork earlier or after `/compact`, or give a new agent only the context it needs.",
    )
