"""`check`: lists the files and the lines that cannot be read or understood."""

from itertools import islice

from msgspec import Struct

from traces_core.commands.problems import Category, Problem, list_problems
from traces_core.ledger import diagnostics
from traces_core.model.dispatch import HealthState, OutcomeLine
from traces_core.query.base import Answer, Limit, Profile, Query
from traces_core.query.context import Context
from traces_core.render.dispatches import format_location
from traces_core.render.formatting import format_count, format_session
from traces_core.render.terminal import TerminalWriter
from traces_core.sources.registry import list_session_sources
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_general_notes
from traces_core.toolkit.installation import describe_missing_log
from traces_core.toolkit.log_queries import LogQueries


class FileProblem(Struct):
    what: str
    file: str
    line: int  # of the first occurrence
    count: int = 1

    def format_description(self) -> str:
        return self.what + (f" ({self.count:,} occurrences)" if self.count > 1 else "")


class CheckAnswer(Answer, kw_only=True):
    files: list[str] = []  # of the log
    decisions: int = 0
    outcomes: int = 0  # failure reports included
    reports: int = 0
    unknown_events: int = 0
    health_states: dict[str, int] = {}
    malformed_lines: list[int] = []
    malformed: list[FileProblem] = []  # the first few, with their causes
    faults: list[FileProblem] = []  # lines that were kept despite a missing or mistyped field
    novelties: list[FileProblem] = []  # new fields and values, which are not errors
    orphan_outcomes: int = 0
    orphans: list[OutcomeLine] = []  # the latest few, and reports that match no decision
    waiting_bytes: int = 0  # of an incomplete last line
    unread: dict[str, str] = {}  # the cause, by the path of a file of any source
    transcripts: int = 0  # the number of session files
    transcript_faults: list[FileProblem] = []  # the first of each kind in each session file
    skipped_records: list[FileProblem] = []  # of the recorder: the first with each cause
    dispatches: bool = False  # whether any source has one

    @property
    def exit_status(self) -> int:
        has_log_errors = self.malformed_lines or self.faults
        has_other_errors = self.unread or self.transcript_faults or self.skipped_records
        return 0 if self.dispatches and not (has_log_errors or has_other_errors) else 1

    def write_body(self, writer: TerminalWriter) -> None:
        has_log = self.decisions or self.outcomes or self.malformed or self.unknown_events
        if self.unread:
            writer.write_paragraph(
                (f"{format_count(len(self.unread), 'file')} cannot be read", "bad")
            )
            writer.write_fields(self.unread.items())
            writer.write_blank_line()
        elif self.dispatches and not (has_log or self.transcript_faults or self.skipped_records):
            writer.write_paragraph(("All files are readable", "good"))
        if has_log:
            self._write_log_summary(writer)
            self._write_log_problems(writer)
            self._write_orphans(writer)
            writer.write_blank_line()
        self._write_other_problems(writer)

    def _write_log_summary(self, writer: TerminalWriter) -> None:
        if self.malformed_lines or self.faults or not self.decisions:
            writer.write_paragraph(("The log has errors", "bad"))
        elif self.unread or self.orphan_outcomes:
            title = "The lines read are valid, but the log may be incomplete"
            writer.write_paragraph((title, "warn"))
        else:
            writer.write_paragraph(("The log is valid", "good"))
        health = self.health_states
        states = f"{health['numeric']:,} numeric, {health['no_row']:,} with health=-"
        unknown_events = f"{self.unknown_events:,} of other types, skipped"
        partial_line = f"{self.waiting_bytes} bytes of an unfinished last line"
        writer.write_fields(
            [
                ("Files", ", ".join(self.files)),
                ("Decisions", f"{self.decisions:,}"),
                ("Health", f"{states}, {health['legacy']:,} legacy"),
                ("Outcomes", f"{self.outcomes:,}, of which {self.reports:,} are failure reports"),
                ("Events", unknown_events if self.unknown_events else None),
                ("Buffered", partial_line if self.waiting_bytes else None),
            ]
        )

    def _write_log_problems(self, writer: TerminalWriter) -> None:
        malformed_count = format_count(len(self.malformed_lines), "malformed line")
        for title, problems in (
            (f"Skipped {malformed_count}; no other line is affected", self.malformed),
            ("Kept, with a missing or invalid field", self.faults),
            ("Unrecognized values (not errors)", self.novelties),
        ):
            if problems:
                _write_heading(writer, title)
            for problem in problems:
                location = format_location(problem.file, problem.line)
                writer.write_paragraph(problem.format_description(), f"  {location}: ")

    def _write_orphans(self, writer: TerminalWriter) -> None:
        if not self.orphans:
            return
        title = f"With no decision: {format_count(self.orphan_outcomes, 'resolver line')}"
        if report_count := sum(bool(line.get("report")) for line in self.orphans):
            title += f" and {format_count(report_count, 'report')}"
        _write_heading(writer, title)
        for line in self.orphans:
            description = f"{line.key}, {line.outcome}, session {format_session(line.session)}"
            writer.write_paragraph(description, f"  {format_location(line.file, line.line)}: ")

    def _write_other_problems(self, writer: TerminalWriter) -> None:
        if self.transcripts:
            summary = format_count(self.transcripts, "transcript file")
            if file_count := len({problem.file for problem in self.transcript_faults}):
                summary += f"; {file_count:,} with lines that cannot be parsed"
            writer.write_paragraph(f"{summary}.")
        if self.skipped_records:
            writer.write_paragraph(("Skipped recorder lines; no other line is affected", "bad"))
        for problem in (*self.skipped_records, *self.transcript_faults):
            writer.write_paragraph(
                f"{problem.file}:{problem.line}: {problem.format_description()}", "  "
            )


def _write_heading(writer: TerminalWriter, title: str) -> None:
    writer.write_blank_line()
    writer.write_paragraph((title, "bold"))


class Check(Query[CheckAnswer]):
    """Check that the log and the transcripts are valid, and show the invalid lines.

    Example: traces-client check
    """

    limit: Limit = 20
    profile: Profile = None

    def build_answer(self, context: Context) -> CheckAnswer:
        snapshot, limit = context.snapshot, self.limit or None
        problems = list_problems(snapshot)
        answer = CheckAnswer(
            unread={each.file: each.what for each in problems if each.category == "unreadable"},
            faults=_select_problems(problems, "field"),
            novelties=_select_problems(problems, "new"),
            transcripts=sum(len(snapshot.list_files(each.name)) for each in list_session_sources()),
            transcript_faults=_select_problems(problems, "session")[:limit],
            skipped_records=_select_problems(problems, "record")[:limit],
            dispatches=not has_no_dispatches(context),
            notes=list_general_notes(context),
        )
        _add_log_details(context, answer, limit)
        if answer.files and answer.dispatches and (note := describe_missing_log(snapshot)):
            answer.notes.append(note)
        return answer


def _select_problems(problems: list[Problem], category: Category) -> list[FileProblem]:
    return [
        FileProblem(p.what, p.file, p.line, p.count) for p in problems if p.category == category
    ]


def _add_log_details(context: Context, answer: CheckAnswer, limit: int | None) -> None:
    snapshot, log = context.snapshot, LogQueries(context.snapshot)
    malformed_lines = diagnostics.list_latest_lines(snapshot, "malformed")
    causes = {(file_id, line): cause for file_id, line, cause in malformed_lines}
    answer.orphan_outcomes = log.unmatched_counts.orphans
    context.check_answer_size(
        len(causes) + min(answer.orphan_outcomes, limit or answer.orphan_outcomes)
    )
    answer.files = [snapshot.get_file_name(each.file.id) for each in log.files]
    answer.decisions, answer.outcomes = log.decision_counts["decisions"], log.count_outcome_lines()
    answer.reports, answer.waiting_bytes = (
        log.unmatched_counts.logged_reports,
        log.partial_line_bytes,
    )
    unknown_events = diagnostics.summarize_by_kind(snapshot, "new event type")
    answer.unknown_events = sum(summary.count for summary in unknown_events)
    answer.health_states = {str(state): log.decision_counts[state] for state in HealthState}
    answer.malformed_lines = [line for _, line in causes]
    answer.malformed = [
        FileProblem(cause, snapshot.get_file_name(file_id), line)
        for (file_id, line), cause in islice(causes.items(), limit)
    ]
    unmatched = islice(log.iter_unmatched_outcomes(), limit)
    answer.orphans = [OutcomeLine(line, report=is_report) for line, is_report in unmatched]
