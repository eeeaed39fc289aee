"""The spend in the period of a report."""

from datetime import date, datetime

from msgspec import Struct

from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.usage_queries import merge_totals, sum_usage, sum_usage_by_period
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.usage import MAIN_AGENT, UsageTotal
from traces_core.query.context import Context
from traces_core.render.formatting import PERIOD_FORMATS, format_count, format_dollars

WEEK_SECONDS = 7 * DAY_SECONDS


class Spend(Struct, frozen=True):
    """The amounts are lower bounds: they omit `unpriced_requests`, and unrecorded requests."""

    cost_usd: float
    main_thread_usd: float
    dispatches_usd: float
    requests: int
    unpriced_requests: int

    def format_summary(self) -> str:
        if self.unpriced_requests == self.requests:
            return f"Spend is unknown: no price for {format_count(self.requests, 'request')}."
        parts = [
            f"{label} {format_dollars(amount_usd)}"
            for label, amount_usd in (
                ("main thread", self.main_thread_usd),
                ("agents", self.dispatches_usd),
            )
            if amount_usd
        ]
        summary = f"Spend: at least {format_dollars(self.cost_usd)} at list prices"
        summary += f" ({', '.join(parts)})." if parts else "."
        if self.unpriced_requests:
            summary += f" That omits {format_count(self.unpriced_requests, 'unpriced request')}."
        return summary


class PeriodUsage(Struct, frozen=True):
    total: UsageTotal
    by_source_and_agent: dict[tuple[str, ...], UsageTotal]
    by_day: dict[date, UsageTotal]  # oldest first

    @property
    def main_threads(self) -> dict[str, UsageTotal]:
        """The usage of the main threads, by source."""
        totals = self.by_source_and_agent.items()
        return {source: total for (source, agent), total in totals if agent == MAIN_AGENT}

    @property
    def week_count(self) -> float:
        """The multiplier of weekly dollar thresholds. Weeks without a request do not count."""
        if not self.by_day:
            return 1
        # A period of 7 days can touch 8 dates, so its length excludes the last one.
        length_weeks = (max(self.by_day) - min(self.by_day)).days / 7
        active_weeks = {day.isocalendar()[:2] for day in self.by_day}
        return max(1, min(length_weeks, len(active_weeks)))

    def build_spend(self) -> Spend | None:
        """Return None if the period has no request."""
        total = self.total
        if not total.request_count:
            return None
        return Spend(
            round(total.cost_usd, 6),
            round(total.main_thread_usd, 6),
            max(0, round(total.cost_usd - total.main_thread_usd, 6)),
            total.request_count,
            total.unpriced_count,
        )

    def list_periods(self, *, is_weekly: bool) -> list[UsageTotal]:
        """Return a total per day or ISO week, oldest first. Its `group` holds the period's name."""
        name_format = PERIOD_FORMATS["week" if is_weekly else "day"]
        return merge_totals(
            self.by_day.values(),
            lambda total: date.fromisoformat(total.group[0]).strftime(name_format),
        )


def load_period_usage(context: Context, dispatch_filter: DispatchFilter) -> PeriodUsage:
    def format_day(ts: float) -> str:
        return datetime.fromtimestamp(ts, context.zone).date().isoformat()

    threads = sum_usage(context.snapshot, dispatch_filter, "source", "agent")
    days = sum_usage_by_period(context.snapshot, dispatch_filter, format_day)
    return PeriodUsage(
        UsageTotal.create_sum("all", threads),
        {total.group: total for total in threads},
        {date.fromisoformat(total.group[0]): total for total in days},
    )
