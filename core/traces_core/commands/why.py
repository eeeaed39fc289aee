"""`why`: one dispatch, or one routing snapshot, explained from what was recorded."""

from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from traces_core.alerts import evaluation
from traces_core.commands import known_names
from traces_core.commands.dispatch_selection import (
    OTHER_SESSION_NOTE,
    AgentSubstitution,
    DispatchQuery,
)
from traces_core.commands.offer_stats import (
    OfferStats,
    describe_listing_sessions,
    write_offer_stats,
)
from traces_core.commands.runs import find_run, is_file_argument, list_runs, resolve_worker
from traces_core.formats.routing import Run
from traces_core.ledger import agent_queries
from traces_core.ledger.agent_queries import SkillUses
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.alert import Alert
from traces_core.model.dispatch import Dispatch
from traces_core.model.statistics import Tally, sum_counts
from traces_core.query.base import Answer, describe_flag
from traces_core.query.context import Context
from traces_core.render import alerts, dispatch_detail, dispatches, formatting, runs
from traces_core.render.terminal import Field, TerminalWriter
from traces_core.toolkit.coverage_notes import (
    list_coverage_notes,
    list_transcript_notes,
)
from traces_core.toolkit.enrichment import enrich_dispatches

ADJACENT_DISPATCH_COUNT = 2  # on each side


class WhyAnswer(Answer, kw_only=True):
    name: str | None = None
    dispatch: Dispatch | None = None
    matched_by: str | None = None
    other_session: bool = False  # the dispatch is not in the requested or the caller's session
    record: Tally | None = None  # of the dispatch's route, within --since, --until and --project
    neighbours: list[Dispatch] = []
    coerced: AgentSubstitution | None = None
    chances: OfferStats | None = None  # set if `name` was never or rarely picked
    description: str | None = None  # of the agent or skill in `chances`, as it was last offered
    display_names: dict[str, str] = {}  # the agents in `chances`, in their defined letter case
    uses: SkillUses | None = None  # of the dispatch's skill, in agent CLIs
    hint: str | None = None  # what the name in a `not-found` call refers to
    recorded: list[str] = []  # recent routes, if nothing matches
    nearest: list[str] = []  # similar names, if nothing matches
    run: Run | None = None
    routing: dict[str, Any] | None = None
    candidate: dict[str, Any] | None = None
    warnings: list[Alert] = []

    @property
    def exit_status(self) -> int:
        if self.run and self.name and not self.dispatch:
            return 0 if self.run.has_worker(self.name) else 1
        was_offered = self.chances and self.chances.offered_in
        return 0 if self.dispatch or self.coerced or was_offered or self.routing is not None else 1

    def write_text(self, writer: TerminalWriter) -> None:
        super().write_text(writer)
        if self.warnings:
            writer.write_blank_line()
            writer.write_line((alerts.format_reminder(self.warnings), "warn"))

    def write_body(self, writer: TerminalWriter) -> None:
        if self.coerced:
            _write_substitution(writer, self.coerced)
            writer.write_blank_line()
        if self.run:
            runs.write_run(writer, self.run, self.name)
        elif self.dispatch:
            # A dispatch that only mentions the name does not say whether it is ever picked.
            if self.matched_by != "name":
                self._write_offer_stats(writer)
            self._write_dispatch(writer, self.dispatch)
            if self.matched_by == "name":
                self._write_offer_stats(writer)
        elif self.recorded or self.nearest:
            self._write_suggestions(writer)
        else:
            self._write_offer_stats(writer)

    def _write_offer_stats(self, writer: TerminalWriter) -> None:
        if self.chances:
            writer.write_blank_line()
            write_offer_stats(writer, self.chances, self.description, self.display_names)
            writer.write_blank_line()

    def _write_suggestions(self, writer: TerminalWriter) -> None:
        writer.write_paragraph((f"No agent, skill or task matches {self.name!r}.", "bold"))
        offers = (
            f"in none of the {describe_listing_sessions(self.chances)}" if self.chances else None
        )
        writer.write_fields(
            [
                ("Nearest", ", ".join(self.nearest) or None),
                ("Recent", ", ".join(self.recorded) or None),
                ("Offered", offers),
            ]
        )

    def _write_dispatch(self, writer: TerminalWriter, dispatch: Dispatch) -> None:
        run = _build_routing_run(dispatch)
        candidate = self.candidate if self.matched_by == "candidate" else None
        if candidate:
            runs.write_worker(writer, run, self.name)
            writer.write_blank_line()
        writer.write_paragraph((dispatch_detail.format_headline(dispatch), "bold"))
        if self.matched_by == "alternate":
            writer.write_paragraph(
                (f"{self.name} was only an alternate here; it was not picked.", "warn")
            )
        if self.other_session:
            writer.write_paragraph((OTHER_SESSION_NOTE, "warn"))
        writer.write_fields(
            [
                ("Hint", (self.hint, "warn") if self.hint else None),
                *dispatch_detail.list_fields(writer, dispatch),
                *self._list_history_fields(dispatch),
                ("Source", dispatch_detail.describe_sources(dispatch)),
            ]
        )
        if dispatch.routing:
            writer.write_blank_line()
            writer.write_paragraph(("Routing", "bold"))
            runs.write_routing(writer, run, candidate)
        if self.neighbours:
            writer.write_blank_line()
            writer.write_paragraph(("Adjacent dispatches", "bold"))
            rows = sorted([dispatch, *self.neighbours], key=lambda row: (row.ts, row.line or 0))
            dispatches.write_table(writer, rows, highlighted_dispatch=dispatch)

    def _list_history_fields(self, dispatch: Dispatch) -> list[Field]:
        history = _format_route_tally(self.record) if self.record else None
        if not self.uses:
            return [("History", history)]
        return [
            ("History", None if dispatch.kind == "skill" else history),
            ("Skill uses", _format_skill_uses(self.uses)),
        ]


def _format_skill_uses(uses: SkillUses) -> str:
    sessions = formatting.format_count(uses.sessions, "session")
    text = (
        f"{uses.typed + uses.called:,} in {sessions}: {uses.typed:,} typed by the user, "
        f"{uses.called:,} called by a model"
    )
    if uses.started:
        text += f"; typing it started {formatting.format_count(uses.started, 'dispatch')}"
    return text


def _write_substitution(writer: TerminalWriter, substitution: AgentSubstitution) -> None:
    headline = f"{substitution.agent} → replaced by general-purpose, as it does not exist"
    times = formatting.format_count(substitution.times, "time")
    writer.write_paragraph((headline, "bold"))
    writer.write_fields(
        [
            ("Named", f"{times}, last at {writer.format_time(substitution.last)}"),
            ("Source", "learning.db, which does not say for which task"),
        ]
    )


def _format_route_tally(tally: Tally) -> str:
    results = formatting.format_nonzero_counts(tally.results)
    return f"{formatting.format_count(tally.dispatches, 'dispatch')} on this route: {results}"


def _build_routing_run(dispatch: Dispatch) -> Run:
    """Wrap the routing snapshot of `dispatch` in a `Run`, which can query and render it."""
    return Run(id=dispatch.id, path="", routing=dispatch.routing)


class Why(DispatchQuery[WhyAnswer]):
    """Explain the latest dispatch, or the latest that matches a name or words of its task.

    The current session is searched first. With --run, explain a cyberine routing snapshot.

    Example: traces-client why reviewer-code
    """

    run_: Annotated[
        str | None,
        describe_flag("a run id, the path of a run.json, or - for standard input", "ID|PATH|-"),
    ] = field(default=None, name="run")

    @property
    def is_local(self) -> bool:
        return self.run_ is not None and is_file_argument(self.run_)

    def prepare_preview(self, answer: WhyAnswer) -> float | None:
        answer.record = answer.chances = answer.description = answer.uses = answer.hint = None
        answer.warnings = []
        return self.get_final_match_time(answer.dispatch) if self.run_ is None else None

    def build_answer(self, context: Context) -> WhyAnswer:
        if self.run_ is not None:
            answer = WhyAnswer(name=self.name)
            self._add_run(answer, _load_run(context, self.run_, answer.notes))
            return answer
        selection = self.select_dispatch(context)
        dispatch = selection.dispatch
        answer = WhyAnswer(
            name=self.name,
            dispatch=dispatch,
            matched_by=selection.matched_by,
            other_session=selection.other_session,
            coerced=selection.substitution,
            chances=selection.offer_stats,
            recorded=selection.recent_routes,
            nearest=selection.similar_names,
            notes=list_coverage_notes(context) + selection.notes,
        )
        if dispatch and dispatch.kind == "run":
            matches = (run for run in list_runs(context, dispatch.ts) if run.id == dispatch.id)
            self._add_run(answer, next(matches, None))
        elif dispatch:
            self._add_routing(answer, dispatch)
            _add_related_dispatches(answer, context, dispatch, self.build_search_filter(context))
        if answer.chances:
            _add_offer_details(answer, context, answer.chances)
        answer.warnings = evaluation.list_warnings(context.snapshot)
        return answer

    def _add_run(self, answer: WhyAnswer, run: Run | None) -> None:
        if run:
            answer.name = self.name and resolve_worker(run, self.name)
            answer.run = run
            answer.routing = run.routing
            answer.candidate = run.find_candidate(answer.name) if answer.name else None

    def _add_routing(self, answer: WhyAnswer, dispatch: Dispatch) -> None:
        """Add the routing snapshot of `dispatch`, if any, and the candidate for `self.name`."""
        if not dispatch.routing:
            return
        run = _build_routing_run(dispatch)
        worker = _find_worker(run, self.name) if self.name else None
        answer.routing = dispatch.routing
        if worker:
            answer.candidate = run.find_candidate(worker) or None
        if answer.matched_by == "candidate":
            answer.name = worker


def _load_run(context: Context, run_argument: str, notes: list[str]) -> Run | None:
    """Return the run that --run names: from the ledger if it is there, and else from its file."""
    dispatch = context.snapshot.find_by_id(run_argument, whole=True)
    if dispatch and dispatch.routing:
        path = dispatch.records[0] if dispatch.records else ""
        return Run(id=dispatch.id, path=path, ts=dispatch.ts, routing=dispatch.routing)
    return find_run(context, run_argument, notes)


def _find_worker(run: Run, name: str) -> str | None:
    """Return `name` if it is a worker of `run`, and else the first worker that contains it."""
    if run.has_worker(name):
        return name
    return next((worker for worker in run.statuses if name.lower() in worker), None)


def _add_offer_details(answer: WhyAnswer, context: Context, stats: OfferStats) -> None:
    if stats.offered_in:
        from traces_core.query.content import read_description

        answer.description = read_description(context.snapshot, stats.kind, stats.name)
    if stats.kind == "agent":
        answer.display_names = {
            name: agent_queries.find_display_name(context.snapshot, name)
            for name in (stats.name, *stats.picked)
        }


def _add_related_dispatches(
    answer: WhyAnswer, context: Context, dispatch: Dispatch, search_filter: DispatchFilter
) -> None:
    """Add the history of `dispatch` within `search_filter`, and its adjacent dispatches."""
    if dispatch.result_basis == "not-found":
        answer.hint = known_names.explain_missing_name(context.snapshot, dispatch)
    elif dispatch.skill and dispatch.transcript and not dispatch.is_routed:
        uses = agent_queries.count_skill_uses(context.snapshot, search_filter, dispatch.skill)
        answer.uses = uses if uses.sessions else None
    kind = "skill" if dispatch.kind == "skill" else None
    route_counts = context.snapshot.count_groups(
        replace(search_filter, name=dispatch.key, kind=kind)
    )
    answer.record = sum_counts(dispatch.key, route_counts)
    answer.neighbours = context.snapshot.list_adjacent(dispatch, ADJACENT_DISPATCH_COUNT)
    answer.notes += list_transcript_notes(context, dispatch)
    enrich_dispatches(context, [dispatch, *answer.neighbours], answer.notes)
