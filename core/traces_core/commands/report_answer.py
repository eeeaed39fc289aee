"""The answer of `report`, and its Markdown form."""

from collections.abc import Callable, Iterable, Sequence

from traces_core.commands.findings.base import ReportFinding, format_code
from traces_core.commands.html_output import STDOUT_PATH
from traces_core.commands.report_spend import Spend
from traces_core.model.statistics import Tally
from traces_core.query.base import Answer
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter

SILENT_LEGEND = "Silent is the share of outcome lines that are not based on an error or a reaction."


class ReportAnswer(Answer, kw_only=True):
    conclusion: str = ""
    findings: list[ReportFinding] = []
    filtered: bool = False  # by more than time; a finding's command then needs those flags too
    first_ts: float | None = None  # of the dispatches
    last_ts: float | None = None
    first_date: str | None = None  # of the dispatches and the requests
    last_date: str | None = None
    spend: Spend | None = None
    total: Tally | None = None
    health_states: dict[str, int] = {}
    fields_present: dict[str, int] = {}
    agents: list[Tally] = []
    skills: list[Tally] = []
    agent_names: dict[str, str] = {}  # each agent's name in the letter case of its definition
    malformed_lines: int = 0  # in the whole log, regardless of the filter
    orphan_outcomes: int = 0  # likewise
    firing: list[str] = []  # rules that fire now, or that fired in a period that has ended
    written: str | None = None  # the path of the HTML file

    @property
    def exit_status(self) -> int:
        return 0 if self.total or self.spend else 1

    @property
    def stream(self) -> int:
        return 2 if self.written == STDOUT_PATH else 1

    def write_body(self, writer: TerminalWriter) -> None:
        if self.written:
            writer.write_paragraph(f"{self.conclusion} Wrote {self.written}.")
        if self.written or not (self.total or self.spend):
            return
        writer.width = 0  # no wrapping: the Markdown renderer does the layout
        _write_block(writer, f"## Routing report, {self.first_date} to {self.last_date}")
        spend_summary = [self.spend.format_summary()] if self.spend else []
        _write_block(writer, " ".join([self.conclusion, *spend_summary]))
        for number, finding in enumerate(self.findings, 1):
            writer.write_paragraph(f"{number}. {finding.text}")
            writer.write_paragraph(finding.action, "   - ")
            writer.write_paragraph(f"`{finding.command.replace('`', '?')}`", "   - ")
        writer.write_blank_line()
        if self.findings and self.filtered:
            _write_block(writer, "Add this report's filters to those commands.")
        _write_block(writer, "### Metrics")
        _write_block(writer, " ".join(self._list_summary_sentences()))
        if self.total:
            self._write_count_tables(writer, self.total)
            self._write_tally_tables(writer, self.total)

    @property
    def _has_log_data(self) -> bool:
        """Whether any of the reported dispatches is in the toolkit's log."""
        return any(self.health_states.values())

    def _list_summary_sentences(self) -> list[str]:
        sentences = []
        if self._has_log_data:
            malformed = formatting.format_count(self.malformed_lines, "malformed line")
            orphans = formatting.format_count(self.orphan_outcomes, "outcome")
            sentences.append(f"The whole log has {malformed} and {orphans} with no decision.")
        return [*sentences, f"Alerts firing: {', '.join(self.firing) or 'none'}."]

    def _write_count_tables(self, writer: TerminalWriter, total: Tally) -> None:
        tables = {"Result": total.results}
        if self._has_log_data:
            tables["Outcome"] = total.outcomes
            tables["Basis"] = total.basis
            tables["Health state"] = self.health_states
            tables["Field present"] = self.fields_present
        for title, counts in tables.items():
            if rows := [[name, f"{count:,}"] for name, count in counts.items() if count]:
                _write_markdown_table(writer, [title, "Dispatches"], rows)

    def _write_tally_tables(self, writer: TerminalWriter, total: Tally) -> None:
        tables = {"Agent": [*self.agents, total]}
        if skills := [skill for skill in self.skills if skill.name]:
            tables["Skill"] = skills
        headings: set[str] = set()
        for title, tallies in tables.items():
            columns = _select_columns(tallies)
            headings.update(columns)
            names = self.agent_names if title == "Agent" else {}
            rows = (
                [
                    names.get(tally.name, tally.name),
                    *(format_cell(tally) for format_cell in columns.values()),
                ]
                for tally in tallies
            )
            _write_markdown_table(writer, [title, *columns], rows)
        dispatches = formatting.format_count(total.dispatches, "dispatch")
        legends = {
            "n": formatting.RATE_LEGEND,
            "Silent": SILENT_LEGEND,
            "Cost": f"Cost is known for {total.priced:,} of {dispatches}.",
        }
        if legend := " ".join(text for heading, text in legends.items() if heading in headings):
            _write_block(writer, legend)


def _select_columns(tallies: list[Tally]) -> dict[str, Callable[[Tally], str]]:
    """Return the cell formatter of each column that has a value for one of `tallies`."""
    columns: dict[str, Callable[[Tally], str]] = {
        "Dispatches": lambda tally: f"{tally.dispatches:,}"
    }
    if any(tally.failed.rate is not None for tally in tallies):
        columns["n"] = lambda tally: f"{tally.failed.of:,}"
        columns["Failed"] = lambda tally: formatting.format_percent(tally.failed)
    if any(tally.approved.rate for tally in tallies):
        columns["Approved"] = lambda tally: formatting.format_percent(tally.approved)
    if any(tally.silent.rate for tally in tallies):
        columns["Silent"] = lambda tally: formatting.format_percent(tally.silent)
    if any(tally.priced for tally in tallies):
        columns["Cost"] = lambda tally: formatting.format_dollars(tally.cost_usd)
    return columns


def _write_block(writer: TerminalWriter, text: str) -> None:
    writer.write_paragraph(text)
    writer.write_blank_line()


def _write_markdown_table(
    writer: TerminalWriter, header: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    writer.write_paragraph(f"| {' | '.join(header)} |")
    writer.write_paragraph("|---" + "|--:" * (len(header) - 1) + "|")
    for name, *cells in rows:
        writer.write_paragraph(f"| {format_code(name)} | {' | '.join(cells)} |")
    writer.write_blank_line()
