"""Formats the output of `show`. Recorded text has a gutter, so it cannot pass for a heading."""

from collections.abc import Sequence

from traces_core.model.content import DispatchContent, RunContent, Step
from traces_core.model.dispatch import Dispatch
from traces_core.render import dispatch_detail, dispatches, formatting
from traces_core.render.terminal import Cell, Style, TerminalWriter, truncate_text, wrap_text

GUTTER = "  │ "
MAX_LINES, MAX_CHARACTERS = 12, 1200  # of a text, without --full
MAX_ERROR_LINES, MAX_TARGET_WIDTH = 3, 160
# Of a longer list of steps, these many first, last and failed ones are printed.
FIRST_STEP_COUNT, LAST_STEP_COUNT, FAILED_STEP_COUNT = 8, 12, 10
SUMMARY_LABELS = ("Concern", "When", "Task", "Project", "Parent", "Ran", "Cost")


def format_current_step(step: Step, now: float) -> str:
    age = formatting.format_duration(max(0, now - step.ts))
    if step.tool is None:
        return f"waiting for the model, for {age}"
    return f"{f'{step.tool} {_format_target(step)}'.strip()}, for {age}"


def _format_target(step: Step) -> str:
    return truncate_text(" ".join((step.target or "")[:1000].split()), MAX_TARGET_WIDTH)


class ContentWriter:
    def __init__(self, writer: TerminalWriter, is_full: bool) -> None:
        self._writer, self._is_full = writer, is_full

    def write_content(
        self, dispatch: Dispatch, content: DispatchContent, children: Sequence[Dispatch]
    ) -> None:
        writer = self._writer
        writer.write_paragraph((dispatch_detail.format_headline(dispatch), "bold"))
        fields = list(dispatch_detail.list_fields(writer, dispatch))
        if content.prompt or content.is_prompt_encrypted or content.steps:
            fields = [field for field in fields if field[0] in SUMMARY_LABELS]
        writer.write_fields([*fields, ("Id", dispatch.id)])
        if content.is_prompt_encrypted:
            self._write_heading("Prompt: encrypted by the model provider")
        self._write_section("Prompt", content.prompt)
        self._write_steps(content.steps)
        if children:
            self._write_heading("Nested dispatches")
            dispatches.write_table(writer, children)
        self._write_endings(content)
        if content.current_step:
            writer.write_blank_line()
            text = format_current_step(content.current_step, writer.now)
            writer.write_paragraph((text, "warn"), "Current step: ")

    def _write_endings(self, content: DispatchContent) -> None:
        """Write each run's ending and the parent's response. A prompt can precede the last one."""
        for number, run in enumerate(content.runs, 1):
            suffix = f" of run {number} ({run.status})" if len(content.runs) > 1 else ""
            label = "Report" if run.status == "completed" else "Last message"
            self._write_section(label + suffix, run.report)
            label = "Error" if run.status == "error" else "Message"
            self._write_section(label + suffix, run.error, "bad")
            if suffix and not (run.report or run.error):
                self._write_heading(f"Run {number} ({run.status}): no report")
            sections = [("Parent's next message", run.parent_response, run.parent_response_at)]
            if number == len(content.runs):
                sections.append(("User's next prompt", content.next_prompt, content.next_prompt_at))
            for label, text, ts in sorted(sections, key=lambda section: section[2] or 0):
                self._write_section(label + _format_delay(run, ts), text)

    def _write_heading(self, heading: str) -> None:
        self._writer.write_blank_line()
        self._writer.write_paragraph((heading, "bold"))

    def _write_section(self, heading: str, text: str | None, style: Style = "plain") -> None:
        if text:
            self._write_heading(heading)
            self._write_quote(text, style, MAX_LINES)

    def _write_quote(self, text: str, style: Style, max_lines: int) -> None:
        writer, visible_text = self._writer, text.replace("\r\n", "\n")
        full_length = len(visible_text)
        if not self._is_full:
            visible_text = "\n".join(visible_text[:MAX_CHARACTERS].split("\n")[:max_lines])
        for line in visible_text.expandtabs(4).split("\n"):
            for part in wrap_text(line, writer.width - len(GUTTER)) if writer.width else [line]:
                writer.write_paragraph((part, style), GUTTER)
        if omitted_count := full_length - len(visible_text):
            omitted = formatting.format_count(omitted_count, "more character")
            writer.write_paragraph((f"… {omitted}; --full prints them", "dim"), "  ")

    def _write_steps(self, steps: Sequence[Step]) -> None:
        if not steps:
            return
        failed_indexes = [index for index, step in enumerate(steps) if step.is_error]
        errors = f", {len(failed_indexes):,} failed" if failed_indexes else ""
        self._write_heading(f"Steps: {len(steps):,}{errors}")
        indexes = list(range(len(steps)))
        if not self._is_full:
            failed_indexes = failed_indexes[-FAILED_STEP_COUNT:]
            ends = (*indexes[:FIRST_STEP_COUNT], *indexes[-LAST_STEP_COUNT:])
            indexes = sorted({*ends, *failed_indexes})
        header = ["step", "time", "tool", "duration", "target"]
        rows = [self._build_step_row(index + 1, steps[index]) for index in indexes]
        self._writer.write_table(header, rows, right_aligned_columns=[0, 3])
        if len(indexes) < len(steps):
            omitted = formatting.format_count(len(steps) - len(indexes), "more step")
            self._writer.write_paragraph((f"… {omitted}; --full prints them", "dim"), "  ")
        for index in indexes:
            self._write_step_details(index + 1, steps[index])

    def _build_step_row(self, number: int, step: Step) -> list[Cell]:
        return [
            (str(number), "dim"),
            self._writer.format_time(step.ts, seconds=True).partition(" ")[2],
            (f"{step.tool} (failed)", "bad") if step.is_error else step.tool or "",
            formatting.format_milliseconds(step.duration_ms),
            _format_target(step),
        ]

    def _write_step_details(self, number: int, step: Step) -> None:
        """Write what the table has no room for."""
        max_width = self._writer.width // 2 or MAX_TARGET_WIDTH
        target = step.target or ""
        if self._is_full and ("\n" in target or len(target) > min(max_width, MAX_TARGET_WIDTH)):
            self._write_section(f"Target of step {number}", target)
        if step.error:
            self._write_heading(f"Error of step {number}")
            self._write_quote(step.error, "bad", MAX_ERROR_LINES)


def _format_delay(run: RunContent, ts: float | None) -> str:
    if ts is None or run.ended_at is None or ts < run.ended_at + 1:
        return ""
    return f", {formatting.format_interval(ts - run.ended_at)} later"
