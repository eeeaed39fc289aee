"""The flags that select one dispatch, for the commands that explain or show it."""

import re
from contextlib import suppress
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from traces_core.commands import dispatch_search, known_names
from traces_core.commands.filters import Project, ResultName, expand_project, resolve_sessions
from traces_core.commands.offer_stats import OfferStats, compute_offer_stats
from traces_core.formats.timestamps import parse_stored_time
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.dispatch import Dispatch
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.base import A, Profile, Query, SessionId, Since, Until, describe_flag
from traces_core.query.context import Context
from traces_core.toolkit.coverage_notes import describe_unknown_session, has_no_dispatches
from traces_core.toolkit.evidence_queries import read_substitutions
from traces_core.toolkit.files import get_database
from traces_core.toolkit.installation import has_toolkit_files

# An abbreviated id as tables print it, or a string that contains a digit and so is rarely a name.
ID_PATTERN = re.compile(r"\S{8}|(?=.*\d)\S{5,}")
COMMAND_PATTERN = re.compile(r"/[^/\s]+")  # a skill, as it is typed

UNLOGGED_DISPATCHES_NOTE = (
    "The toolkit logs no dispatch that was not routed by /do, was nested in another, had its "
    "marker in the middle of a line, or repeated an earlier one in its session."
)
OTHER_SESSION_NOTE = "Nothing in your session matches. This is from another session."
FILTERED_OUT_NOTE = "No dispatch matches within --since, --until, --project and --result."


class AgentSubstitution(Struct):
    """The router named an agent that does not exist, and general-purpose replaced it."""

    agent: str
    times: int
    last: float | None


class Selection(Struct, kw_only=True):
    """The selected dispatch and how it matched, or the reasons why none did."""

    dispatch: Dispatch | None = None
    matched_by: str | None = None
    other_session: bool = False  # the dispatch is not in the requested or the caller's session
    notes: list[str] = []
    substitution: AgentSubstitution | None = None
    offer_stats: OfferStats | None = None  # set if the name was never or rarely picked
    recent_routes: list[str] = []  # set if the name is unknown
    similar_names: list[str] = []  # set if the name is unknown


class DispatchQuery(Query[A]):
    name: Annotated[
        str | None,
        describe_flag("an agent, skill or other name; or words of a task", "NAME", words=True),
    ] = None
    session: SessionId = None
    profile: Profile = None
    line: Annotated[
        int | str | None, describe_flag("the dispatch at this log line", "[FILE:]N")
    ] = None
    id: Annotated[
        str | None, describe_flag("a dispatch id, or a unique substring of one", "ID")
    ] = None
    project: Project = None
    since: Since = None
    until: Until = None
    result: Annotated[ResultName | None, describe_flag("the latest with this result")] = None

    @property
    def supports_preview(self) -> bool:
        flags = (self.id, self.line, self.session, self.profile, self.result)
        return all(flag is None for flag in flags)

    def get_final_match_time(self, dispatch: Dispatch | None) -> float | None:
        """Return the time of `dispatch` if only a later one could be selected in its place."""
        if dispatch is None or dispatch.kind == "skill":
            return None
        name = (self.name or "").strip().lower()
        is_exact = name in ("", (dispatch.agent or "").lower(), dispatch.skill, dispatch.key)
        return dispatch.ts if is_exact else None

    def select_dispatch(self, context: Context) -> Selection:
        """Select by `id`, else by `line`, else the latest match of `name` within the filters."""
        if self.id is not None:
            dispatch = context.snapshot.find_by_id(self.id.strip())
            notes = (
                [] if dispatch else [f"No dispatch has the id {self.id!r}; `list` shows the ids."]
            )
            return Selection(dispatch=dispatch, matched_by="id", notes=notes)
        if self.line is not None:
            notes = []
            dispatch = dispatch_search.find_at_line(context.snapshot, str(self.line), notes)
            return Selection(dispatch=dispatch, matched_by="line", notes=notes)
        sessions = resolve_sessions(context, self.session)
        if self.session is not None and not sessions:
            notes = [describe_unknown_session(self.session)]
            if has_toolkit_files(context.snapshot):
                notes.append(UNLOGGED_DISPATCHES_NOTE)
            return Selection(notes=notes)
        if not sessions and context.own_session:
            sessions = (context.own_session,)
        selection = self._select_by_name(context, sessions)
        if self.result and selection.dispatch:
            command = "failures" if self.result == "failed" else f"list --result {self.result}"
            selection.notes.append(
                f"`traces-client {command}` lists the dispatches with this result."
            )
        return selection

    def build_search_filter(self, context: Context) -> DispatchFilter:
        """Return the filter for `since`, `until` and `project`."""
        since, until = context.parse_window(self.since, self.until)
        project = self.project and expand_project(context, self.project)
        return DispatchFilter(since=since, until=until, project=project)

    def _select_by_name(self, context: Context, sessions: tuple[str, ...] | None) -> Selection:
        """Search for `self.name` as a whole name, a plugin's name, a part of a name, or an id."""
        snapshot, argument = context.snapshot, (self.name or "").strip()
        search = NameSearch(context, self.build_search_filter(context), sessions, self.result)
        name = argument.lower()
        kind = "skill" if COMMAND_PATTERN.fullmatch(name) else None
        name = name.removeprefix("/") if kind else name
        if selection := search.select_exact(name, kind):
            return selection
        for qualified_name in (names := known_names.list_qualified_names(snapshot, name, kind)):
            if selection := search.select_exact(qualified_name, kind):
                if other_names := [each for each in names if each != qualified_name]:
                    selection.notes.append(f"The name also matches {', '.join(other_names)}.")
                return selection
        selection = search.select_in_tiers(name, dispatch_search.build_partial_tiers(name))
        if selection.dispatch:
            return selection
        if ID_PATTERN.fullmatch(name):
            with suppress(UsageError):  # an ambiguous id counts as no match
                if dispatch := snapshot.find_by_id(argument):
                    return Selection(dispatch=dispatch, matched_by="id")
        if " " not in name:
            selection.offer_stats = compute_offer_stats(snapshot, search.filter, name, kind)
        selection.recent_routes = dispatch_search.list_recent_routes(snapshot, sessions)
        selection.similar_names = known_names.list_similar_names(snapshot, name)
        if search.is_filtered:
            selection.notes.append(FILTERED_OUT_NOTE)
        if has_toolkit_files(snapshot) and not has_no_dispatches(context):
            selection.notes.append(UNLOGGED_DISPATCHES_NOTE)
        return selection


class NameSearch(Struct):
    context: Context
    filter: DispatchFilter
    sessions: tuple[str, ...] | None  # searched first
    result: str | None  # not in `filter`, which also applies to the counts of offers and picks

    @property
    def is_filtered(self) -> bool:
        return self.filter != DispatchFilter() or self.result is not None

    def select_in_tiers(self, name: str, tiers: list[dispatch_search.SearchTier]) -> Selection:
        session_filter = replace(self.filter, sessions=self.sessions, result=self.result)
        match = dispatch_search.find_first_match(self.context.snapshot, name, tiers, session_filter)
        if not match:
            return Selection()
        return Selection(
            dispatch=match.dispatch,
            matched_by=match.matched_by,
            other_session=self.sessions is not None and match.dispatch.session not in self.sessions,
        )

    def select_exact(self, name: str, kind: str | None) -> Selection | None:
        """Return None if `name` is no whole name, whether inside `filter` or outside it."""
        snapshot, may_be_agent = self.context.snapshot, name and not kind
        substitution = (
            _find_substitution(self.context, name) if may_be_agent and not self.result else None
        )
        tiers = dispatch_search.build_exact_tiers(name, "agent" if substitution else kind)
        selection = self.select_in_tiers(name, tiers)
        selection.substitution = substitution
        if name and " " not in name and not self.result:
            stats = compute_offer_stats(snapshot, self.filter, name, kind)
            selection.offer_stats = (
                stats if stats and (stats.offered_in or stats.not_found) else None
            )
        if selection.dispatch or selection.offer_stats or substitution:
            return selection
        if self.is_filtered and (
            name in known_names.list_names(snapshot, kind)
            or dispatch_search.find_first_match(snapshot, name, tiers, DispatchFilter())
        ):
            selection.notes.append(FILTERED_OUT_NOTE)
            return selection
        return None if name else selection


def _find_substitution(context: Context, agent: str) -> AgentSubstitution | None:
    with suppress(TracesError):  # the notes already report an unreadable database
        for row in get_database(context.settings).read_cached(read_substitutions, agent):
            last_ts = parse_stored_time(row["last_seen"], context.zone)
            return AgentSubstitution(agent, int(row["times"] or 1), last_ts)
    return None
