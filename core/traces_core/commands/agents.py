"""`agents`: statistics for every agent and skill that was used or offered."""

from collections import defaultdict
from statistics import median_low
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from traces_core.commands.aggregation import aggregate_dispatches
from traces_core.commands.filters import StateFilteredQuery
from traces_core.ledger import agent_queries
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.statistics import GroupCount, Rate, Tally, sum_counts
from traces_core.query.base import Answer, Limit, describe_flag
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.terminal import Cell, TerminalWriter
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_coverage_notes

AgentKey = tuple[str, str]  # (kind, name); a skill has the kind "skill"

MAX_UNUSED_NAMES = 10
COLUMNS = ("count", "failures", "failed", "median duration", "cost", "offered in", "last used")


class AgentStats(Struct, frozen=True):
    name: str
    kind: str
    dispatches: int
    offered_in: int  # number of sessions
    results: dict[str, int]
    failed: Rate
    usual_duration_ms: int | None  # the median
    cost_usd: float | None
    priced: int  # number of dispatches that `cost_usd` covers
    last_used: float | None
    display_name: str = ""  # `name` in the letter case of the agent's definition


class AgentsAnswer(Answer, kw_only=True):
    agents: list[AgentStats] = []
    total: int = 0
    lists_all_unused: bool = False  # whether the text names every unused agent and skill

    @property
    def exit_status(self) -> int:
        return 0 if self.agents else 1

    def write_body(self, writer: TerminalWriter) -> None:
        max_unused = None if self.lists_all_unused else MAX_UNUSED_NAMES
        agents = [stats for stats in self.agents if stats.kind != "skill"]
        skills = [stats for stats in self.agents if stats.kind == "skill"]
        _write_section(writer, "agent", agents, max_unused)
        _write_section(writer, "skill", skills, max_unused)
        writer.write_blank_line()
        if self.total > len(self.agents):
            hint = f"{len(self.agents):,} of {self.total:,}; --limit 0 shows all."
            writer.write_paragraph((hint, "dim"))
        if any(stats.priced for stats in self.agents):
            legend = "Cost is as recorded, or estimated at list prices; + marks a partial total."
            writer.write_paragraph((legend, "dim"))


def _write_section(
    writer: TerminalWriter, title: str, entries: list[AgentStats], max_unused: int | None
) -> None:
    """Write a table of the used `entries`, then the names of up to `max_unused` others."""
    rows = [format_agent_row(writer, stats) for stats in entries if stats.dispatches]
    unused = [f"{stats.name} ({stats.offered_in:,})" for stats in entries if not stats.dispatches]
    writer.write_blank_line()
    if rows:
        writer.write_table([title, *COLUMNS], rows, right_aligned_columns=range(1, 7))
    if unused:
        heading = f"{title.capitalize()}s offered and never picked (in how many sessions)"
        writer.write_blank_line()
        writer.write_paragraph((heading, "bold"))
        names = ", ".join(unused[:max_unused])
        if max_unused and len(unused) > max_unused:
            names += f" and {len(unused) - max_unused:,} more; --all lists them"
        writer.write_paragraph(names, "  ")


def format_agent_row(writer: TerminalWriter, stats: AgentStats) -> list[Cell]:
    has_rate = stats.failed.rate is not None
    cost = formatting.format_dollars(stats.cost_usd)
    if 0 < stats.priced < stats.dispatches:
        cost += "+"
    return [
        stats.display_name or stats.name or "(none)",
        f"{stats.dispatches:,}",
        f"{stats.failed.count:,}",
        formatting.format_percent(stats.failed, interval=False) if has_rate else "-",
        formatting.format_milliseconds(stats.usual_duration_ms),
        cost,
        f"{stats.offered_in:,}" if stats.offered_in else "-",
        formatting.format_age(stats.last_used, writer.now) if stats.last_used else "never",
    ]


class Agents(StateFilteredQuery[AgentsAnswer], kw_only=True):
    """Summarize every agent and skill: dispatches, results, median duration and cost.

    Example: traces-client agents --since 30d
    """

    limit: Limit = 500
    all: Annotated[bool, describe_flag("list every agent and skill that was never picked")] = False

    def build_answer(self, context: Context) -> AgentsAnswer:
        dispatch_filter = replace(self.build_filter(context, self.state), kind=self.kind or "any")
        tallies = _compute_tallies(context, dispatch_filter)
        usages = _group_usages(context.snapshot, dispatch_filter)
        offer_counts = agent_queries.count_offers(
            context.snapshot, dispatch_filter
        ).sessions_by_name
        for kind, name in offer_counts:
            if (kind, name) not in tallies and self._matches_unused(kind, name):
                tallies[kind, name] = sum_counts(name, [])
        entries = [
            _build_stats(key, tally, usages[key], offer_counts[key])
            for key, tally in tallies.items()
        ]
        entries.sort(
            key=lambda stats: (-stats.dispatches, -stats.offered_in, stats.name, stats.kind)
        )
        answer = AgentsAnswer(
            agents=[_add_display_name(context.snapshot, e) for e in entries[: self.limit or None]],
            total=len(entries),
            lists_all_unused=self.all,
        )
        context.check_answer_size(len(answer.agents))
        has_dispatches = not has_no_dispatches(context)
        if has_dispatches and not entries:
            answer.notes.append("No agent or skill matches.")
        if has_dispatches or not entries:
            answer.notes += list_coverage_notes(context)
        return answer

    def _matches_unused(self, kind: str, name: str) -> bool:
        """Return whether the flags select the agent or skill `name`, which has no dispatch."""
        if self.result or self.outcome or self.state or self.concern or self.model:
            return False
        return (
            self.kind in (None, kind)
            and (self.agent is None or (kind, name) == ("agent", self.agent.lower()))
            and (self.skill is None or (kind, name) == ("skill", self.skill.lower()))
            and (self.search or "").lower() in name
        )


def _add_display_name(snapshot: Snapshot, stats: AgentStats) -> AgentStats:
    if stats.kind != "agent" or not stats.dispatches:
        return replace(stats, display_name=stats.name)
    return replace(stats, display_name=agent_queries.find_display_name(snapshot, stats.name))


def _build_agent_key(dispatch_kind: str, agent: str) -> AgentKey:
    """Return the key of `agent`. Its runs are merged with its dispatches of kind "agent"."""
    return "agent" if dispatch_kind == "run" else dispatch_kind, agent


def _compute_tallies(context: Context, dispatch_filter: DispatchFilter) -> dict[AgentKey, Tally]:
    """Tally each agent and skill. A dispatch that has both is counted for both."""
    by_agent = aggregate_dispatches(context, dispatch_filter, "agent", detail_fields=["kind"])
    counts_by_key: dict[AgentKey, list[GroupCount]] = defaultdict(list)
    for count in by_agent.counts:
        agent, kind = count.group
        if kind != "skill":
            counts_by_key[_build_agent_key(kind, agent)].append(count)
    tallies = {key: sum_counts(key[1], counts) for key, counts in counts_by_key.items()}
    for tally in aggregate_dispatches(context, dispatch_filter, "skill").groups:
        if tally.name:
            tallies["skill", tally.name] = tally
    return tallies


def _group_usages(
    snapshot: Snapshot, dispatch_filter: DispatchFilter
) -> defaultdict[AgentKey, list[agent_queries.AgentUsage]]:
    usages: defaultdict[AgentKey, list[agent_queries.AgentUsage]] = defaultdict(list)
    for usage in agent_queries.iter_agent_usage(snapshot, dispatch_filter):
        usages["skill", usage.skill].append(usage)
        if usage.kind != "skill":
            usages[_build_agent_key(usage.kind, usage.agent)].append(usage)
    return usages


def _build_stats(
    key: AgentKey, tally: Tally, usages: list[agent_queries.AgentUsage], offered_session_count: int
) -> AgentStats:
    kind, name = key
    durations_ms = [duration for usage in usages for duration in usage.durations]
    return AgentStats(
        name=name,
        kind=kind,
        dispatches=tally.dispatches,
        offered_in=offered_session_count,
        results=tally.results,
        failed=tally.failed,
        usual_duration_ms=median_low(durations_ms) if durations_ms else None,
        cost_usd=tally.cost_usd,
        priced=tally.priced,
        last_used=max((usage.last_used_at for usage in usages), default=None),
    )
