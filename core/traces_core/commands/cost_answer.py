"""The answer of `cost`, and its text form."""

from msgspec import UNSET, Struct, UnsetType

from traces_core.model.dispatch import Tokens
from traces_core.query.base import Answer
from traces_core.render import formatting
from traces_core.render.terminal import Cell, TerminalWriter

CAUSE_DESCRIPTIONS = {
    "idle-user": "the user was idle",
    "tool": "a command or tool was running",
    "subagent": "waiting for a subagent",
    "resumed-agent": "an agent was resumed",
}


class CostTotal(Struct, kw_only=True):
    cost_usd: float | None  # a lower bound; None if no request has a price
    main_thread_usd: float
    dispatches_usd: float
    cache_rebuild_usd: float  # a part of the other amounts
    requests: int
    unpriced_requests: int
    tokens: Tokens
    repriced_usd: float | UnsetType = UNSET


class CostGroup(CostTotal, kw_only=True):
    name: str
    reported_usd: float | UnsetType = UNSET  # a session's total according to its agent CLI


class CacheRebuilds(Struct):
    cause: str
    requests: int
    cost_usd: float


class ReportedTotals(Struct):
    """What Claude Code itself reports for some sessions, beside what their requests add up to."""

    sessions: int
    reported_usd: float = 0
    counted_usd: float = 0


class CostAnswer(Answer, kw_only=True):
    by: str
    groups: list[CostGroup]
    total: CostTotal
    cache_rebuilds: list[CacheRebuilds] = []
    unpriced_models: list[str] = []
    dispatches_without_cost: int = 0
    reprice: str | None = None  # the model of `repriced_usd`
    reported: ReportedTotals | None = None
    display_names: dict[str, str] = {}  # by group name: the agent as its definition spells it
    limit: int = 0  # on the rows of the text form; `groups` is always whole

    @property
    def exit_status(self) -> int:
        return 0 if self.groups else 1

    def write_body(self, writer: TerminalWriter) -> None:
        if not self.groups:
            return
        writer.write_paragraph((self._format_headline(), "bold"))
        if self.reprice:
            repriced = _format_amount(self.total.repriced_usd)
            writer.write_paragraph(f"The same tokens would cost {repriced} on {self.reprice}.")
        writer.write_blank_line()
        self._write_groups(writer)
        self._write_cache_rebuilds(writer)
        writer.write_blank_line()
        for caveat in self._list_caveats():
            writer.write_paragraph((caveat, "dim"))

    def _format_headline(self) -> str:
        total, requests = self.total, formatting.format_count(self.total.requests, "request")
        if total.cost_usd is None:
            return f"The cost of {requests} is unknown"
        if total.cost_usd < formatting.MIN_DISPLAYED_USD:
            return f"Under $0.01 for {requests}"
        return (
            f"At least {_format_amount(total.cost_usd)}: {_format_amount(total.main_thread_usd)} "
            f"in main threads, {_format_amount(total.dispatches_usd)} in dispatches"
        )

    def _write_groups(self, writer: TerminalWriter) -> None:
        groups, limit = self.groups, self.limit or len(self.groups)
        groups = groups[-limit:] if self.by in ("day", "week") else groups[:limit]
        columns = self._list_columns()
        rows: list[list[Cell]] = []
        for group in groups:
            name = formatting.format_session(group.name) if self.by == "session" else group.name
            name = self.display_names.get(name, name)
            rows.append([name or "(none)", *self._format_row(group, columns)])
        rows.append([("all", "bold"), *self._format_row(self.total, columns)])
        writer.write_table([self.by, *columns], rows, range(1, len(columns) + 1))
        if omitted_count := len(self.groups) - len(groups):
            hint = f"{formatting.format_count(omitted_count, 'more group')}; --limit 0 shows all."
            writer.write_paragraph((hint, "dim"))

    def _format_row(self, sums: CostTotal, columns: list[str]) -> list[str]:
        cells = _format_cells(sums, self.total)
        return [cells[column] for column in columns]

    def _list_columns(self) -> list[str]:
        total = self.total
        is_split = bool(self.by != "agent" and total.main_thread_usd and total.dispatches_usd)
        is_shown = {
            "cost": True,
            "share": True,
            "repriced": bool(self.reprice),
            "reported": any(group.reported_usd for group in self.groups),
            "main thread": is_split,
            "dispatches": is_split,
            "requests": True,
            "unpriced": bool(total.unpriced_requests),
            "input": True,
            "output": True,
            "cache read": bool(total.tokens.cache_read),
            "cache write": bool(total.tokens.cache_write),
        }
        return [column for column in is_shown if is_shown[column]]

    def _write_cache_rebuilds(self, writer: TerminalWriter) -> None:
        total = self.total
        if not (self.cache_rebuilds and total.cost_usd):
            return
        share = f"{total.cache_rebuild_usd / total.cost_usd:.0%} of the total"
        writer.write_blank_line()
        heading = f"Rebuilding expired caches: {_format_amount(total.cache_rebuild_usd)}, {share}"
        writer.write_paragraph((heading, "bold"))
        rows = [
            [
                CAUSE_DESCRIPTIONS.get(each.cause, each.cause),
                _format_amount(each.cost_usd),
                f"{each.requests:,}",
            ]
            for each in self.cache_rebuilds
        ]
        writer.write_table(["cause", "cost", "requests"], rows, right_aligned_columns=[1, 2])

    def _list_caveats(self) -> list[str]:
        caveats = ["Costs are estimates at list prices. Session files omit some requests."]
        if count := self.total.unpriced_requests:
            models = formatting.format_list([model or "(none)" for model in self.unpriced_models])
            requests = formatting.format_count(count, "request")
            included = " They are included in the repriced cost." if self.reprice else ""
            caveats.append(f"No price is known for {requests}, on {models}.{included}")
        if self.dispatches_without_cost:
            dispatches = formatting.format_count(self.dispatches_without_cost, "dispatch")
            caveats.append(f"The cost of {dispatches} is unknown.")
        if reported := self.reported:
            caveats.append(
                f"Claude Code reports {_format_amount(reported.reported_usd)} for "
                f"{formatting.format_count(reported.sessions, 'session')}, against "
                f"{_format_amount(reported.counted_usd)} here for the same periods. Requests in "
                "subagent files that were deleted before the import are missing here too."
            )
        return caveats


def _format_cells(sums: CostTotal, total: CostTotal) -> dict[str, str]:
    tokens, cost_usd = sums.tokens, sums.cost_usd
    return {
        "cost": "unknown" if cost_usd is None else _format_amount(cost_usd),
        "share": f"{cost_usd / total.cost_usd:.0%}" if cost_usd and total.cost_usd else "-",
        "repriced": _format_amount(sums.repriced_usd),
        "reported": _format_amount(sums.reported_usd if isinstance(sums, CostGroup) else UNSET),
        "main thread": _format_amount(sums.main_thread_usd or UNSET),
        "dispatches": _format_amount(sums.dispatches_usd or UNSET),
        "requests": f"{sums.requests:,}",
        "unpriced": f"{sums.unpriced_requests:,}",
        "input": _format_token_count(tokens.input),
        "output": _format_token_count(tokens.output),
        "cache read": _format_token_count(tokens.cache_read),
        "cache write": _format_token_count(tokens.cache_write),
    }


def _format_amount(amount: float | UnsetType) -> str:
    if isinstance(amount, UnsetType):
        return "-"
    return formatting.format_dollars(amount) if amount else "$0.00"


def _format_token_count(count: int) -> str:
    for suffix, unit in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= unit:
            return f"{count / unit:.1f}{suffix}"
    return str(count)
