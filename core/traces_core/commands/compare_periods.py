"""Resolves the arguments of `compare` to time ranges."""

import os
import re
from contextlib import suppress

from msgspec.structs import replace

from traces_core.formats.timestamps import parse_stored_time
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.context import Context
from traces_core.toolkit.evidence_queries import read_first_run
from traces_core.toolkit.files import get_database

TimeRange = tuple[float | None, float | None]  # (since, until)

YEAR_2001_TS = 1e9
SHA_PATTERN = r"[0-9a-fA-F]{4,40}"
GIT_TIMEOUT_SECONDS = 5


def parse_range(context: Context, argument: str) -> TimeRange:
    """Parse `argument`: a day, week or month, or FROM..TO with either bound optional."""
    start, separator, end = argument.partition("..")
    if not separator:
        end = start
    since, until = context.parse_window(start or None, end or None)
    if since is not None and until is not None and since >= until:
        raise UsageError(
            f"The period {argument!r} is empty. Use a day, a month, or FROM..TO, as in 14d..7d."
        )
    return since, until


def resolve_split_time(context: Context, argument: str) -> float:
    """Return `argument` as a timestamp. A git sha is its first dispatch, or its commit time."""
    if not re.fullmatch(SHA_PATTERN, argument):
        return context.parse_period(argument)[0]
    with suppress(UsageError):  # some times are also valid sha prefixes
        if (ts := context.parse_period(argument)[0]) > YEAR_2001_TS:
            return ts
    database = get_database(context.settings)
    has_database = database.get_combined_stat() is not None
    commits = database.read_cached(read_first_run, argument) if has_database else []
    if len(commits) > 1:
        raise UsageError(f"{len(commits)} commits start with {argument}. Use a longer prefix.")
    first_ts = parse_stored_time(commits[0]["at"]) if commits else None
    if first_ts is None:
        return _read_commit_time(context.settings.caller.cwd, argument)
    return first_ts - 1  # the database row has 1 s resolution and is written after the log line


def apply_time_range(dispatch_filter: DispatchFilter, time_range: TimeRange) -> DispatchFilter:
    """Return `dispatch_filter` with its period restricted to `time_range`."""
    since, until = time_range
    starts = [ts for ts in (since, dispatch_filter.since) if ts is not None]
    ends = [ts for ts in (until, dispatch_filter.until) if ts is not None]
    return replace(dispatch_filter, since=max(starts, default=None), until=min(ends, default=None))


def _read_commit_time(directory: str, sha: str) -> float:
    import subprocess

    argv = ["git", "rev-list", "--max-count=1", "--timestamp", f"{sha}^{{commit}}", "--"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        output = subprocess.check_output(
            argv,
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=GIT_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        raise TracesError(
            f"git cannot resolve commit {sha} in {directory}. "
            "Run the command in the commit's repository, or give its date instead."
        ) from None
    return float(output.split()[0])
