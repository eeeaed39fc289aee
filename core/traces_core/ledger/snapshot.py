"""A consistent read-only view of the ledger, for one query."""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from itertools import islice, takewhile
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from traces_core.config.settings import Settings
from traces_core.fileio.tracked_file import HISTORY_KEY, TrackedFile
from traces_core.formats.export_lines import IMPORT_SOURCE
from traces_core.formats.routing import Run
from traces_core.ledger import aggregates, dispatch_rows, id_queries, presentation
from traces_core.ledger.expiry import CURRENT_RESULT, CURRENT_STATE
from traces_core.ledger.file_table import FileTable
from traces_core.ledger.filters import (
    IS_VISIBLE,
    DispatchFilter,
    Viewpoint,
    WhereClause,
    list_name_meanings,
)
from traces_core.ledger.log_lines import LogLineReader
from traces_core.ledger.presentation import CurrentRecord
from traces_core.ledger.quarantine import HistoryLoss
from traces_core.ledger.schema import LedgerMetadata
from traces_core.model.dispatch import Dispatch
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.expiry import compute_cutoffs
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.source_files import ReadFailure
from traces_core.model.statistics import GroupCount

T = TypeVar("T")
QueryCache = dict[Hashable, tuple[Hashable, Any]]  # by name: a version, and the value for it

MAX_ROUTES = 5000
SORT_COLUMNS = ("ts", "log_time", "id")


class SyncStatus(Struct, kw_only=True):
    """What the synchronization before a snapshot found, beyond what it stored."""

    visible_scopes: set[str] = set()
    listing_failures: list[ReadFailure] = []
    outdated_since: dict[str, float] = {}  # by source, if reading its changes was postponed
    has_backlog: bool = False  # a hook left unread data to another process
    shared_path: str | None = None  # at which another connection sees the same data
    is_fallback: bool = False  # the ledger is in memory because its file cannot be written
    is_daemon: bool = False
    write_error: str = ""  # outside a daemon, it is set only if there is something to save
    read_error: str = ""  # why the ledger's file cannot be read at all
    losses: dict[str, HistoryLoss] = {}  # by the path of a damaged ledger
    unsalvaged_paths: list[str] = []  # of damaged ledgers that have not been read


class Snapshot:
    def __init__(
        self,
        connection: sqlite3.Connection,
        metadata: LedgerMetadata,
        files: FileTable,
        status: SyncStatus,
        settings: Settings,
        now: float,
        cache: QueryCache,
    ) -> None:
        """`connection` must be in the read transaction that `metadata` and `files` are from."""
        self.connection, self.metadata, self.files, self.status = (
            connection,
            metadata,
            files,
            status,
        )
        self.settings, self.now, self._cache = settings, now, cache
        # A later dispatch was stamped by a wrong clock, and must not remain the latest.
        self.max_valid_ts = max(now, time.time()) + DAY_SECONDS
        self.imported_hosts = frozenset(f.path for f in files.get_files(IMPORT_SOURCE, "").values())
        cutoffs = compute_cutoffs(now, settings.config.thresholds.stale_hours)
        self.stale_before = cutoffs.pending
        hidden_scopes = self._list_hidden_scopes()
        self.viewpoint = Viewpoint(cutoffs, settings.host, self.imported_hosts, hidden_scopes)
        self._group_counts: dict[Hashable, list[GroupCount]] = {}
        self.log_lines = LogLineReader(connection, files)
        self._common_parameters = self.viewpoint.parameters

    def execute_sql(self, sql: str, **parameters: Any) -> sqlite3.Cursor:
        """Execute `sql` with named `parameters`, and with those of expiry and IS_VISIBLE."""
        return self.connection.execute(sql, self._common_parameters | parameters)

    def get_cached(self, name: Hashable, compute: Callable[[], T], inputs: Hashable = ()) -> T:
        """Return `compute()`, which is called again only if the ledger or `inputs` changed."""
        version = (self.metadata.revision, self.viewpoint.hidden_scopes, inputs)
        return self.get_versioned(name, compute, version)

    def get_versioned(self, name: Hashable, compute: Callable[[], T], version: Hashable) -> T:
        """Return `compute()`, which is called again only if `version` changed."""
        entry = self._cache.get(name)
        if entry is None or entry[0] != version:
            entry = self._cache[name] = (version, compute())
        value: T = entry[1]
        return value

    @property
    def read_failures(self) -> list[ReadFailure]:
        def list_failed_files() -> list[TrackedFile]:
            return [file for file in self.files.by_id.values() if file.error]

        files = filter(self.is_file_visible, self.get_cached("failed files", list_failed_files))
        file_failures = [ReadFailure(file.source, file.path, file.error) for file in files]
        return self.status.listing_failures + file_failures

    def is_file_visible(self, file: TrackedFile) -> bool:
        return not file.scope or file.scope in self.status.visible_scopes

    def list_files(self, source: str) -> list[TrackedFile]:
        """Return the visible files of `source` that exist on disk."""
        return [
            file
            for scope, files in self.files.get_scopes(source).items()
            if not scope or scope in self.status.visible_scopes
            for file in files.values()
            if file.key != HISTORY_KEY
        ]

    def get_file_name(self, file_id: int) -> str:
        return os.path.basename(self.files.by_id[file_id].path)

    def restrict_text(self, projects: Sequence[str]) -> None:
        """From now on, withhold the text of all projects but `projects`."""
        self.viewpoint = replace(self.viewpoint, text_projects=("", *projects))
        self._group_counts.clear()

    def may_show_text(self, project: str) -> bool:
        return self.viewpoint.may_show_text(project)

    def build_where(self, dispatch_filter: DispatchFilter) -> WhereClause:
        return WhereClause(
            self._resolve_name(self._resolve_search(dispatch_filter)), self.viewpoint
        )

    def count_dispatches(self, dispatch_filter: DispatchFilter) -> int:
        return aggregates.count_dispatches(self.connection, self.build_where(dispatch_filter))

    def count_groups(self, dispatch_filter: DispatchFilter, *fields: str) -> list[GroupCount]:
        """Count the matches by `fields`, which are columns, `route` or `stack`."""
        key = (dispatch_filter, fields)
        if key not in self._group_counts:
            where = self.build_where(dispatch_filter)
            self._group_counts[key] = aggregates.count_groups(self.connection, where, fields)
        return self._group_counts[key]

    def count_trends(
        self, dispatch_filter: DispatchFilter, field: str, edges: Sequence[float]
    ) -> dict[str, list[int]]:
        """Count the matches by `field`, in the intervals between the sorted times in `edges`."""
        where = self.build_where(dispatch_filter)
        return aggregates.count_trends(self.connection, where, field, edges)

    def has_dispatch(self, dispatch_filter: DispatchFilter) -> bool:
        return self.find_time(dispatch_filter) is not None

    def list_row_ids(
        self, dispatch_filter: DispatchFilter, limit: int = 0, oldest: bool = False
    ) -> list[int]:
        """Return the newest matches first, or the `oldest`. A `limit` of 0 means all."""
        where = self.build_where(dispatch_filter)
        if not aggregates.may_have_matches(self.connection, where):
            return []
        # An index gives the order of `ts` alone. Ties are read to their end, and are sorted here.
        rows = self.connection.execute(
            f"SELECT {', '.join(SORT_COLUMNS)}, row_id FROM dispatches WHERE {where.sql} "
            f"ORDER BY ts {'ASC' if oldest else 'DESC'}",
            where.parameters,
        )
        with closing(rows):
            matches = list(islice(rows, limit or None))
            if matches:
                last_ts = matches[-1][0]
                matches += takewhile(lambda row: row[0] == last_ts, rows)
        return [row[-1] for row in sorted(matches, reverse=not oldest)[: limit or None]]

    def list_dispatches(
        self, dispatch_filter: DispatchFilter, limit: int, oldest: bool = False
    ) -> list[Dispatch]:
        return list(map(self.get_dispatch, self.list_row_ids(dispatch_filter, limit, oldest)))

    def list_top_row_ids(
        self, dispatch_filter: DispatchFilter, column: str, limit: int
    ) -> list[int]:
        """Return `limit` matches by descending `column`, with NULL last; 0 means all."""
        where = self.build_where(dispatch_filter)
        rows = self.connection.execute(
            f"SELECT row_id FROM dispatches WHERE {where.sql} "
            f"ORDER BY {column} DESC, {_build_order('DESC')}"
            + (f" LIMIT {min(limit, sys.maxsize):d}" if limit else ""),
            where.parameters,
        )
        return [row_id for (row_id,) in rows]

    def list_runs(self, dispatch_filter: DispatchFilter) -> list[Run]:
        """Return the routing snapshots of the matching dispatches, which must be runs."""
        where = self.build_where(dispatch_filter)
        if not aggregates.may_have_matches(self.connection, where):
            return []
        rows = self.connection.execute(
            f"SELECT details FROM {dispatch_rows.RECORD_TABLES} WHERE {where.sql} "
            f"ORDER BY {_build_order('DESC')}",
            where.parameters,
        )
        return [dispatch_rows.decode_run(details) for (details,) in rows]

    def get_current_record(self, row_id: int) -> CurrentRecord:
        state, result, *values = self.execute_sql(
            f"SELECT {CURRENT_STATE}, {CURRENT_RESULT}, {dispatch_rows.RECORD_SELECT_LIST} "
            f"FROM {dispatch_rows.RECORD_TABLES} WHERE row_id = :row_id",
            row_id=row_id,
        ).fetchone()
        return CurrentRecord(dispatch_rows.decode_record(values), state, result)

    def get_record(self, row_id: int) -> DispatchRecord:
        return self.get_current_record(row_id).record

    def get_dispatch(self, row_id: int) -> Dispatch:
        return self.build_dispatch(self.get_current_record(row_id))

    def build_dispatch(self, current: CurrentRecord) -> Dispatch:
        return presentation.build_dispatch(current, self.log_lines, self.viewpoint)

    def find_record(self, dispatch: Dispatch) -> DispatchRecord:
        """Return the record that `dispatch` was built from."""
        sql = "SELECT row_id FROM dispatches WHERE id = :id"
        records = [self.get_record(row_id) for (row_id,) in self.execute_sql(sql, id=dispatch.id)]
        return max(
            records,
            key=lambda record: (
                (record.host or self.viewpoint.host) == dispatch.host,
                record.is_imported == dispatch.is_imported,
                record.ts == dispatch.ts,
            ),
        )

    def find_time(self, dispatch_filter: DispatchFilter, oldest: bool = False) -> float | None:
        """Return the time of the newest match, or of the `oldest`."""
        where = self.build_where(dispatch_filter)
        if not aggregates.may_have_matches(self.connection, where):
            return None
        row = self.connection.execute(
            f"SELECT ts FROM dispatches WHERE {where.sql} "
            f"ORDER BY ts {'ASC' if oldest else 'DESC'} LIMIT 1",
            where.parameters,
        ).fetchone()
        return row[0] if row else None

    def find_latest(self, dispatch_filter: DispatchFilter) -> Dispatch | None:
        """Return the newest match, preferring one whose time is not in the future."""
        dispatches = self.list_dispatches(dispatch_filter, 1)
        if dispatches and dispatches[0].ts >= self.max_valid_ts:
            valid_filter = replace(dispatch_filter, until=self.max_valid_ts)
            dispatches = self.list_dispatches(valid_filter, 1) or dispatches
        return dispatches[0] if dispatches else None

    def find_by_id(
        self, text: str, whole: bool = False, host: str | None = None
    ) -> Dispatch | None:
        return id_queries.find_dispatch(self, text, whole, host)

    def list_adjacent(self, dispatch: Dispatch, limit: int) -> list[Dispatch]:
        """Return up to `limit` dispatches on each side of `dispatch` in its session."""
        if not dispatch.session:
            return []
        record, sides = self.find_record(dispatch), []
        position = {"ts": record.ts, "log_time": record.log_time, "id": record.id}
        for operator, direction in (("<", "DESC"), (">", "ASC")):
            rows = self.execute_sql(
                "SELECT row_id FROM dispatches WHERE session = :session AND kind != 'skill' "
                f"AND ts {operator}= :ts AND (ts, log_time, id) {operator} (:ts, :log_time, :id) "
                f"AND {IS_VISIBLE} ORDER BY {_build_order(direction)} LIMIT {limit:d}",
                session=record.session,
                **position,
            )
            sides.append([self.get_dispatch(row_id) for (row_id,) in rows])
        return [*reversed(sides[0]), *sides[1]]

    def find_session(self, prefix: str) -> str | None:
        return id_queries.find_session(self, prefix)

    def iter_sessions(self, dispatch_filter: DispatchFilter) -> Iterator[str]:
        """Yield the sessions that have a match, the most recent first."""
        where = self.build_where(dispatch_filter)
        sql = f"SELECT session FROM dispatches WHERE {where.sql} ORDER BY ts DESC"
        seen_sessions = set()
        for (session,) in self.connection.execute(sql, where.parameters):
            if session not in seen_sessions:
                seen_sessions.add(session)
                yield session

    def iter_ids(self, dispatch_filter: DispatchFilter) -> Iterator[str]:
        """Yield the ids and the earlier ids of the matches."""
        for row_id in self.list_row_ids(dispatch_filter):
            yield from self.get_record(row_id).all_ids

    def find_last_times(self, dispatch_filter: DispatchFilter) -> dict[str, float]:
        """Return the time of the last match in each group, by group key."""
        where = self.build_where(dispatch_filter)
        sql = (
            "SELECT (SELECT key FROM record_groups g WHERE g.id = group_id), MAX(ts) "
            f"FROM dispatches WHERE {where.sql} GROUP BY group_id"
        )
        return dict(self.connection.execute(sql, where.parameters))

    def list_routes(self) -> list[tuple[str, str]]:
        """Return the agent and the skill of each route."""
        return self.execute_sql(
            "SELECT DISTINCT agent, skill FROM dispatch_counts WHERE grouping = 'route' AND ts = 0 "
            f"AND {IS_VISIBLE} LIMIT {MAX_ROUTES}"
        ).fetchall()

    def list_projects(self) -> list[str]:
        """Return the working directories of the dispatches and of the agent listings."""
        sql = (
            f"SELECT project FROM dispatch_counts WHERE grouping = 'attributes' AND {IS_VISIBLE} "
            f"UNION SELECT project FROM available_agents WHERE {IS_VISIBLE}"
        )
        return self.get_cached(
            "projects", lambda: [project for (project,) in self.execute_sql(sql) if project]
        )

    def _list_hidden_scopes(self) -> tuple[str, ...]:
        def list_scopes() -> list[str]:
            sql = (
                "SELECT scope FROM dispatch_counts WHERE grouping = 'attributes' AND scope != '' "
                "UNION SELECT scope FROM available_agents"
            )
            return [scope for (scope,) in self.connection.execute(sql) if scope]

        scopes, visible_scopes = self.files.list_scopes(), self.status.visible_scopes
        if scopes <= visible_scopes:
            return ()
        scopes.update(self.get_versioned("scopes", list_scopes, self.metadata.revision))
        return tuple(sorted(each for each in scopes if visible_scopes.isdisjoint(each.split())))

    def _resolve_name(self, dispatch_filter: DispatchFilter) -> DispatchFilter:
        """If `name` has only one meaning in this ledger, use that, so that an index applies."""
        name = dispatch_filter.name
        if name is None or (dispatch_filter.agent, dispatch_filter.skill) != (None, None):
            return dispatch_filter

        def has_route(agent: str | None, skill: str | None) -> bool:
            where = WhereClause(
                DispatchFilter(kind="any", agent=agent, skill=skill), self.viewpoint
            )
            return aggregates.may_have_matches(self.connection, where)

        meanings = [meaning for meaning in list_name_meanings(name) if has_route(*meaning)]
        if len(meanings) != 1:
            return dispatch_filter
        return replace(dispatch_filter, name=None, agent=meanings[0][0], skill=meanings[0][1])

    def _resolve_search(self, dispatch_filter: DispatchFilter) -> DispatchFilter:
        """Drop the half of `search` that matches nothing, so that the other can use an index."""
        if not (text := dispatch_filter.search):
            return dispatch_filter
        where = WhereClause(DispatchFilter(kind="any", route_part=text), self.viewpoint)
        task_sql = f"{where.build_task_search_sql(text)} LIMIT 1"
        if not self.connection.execute(task_sql, where.parameters).fetchone():
            return replace(dispatch_filter, search=None, route_part=text)
        if not aggregates.may_have_matches(self.connection, where):
            return replace(dispatch_filter, search=None, task_words=text)
        return dispatch_filter


def _build_order(direction: str) -> str:
    return ", ".join(f"{column} {direction}" for column in SORT_COLUMNS)
