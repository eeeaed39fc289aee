"""Queries about the toolkit's log as a sequence of files and lines."""

import math
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from traces_core.fileio.tracked_file import TrackedFile
from traces_core.ledger import diagnostics
from traces_core.ledger.diagnostics import RecordLocation
from traces_core.ledger.filters import IS_VISIBLE, DispatchFilter
from traces_core.ledger.presentation import build_unmatched_line
from traces_core.ledger.route_queries import RouteResults, load_results
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import Dispatch, OutcomeLine
from traces_core.model.session_data import UnmatchedOutcome
from traces_core.model.source_files import ReadFailure
from traces_core.sources.toolkit.log_cursor import LogCursor, decode_log_cursor, is_live_log
from traces_core.sources.toolkit.records import LogLine

IS_LOGGED = "log_time > 0"  # by the toolkit's own router


class LogFile(Struct, frozen=True):
    file: TrackedFile
    cursor: LogCursor


class UnmatchedCounts(Struct, frozen=True):
    orphans: int  # outcome lines without a decision
    logged_reports: int  # failure reports in the log, whether attached or not
    unattached_reports: int  # failure reports without a dispatch, the recorder's included
    routing_failures: int  # failures among the log's that are marked as relevant to routing


class LogQueries:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @property
    def files(self) -> list[LogFile]:
        """The files in the order of their contents, with the live one last."""

        def list_files() -> list[LogFile]:
            files = sorted(self._snapshot.list_files("log"), key=lambda file: file.rank)
            return [LogFile(file, decode_log_cursor(file.cursor)) for file in files]

        return self._snapshot.get_cached("log files", list_files)

    @property
    def read_failure(self) -> ReadFailure | None:
        """The failure that keeps new lines from being read, if there is one."""
        failures = (each for each in self._snapshot.read_failures if each.source == "log")
        return next((each for each in failures if each.is_fatal or is_live_log(each.path)), None)

    @property
    def line_count(self) -> int:
        return sum(each.cursor.lines.line_count for each in self.files)

    @property
    def partial_line_bytes(self) -> int:
        return sum(each.cursor.lines.partial_size for each in self.files)

    @property
    def decision_counts(self) -> Counter[str]:
        """The number of decisions with each health state and each flag, and of all `decisions`."""

        def count_decisions() -> Counter[str]:
            counts: Counter[str] = Counter()
            rows = self._snapshot.connection.execute(
                "SELECT health_state, flags, dispatch_count FROM dispatch_counts "
                "WHERE grouping = 'attributes' AND sources LIKE 'log%'"
            )
            for health_state, flags, count in rows:
                counts.update(dict.fromkeys(["decisions", health_state, *flags.split()], count))
            return counts

        return self._snapshot.get_cached("decision counts", count_decisions)

    @property
    def unmatched_counts(self) -> UnmatchedCounts:
        def count_unmatched() -> UnmatchedCounts:
            totals = self._snapshot.connection.execute(
                f"SELECT TOTAL(NOT is_report), TOTAL(is_report AND {IS_LOGGED}), "
                "TOTAL(is_report AND NOT is_attached), "
                f"TOTAL(is_failure AND is_routing_relevant AND {IS_LOGGED}) FROM unmatched_outcomes"
            ).fetchone()
            return UnmatchedCounts(*map(int, totals))

        return self._snapshot.get_cached("unmatched counts", count_unmatched)

    def count_outcome_lines(self) -> int:
        """Return the number of outcome lines, failure reports included."""
        (matched_count,) = self._snapshot.connection.execute(
            "SELECT TOTAL(dispatch_count) FROM dispatch_counts "
            "WHERE grouping = 'attributes' AND outcome_basis != '' AND NOT is_imported"
        ).fetchone()
        return (
            int(matched_count)
            + self.unmatched_counts.orphans
            + self.unmatched_counts.logged_reports
        )

    def iter_unmatched_outcomes(self, failures: bool = False) -> Iterator[tuple[OutcomeLine, bool]]:
        """Yield each outcome without a dispatch and whether it is a report, the latest first."""
        rows = self._snapshot.connection.execute(
            "SELECT body FROM unmatched_outcomes WHERE NOT is_attached AND is_failure >= ? "
            "ORDER BY log_time DESC, ts DESC, line DESC, route",
            [failures],
        )
        for (body,) in rows:
            outcome = msgspec.json.decode(body, type=UnmatchedOutcome)
            yield build_unmatched_line(outcome, self._snapshot.log_lines), outcome.is_report

    def count_malformed_lines(self) -> int:
        return sum(
            each.count for each in diagnostics.summarize_by_kind(self._snapshot, "malformed")
        )

    def find_era_start(self, name: str) -> RecordLocation | None:
        """Return the first line from the toolkit generation `name`: `gated` or `november`."""
        eras = diagnostics.summarize_by_kind(self._snapshot, "era")
        return next((era.first for era in eras if era.name == name), None)

    def find_worker_era_start(self) -> RecordLocation | None:
        """Return when general-purpose became the regular worker, according to either store."""
        from traces_core.sources.toolkit.database_reader import decode_database_cursor

        locations = [self.find_era_start("november")]
        for file in self._snapshot.list_files("database"):
            if migrated_at := decode_database_cursor(file.cursor).november_since:
                locations.append(RecordLocation(migrated_at))
        return min(filter(None, locations), key=lambda each: each.ts or math.inf, default=None)

    def list_orphan_lines(self, limit: int = -1) -> list[tuple[int, int]]:
        """Return the file id and the line of the latest orphan outcomes."""
        return self._snapshot.connection.execute(
            "SELECT file_id, line FROM unmatched_outcomes WHERE NOT is_report "
            "ORDER BY log_time DESC, ts DESC LIMIT ?",
            [limit],
        ).fetchall()

    def find_line_time(self, file_id: int, line: int) -> float | None:
        """Return the time of the last event at or before `line`."""
        row = self._snapshot.connection.execute(
            "SELECT ts FROM records WHERE file_id = ? AND position <= ? "
            "ORDER BY position DESC, ts DESC LIMIT 1",
            [file_id, line],
        ).fetchone()
        return row[0] if row else None

    def find_dispatch_at_line(self, file_name: str, line: int) -> Dispatch | None:
        """Return the dispatch whose decision, outcome or report is at that location."""
        snapshot = self._snapshot
        file_ids = (f.file.id for f in self.files if snapshot.get_file_name(f.file.id) == file_name)
        record_row = snapshot.connection.execute(
            "SELECT group_id, body FROM records WHERE file_id = ? AND position = ? "
            "ORDER BY ts DESC",
            [next(file_ids, 0), line],
        ).fetchone()
        if record_row is None:
            return None
        record_key = msgspec.json.decode(record_row[1], type=LogLine).record_key
        sql = "SELECT row_id FROM dispatches WHERE group_id = ?"
        for (row_id,) in snapshot.connection.execute(sql, record_row[:1]).fetchall():
            if record_key in snapshot.get_record(row_id).details.record_keys:
                return snapshot.get_dispatch(row_id)
        return None

    def count_decisions_before(self, log_time: float, limit: int) -> int:
        """Count up to `limit` of the toolkit's decisions before `log_time`."""
        rows = f"SELECT 1 FROM toolkit_decisions WHERE {IS_LOGGED} AND log_time < ? LIMIT ?"
        sql = f"SELECT COUNT(*) FROM ({rows})"
        return int(self._snapshot.connection.execute(sql, [log_time, limit]).fetchone()[0])

    def find_last_log_time(self, before: float) -> float:
        """Return the log time of the toolkit's last decision before `before`, or 0."""
        sql = f"SELECT MAX(log_time) FROM toolkit_decisions WHERE {IS_LOGGED} AND log_time < ?"
        return self._snapshot.connection.execute(sql, [before]).fetchone()[0] or 0

    def find_decision_row(self, since: float = 0, offset: int = 0) -> int | None:
        """Return the row id of the toolkit's decision number `offset` from the log time `since`."""
        row = self._snapshot.connection.execute(
            "SELECT row_id FROM toolkit_decisions WHERE log_time >= ? "
            "ORDER BY log_time LIMIT 1 OFFSET ?",
            [max(since, math.ulp(0)), offset],
        ).fetchone()
        return row[0] if row else None

    def find_first_decision_time(self) -> float | None:
        row_id = self.find_decision_row()
        return None if row_id is None else self._snapshot.get_record(row_id).ts

    def list_store_coverage(
        self, since: float, until: float, limit: int
    ) -> list[tuple[float, bool, bool]]:
        """Return the time of the latest decisions, and whether each has a line and a row."""
        return self._snapshot.connection.execute(
            "SELECT ts, t.log_time > 0, has_database_row FROM dispatches "
            "CROSS JOIN toolkit_decisions t USING (row_id) WHERE ts >= ? AND ts < ? "
            "AND (t.log_time > 0 OR has_database_row) ORDER BY ts DESC LIMIT ?",
            [since, until, limit],
        ).fetchall()[::-1]

    def list_expected_lines(self, limit: int) -> list[tuple[float, bool]]:
        """Return when each of the latest routed calls returned, and whether its line is missing."""
        rows = self._snapshot.execute_sql(
            "SELECT line_due_at, sources NOT LIKE 'log%' FROM toolkit_decisions "
            "CROSS JOIN dispatches USING (row_id) WHERE line_due_at > 0 AND ts < :max_ts "
            f"AND {IS_VISIBLE} ORDER BY line_due_at DESC LIMIT :limit",
            max_ts=self._snapshot.max_valid_ts,
            limit=limit,
        )
        return sorted(rows)

    def list_routes_at_floor(self) -> list[tuple[str, str]]:
        """Return the agent and the skill of each route that has ever met the demote floor."""
        return self._snapshot.connection.execute(
            "SELECT DISTINCT agent, skill FROM toolkit_decisions CROSS JOIN dispatches "
            "USING (row_id) WHERE meets_floor"
        ).fetchall()

    def load_floor_results(self, agent: str, skill: str) -> RouteResults:
        """Return the decisions of a route. The bad ones are those that meet the demote floor."""
        rows_sql = (
            "SELECT row_id, meets_floor AS is_bad FROM dispatches d "
            "CROSS JOIN toolkit_decisions USING (row_id) WHERE agent = :agent AND skill = :skill "
            "AND d.log_time > 0 AND ts < :max_ts ORDER BY ts, d.log_time"
        )
        return load_results(self._snapshot, rows_sql, agent, skill)

    def count_decisions_between(self, first_ts: float, last_ts: float) -> int:
        until = math.nextafter(last_ts, math.inf)
        return self._snapshot.count_dispatches(
            DispatchFilter(source="log", since=first_ts, until=until)
        )
