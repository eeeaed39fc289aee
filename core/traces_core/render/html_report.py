"""Renders the template report.html. Jinja escapes all text except the charts' own markup."""

from collections.abc import Sequence
from datetime import tzinfo

from traces_core.model.alert import Alert
from traces_core.model.statistics import Tally
from traces_core.model.usage import UsageTotal
from traces_core.render import charts
from traces_core.render.html_page import load_template


def render_report(
    report: object,
    spend_periods: Sequence[UsageTotal],
    periods: Sequence[Tally],
    agents: Sequence[Tally],
    alerts: Sequence[Alert],
    zone: tzinfo | None,
) -> str:
    """Return the HTML page for `report`, the answer of the `report` command."""
    template = load_template("report.html", zone)
    agents_by_cost = sorted(agents, key=lambda agent: -(agent.cost_usd or 0))
    return template.render(
        report=report,
        spend_periods=spend_periods,
        periods=periods,
        agents=agents_by_cost,
        alerts=alerts,
        charts=charts,
    )
