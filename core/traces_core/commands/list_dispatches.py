"""`list`, `pending` and `stale`: the dispatches that match a filter, newest first.

`timeline` and `failures` extend `ListAnswer` and are built by `build_list_answer` too.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from msgspec.structs import replace

from traces_core.commands.filters import FilteredQuery, StateFilteredQuery
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.dispatch import Dispatch, State
from traces_core.query.base import Answer, Limit, describe_flag
from traces_core.query.context import Context
from traces_core.render import dispatches, formatting
from traces_core.render.terminal import TerminalWriter, format_clock_time
from traces_core.toolkit.coverage_notes import (
    describe_unknown_session,
    has_no_dispatches,
    list_coverage_notes,
    list_table_notes,
    list_unmatched_report_notes,
)
from traces_core.toolkit.enrichment import enrich_dispatches

if TYPE_CHECKING:
    from traces_core.query.json_spool import JsonArraySpool

SortKey = Literal["time", "cost", "duration"]

SPOOL_BATCH_SIZE = 500
SORT_COLUMNS = {"cost": "cost_usd", "duration": "duration_ms"}
STALE_CAUSE_LABELS = {"expired": "expired", "passed_over": "passed over", None: "-"}


class ListAnswer(Answer, kw_only=True, dict=True):
    dispatches: list[Dispatch] = []  # empty if they are in `spool`
    total: int = 0  # matches, before the limit is applied

    @cached_property
    def spool(self) -> "JsonArraySpool | None":
        """The encoded dispatches of a large answer. It is not a field, so it has no JSON key."""
        return None

    @property
    def is_spooled(self) -> bool:
        return self.spool is not None

    @property
    def exit_status(self) -> int:
        return 0 if self.dispatches or self.is_spooled else 1

    def iter_json_chunks(self) -> Iterator[bytes]:
        (line,) = super().iter_json_chunks()
        if self.spool is None:
            yield line
            return
        prefix, array_start, suffix = line.partition(b'"dispatches":[')
        yield prefix + array_start
        yield from self.spool.iter_chunks()
        yield suffix

    @property
    def is_truncated(self) -> bool:
        return self.total > len(self.dispatches)

    def write_body(self, writer: TerminalWriter) -> None:
        if self.dispatches:
            self._write_table(writer)
        if self.is_truncated:
            counts = f"{len(self.dispatches):,} of {self.total:,}"
            writer.write_paragraph(
                (f"{self._describe_selection(counts)}; --limit 0 shows all.", "dim")
            )

    def _describe_selection(self, counts: str) -> str:
        return f"The latest {counts}"

    def _write_table(self, writer: TerminalWriter) -> None:
        dispatches.write_table(writer, self.dispatches)


class SortedListAnswer(ListAnswer, kw_only=True):
    sort: SortKey = "time"

    def _describe_selection(self, counts: str) -> str:
        if self.sort == "time":
            return super()._describe_selection(counts)
        return f"The top {counts} by {self.sort}"

    def _write_table(self, writer: TerminalWriter) -> None:
        columns = dispatches.list_result_columns(self.dispatches)
        if self.sort != "time":
            columns.append((self.sort, self._format_sort_value))
        dispatches.write_table(writer, self.dispatches, columns=columns)

    def _format_sort_value(self, dispatch: Dispatch) -> str:
        execution = dispatch.execution
        if self.sort == "cost":
            return formatting.format_dollars(execution.cost_usd if execution else None)
        return formatting.format_milliseconds(execution.duration_ms if execution else None)


ListAnswerT = TypeVar("ListAnswerT", bound=ListAnswer)


def describe_earlier_match(context: Context, dispatch_filter: DispatchFilter) -> str:
    """Return a sentence to append, on the latest dispatch that only `since` excludes, or ""."""
    if dispatch_filter.since is None:
        return ""
    latest = context.snapshot.find_latest(replace(dispatch_filter, since=None))
    if latest is None:
        return ""
    time_label = format_clock_time(latest.ts, context.zone)
    return f" The latest one before that period was at {time_label}."


def build_list_answer(
    answer_type: type[ListAnswerT],
    context: Context,
    dispatch_filter: DispatchFilter,
    *,
    limit: int,
    session_prefix: str | None,
    no_match_note: str,
    sort: SortKey = "time",
    may_spool: bool = False,
) -> ListAnswerT:
    """Return an `answer_type` with the top `limit` matches by `sort`. A `limit` of 0 means all.

    `session_prefix` is the value of --session, for the note about an unknown session.
    `no_match_note` is the first note if the ledger has dispatches but none matches.
    Set `may_spool` if the caller does not read `dispatches`.
    """
    notes = list_coverage_notes(context)
    if has_no_dispatches(context):
        return answer_type(notes=notes)
    if session_prefix is not None and not dispatch_filter.sessions:
        return answer_type(notes=[describe_unknown_session(session_prefix)])
    total = context.snapshot.count_dispatches(dispatch_filter)
    context.check_answer_size(min(total, limit or total))
    if sort in SORT_COLUMNS:
        row_ids = context.snapshot.list_top_row_ids(dispatch_filter, SORT_COLUMNS[sort], limit)
    else:
        row_ids = context.snapshot.list_row_ids(dispatch_filter, limit) if total else []
    if may_spool and context.streams_json and len(row_ids) > SPOOL_BATCH_SIZE:
        answer = answer_type(total=total, notes=notes)
        _write_spool(answer, context, row_ids)
        return answer
    matches = list(map(context.snapshot.get_dispatch, row_ids))
    enrich_dispatches(context, matches, notes)
    if matches:
        notes += list_table_notes(matches)
    else:
        notes.insert(0, no_match_note + describe_earlier_match(context, dispatch_filter))
    return answer_type(dispatches=matches, total=total, notes=notes)


def _write_spool(answer: ListAnswer, context: Context, row_ids: list[int]) -> None:
    """Set `answer.spool` and extend `answer.notes`, with one batch of `row_ids` in memory."""
    from traces_core.query.json_spool import JsonArraySpool

    spool = answer.spool = JsonArraySpool()
    enrichment_notes: list[str] = []

    def iter_spooled_dispatches() -> Iterator[Dispatch]:
        for start in range(0, len(row_ids), SPOOL_BATCH_SIZE):
            batch_row_ids = row_ids[start : start + SPOOL_BATCH_SIZE]
            batch = list(map(context.snapshot.get_dispatch, batch_row_ids))
            enrich_dispatches(context, batch, enrichment_notes)
            spool.append_items(batch)
            yield from batch

    table_notes = list_table_notes(iter_spooled_dispatches())
    answer.notes += [*dict.fromkeys(enrichment_notes), *table_notes]


class List(StateFilteredQuery[SortedListAnswer], kw_only=True):
    """List dispatches, newest first.

    Example: traces-client list --result failed --since 7d
    """

    limit: Limit = 20
    sort: Annotated[SortKey, describe_flag("descending order; unknown values last")] = "time"

    def build_answer(self, context: Context) -> SortedListAnswer:
        no_match_note = "No dispatch matches."
        if self.agent or self.skill:
            no_match_note += " --agent and --skill match whole names; --search matches a substring."
        answer = build_list_answer(
            SortedListAnswer,
            context,
            self.build_filter(context, self.state),
            limit=self.limit,
            session_prefix=self.session,
            no_match_note=no_match_note,
            sort=self.sort,
            may_spool=True,
        )
        answer.sort = self.sort
        if not answer.total and (name := self.agent or self.skill):
            answer.notes += _suggest_names(context, name.strip().lower())
        if self.result == "failed":
            answer.notes += list_unmatched_report_notes(context)
        return answer


def _suggest_names(context: Context, name: str) -> list[str]:
    from traces_core.commands.known_names import list_similar_names

    names = list_similar_names(context.snapshot, name)
    return [f"Similar names: {', '.join(names)}."] if names and name not in names else []


class Pending(FilteredQuery[ListAnswer], kw_only=True):
    """List the dispatches that are waiting for an outcome.

    Example: traces-client pending
    """

    limit: Limit = 20

    def build_answer(self, context: Context) -> ListAnswer:
        return build_list_answer(
            ListAnswer,
            context,
            self.build_filter(context, State.PENDING),
            limit=self.limit,
            session_prefix=self.session,
            no_match_note="No pending dispatch matches.",
            may_spool=True,
        )


class StaleAnswer(ListAnswer, kw_only=True):
    def _write_table(self, writer: TerminalWriter) -> None:
        columns: list[dispatches.Column] = [
            ("result", dispatches.format_result_cell),
            ("cause", lambda dispatch: STALE_CAUSE_LABELS[dispatch.cause]),
            ("age", lambda dispatch: formatting.format_interval(max(0, writer.now - dispatch.ts))),
        ]
        dispatches.write_table(writer, self.dispatches, columns=columns)


class Stale(FilteredQuery[StaleAnswer], kw_only=True):
    """List the dispatches that were never finalized.

    Most of the toolkit's are: its Stop hook scores them without writing a line.

    Example: traces-client stale --since 7d
    """

    limit: Limit = 20

    def build_answer(self, context: Context) -> StaleAnswer:
        return build_list_answer(
            StaleAnswer,
            context,
            self.build_filter(context, State.NEVER_FINALIZED),
            limit=self.limit,
            session_prefix=self.session,
            no_match_note="No never-finalized dispatch matches.",
            may_spool=True,
        )
