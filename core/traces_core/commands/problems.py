"""The one list of problems with source files, which `check` and `doctor` both report."""

from typing import Literal

from msgspec import Struct

from traces_core.ledger import diagnostics
from traces_core.ledger.diagnostics import DiagnosticSummary
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.source_files import SKIPPED_RECORD
from traces_core.sources.registry import list_session_sources

Category = Literal["unreadable", "malformed", "field", "new", "session", "record"]

FIELD_KINDS = ("missing field", "unreadable field")
NEW_VALUE_KINDS = ("new field", "new event type", "new outcome value", "new reason")
COUNTED_KINDS = (*FIELD_KINDS, "new event type")  # of the others, only a file's first is stored
MAX_NEW_VALUES = 200


class Problem(Struct):
    """All occurrences of one problem, located by the first."""

    category: Category
    source: str
    what: str
    file: str
    line: int = 0  # 0 if it is about the whole file
    count: int = 1


def list_problems(snapshot: Snapshot) -> list[Problem]:
    problems = [Problem("unreadable", f.source, f.cause, f.path) for f in snapshot.read_failures]
    for summary in diagnostics.summarize_by_kind(snapshot, "malformed"):
        problems.append(_create_problem("malformed", "log", summary.name, summary))
    for summary in diagnostics.summarize_by_kind(snapshot, *FIELD_KINDS):
        problems.append(_create_value_problem("field", summary))
    for summary in diagnostics.summarize_by_kind(snapshot, *NEW_VALUE_KINDS)[:MAX_NEW_VALUES]:
        problems.append(_create_value_problem("new", summary))
    for summary in diagnostics.summarize_by_kind(snapshot, SKIPPED_RECORD):
        problems.append(_create_problem("record", "recorder", summary.name, summary))
    for source in list_session_sources():
        for each in diagnostics.summarize_by_source(snapshot, source.name):
            line = each.first.line or 0
            problems.append(Problem("session", source.name, each.kind, each.name, line, each.count))
    return problems


def _create_problem(
    category: Category, source: str, what: str, summary: DiagnosticSummary
) -> Problem:
    file, line = summary.first.file or "", summary.first.line or 0
    return Problem(category, source, what, file, line, summary.count)


def _create_value_problem(category: Category, summary: DiagnosticSummary) -> Problem:
    what = f"{summary.kind} `{summary.name}`" if summary.name else summary.kind
    problem = _create_problem(category, "log", what, summary)
    problem.count = summary.count if summary.kind in COUNTED_KINDS else 1
    return problem
