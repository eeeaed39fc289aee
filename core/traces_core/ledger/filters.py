"""A filter on dispatches, and its translation to SQL conditions."""

import re
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.ledger.expiry import CURRENT_RESULT, CURRENT_STATE, build_active_rows_sql
from traces_core.model.expiry import ExpiryCutoffs

# One FTS5 token. SQLite's Unicode tables treat the excluded letters as separators.
WORD = re.compile(r"[^\W_\u19b0-\u19c9\u1cf2\u1cf3]+")
ROUTE = "agent || ':' || skill"
# The model that ran, or the requested one if that is unknown.
EFFECTIVE_MODEL = "IIF(model_used != '', lower(model_used), model)"
MAY_BE_FAILED = "(result = 'failed' OR fallback_result = 'failed')"  # as in the partial indexes
MAX_ROUTE_COLONS = 4  # that are tried as the separator between an agent and a skill
IS_VISIBLE = "scope NOT IN (SELECT value FROM json_each(:hidden_scopes))"
# The distinct tag names, by one index seek each.
TAG_NAMES = (
    "WITH RECURSIVE names (name) AS (SELECT MIN(name) FROM dispatch_tags UNION ALL "
    "SELECT (SELECT MIN(name) FROM dispatch_tags t WHERE t.name > names.name) FROM names "
    "WHERE name NOT NULL) SELECT name FROM names"
)


class DispatchFilter(Struct, frozen=True, kw_only=True):
    """None matches everything. Names must be in lower case."""

    state: str | None = None
    outcome: str | None = None
    result: str | None = None
    kind: str | None = None  # None omits loaded skills, and "any" includes them
    agent: str | None = None
    skill: str | None = None
    source: str | None = None
    concern: str | None = None
    model: str | None = None
    # A directory with its subdirectories, or the end of its path. A tuple holds exact directories.
    project: str | tuple[str, ...] | None = None
    host: str | None = None  # "" for this installation
    is_logged: bool = False  # in the toolkit's log, on any host
    is_local: bool = False  # not imported
    sessions: tuple[str, ...] | None = None
    since: float | None = None
    until: float | None = None
    search: str | None = None  # `route_part` or `task_words`
    name: str | None = None  # the agent, the skill or the route
    route_part: str | None = None  # a substring of the route
    task_words: str | None = None  # prefixes of words of the task
    tag: tuple[str, bool] | None = None  # a tag's name, and whether it must match whole


class Viewpoint(Struct, frozen=True, dict=True):
    """The caller's time and settings, on which the meaning of a filter depends."""

    cutoffs: ExpiryCutoffs
    host: str  # the name of this installation
    imported_hosts: frozenset[str]
    hidden_scopes: tuple[str, ...]  # the values of `scope` that the caller does not see
    text_projects: tuple[str, ...] | None = None  # if set, other projects' text is withheld

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The named SQL parameters that expiry, IS_VISIBLE and the field `host` use."""
        hidden_scopes = msgspec.json.encode(self.hidden_scopes).decode()
        return msgspec.structs.asdict(self.cutoffs) | {
            "hidden_scopes": hidden_scopes,
            "host": self.host,
        }

    def may_show_text(self, project: str) -> bool:
        return self.text_projects is None or project in self.text_projects

    def find_hosts(self, name: str | None) -> list[str]:
        """Return the stored hosts that match `name`. An import can have this host's name."""
        names = (name, name or self.host.lower())
        return [
            host for host in {"", *self.imported_hosts} if name is None or host.lower() in names
        ]


def list_name_meanings(name: str) -> list[tuple[str | None, str | None]]:
    """Return each pair of an agent and a skill that `name` can stand for. None matches any."""
    meanings: list[tuple[str | None, str | None]] = [(name, None), (None, name)]
    # The names of a plugin's agents and skills contain a colon themselves.
    for colon in list(re.finditer(":", name))[:MAX_ROUTE_COLONS]:
        meanings.append((name[: colon.start()], name[colon.end() :]))
    return meanings


class Condition(Struct, frozen=True):
    sql: str
    # The columns that it reads, other than the rollup's common ones. No grouping has `row_id`.
    columns: tuple[str, ...] = ()
    depends_on_expiry: bool = False


class WhereClause:
    """The conditions of a filter, for `dispatches` or `dispatch_counts`."""

    def __init__(self, dispatch_filter: DispatchFilter, viewpoint: Viewpoint) -> None:
        self.filter, self._viewpoint = dispatch_filter, viewpoint
        self.parameters = viewpoint.parameters.copy()
        self.conditions: list[Condition] = []
        self._add_state_conditions(dispatch_filter)
        self._add_attribute_conditions(dispatch_filter)
        self._add_name_conditions(dispatch_filter)
        self._add_search_conditions(dispatch_filter)
        if dispatch_filter.since is not None:
            self.add_condition(f"ts >= {self.bind_value(dispatch_filter.since)}", "ts")
        if dispatch_filter.until is not None:
            self.add_condition(f"ts < {self.bind_value(dispatch_filter.until)}", "ts")
        if dispatch_filter.sessions is not None:
            sessions = self.bind_values(dispatch_filter.sessions)
            self.add_condition(f"session IN ({sessions})", "session")
        if viewpoint.hidden_scopes:
            self.add_condition(IS_VISIBLE)

    @property
    def sql(self) -> str:
        return " AND ".join(condition.sql for condition in self.conditions) or "1"

    @property
    def columns(self) -> set[str]:
        return {column for condition in self.conditions for column in condition.columns}

    @property
    def depends_on_expiry(self) -> bool:
        return any(condition.depends_on_expiry for condition in self.conditions)

    def add_condition(self, sql: str, *columns: str, depends_on_expiry: bool = False) -> None:
        self.conditions.append(Condition(sql, columns, depends_on_expiry))

    def bind_value(self, value: Any) -> str:
        """Return the placeholder of a new parameter with `value`."""
        name = f"value_{len(self.parameters)}"
        self.parameters[name] = value
        return f":{name}"

    def bind_values(self, values: tuple[str, ...] | list[str]) -> str:
        return ", ".join(map(self.bind_value, values))

    def build_project_sql(self, project: str | tuple[str, ...]) -> str:
        """Backslashes count as slashes, since a transcript can be from Windows."""
        if isinstance(project, tuple):
            directories = self.bind_value(msgspec.json.encode(project).decode())
            return f"project IN (SELECT value FROM json_each({directories}))"
        project, column = project.replace("\\", "/"), "replace(project, '\\', '/')"
        prefix = self.bind_value(f"{project.rstrip('/')}/")
        suffix = self.bind_value(f"/{project}".lower())
        has_suffix = f"lower(substr({column}, -length({suffix}))) = {suffix}"
        return f"(instr({column} || '/', {prefix}) = 1 OR {has_suffix})"

    def _add_state_conditions(self, dispatch_filter: DispatchFilter) -> None:
        if dispatch_filter.kind is None:
            self.add_condition("kind != 'skill'")
        elif dispatch_filter.kind != "any":
            # The unary plus keeps SQLite from building a temporary index on the column.
            self.add_condition(f"+kind = {self.bind_value(dispatch_filter.kind)}")
        if dispatch_filter.outcome is not None:
            self.add_condition(f"+outcome = {self.bind_value(dispatch_filter.outcome)}")
        if dispatch_filter.is_local and self._viewpoint.imported_hosts:
            self.add_condition("NOT is_imported")
        for expression, value, active_value in (
            (CURRENT_STATE, dispatch_filter.state, "pending"),
            (CURRENT_RESULT, dispatch_filter.result, "running"),
        ):
            if not value:
                continue
            sql = f"{expression} = {self.bind_value(str(value))}"
            if value == active_value:
                self.add_condition(f"{sql} AND {build_active_rows_sql(f':{value}')}", "row_id")
            else:
                self.add_condition(sql, depends_on_expiry=True)
        if dispatch_filter.result == "failed":
            # One agent's failures in a period are fewer than that period's rows in the rollup.
            is_selective = dispatch_filter.agent is not None and dispatch_filter.since is not None
            self.add_condition(MAY_BE_FAILED, *(["row_id"] if is_selective else []))

    def _add_attribute_conditions(self, dispatch_filter: DispatchFilter) -> None:
        if dispatch_filter.is_logged:
            self.add_condition("health_state != ''", "health_state")
        if dispatch_filter.source:
            source = self.bind_value(f" {dispatch_filter.source} ")
            self.add_condition(f"instr(' ' || sources || ' ', {source})", "sources")
        if dispatch_filter.model:
            model = self.bind_value(dispatch_filter.model)
            self.add_condition(f"instr({EFFECTIVE_MODEL}, {model})", "model", "model_used")
        if dispatch_filter.host is not None:
            hosts = self.bind_values(self._viewpoint.find_hosts(dispatch_filter.host))
            self.add_condition(f"host IN ({hosts})", "host")
        if dispatch_filter.project:
            self.add_condition(self.build_project_sql(dispatch_filter.project), "project")
        if dispatch_filter.concern:
            self.add_condition(f"instr(flags, {self.bind_value(dispatch_filter.concern)})", "flags")
        if dispatch_filter.concern == "never-delivered":
            self.add_condition("last_active_at < :delivery", depends_on_expiry=True)

    def _add_name_conditions(self, dispatch_filter: DispatchFilter) -> None:
        for column, value in (("agent", dispatch_filter.agent), ("skill", dispatch_filter.skill)):
            if value is not None:
                self.add_condition(f"{column} = {self.bind_value(value)}", column)
        if (name := dispatch_filter.name) is not None:
            alternatives = [self._build_route_match(*each) for each in list_name_meanings(name)]
            self.add_condition(f"({' OR '.join(alternatives)})", "agent", "skill")
        if dispatch_filter.tag:
            name, is_whole = dispatch_filter.tag
            column, value = ("':' || name || ':'", f":{name}:") if is_whole else ("name", name)
            names = f"{TAG_NAMES} WHERE instr({column}, {self.bind_value(value)})"
            rows = f"SELECT row_id FROM dispatch_tags WHERE name IN ({names})"
            if dispatch_filter.is_local:
                rows += " AND is_imported = 0"
            self.add_condition(f"row_id IN ({rows})", "row_id")

    def _build_route_match(self, agent: str | None, skill: str | None) -> str:
        values = {"agent": agent, "skill": skill}
        return " AND ".join(
            f"{c} = {self.bind_value(v)}" for c, v in values.items() if v is not None
        )

    def _add_search_conditions(self, dispatch_filter: DispatchFilter) -> None:
        if dispatch_filter.route_part is not None:
            self.add_condition(self.build_route_sql(dispatch_filter.route_part), "agent", "skill")
        if dispatch_filter.task_words is not None:
            rows = self.build_task_search_sql(dispatch_filter.task_words)
            self.add_condition(f"row_id IN ({rows})", "row_id")
        if search := dispatch_filter.search:
            rows = self.build_task_search_sql(search)
            self.add_condition(f"({self.build_route_sql(search)} OR row_id IN ({rows}))", "row_id")

    def build_route_sql(self, substring: str) -> str:
        return f"instr({ROUTE}, {self.bind_value(substring)})"

    def build_task_search_sql(self, text: str) -> str:
        """Return a query for the row ids of the tasks with words that start as those of `text`."""
        prefixes = " ".join(f'"{word}"*' for word in WORD.findall(text)) or '""'
        sql = f"SELECT rowid FROM task_search WHERE task_search MATCH {self.bind_value(prefixes)}"
        if self._viewpoint.text_projects is None:
            return sql
        project = "SELECT project FROM dispatches WHERE row_id = task_search.rowid"
        return f"{sql} AND ({project}) IN ({self.bind_values(self._viewpoint.text_projects)})"
