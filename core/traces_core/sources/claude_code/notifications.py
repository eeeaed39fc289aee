"""Parses the messages that report on background agents: notifications, hand-backs, idle notices.

Each function takes `template`, a result that has the record's time and position, and returns
filled-in copies of it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from traces_core.sources.claude_code import failures, reports
from traces_core.sources.claude_code.schema import LazyJsonObject, parse_embedded_object
from traces_core.sources.claude_code.tool_results import MAX_STATUS_LENGTH
from traces_core.sources.claude_code.user_messages import (
    NOTIFICATION_TAG,
    TEAMMATE_MESSAGE,
    UserMessage,
    extract_attribute,
    extract_tag,
)
from traces_core.sources.sessions.decoding import parse_timestamp
from traces_core.sources.sessions.events import AgentResult

NOTIFICATION_BOUNDARY = re.compile(rf"</task-notification>\s*{NOTIFICATION_TAG}")
TASK_ID = re.compile(r"<task-id>\s*([^<\s]+)")
ENTITY = re.compile("&(lt|gt|amp);")
CHARACTERS_BY_ENTITY = {"lt": "<", "gt": ">", "amp": "&"}
STATUSES_BY_IDLE_REASON = {"available": "completed", "failed": "failed", "interrupted": "killed"}
CONTROL_MESSAGE_TYPES = ("shutdown_request", "shutdown_response", "idle_notification")


def parse_message(template: AgentResult, message: UserMessage) -> Iterator[AgentResult]:
    """Yield the results in `message`, which may be of any kind."""
    if message.is_notification:
        notice = replace(template, channel="notice")
        yield from parse_notifications(notice, message.text, message.origin)
    elif message.origin.get_value("handback"):
        yield _parse_handback(template, message.origin)
    elif message.is_from_teammate:
        yield from _parse_idle_notifications(template, message.text)


def parse_notifications(
    template: AgentResult, text: str, origin: LazyJsonObject
) -> Iterator[AgentResult]:
    """Yield a result for each task that the `<task-notification>` elements in `text` name."""
    notifications = NOTIFICATION_BOUNDARY.split(text)
    for notification in notifications:
        header, _, remainder = notification.partition("<result>")
        report, has_end_tag, footer = remainder.rpartition("</result>")
        if not has_end_tag:
            report, footer = remainder, ""
        result = replace(template, tool_id=extract_tag(header, "tool-use-id"))
        if not _parse_notification(result, header + footer, report):
            continue
        if len(notifications) == 1:  # otherwise `origin` may describe any of them
            _apply_origin(result, origin)
        for task_id in TASK_ID.findall(header) or [""]:
            yield replace(result, task_id=task_id)


def _parse_handback(template: AgentResult, origin: LazyJsonObject) -> AgentResult:
    """Return the report in a peer message whose `origin` has `handback` set."""
    report = origin.get_string("handbackReportText")
    report = report or reports.split_handback(origin.get_string("body"))[1]
    task_id = origin.get_string("senderTaskId") or origin.get_string("from")
    return replace(template, status="reported", task_id=task_id, report=report)


def _parse_idle_notifications(template: AgentResult, text: str) -> Iterator[AgentResult]:
    """Yield the ending of a run for each teammate that `text` reports as idle."""
    for attributes, body in TEAMMATE_MESSAGE.findall(text):
        fields = parse_embedded_object(body)
        if fields.get_string("type") != "idle_notification":
            continue
        name = fields.get_string("from") or extract_attribute(attributes, "teammate_id")
        result = replace(template, teammate_name=name)
        with suppress(ValueError):  # the delivery can be much later
            result.ts = parse_timestamp(fields.get_string("timestamp"))
        reason = fields.get_string("idleReason")[:MAX_STATUS_LENGTH] or "available"
        result.reported_status = reason
        reports.set_ending(
            result, STATUSES_BY_IDLE_REASON.get(reason, ""), fields.get_string("result")
        )
        result.is_empty = False  # a teammate can report through messages instead
        if result.status == "error":
            message = fields.get_string("failureReason")
            reports.set_failure(result, *(failures.find_failure(message) or ("", message)))
        yield result


def has_teammate_task(text: str) -> bool:
    """Return whether `text` has a teammate message other than a control message."""
    return any(
        parse_embedded_object(body).get_string("type") not in CONTROL_MESSAGE_TYPES
        for _, body in TEAMMATE_MESSAGE.findall(text)
    )


def _parse_notification(result: AgentResult, tags: str, report: str) -> bool:
    """Fill in `result` from `report` and the other `tags`. Return False if there is no status."""
    summary, report = _decode_entities(extract_tag(tags, "summary")), _decode_entities(report)
    result.reported_status = extract_tag(tags, "status")[:MAX_STATUS_LENGTH]
    if not result.reported_status:
        if "was resumed" in summary.rpartition('"')[2]:
            result.status = "resumed"
            return True
        if "<usage>" not in tags:
            return False
    if result.reported_status == "completed" and _is_interim(summary, extract_tag(tags, "note")):
        result.status = "interim"
        return True
    reports.set_reported_usage(result, tags)
    notes, report = reports.split_handback(report)
    reports.set_ending(result, result.reported_status, report)
    if result.status == "error":
        message = summary.partition('" failed: ')[2] or summary
        reports.set_failure(result, "", message)
        reports.apply_failure_wording(result, message, report)
    elif result.status == "completed":
        reports.apply_failure_wording(result, notes, report)
        _apply_partial_ending(result, summary, tags)
    return True


def _is_interim(summary: str, note: str) -> bool:
    return "may be interim" in note or summary.endswith("is waiting on its own background work")


def _apply_partial_ending(result: AgentResult, summary: str, tags: str) -> None:
    """Mark a turn limit, or a workflow whose agents all failed. Both are reported as completed."""
    if limit := failures.TURN_LIMIT.search(summary.rpartition('"')[2]):
        reports.set_failure(result, "turn-limit", f"The agent {limit[0]}.")
    error_count = extract_tag(tags, "agents_error")
    if extract_tag(tags, "agents_done") == "0" and error_count not in ("", "0"):
        message = _decode_entities(extract_tag(tags, "failures"))
        reports.set_failure(result, "workflow-failed", message)


def _apply_origin(result: AgentResult, origin: LazyJsonObject) -> None:
    if turn_limit := origin.get_object("turnLimit"):
        reports.set_failure(result, *failures.describe_turn_limit(turn_limit))
    elif (failure := origin.get_object("failure")) and result.cause != "stalled":
        cause, message = failures.parse_structured_failure(failure)
        is_api_error = "details" in failure or cause != "api-error"
        reports.set_failure(result, cause if is_api_error else result.cause, message)


def _decode_entities(text: str) -> str:
    return ENTITY.sub(lambda entity: CHARACTERS_BY_ENTITY[entity[1]], text)
