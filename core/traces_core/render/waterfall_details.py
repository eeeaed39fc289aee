"""Builds the details of one dispatch for the waterfall, shortened to bound the page's size."""

from collections.abc import Sequence
from datetime import tzinfo

from msgspec import Struct

from traces_core.model.content import DispatchContent, Step
from traces_core.model.dispatch import Dispatch
from traces_core.render import formatting
from traces_core.render.dispatch_tree import format_duration
from traces_core.render.dispatches import WITHHELD_NOTE, describe_basis, format_result
from traces_core.render.execution import CONCERN_DESCRIPTIONS
from traces_core.render.terminal import escape_control_characters, format_clock_time

# The dispatches of a page share these budgets equally, within the ranges below.
PAGE_TEXT_CHARACTERS = 500_000  # for each kind of text
PAGE_STEP_COUNT = 15_000
MIN_TEXT_CHARACTERS, MAX_TEXT_CHARACTERS = 300, 20_000
MIN_STEP_COUNT, MAX_STEP_COUNT = 10, 500
MAX_LABEL_CHARACTERS = 200


class Section(Struct):
    title: str
    text: str
    omitted_count: int  # of characters


class StepRow(Struct, array_like=True):
    number: int  # from 1
    time: str
    tool: str
    target: str
    duration: str
    error: str | None  # None unless it failed


class Details(Struct, kw_only=True):
    fields: list[tuple[str, str]]
    sections: list[Section] = []
    steps: list[StepRow] = []
    step_count: int = 0  # including the omitted steps
    notes: list[str] = []


def format_label(text: str) -> str:
    """Return `text` as one line, shortened to MAX_LABEL_CHARACTERS."""
    ellipsis = "…" if len(text) > MAX_LABEL_CHARACTERS else ""
    return escape_control_characters(" ".join(text[:MAX_LABEL_CHARACTERS].split())) + ellipsis


def build_section(title: str, text: str, max_characters: int = MAX_TEXT_CHARACTERS) -> Section:
    lines = text[:max_characters].replace("\r\n", "\n").expandtabs(4).split("\n")
    escaped_text = "\n".join(map(escape_control_characters, lines))
    return Section(title, escaped_text, max(0, len(text) - max_characters))


def build_details(
    dispatch: Dispatch, content: DispatchContent, dispatch_count: int, zone: tzinfo | None
) -> Details:
    """Return the details of `dispatch`, for a page with `dispatch_count` dispatches."""
    max_characters = PAGE_TEXT_CHARACTERS // dispatch_count
    max_characters = min(max(max_characters, MIN_TEXT_CHARACTERS), MAX_TEXT_CHARACTERS)
    max_steps = min(max(PAGE_STEP_COUNT // dispatch_count, MIN_STEP_COUNT), MAX_STEP_COUNT)
    transcript = dispatch.transcript
    texts_by_title = {
        "Error": (transcript and transcript.error) or dispatch.error,
        "Reason": dispatch.stated_reason,
        "Prompt": content.prompt,
        "Report": content.report or (transcript.returned if transcript else None),
        "Parent's response": content.parent_response,
        "Next user prompt": content.next_prompt,
    }
    return Details(
        fields=_list_fields(dispatch, content, zone),
        sections=[
            build_section(title, text, max_characters)
            for title, text in texts_by_title.items()
            if text
        ],
        steps=[
            _build_step_row(index, content.steps[index], zone)
            for index in _select_step_indexes(content.steps, max_steps)
        ],
        step_count=len(content.steps),
        notes=_list_notes(dispatch, content),
    )


def _list_fields(
    dispatch: Dispatch, content: DispatchContent, zone: tzinfo | None
) -> list[tuple[str, str]]:
    concerns = (CONCERN_DESCRIPTIONS.get(concern, concern) for concern in dispatch.concerns)
    values_by_label = {
        "Result": f"{format_result(dispatch)[0]}: {describe_basis(dispatch)}",
        "Concerns": "; ".join(concerns),
        "Started": format_clock_time(dispatch.ts, zone, seconds=True),
        "Duration": format_duration(dispatch),
    }
    if execution := dispatch.execution:
        values_by_label["Model"] = ", ".join(execution.models)
        if execution.cost_usd is not None:
            values_by_label["Cost"] = formatting.format_dollars(execution.cost_usd)
        if tokens := execution.tokens:
            values_by_label["Tokens"] = (
                f"{tokens.input:,} input, {tokens.output:,} output, "
                f"{tokens.cache_read:,} cache read, {tokens.cache_write:,} cache write"
            )
    if len(content.runs) > 1:
        values_by_label["Runs"] = ", ".join(run.status for run in content.runs)
    if step := content.current_step:
        values_by_label["Current step"] = f"{step.tool or 'model request'} {step.target or ''}"
    values_by_label["Requested model"] = dispatch.model or ""
    values_by_label["Host"] = dispatch.host if dispatch.is_imported else ""
    values_by_label["ID"] = dispatch.id
    return [(label, format_label(value)) for label, value in values_by_label.items() if value]


def _list_notes(dispatch: Dispatch, content: DispatchContent) -> list[str]:
    if dispatch.withheld:
        return [WITHHELD_NOTE]
    if dispatch.transcript and not dispatch.transcript.file:
        return ["Its transcript has been deleted, so its text and steps are not available."]
    notes = ["Its prompt is encrypted."] if content.is_prompt_encrypted else []
    return notes + list(map(format_label, content.read_errors))


def _select_step_indexes(steps: Sequence[Step], max_count: int) -> list[int]:
    """Return up to `max_count` indexes: the last step, failed steps, then those near either end."""
    last_index = len(steps) - 1

    def get_rank(index: int) -> tuple[bool, bool, int]:
        return index != last_index, not steps[index].is_error, min(index, last_index - index)

    return sorted(sorted(range(len(steps)), key=get_rank)[:max_count])


def _build_step_row(index: int, step: Step, zone: tzinfo | None) -> StepRow:
    return StepRow(
        number=index + 1,
        time=format_clock_time(step.ts, zone, seconds=True)[11:],
        tool=format_label(step.tool or ""),
        target=format_label(step.target or ""),
        duration=formatting.format_milliseconds(step.duration_ms, ""),
        error=format_label(step.error or "") if step.is_error else None,
    )
