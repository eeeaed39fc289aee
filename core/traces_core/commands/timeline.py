"""`timeline`: one session's prompts and dispatches, as a tree or as an HTML waterfall."""

import os
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from traces_core.commands.filters import resolve_sessions
from traces_core.commands.html_output import STDOUT_PATH, write_html
from traces_core.commands.list_dispatches import ListAnswer, build_list_answer
from traces_core.ledger.dispatch_cache import load_dispatches
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.ledger.usage_queries import sum_usage
from traces_core.model.dispatch import Dispatch
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.errors import UsageError
from traces_core.model.result import Result
from traces_core.query.base import Limit, Query, describe_flag, list_read_failure_notes
from traces_core.query.context import Context
from traces_core.render import dispatch_tree, formatting
from traces_core.render.dispatch_tree import Group, Prompt, Totals
from traces_core.render.terminal import TerminalWriter
from traces_core.render.timeline_text import write_tree
from traces_core.toolkit.coverage_notes import list_coverage_notes, list_table_notes
from traces_core.toolkit.enrichment import enrich_dispatches

MIN_DISPATCH_ID_LENGTH = 6  # a shorter SESSION would match a part of an unrelated dispatch id
SessionArgument = Annotated[
    str | None,
    Meta(
        description="a session id or unique prefix, or the id of one of its dispatches",
        extra={"metavar": "SESSION", "has_flag_alias": True},
    ),
]


class TimelineAnswer(ListAnswer, kw_only=True):
    session: str | None = None
    prompts: list[Prompt] = []  # that led to `dispatches`
    # Like `total`, these four cover the whole session, regardless of the limit.
    skills: int = 0  # the loaded skills among `total`
    failed: int = 0
    cost_usd: float | None = None  # None if no cost is known
    is_cost_partial: bool = False  # `cost_usd` omits something that has no price
    written: str | None = None  # the path of the HTML file

    @property
    def stream(self) -> int:
        return 2 if self.written == STDOUT_PATH else 1

    @property
    def totals(self) -> Totals:
        return Totals(
            dispatch_count=self.total - self.skills,
            skill_count=self.skills,
            failed_count=self.failed,
            cost_usd=self.cost_usd,
            is_lower_bound=self.is_cost_partial,
        )

    def build_groups(self) -> list[Group]:
        return dispatch_tree.build_groups(self.dispatches, self.prompts, self.is_truncated)

    def write_body(self, writer: TerminalWriter) -> None:
        if self.dispatches:
            summary = dispatch_tree.format_totals(self.totals)
            writer.write_paragraph((f"Session {self.session or '(none)'}: {summary}", "bold"))
        super().write_body(writer)

    def _write_table(self, writer: TerminalWriter) -> None:
        if self.written:
            writer.write_paragraph(f"Wrote {self.written}.")
        else:
            has_host = any(dispatch.is_imported for dispatch in self.dispatches)
            write_tree(writer, self.build_groups(), has_host)
            writer.write_blank_line()


class Timeline(Query[TimelineAnswer]):
    """Show a session's prompts and dispatches as a tree (default: current or latest session).

    Example: traces-client timeline --html session.html
    """

    session: SessionArgument = None
    limit: Limit = 500
    html: Annotated[
        str | None, describe_flag("write a waterfall as one self-contained page", "FILE|-")
    ] = None

    @property
    def is_local(self) -> bool:
        return self.html is not None

    def build_answer(self, context: Context) -> TimelineAnswer:
        if self.for_model and self.html not in (None, "-"):
            _check_new_html_file(context.settings.caller.resolve_path(self.html or ""))
        sessions, notes = _select_sessions(context, self.session)
        dispatch_filter = DispatchFilter(kind="any", sessions=sessions)
        snapshot = context.snapshot
        totals = _count_dispatch_totals(snapshot, dispatch_filter)
        if not (total := totals.row_count):
            return build_list_answer(
                TimelineAnswer,
                context,
                dispatch_filter,
                limit=self.limit,
                session_prefix=self.session,
                no_match_note="That session has no dispatch."
                if sessions
                else "No session has a dispatch.",
            )
        context.check_answer_size(min(total, self.limit or total))
        row_ids = snapshot.list_row_ids(dispatch_filter, self.limit)[::-1]
        loaded_dispatches = load_dispatches(snapshot, row_ids)
        records = [each.record for each in loaded_dispatches]
        dispatches = [each.dispatch for each in loaded_dispatches]
        notes += list_coverage_notes(context)
        enrich_dispatches(context, dispatches, notes)
        cost_usd, is_cost_partial = _compute_session_cost(snapshot, sessions, totals)
        if cost_usd and cost_usd - (totals.cost_usd or 0) >= formatting.MIN_DISPLAYED_USD:
            notes.append("The session's cost includes its main thread.")
        answer = TimelineAnswer(
            dispatches=dispatches,
            total=total,
            notes=notes + list_table_notes(dispatches),
            session=sessions[0],
            prompts=_list_prompts(dispatches, records),
            skills=totals.skill_count,
            failed=totals.failed_count,
            cost_usd=cost_usd,
            is_cost_partial=is_cost_partial,
        )
        if self.html is not None:
            html = _render_html(context, answer, records)
            answer.written = write_html(context, self.html, html, is_private=True)
        return answer


def _check_new_html_file(path: str) -> None:
    """A model can run `timeline --for-model` without approval, so that must replace no file."""
    if os.path.lexists(path) or not path.endswith(".html"):
        raise UsageError("With --for-model, --html takes a new file whose name ends with .html.")


def _count_dispatch_totals(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> Totals:
    totals = Totals()
    for count in snapshot.count_groups(dispatch_filter, "kind"):
        is_skill, row_count = count.group == ("skill",), count.dispatch_count
        group_totals = Totals(
            dispatch_count=0 if is_skill else row_count,
            skill_count=row_count if is_skill else 0,
            failed_count=row_count if count.result == Result.FAILED else 0,
            cost_usd=count.cost_usd,
            is_lower_bound=count.priced_count < row_count and not is_skill,
        )
        totals.add_totals(group_totals)
    return totals


def _compute_session_cost(
    snapshot: Snapshot, sessions: tuple[str, ...], dispatch_totals: Totals
) -> tuple[float | None, bool]:
    """Return the session's `cost_usd`, with its main thread, and `is_cost_partial`."""
    (total,) = sum_usage(snapshot, DispatchFilter(sessions=sessions))
    is_priced = total.unpriced_count < total.request_count or dispatch_totals.cost_usd is not None
    is_partial = dispatch_totals.is_lower_bound or bool(total.unpriced_count)
    return round(total.cost_usd, 8) if is_priced else None, is_partial


def _list_prompts(
    dispatches: Sequence[Dispatch], records: Sequence[DispatchRecord]
) -> list[Prompt]:
    """Return the prompts of the top-level `dispatches`. `records` has the record of each."""
    prompts_by_ts: dict[float, Prompt] = {}
    for dispatch, record in zip(dispatches, records, strict=True):
        if (ts := record.details.prompt_ts) and not dispatch_tree.get_parent_id(dispatch):
            prompt = prompts_by_ts.setdefault(ts, Prompt(ts, None, []))
            prompt.text = prompt.text or dispatch.asked
            prompt.dispatch_ids.append(dispatch.id)
    return list(prompts_by_ts.values())


def _render_html(
    context: Context, answer: TimelineAnswer, records: Sequence[DispatchRecord]
) -> str:
    from traces_core.query.content import read_content
    from traces_core.render.waterfall import Waterfall, list_bars
    from traces_core.render.waterfall_details import build_details

    notes = answer.notes + list_read_failure_notes(context.snapshot, hides_paths=True)
    if answer.is_truncated:
        counts = f"{len(records):,} of {answer.total:,}"
        notes.insert(0, f"The latest {counts}; `--limit 0` includes all.")
    pairs = list(zip(answer.dispatches, records, strict=True))
    return Waterfall(
        session=answer.session,
        totals=answer.totals,
        notes=notes,
        groups=answer.build_groups(),
        bars=[list_bars(dispatch, record, context.now) for dispatch, record in pairs],
        details=[
            build_details(
                dispatch, read_content(context.snapshot, record), len(pairs), context.zone
            )
            for dispatch, record in pairs
        ],
        zone=context.zone,
    ).render_page()


def _select_sessions(context: Context, text: str | None) -> tuple[tuple[str, ...], list[str]]:
    """Return the session for the argument `text` as a tuple of at most one item, and notes."""
    if text is not None:
        return resolve_sessions(context, text) or _find_dispatch_session(context.snapshot, text), []
    sessions = _find_own_session(context) or _find_latest_session(context.snapshot)
    if context.own_session and context.own_session not in sessions:
        return sessions, ["Your session has no recorded dispatch; this is the latest one."]
    return sessions, []


def _find_dispatch_session(snapshot: Snapshot, dispatch_id: str) -> tuple[str, ...]:
    """Return the session of the dispatch `dispatch_id` as a 1-tuple, or () if there is none."""
    dispatch = snapshot.find_by_id(dispatch_id, whole=len(dispatch_id) < MIN_DISPATCH_ID_LENGTH)
    return () if dispatch is None or dispatch.session is None else (dispatch.session,)


def _find_own_session(context: Context) -> tuple[str, ...]:
    """Return the caller's session as a 1-tuple, or () if it is unknown or has no dispatch."""
    if not context.own_session:
        return ()
    sessions = (context.own_session,)
    has_dispatch = context.snapshot.has_dispatch(DispatchFilter(kind="any", sessions=sessions))
    return sessions if has_dispatch else ()


def _find_latest_session(snapshot: Snapshot) -> tuple[str, ...]:
    """Return the session of the latest dispatch as a 1-tuple, or () if there is none.

    Local dispatches take precedence over imported ones, and then agents over other kinds.
    """
    for is_local in (True, False):
        for kind in ("agent", "any"):
            if latest := snapshot.find_latest(DispatchFilter(kind=kind, is_local=is_local)):
                return () if latest.session is None else (latest.session,)
    return ()
