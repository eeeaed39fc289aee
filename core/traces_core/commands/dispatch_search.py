"""Finds the dispatch that `why` explains, by name or by log line, and suggests other names."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from traces_core.formats.route_log import LOG_NAME
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import Dispatch
from traces_core.model.errors import UsageError
from traces_core.render.dispatches import format_route
from traces_core.toolkit.log_queries import LogQueries

MAX_LINE_NUMBER_DIGITS = 10
MAX_SEARCHED_LOG_FILES = 4
RECENT_DISPATCH_COUNT = 30
MAX_RECENT_ROUTES = 8

# Filters of equal priority, by their `matched_by` value. None stands for the matching tag's role.
SearchTier = dict[str | None, DispatchFilter]


class NameMatch(Struct, frozen=True):
    dispatch: Dispatch
    matched_by: str


def find_first_match(
    snapshot: Snapshot, name: str, tiers: list[SearchTier], search_filter: DispatchFilter
) -> NameMatch | None:
    """Return the latest match of the lowercase `name` in the first of `tiers` that has one.

    Each tier is searched in the sessions of `search_filter`, then in local dispatches, then in
    imported ones. The period, the project and the result of `search_filter` always apply.
    """
    scopes: list[tuple[tuple[str, ...] | None, bool]] = [(None, True)]  # (sessions, is_local)
    if search_filter.sessions:
        scopes.insert(0, (search_filter.sessions, False))
    if snapshot.imported_hosts:
        scopes.append((None, False))
    for tier in tiers:
        for scope_sessions, is_local in scopes:
            for matched_by, dispatch_filter in tier.items():
                scoped_filter = replace(
                    dispatch_filter,
                    sessions=scope_sessions,
                    is_local=is_local,
                    since=search_filter.since,
                    until=search_filter.until,
                    project=search_filter.project,
                    result=search_filter.result,
                )
                if dispatch := snapshot.find_latest(scoped_filter):
                    return NameMatch(dispatch, matched_by or _find_tag_role(dispatch, name))
    return None


def build_exact_tiers(name: str, kind: str | None = None) -> list[SearchTier]:
    """Return the tiers in which `name` is a whole name. `kind` restricts it to agent or skill.

    Within a tier, a match on the route takes precedence over a match on a tag.
    """
    if not name:
        return [{"latest": DispatchFilter()}, {"latest": DispatchFilter(kind="skill")}]
    if kind == "skill":
        return [{"name": DispatchFilter(skill=name, kind="any")}]
    if " " in name:
        return [{"name": DispatchFilter(name=name, kind="any")}]
    agent_tier = {"name": DispatchFilter(name=name), None: DispatchFilter(tag=(name, True))}
    skill_tier: SearchTier = {"name": DispatchFilter(name=name, kind="skill")}
    return [agent_tier] if kind == "agent" else [agent_tier, skill_tier]


def build_partial_tiers(name: str) -> list[SearchTier]:
    """Return the tiers in which `name` is a substring of a name, and then words of a task."""
    task_tier: SearchTier = {"task": DispatchFilter(task_words=name, kind="any")}
    if " " in name:
        return [task_tier]
    name_tier = {
        "part of a name": DispatchFilter(route_part=name, kind="any"),
        None: DispatchFilter(tag=(name, False)),
    }
    return [name_tier, task_tier]


def _find_tag_role(dispatch: Dispatch, name: str) -> str:
    """Return the role of the first tag of `dispatch` that contains `name`."""
    tags_by_role: dict[str, Sequence[str | None]] = {
        "pipeline": [dispatch.pipeline],
        "dispatch reason": [dispatch.dispatch_reason],
        "stack": dispatch.stack or [],
        "alternate": dispatch.alternates or [],
    }
    for role, tags in tags_by_role.items():
        if any(name in (tag or "").lower() for tag in tags):
            return role
    return "candidate"


def find_at_line(snapshot: Snapshot, location: str, notes: list[str]) -> Dispatch | None:
    """Return the dispatch at the log `location`, which has the form "[FILE:]N".

    Without FILE, the newest log file with a dispatch at line N is used. Appends to `notes` if there
    is no match, or if an older file has a different one.
    """
    file_name, _, line_number = location.strip().rpartition(":")
    if not line_number.isdecimal() or len(line_number) > MAX_LINE_NUMBER_DIGITS:
        raise UsageError(
            f"--line {location!r} is not a line number. Use N or FILE:N, as in {LOG_NAME}.1:42."
        )
    log = LogQueries(snapshot)
    if file_name:
        file_names = [file_name]
    else:
        file_names = [snapshot.get_file_name(each.file.id) for each in reversed(log.files)]
    matches = {
        name: dispatch
        for name in file_names[:MAX_SEARCHED_LOG_FILES]
        if (dispatch := log.find_dispatch_at_line(name, int(line_number)))
    }
    if not matches:
        notes.append(f"Line {location} contains no dispatch; `list` shows each with its id.")
        return None
    newest_match = next(iter(matches.values()))
    for name, dispatch in matches.items():
        if dispatch.id != newest_match.id:
            notes.append(
                "An older log file also has a dispatch at that line: `why --line "
                f"{name}:{line_number}`."
            )
    return newest_match


def list_recent_routes(snapshot: Snapshot, sessions: tuple[str, ...] | None) -> list[str]:
    """Return the latest distinct routes of `sessions`, or of all sessions if those have none."""
    recent_dispatches = (
        snapshot.list_dispatches(DispatchFilter(sessions=sessions), RECENT_DISPATCH_COUNT)
        or snapshot.list_dispatches(DispatchFilter(), RECENT_DISPATCH_COUNT)
        or snapshot.list_dispatches(DispatchFilter(kind="any"), RECENT_DISPATCH_COUNT)
    )
    return list(dict.fromkeys(map(format_route, recent_dispatches)))[:MAX_RECENT_ROUTES]
