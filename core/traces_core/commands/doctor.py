"""`doctor`: checks the sources, the ledger and the daemon. It changes nothing."""

from collections.abc import Iterator

from traces_core.alerts import evaluation
from traces_core.alerts.state import read_state
from traces_core.commands import service_checks
from traces_core.commands.problems import Category, Problem, list_problems
from traces_core.config.settings import ALL_PROFILES, Settings, has_route_log, is_same_directory
from traces_core.ledger import session_queries
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.retained_history import count_retained_history
from traces_core.model.check_result import CheckResult, Verdict
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context
from traces_core.query.hidden_history import describe_hidden_history
from traces_core.query.ledger_notes import WRITE_ADVICE, describe_loss
from traces_core.render.formatting import format_age, format_count, format_list
from traces_core.render.terminal import Style, TerminalWriter
from traces_core.sources.registry import list_session_sources, list_sources
from traces_core.sources.sessions.source import SessionSource
from traces_core.sources.sessions.versions import parse_version
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_general_notes
from traces_core.toolkit.health_checks import check_toolkit

STYLES: dict[Verdict, Style] = {"ok": "plain", "note": "warn", "fault": "bad"}
LABELS: dict[Verdict, str] = {"ok": "ok", "note": "note", "fault": "error"}
VERDICT_WIDTH, TOPIC_WIDTH = 6, 13
# The topic and the noun of each category of problems that affect single lines.
LINE_PROBLEMS: dict[Category, tuple[str, str]] = {
    "malformed": ("log", "malformed line"),
    "field": ("log", "missing or unreadable field"),
    "record": ("recorder", "skipped line"),
}


class DoctorAnswer(Answer, kw_only=True):
    paths: dict[str, str]
    checks: list[CheckResult]

    @property
    def exit_status(self) -> int:
        return int(any(check.verdict == "fault" for check in self.checks))

    def write_body(self, writer: TerminalWriter) -> None:
        for check in self.checks:
            label = f"{LABELS[check.verdict]:{VERDICT_WIDTH}}{check.topic:{TOPIC_WIDTH}}"
            writer.write_paragraph((check.detail, STYLES[check.verdict]), label)
            if check.fix:
                writer.write_paragraph(check.fix, " " * (VERDICT_WIDTH + TOPIC_WIDTH))
        writer.write_blank_line()
        writer.write_paragraph(("Paths", "bold"))
        writer.write_fields(self.paths.items())


class Doctor(Query[DoctorAnswer]):
    """Check the sources, the daemon, its service and its channels, and suggest fixes.

    Example: traces-client doctor
    """

    def execute_query(self, context: Context) -> DoctorAnswer:
        """Synchronize every profile first, so that their deleted transcripts are counted."""
        if not context.settings.is_ephemeral:
            all_profiles = context.settings.select_profile(ALL_PROFILES)
            context.ledger.read_snapshot(all_profiles, context.now, lambda snapshot: None)
        return super().execute_query(context)

    def build_answer(self, context: Context) -> DoctorAnswer:
        problems = list_problems(context.snapshot)
        checks: list[CheckResult] = []
        for source in list_session_sources():
            checks += _check_sessions(context, source, problems)
        checks += check_toolkit(
            context.snapshot, [] if has_no_dispatches(context) else list_general_notes(context)
        )
        checks += _check_learning_directory(context.settings)
        checks += _summarize_line_problems(problems)
        checks += _check_ledger(context, problems)
        checks += _check_alerts(context)
        checks += service_checks.check_background_work(context)
        return DoctorAnswer(paths=_list_paths(context), checks=checks)


def _list_paths(context: Context) -> dict[str, str]:
    settings = context.settings
    sources = [*list_session_sources(), *list_sources()]
    source_paths = {
        source.label: ", ".join(root.path for root in source.get_roots(settings))
        for source in sources
        if source.label
    }
    return source_paths | {
        "ledger": settings.ledger_file,
        "hooks": settings.claude_dir,
        "queues": settings.queue_dir,
        "config": settings.config_file,
        "state": settings.state_file,
        "socket": context.daemon.socket if context.daemon else settings.sockets[0],
    }


def _check_sessions(
    context: Context, source: SessionSource, problems: list[Problem]
) -> Iterator[CheckResult]:
    snapshot, topic = context.snapshot, source.label
    dispatch_filter = DispatchFilter(source=source.name)
    if source.is_disabled(context.settings.session_filter):
        yield CheckResult(topic, "note", "Disabled in config.toml.")
    elif latest := snapshot.find_latest(dispatch_filter):
        count = format_count(snapshot.count_dispatches(dispatch_filter), "dispatch")
        yield CheckResult(topic, "ok", f"{count}, the last {format_age(latest.ts, context.now)}.")
    elif source.has_data(context.settings):
        detail = f"No dispatch yet: {source.producer_name} has called no agent."
        yield CheckResult(topic, "ok", detail)
    else:
        yield CheckResult(topic, "ok", f"No session of {source.producer_name} was found.")
    source_problems = [
        each for each in problems if (each.category, each.source) == ("session", source.name)
    ]
    if source_problems:
        line_count = format_count(
            sum(problem.count for problem in source_problems), "transcript line"
        )
        kinds = format_list(list(dict.fromkeys(problem.what for problem in source_problems)), 3)
        detail = f"{line_count} could not be parsed: {kinds}."
        yield CheckResult(topic, "fault", detail, "`traces-client check` lists the lines.")
    versions = session_queries.list_versions(snapshot, source.name)
    if versions and source.newest_tested_version:
        yield _compare_versions(source, max(versions, key=parse_version))
    for location in source.list_unread_locations(context.settings):
        yield CheckResult(topic, "note", f"Not read: {location.description}", location.advice)


def _compare_versions(source: SessionSource, newest_version: str) -> CheckResult:
    tested_version = source.newest_tested_version
    detail = (
        f"{source.producer_name}: newest seen {newest_version}, newest tested {tested_version}."
    )
    if parse_version(newest_version) <= parse_version(tested_version):
        return CheckResult(source.label, "ok", detail)
    fix = "The alert `transcript-format` fires if the format has changed."
    return CheckResult(source.label, "note", detail, fix)


def _check_learning_directory(settings: Settings) -> Iterator[CheckResult]:
    """Name what is not read because Claude Code's settings set CLAUDE_LEARNING_DIR."""
    if settings.is_project_log:
        detail = (
            f"This project's settings set CLAUDE_LEARNING_DIR to {settings.learning_dir}. "
            "Queries here read that log instead of yours, and the daemon does not watch it."
        )
        yield CheckResult("log", "note", detail, "Query your own log from outside the project.")
    elif not settings.is_ephemeral:
        directory = settings.resolve_learning_directory(settings.caller.env)
        if not is_same_directory(directory, settings.learning_dir) and has_route_log(directory):
            detail = (
                f"Not read: the log in {directory}, because Claude Code's settings select "
                f"{settings.learning_dir}."
            )
            advice = f"To query it, pass --learning-dir {directory}."
            yield CheckResult("log", "note", detail, advice)


def _summarize_line_problems(problems: list[Problem]) -> Iterator[CheckResult]:
    for category, (topic, noun) in LINE_PROBLEMS.items():
        if count := sum(problem.count for problem in problems if problem.category == category):
            detail = f"It has {format_count(count, noun)}."
            yield CheckResult(topic, "note", detail, "`traces-client check` lists them.")


def _check_ledger(context: Context, problems: list[Problem]) -> Iterator[CheckResult]:
    snapshot = context.snapshot
    if snapshot.status.read_error:
        detail = f"It cannot be read ({snapshot.status.read_error})."
        yield CheckResult("ledger", "fault", detail, "Check its permissions.")
    elif snapshot.status.is_fallback:
        detail = "It cannot be written, so each query is computed in memory."
        yield CheckResult("ledger", "note", detail, WRITE_ADVICE)
    else:
        count = format_count(snapshot.count_dispatches(DispatchFilter()), "dispatch")
        yield CheckResult("ledger", "ok", f"It contains {count}.")
    yield from _check_retained_history(context)
    for path, loss in snapshot.status.losses.items():
        fix = f"Import a backup if you have one. Then delete {path}, which contains private text."
        yield CheckResult("ledger", "note", describe_loss(loss), fix)
    # The toolkit's database has its own check.
    if unreadable := [p for p in problems if p.category == "unreadable" and p.source != "database"]:
        detail = f"{format_count(len(unreadable), 'file')} cannot be read."
        yield CheckResult("ledger", "fault", detail, "`traces-client check` lists them.")


def _check_retained_history(context: Context) -> Iterator[CheckResult]:
    history = count_retained_history(context.snapshot)
    if total_count := history.deleted_count + history.imported_count:
        detail = (
            f"Only the ledger holds {format_count(total_count, 'dispatch')}, in all profiles: "
            f"{history.deleted_count} from deleted transcripts, and {history.imported_count} "
            "imported."
        )
    else:
        detail = "No listed dispatch exists only in the ledger yet."
    fix = "Back it up with `traces-client export --with-text > backup.jsonl`."
    yield CheckResult("history", "ok", detail, fix)
    if note := describe_hidden_history(context.snapshot):
        yield CheckResult("history", "note", note)


def _check_alerts(context: Context) -> Iterator[CheckResult]:
    for alert in evaluation.find_alerts(context.snapshot, "warning"):
        if alert.rule != "hooks-broken":  # the hooks have their own check
            verdict: Verdict = "note" if alert.muted else "fault"
            yield CheckResult("alerts", verdict, f"{alert.rule}: {alert.summary}.", alert.cause)
    if state_warning := read_state(context.settings.state_file)[1]:
        yield CheckResult("alerts", "note", state_warning)
