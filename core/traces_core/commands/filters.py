"""The flags that narrow a command to some dispatches."""

from typing import TYPE_CHECKING, Annotated, Literal

from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.usage_queries import list_usage_projects
from traces_core.model.dispatch_record import Concern, Kind
from traces_core.model.result import OutcomeName
from traces_core.query.base import A, Profile, Query, SessionId, Since, Until, describe_flag
from traces_core.query.context import Context
from traces_core.sources.registry import SOURCE_PATHS, load_source
from traces_core.toolkit.coverage_notes import describe_unknown_session, has_no_dispatches

if TYPE_CHECKING:
    SourceName = str
else:
    SourceName = Literal[tuple(SOURCE_PATHS)]

StateName = Literal["pending", "finalized", "never_finalized"]
ResultName = Literal["failed", "stopped", "approved", "running", "clean", "unknown"]
Project = Annotated[
    str | None, describe_flag("only this project and its worktrees (path or name)", "DIR")
]


class FilteredQuery(Query[A], kw_only=True):
    result: Annotated[ResultName | None, describe_flag("only this result")] = None
    outcome: Annotated[
        OutcomeName | None, describe_flag("only this outcome in the router's log")
    ] = None
    agent: Annotated[str | None, describe_flag("only this agent", "NAME")] = None
    skill: Annotated[str | None, describe_flag("only this skill", "NAME")] = None
    search: Annotated[
        str | None, describe_flag("a substring of the route, or words of the task", "TEXT")
    ] = None
    kind: Annotated[
        Kind | None, describe_flag("only this kind; loaded skills are excluded by default")
    ] = None
    source: Annotated[SourceName | None, describe_flag("only dispatches from this source")] = None
    concern: Annotated[Concern | None, describe_flag("only dispatches with this concern")] = None
    model: Annotated[
        str | None, describe_flag("only if the name of the model that ran contains NAME", "NAME")
    ] = None
    project: Project = None
    host: Annotated[str | None, describe_flag("only dispatches from this host", "NAME")] = None
    profile: Profile = None
    session: SessionId = None
    since: Since = None
    until: Until = None

    def collect_notes(self, context: Context, answer: A) -> list[str]:
        if self.source and load_source(self.source).is_disabled(context.settings.session_filter):
            return [f"[transcripts] in config.toml disables the source {self.source}."]
        if (
            self.is_shareable
            or resolve_sessions(context, self.session) != ()
            or has_no_dispatches(context)
        ):
            return answer.notes
        return [describe_unknown_session(self.session or "")]

    def build_filter(self, context: Context, state: str | None) -> DispatchFilter:
        since, until = context.parse_window(self.since, self.until)
        agent, skill, search, model = (
            None if name is None else name.strip().lower()
            for name in (self.agent, self.skill, self.search, self.model)
        )
        return DispatchFilter(
            state=state,
            outcome=self.outcome,
            result=self.result,
            kind=self.kind,
            agent=agent,
            skill=skill,
            source=self.source,
            concern=self.concern,
            model=model,
            project=self.project and expand_project(context, self.project),
            host=self.host and resolve_host(context, self.host),
            sessions=resolve_sessions(context, self.session),
            since=since,
            until=until,
            search=search,
        )


class StateFilteredQuery(FilteredQuery[A], kw_only=True):
    state: Annotated[StateName | None, describe_flag("only this state")] = None


def resolve_project(context: Context, project: str) -> str:
    """Return `project` as an absolute path, unless it is a bare name or a Windows path."""
    is_path = project.startswith(("~", "$")) or project in (".", "..") or "/" in project
    is_windows_path = project[1:2] == ":"
    return (
        context.settings.caller.resolve_path(project)
        if is_path and not is_windows_path
        else project
    )


def expand_project(context: Context, project: str) -> str | tuple[str, ...]:
    """Return the recorded directories of `project` and its worktrees, or itself if it has none."""
    from traces_core.commands.project_directories import list_project_directories

    project, env = resolve_project(context, project), context.settings.caller.env
    directories = list_project_directories(
        project, [*context.snapshot.list_projects(), *list_usage_projects(context.snapshot)], env
    )
    return tuple(directories) or project


def resolve_host(context: Context, host: str) -> str:
    """Return "" for this installation, which is stored without a name so that it can be renamed."""
    name = host.strip().lower()
    return "" if name == context.settings.host.lower() else name


def resolve_sessions(context: Context, prefix: str | None) -> tuple[str, ...] | None:
    """Return the session that starts with `prefix` as a tuple, which is empty if there is none."""
    if prefix is None:
        return None
    session = context.snapshot.find_session("" if prefix == "(none)" else prefix)
    return () if session is None or (prefix == "(none)" and session) else (session,)
