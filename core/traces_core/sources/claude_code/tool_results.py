"""Parses the results of the tools that start, query, stop and resume agents."""

import re

from traces_core.sources.claude_code import failures, reports
from traces_core.sources.claude_code.schema import (
    ContentBlock,
    LazyJsonObject,
    TranscriptLine,
    decode_string,
    join_text_blocks,
    list_text_blocks,
)
from traces_core.sources.claude_code.user_messages import extract_tag
from traces_core.sources.sessions.decoding import NULL
from traces_core.sources.sessions.events import AgentResult
from traces_core.sources.sessions.excerpts import extract_start

NOT_FOUND = re.compile(r"Agent type '.*?' not found(?:\. Available agents: (.*))?|Unknown skill")
PERMISSION_DENIED = re.compile(r"Permission\b.{0,200}\bdenied|denied by permission rule")
ERROR_TAG = re.compile("</?tool_use_error>")
TRAILER = re.compile(r"^agentId: ([\w-]+)", re.M)
MAX_STATUS_LENGTH = 40


def parse_call_result(
    result: AgentResult, line: TranscriptLine, block: ContentBlock, tool: str, is_background: bool
) -> None:
    """Fill in `result` from the tool result of an Agent, Task, Workflow or Skill call.

    `is_background` is what the call requested.
    """
    fields = LazyJsonObject(line.tool_use_result)
    result.is_background = False if fields else None
    if block.is_error:
        _parse_error(result, line, join_text_blocks(block.content).strip())
    elif tool == "Skill":
        _parse_skill_result(result, fields)
    elif line.tool_use_result == NULL:
        _parse_text_result(result, list_text_blocks(block.content), is_background)
    else:
        _parse_structured_result(result, fields, block)


def parse_task_tool_result(result: AgentResult, line: TranscriptLine, tool: str) -> None:
    """Fill in `result` from TaskStop, TaskOutput or SendMessage.

    `result.task_id` stays empty unless an agent has ended or was resumed.
    """
    fields = LazyJsonObject(line.tool_use_result)
    task = fields.get_object("task")
    status = task.get_string("status")
    if tool == "TaskStop":
        result.task_id, result.status = fields.get_string("task_id"), "killed"
    elif tool == "SendMessage":
        result.task_id, result.status = fields.get_string("resumedAgentId"), "resumed"
    elif status in reports.ENDINGS_BY_REPORTED_STATUS and (
        task.get_string("task_type") != "local_bash"
    ):
        result.task_id, result.reported_status = task.get_string("task_id"), status
        text = task.get_string("result") or task.get_string("output")
        reports.set_ending(result, status, text)
        reports.apply_failure_wording(result, text)
        result.is_empty = False  # the tool may have been unable to fetch the report


def parse_command_output(result: AgentResult, output: str) -> None:
    """Fill in `result` from the `output` of a typed skill that ran in the foreground."""
    report = extract_tag(output, "local-command-stdout")
    reports.set_ending(result, "completed", report)
    reports.apply_failure_wording(result, report)
    if error := extract_tag(output, "local-command-stderr"):
        reports.set_failure(result, "", error)


def _parse_skill_result(result: AgentResult, fields: LazyJsonObject) -> None:
    status = fields.get_string("status")[:MAX_STATUS_LENGTH]
    result.reported_status = "completed" if status in ("", "inline", "forked") else status
    result.is_forked_skill = status == "forked"
    result.task_id = fields.get_string("agentId") if result.is_forked_skill else ""
    if result.is_forked_skill and fields.get_value("background"):
        result.status, result.is_background = "launched", True
        result.reported_status = status
        return
    text = fields.get_string("result")
    reports.set_ending(result, result.reported_status, text)
    reports.apply_failure_wording(result, text)
    if fields.get_value("success") is False and result.status == "completed":
        reports.set_failure(result, "", text)


def _parse_text_result(result: AgentResult, texts: list[str], is_background: bool) -> None:
    """Parse a result that has no `toolUseResult`, as is common in a subagent's transcript."""
    result.task_id, trailer = _remove_trailer(texts)
    reports.set_reported_usage(result, trailer)
    if result.task_id and (is_background or texts[0].startswith("Async agent launched")):
        result.status, result.is_background = "launched", True
        result.reported_status = "async_launched"
    else:
        result.reported_status = "completed"
        _set_ending_from_text(result, texts)


def _parse_structured_result(
    result: AgentResult, fields: LazyJsonObject, block: ContentBlock
) -> None:
    status = result.reported_status = _get_reported_status(fields)
    result.task_id = fields.get_string("agentId") or fields.get_string("taskId")
    result.workflow_run_id = fields.get_string("runId")
    result.title = extract_start(fields.get_string("summary"))
    result.model = fields.get_string("resolvedModel")
    result.agent_type = fields.get_string("agentType")
    result.duration_ms = fields.get_count("totalDurationMs")
    result.tool_calls = fields.get_count("totalToolUseCount")
    if isinstance(models := fields.get_value("modelsUsed"), list):
        result.models = [model for model in models if isinstance(model, str)]
    if status == "async_launched":
        result.status, result.is_background = "launched", True
    elif status == "teammate_spawned":
        result.status, result.is_background = "teammate", True
        result.teammate_name = fields.get_string("name")
    elif (note_count := fields.get_count("harnessNoteCount")) is not None:
        texts = list_text_blocks(fields.get_raw("content"))
        report_end = len(texts) - (fields.get_count("harnessTailCount") or 0)
        reports.set_ending(result, status, "\n".join(texts[note_count:report_end]))
        reports.apply_failure_wording(result, *texts[:note_count])
    else:
        texts = list_text_blocks(block.content)
        _remove_trailer(texts)
        _set_ending_from_text(result, texts)
    if turn_limit := fields.get_object("turnLimit"):
        reports.set_failure(result, *failures.describe_turn_limit(turn_limit))


def _get_reported_status(fields: LazyJsonObject) -> str:
    """Return the result's status, or "" if the result has an unrecognized shape."""
    if "status" in fields:
        return str(fields.get_value("status"))[:MAX_STATUS_LENGTH]
    is_version_1 = "totalDurationMs" in fields and "agentId" not in fields
    return "completed" if is_version_1 else ""


def _remove_trailer(texts: list[str]) -> tuple[str, str]:
    """Cut the `agentId:` trailer off the last of `texts`. Return the id and the trailer's text."""
    trailer = TRAILER.search(texts[-1]) if texts else None
    if trailer is None:
        return "", ""
    trailer_text, texts[-1] = texts[-1][trailer.end() :], texts[-1][: trailer.start()]
    return trailer[1], trailer_text


def _set_ending_from_text(result: AgentResult, texts: list[str]) -> None:
    notes, report = reports.split_handback("\n".join(texts))
    reports.set_ending(result, result.reported_status, report)
    reports.apply_failure_wording(result, notes, report)


def _parse_error(result: AgentResult, line: TranscriptLine, text: str) -> None:
    denial_kind, call_ending = line.tool_denial_kind or "", decode_string(line.tool_call_ended)
    remedy = LazyJsonObject(line.tool_result_remedy)
    message = ERROR_TAG.sub("", text)
    if remedy.get_string("kind") == "api_error":
        reports.set_failure(result, *failures.parse_structured_failure(remedy))
    elif call_ending == "end_unknown":
        result.status, result.cause = "interrupted", "process-exit"
    elif (
        call_ending == "stopped_during_run"
        or denial_kind == "interrupted"
        or text.startswith("[Request interrupted")
    ):
        result.status = "interrupted"
    elif denial_kind == "user-rejected" or text.startswith("The user doesn't want to"):
        result.status, result.error = "refused", text.partition("the user said:")[2].strip()
    elif failure := failures.find_failure(text):
        reports.set_failure(result, *failure)
    elif denial_kind or PERMISSION_DENIED.search(text[:400]):
        result.status, result.error = "denied", message
        result.cause = "auto-mode" if "automode" in denial_kind else ""
    elif not_found := NOT_FOUND.search(text[:20_000]):
        reports.set_failure(result, "not-found", message)
        result.offered = [name.strip() for name in (not_found[1] or "").split(",") if name.strip()]
    else:
        reports.set_failure(result, "bad-call" if "InputValidationError" in text else "", message)
