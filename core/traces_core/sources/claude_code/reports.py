"""Separates an agent's report from the text that Claude Code puts around it."""

import re

from traces_core.sources.claude_code.failures import find_failure
from traces_core.sources.sessions.events import UNRECOGNIZED_CAUSE, AgentResult, EndingStatus

ENDINGS_BY_REPORTED_STATUS: dict[str, EndingStatus] = {
    "completed": "completed",
    "failed": "error",
    "killed": "killed",
    "stopped": "killed",
}
HANDBACK_HEADER = re.compile(r"^\[Subagent hand-back\].*\n?", re.M)
HARNESS_WARNING = re.compile(r"\s*\[harness: subagent output matched .*?\](?:\n|$)", re.S)
NO_OUTPUT = re.compile(r"$|\((?:no content|Subagent completed but returned no output\.?)\)$")
# These stand in for a report that is sent as a message.
REPORT_REFERENCES = ("This agent's report was delivered", "This agent has not reported yet")


def split_handback(text: str) -> tuple[str, str]:
    """Return the notes before the hand-back header, and the report after it.

    The report is indented, so a header at the start of a line is Claude Code's own.
    """
    header = HANDBACK_HEADER.search(text) if "[Subagent hand-back]" in text else None
    if header is None:
        return "", text
    return text[: header.start()].replace("\n  \n", "\n\n"), text[header.end() :]


def set_ending(result: AgentResult, reported_status: str, report: str) -> None:
    """Set the status that `reported_status` stands for, and `report` without its wrapper."""
    result.status = ENDINGS_BY_REPORTED_STATUS.get(reported_status, "unknown")
    if result.status == "unknown":
        result.cause = UNRECOGNIZED_CAUSE
    elif reported_status == "stopped":
        result.cause = "process-exit"
    if warning := HARNESS_WARNING.match(report):
        report = report[warning.end() :]
    report = report.strip()
    if NO_OUTPUT.match(report):
        result.is_empty = result.status == "completed"
    elif not report.startswith(REPORT_REFERENCES):
        result.report = report


def set_failure(result: AgentResult, cause: str, message: str) -> None:
    """Mark `result` as an error. Its text so far was progress, and is no report."""
    result.status, result.cause, result.error = "error", cause, message.strip()
    result.report, result.is_empty = "", False


def apply_failure_wording(result: AgentResult, *texts: str) -> None:
    """Mark a completed or failed `result` with the first known error that starts one of `texts`."""
    if result.status in ("completed", "error"):
        failure = next(filter(None, map(find_failure, texts)), None)
        if failure:
            set_failure(result, *failure)


def set_reported_usage(result: AgentResult, text: str) -> None:
    """Read the duration and the tool count from `text`, as tags or as `name: value` lines."""
    result.duration_ms, result.tool_calls = (
        int(match[1]) if (match := re.search(rf"{name}(?:>|: )(\d{{1,15}})", text)) else None
        for name in ("duration_ms", "tool_uses")
    )
