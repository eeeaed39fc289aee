"""Base classes and helpers for the database reports."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct

from traces_core.config.settings import Settings
from traces_core.formats.timestamps import parse_stored_time
from traces_core.model.errors import UsageError
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context
from traces_core.render.runs import flatten_value
from traces_core.render.terminal import TerminalWriter, format_clock_time
from traces_core.sources.toolkit.database import (
    DatabaseMissingError,
    ReadOnlyConnection,
    Row,
    read_empty_database,
)
from traces_core.toolkit import recorder_views
from traces_core.toolkit.evidence_queries import NOT_TEST_CONDITION, build_weights_sql
from traces_core.toolkit.files import get_database

NON_ROUTE_KEY_PREFIXES = ("stack-usage:", "fallback-reason:", "rightsizing:tier")


class ReportTable(Struct):
    header: list[str]
    rows: list[list[Any]]
    title: str = ""


class DbReportAnswer(Answer, kw_only=True):
    """A report. `--json` prints only `data`, in the schema of the toolkit's own CLI."""

    data: Any
    facts: dict[str, str] = {}
    tables: list[ReportTable] = []
    exit: int = 0

    @property
    def exit_status(self) -> int:
        return self.exit

    def get_json_value(self) -> Any:
        return self.data

    def write_body(self, writer: TerminalWriter) -> None:
        writer.write_fields(self.facts.items())
        for table in self.tables:
            if table.rows:
                _write_table(writer, table)
        if len(writer) == 0:
            writer.write_paragraph("Nothing is recorded for this report.")


def _write_table(writer: TerminalWriter, table: ReportTable) -> None:
    writer.write_blank_line()
    if table.title:
        writer.write_paragraph((table.title, "bold"))
    numeric_columns = [
        index
        for index, column in enumerate(zip(*table.rows, strict=True))
        if not any(isinstance(value, str) for value in column)
    ]
    rows = [[flatten_value(value) or "-" for value in row] for row in table.rows]
    writer.write_table(table.header, rows, right_aligned_columns=numeric_columns)


class DbReport(Query[DbReportAnswer]):
    """A report over the rows of `learning.db` and of the recorder. Either may be absent."""

    def needs_snapshot(self, settings: Settings) -> bool:
        return has_recorder_directory(settings)

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        """Compute the report from `connection`."""
        raise NotImplementedError

    def build_answer(self, context: Context) -> DbReportAnswer:
        if self.for_model and not context.settings.config.mcp.all_projects:
            raise UsageError("`db` cannot filter by project, so it does not accept --for-model.")
        has_recorder_rows = has_recorder_directory(context.settings) and context.has_snapshot

        def read_report(connection: ReadOnlyConnection) -> DbReportAnswer:
            if has_recorder_rows:
                connection.attach_recorded_tables(
                    partial(recorder_views.attach_recorded_tables, context.snapshot)
                )
            answer = self.read_report(connection, context)
            if connection.missing_tables and not has_recorder_rows:
                table_names = ", ".join(connection.missing_tables)
                answer.notes.append(f"This database has no table {table_names}.")
            return answer

        try:
            return get_database(context.settings).read_cached(read_report, should_cache=False)
        except DatabaseMissingError:
            if not has_recorder_rows:
                raise
            return read_empty_database(read_report)

    def build_empty_report(self, context: Context) -> DbReportAnswer:
        """Return the report for a database without any table."""
        return read_empty_database(lambda connection: self.read_report(connection, context))


def has_recorder_directory(settings: Settings) -> bool:
    """Return whether the recorder's directory exists and applies under `settings`."""
    return not settings.is_ephemeral and os.path.isdir(settings.recorder_directory)


def build_table(rows: Iterable[Row], *columns: str, title: str = "") -> ReportTable:
    header = [column.replace("_", " ") for column in columns]
    return ReportTable(header, [[row.get(column) for column in columns] for row in rows], title)


def format_local_time(context: Context, stored_time: object) -> str | None:
    """Format `stored_time` in the caller's time zone. Return None if it is invalid."""
    ts = parse_stored_time(stored_time, context.zone)
    return None if ts is None else format_clock_time(ts, context.zone)


def compute_percentage(count: float, total: float) -> float | None:
    return round(count / total * 100, 1) if total else None


def escape_like_pattern(text: str) -> str:
    """Escape the wildcards in `text` for use with `LIKE ? ESCAPE '!'`."""
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def parse_value_fields(value: str | None) -> dict[str, str]:
    """Parse the `value` column of `learnings`, whose format is `name: text | name: text`."""
    fields = (field.partition(": ") for field in (value or "").split(" | "))
    return {name.strip(): text.strip() for name, separator, text in fields if separator}


def read_weight_rows(connection: ReadOnlyConnection) -> list[Row]:
    """Return the route weights and the counters stored with them, highest confidence first."""
    return connection.fetch_rows(
        f"SELECT *, {NOT_TEST_CONDITION} AS is_production FROM {build_weights_sql(connection)} "
        "WHERE topic = 'routing' AND category = 'effectiveness' AND confidence >= 0 "
        "ORDER BY confidence DESC, key"
    )


def filter_route_rows(weight_rows: Iterable[Row]) -> list[Row]:
    """Return `weight_rows` without test data and counters."""
    return [
        row
        for row in weight_rows
        if row["is_production"] and not str(row["key"]).startswith(NON_ROUTE_KEY_PREFIXES)
    ]


def resolve_session_id(
    connection: ReadOnlyConnection, table: str, prefix: str | None
) -> str | None:
    """Return the session id in `table` that starts with `prefix`, or `prefix` if there is none.

    Raise UsageError if `prefix` is ambiguous.
    """
    if prefix is None:
        return None
    matches = connection.fetch_rows(
        f"SELECT DISTINCT session_id FROM {connection.build_table_sql(table, 'session_id')} "
        "WHERE session_id BETWEEN ?1 AND ?1 || char(0x10FFFF) ORDER BY 1 LIMIT 2",
        [prefix],
    )
    if len(matches) > 1 and matches[0]["session_id"] != prefix:
        raise UsageError(f"Several sessions start with {prefix!r}. Pass a longer --session prefix.")
    return matches[0]["session_id"] if matches else prefix
