"""`show`: what one agent was told, what it did and returned, and what followed."""

from typing import Annotated

from msgspec.structs import asdict

from traces_core.commands.dispatch_selection import OTHER_SESSION_NOTE, DispatchQuery, Selection
from traces_core.ledger.session_queries import list_child_row_ids
from traces_core.model.content import DispatchContent, RunContent, Step
from traces_core.model.dispatch import Dispatch
from traces_core.model.result import Result
from traces_core.query.base import Answer, describe_flag
from traces_core.query.content import read_content
from traces_core.query.context import Context
from traces_core.render.content import ContentWriter
from traces_core.render.dispatches import WITHHELD_NOTE
from traces_core.render.terminal import TerminalWriter
from traces_core.toolkit.coverage_notes import has_no_dispatches, list_coverage_notes


class ShowAnswer(Answer, kw_only=True):
    """The fields from `prompt` to `current_step` are those of `DispatchContent`."""

    dispatch: Dispatch | None = None
    prompt: str | None = None
    is_prompt_encrypted: bool = False
    steps: list[Step] = []
    runs: list[RunContent] = []
    report: str | None = None
    parent_response: str | None = None
    next_prompt: str | None = None
    next_prompt_at: float | None = None
    current_step: Step | None = None
    children: list[str] = []  # the ids of `child_dispatches`
    child_dispatches: list[Dispatch] = []
    full: bool = False  # whether the text output is complete

    @property
    def exit_status(self) -> int:
        return 0 if self.dispatch else 1

    def write_body(self, writer: TerminalWriter) -> None:
        if self.dispatch:
            fields = {name: getattr(self, name) for name in SHARED_FIELDS}
            content_writer = ContentWriter(writer, self.full)
            content_writer.write_content(
                self.dispatch, DispatchContent(**fields), self.child_dispatches
            )


SHARED_FIELDS = set(DispatchContent.__struct_fields__) & set(ShowAnswer.__struct_fields__)


class Show(DispatchQuery[ShowAnswer]):
    """Show a dispatch's prompt, steps and report, and what its parent did next.

    It selects a dispatch as `why` does, and reads the text from the session's files.

    Example: traces-client show reviewer-code --full
    """

    full: Annotated[bool, describe_flag("print all text and steps without truncation")] = False

    def prepare_preview(self, answer: ShowAnswer) -> float | None:
        return self.get_final_match_time(answer.dispatch)

    def build_answer(self, context: Context) -> ShowAnswer:
        selection, snapshot = self.select_dispatch(context), context.snapshot
        notes = list_coverage_notes(context) + selection.notes
        if (dispatch := selection.dispatch) is None:
            if not (selection.notes or has_no_dispatches(context)):
                notes.insert(0, _describe_no_match(self.name, selection))
            return ShowAnswer(notes=notes)
        content = read_content(snapshot, snapshot.find_record(dispatch))
        children = list(map(snapshot.get_dispatch, list_child_row_ids(snapshot, dispatch)))
        if selection.other_session:
            notes.append(OTHER_SESSION_NOTE)
        return ShowAnswer(
            dispatch=dispatch,
            children=[child.id for child in children],
            child_dispatches=children,
            full=self.full,
            notes=[*_list_missing_content_notes(dispatch, content), *notes],
            **{name: value for name, value in asdict(content).items() if name in SHARED_FIELDS},
        )


def _describe_no_match(name: str | None, selection: Selection) -> str:
    if not name:
        return "No dispatch matches."
    similar_names = ", ".join(selection.similar_names)
    hint = f"Similar names: {similar_names}." if similar_names else "`list` shows the ids."
    return f"No dispatch matches {name!r}. {hint}"


def _list_missing_content_notes(dispatch: Dispatch, content: DispatchContent) -> list[str]:
    if dispatch.withheld:
        return [WITHHELD_NOTE]
    if dispatch.is_imported:
        return [f"Its session files are on {dispatch.host}. Only imported data is shown."]
    if not (dispatch.transcript and dispatch.execution):
        return ["No agent CLI's session has this dispatch, so its steps are not recorded."]
    if not dispatch.transcript.file:
        return ["Its session file is missing. Only data from the ledger is shown."]
    if content.read_errors or content.has_agent_file or dispatch.kind == "skill":
        return content.read_errors
    if dispatch.result is Result.RUNNING:
        return ["The agent has not written its own session file yet."]
    execution = dispatch.execution
    has_started = execution.model or execution.duration_ms or dispatch.result is Result.CLEAN
    return ["The agent's session file is missing, so its steps are unknown."] if has_started else []
