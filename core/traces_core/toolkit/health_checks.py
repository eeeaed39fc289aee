"""`doctor`'s checks of the toolkit's hooks, log and database."""

from traces_core.alerts.state import read_state
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.check_result import CheckResult
from traces_core.render import formatting
from traces_core.sources.toolkit.database import (
    DatabaseMissingError,
    DatabaseReadError,
    ReadOnlyConnection,
)
from traces_core.toolkit import installation
from traces_core.toolkit.evidence_queries import NOT_TEST_CONDITION, build_weights_sql
from traces_core.toolkit.files import get_database
from traces_core.toolkit.hook_checks import INSTALL_ADVICE, HookCheckResult
from traces_core.toolkit.log_queries import LogQueries

MIN_DECISIONS_FOR_VERDICTS = 20  # from which the absence of route-fit verdicts is reported


def check_toolkit(snapshot: Snapshot, log_notes: list[str]) -> list[CheckResult]:
    """Return [] if the toolkit has no hooks and no files. `log_notes` follow the log's check."""
    state = read_state(snapshot.settings.state_file)[0].memory
    hooks, are_hooks_expected = installation.check_hooks(snapshot, state)
    if not (are_hooks_expected or installation.has_toolkit_files(snapshot)):
        return []
    return [
        _check_hooks(hooks, are_hooks_expected),
        *_check_log(snapshot),
        *(CheckResult("log", "note", note) for note in log_notes),
        *_check_database(snapshot),
    ]


def _check_hooks(hooks: HookCheckResult, are_expected: bool) -> CheckResult:
    if not are_expected:
        return CheckResult(
            "hooks", "fault", "The router's hooks are not installed.", INSTALL_ADVICE
        )
    if hooks.problems:
        detail = "; ".join(problem.what for problem in hooks.problems)
        fixes = " ".join(dict.fromkeys(problem.fix for problem in hooks.problems))
        return CheckResult("hooks", "fault", f"{detail}.", fixes)
    if hooks.unverified:
        detail = f"Cannot verify that they run: {'; '.join(hooks.unverified)}."
        return CheckResult(
            "hooks", "note", detail, "Dispatch an agent, and check that `why` shows it."
        )
    return CheckResult("hooks", "ok", "Installed and registered.")


def _check_log(snapshot: Snapshot) -> list[CheckResult]:
    if problem := installation.describe_missing_log(snapshot):
        return [CheckResult("log", "fault", problem.removesuffix(installation.DOCTOR_HINT))]
    if latest := snapshot.find_latest(DispatchFilter(source="log")):
        count = formatting.format_count(
            LogQueries(snapshot).decision_counts["decisions"], "decision"
        )
        age = formatting.format_age(latest.ts, snapshot.now)
        return [CheckResult("log", "ok", f"{count}, the last {age}.")]
    return []


def _check_database(snapshot: Snapshot) -> list[CheckResult]:
    causes = [failure.cause for failure in snapshot.read_failures if failure.source == "database"]
    if not causes:
        try:
            return get_database(snapshot.settings).read_cached(_inspect_tables)
        except DatabaseMissingError as error:
            return [CheckResult("database", "note", str(error))]
        except DatabaseReadError as error:
            causes.append(error.cause)
    fix = "If it is locked, try again. Otherwise check it and its directory, or restore a backup."
    return [CheckResult("database", "fault", f"It cannot be read ({causes[0]}).", fix)]


def _inspect_tables(connection: ReadOnlyConnection) -> list[CheckResult]:
    version = connection.schema_version
    if not connection.get_columns("evidence_route_decisions"):
        detail = f"Schema version {version} has no row per dispatch."
        return [
            CheckResult("database", "note", detail, "Update the toolkit; its hooks migrate it.")
        ]
    bases = connection.build_table_sql("routing_outcome_basis", "basis")
    (counts,) = connection.fetch_rows(
        "SELECT (SELECT COUNT(*) FROM evidence_route_decisions) AS decisions, "
        f"(SELECT COUNT(*) FROM {bases} WHERE basis LIKE 'route_fit:%') AS verdicts, "
        f"(SELECT COUNT(*) FROM {build_weights_sql(connection)} "
        f"WHERE NOT {NOT_TEST_CONDITION}) AS tests"
    )
    row_count = formatting.format_count(counts["decisions"], "decision row")
    results = [CheckResult("database", "ok", f"Schema version {version}, {row_count}.")]
    if counts["decisions"] >= MIN_DECISIONS_FOR_VERDICTS and not counts["verdicts"]:
        fix = "Background agents' verdicts are stored only by toolkits from November 2026 on."
        results.append(
            CheckResult("database", "note", "No route-fit verdict was ever stored.", fix)
        )
    if counts["tests"]:
        detail = (
            f"Tests wrote {formatting.format_count(counts['tests'], 'row')} to the live database."
        )
        fix = "Set CLAUDE_LEARNING_DIR to a temporary directory when running the toolkit's tests."
        results.append(CheckResult("database", "note", detail, fix))
    return results
