"""Findings on agents that are called but do not exist, or exist but are never called."""

from collections.abc import Iterator

from traces_core.commands.findings.base import FindingScope, ReportFinding, format_code
from traces_core.ledger import agent_queries
from traces_core.ledger.filters import DispatchFilter
from traces_core.render import formatting
from traces_core.sources.registry import list_session_sources

MIN_OFFERED_SESSIONS = 3  # an agent that was offered in fewer is not reported as unused
BUILT_IN_AGENTS = {
    "general-purpose", "explore", "plan", "claude", "fork", "claude-code-guide",
    "statusline-setup", "output-style-setup",
    "default", "explorer", "worker", "general",  # of Codex and OpenCode
}  # fmt: skip


def find_unknown_agents(scope: FindingScope) -> Iterator[ReportFinding]:
    counts = [count for count in scope.counts if count.group[1] == "not-found"]
    if call_count := sum(count.dispatch_count for count in counts):
        agents = sorted({count.group[0] for count in counts})
        names = formatting.format_list([format_code(agent) for agent in agents], 3)
        calls = formatting.format_count(call_count, "call")
        agent_flags = [f"--agent={agents[0]}"] if len(agents) == 1 else []
        yield ReportFinding(
            "not-found",
            f"{calls} named an agent that does not exist: {names}.",
            scope.format_command("failures", *agent_flags),
            call_count,
            action="Define the agent, or correct the prompt or skill that names it.",
        )


def find_unused_agents(scope: FindingScope) -> Iterator[ReportFinding]:
    """Report custom agents that were offered in at least half the sessions but never picked."""
    session_sources = [source.name for source in list_session_sources()]
    if scope.filter.host or scope.filter.source not in (None, *session_sources):
        return
    session_filter = DispatchFilter(
        since=scope.filter.since,
        until=scope.filter.until,
        project=scope.filter.project,
        sessions=scope.filter.sessions,
        source=scope.filter.source,
    )
    offers = agent_queries.count_listings(scope.snapshot, session_filter)
    total_sessions = offers.sessions_by_kind["agent"]
    min_sessions = max(MIN_OFFERED_SESSIONS, total_sessions / 2)
    session_counts = {
        name: session_count
        for (kind, name), session_count in offers.sessions_by_name.most_common()
        if kind == "agent" and session_count >= min_sessions
    }
    if not session_counts:
        return
    used_agents = {count.group[0] for count in scope.snapshot.count_groups(session_filter, "agent")}
    excluded_agents = used_agents | BUILT_IN_AGENTS
    unused_agents = [name for name in session_counts if name not in excluded_agents]
    if not unused_agents:
        return
    lowest_count = session_counts[unused_agents[-1]]
    qualifier = " or more" if session_counts[unused_agents[0]] > lowest_count else ""
    names = formatting.format_list([format_code(name) for name in unused_agents])
    yield ReportFinding(
        "never-picked",
        f"Offered in {lowest_count:,}{qualifier} of the {total_sessions:,} sessions that list "
        f"their agents, and never picked: {names}.",
        scope.format_command("agents", "--all"),
        dispatches=0,
        action="Say in its description when to use the agent, or remove it.",
    )
