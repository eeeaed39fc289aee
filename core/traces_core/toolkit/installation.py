"""Whether the toolkit is installed, and why its log may be empty."""

import os

from traces_core.alerts.state import DaemonState
from traces_core.ledger import diagnostics
from traces_core.ledger.snapshot import Snapshot
from traces_core.render import formatting
from traces_core.toolkit.files import get_database, get_log_path
from traces_core.toolkit.hook_checks import HookCheckResult, inspect_hooks
from traces_core.toolkit.log_queries import LogQueries

DOCTOR_HINT = " `traces-client doctor` identifies the cause."


def check_hooks(snapshot: Snapshot, state: DaemonState) -> tuple[HookCheckResult, bool]:
    """Return the state of the toolkit's hooks, and whether this profile should have them."""
    settings = snapshot.settings
    was_seen = state.toolkit_seen and state.profile == settings.claude_dir
    last_ts = 0 if was_seen else LogQueries(snapshot).find_last_log_time(snapshot.max_valid_ts)
    hooks = inspect_hooks(settings.claude_dir, settings.caller, last_ts)
    return hooks, hooks.is_installed or was_seen


def has_toolkit_files(snapshot: Snapshot) -> bool:
    log = LogQueries(snapshot)
    return bool(log.files or log.read_failure) or os.path.exists(
        get_database(snapshot.settings).path
    )


def has_no_router(snapshot: Snapshot) -> bool:
    """Return whether the toolkit has no known log, no learning directory and no hooks."""
    settings = snapshot.settings
    return not (
        settings.is_ephemeral
        or LogQueries(snapshot).files
        or os.path.lexists(settings.learning_dir)
        or "CLAUDE_LEARNING_DIR" in settings.toolkit_env
        or inspect_hooks(settings.claude_dir, settings.caller).is_installed
    )


def lacks_database(snapshot: Snapshot) -> bool:
    """Return whether there are decisions in the log, but no `learning.db`."""
    has_decisions = LogQueries(snapshot).decision_counts["decisions"] > 0
    return has_decisions and not snapshot.list_files("database")


def describe_missing_log(snapshot: Snapshot) -> str | None:
    """Return why the log has no decision, or None if it has one."""
    log, path = LogQueries(snapshot), get_log_path(snapshot.settings)
    if log.decision_counts["decisions"]:
        return None
    if log.read_failure:
        return f"{path} must be a file that you can read, in a directory that you can read."
    if outcome_count := log.unmatched_counts.orphans + log.unmatched_counts.logged_reports:
        return (
            f"{path} has {formatting.format_count(outcome_count, 'outcome')} and no decisions. "
            "routing-decision-recorder.py writes those, for dispatches with a [do-route] marker. "
            "Run `traces-client doctor` to see whether it is installed."
        )
    if any(file.cursor.decision_count for file in log.files):
        return f"Every decision in {path} has been forgotten."
    if diagnostics.summarize_by_kind(snapshot, "malformed", "new event type"):
        return f"{path} has no decisions. `traces-client check` shows its contents."
    state = f"The log at {path} is empty" if log.files else f"There is no log at {path}"
    is_redirected = "CLAUDE_LEARNING_DIR" in snapshot.settings.toolkit_env
    return (
        f"{state}. routing-decision-recorder.py writes to it at the first /do-routed dispatch. "
        "Either there has been none since it was last cleared, or the hooks were never installed "
        "(the toolkit's install.sh), or they write elsewhere "
        f"(CLAUDE_LEARNING_DIR is {'set' if is_redirected else 'not set'}).{DOCTOR_HINT}"
    )
