"""Parses what a parent is told about the state of its agents."""

import re
from typing import Any

from traces_core.model.json_values import compute_digest
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.failures import classify_error
from traces_core.sources.codex.schema import (
    Payload,
    decode_text,
    get_string,
    join_text,
    parse_object,
    remove_ciphertext,
)
from traces_core.sources.sessions.events import UNRECOGNIZED_CAUSE, AgentResult

NOTIFICATION_TAG = "<subagent_notification>"
FINAL_ANSWER = re.compile(r"Message Type: FINAL_ANSWER\n(?:.*\n){0,8}?Payload:\n?")
ERROR_PREFIX = "Agent errored: "
ACTIVE_STATES = ("pending_init", "running")


def set_completed(result: AgentResult, report: str) -> None:
    result.status, result.reported_status = "completed", "completed"
    result.report = remove_ciphertext(report).strip()
    result.is_empty = not result.report


def set_failed(result: AgentResult, message: str, error_info: object = None) -> None:
    result.status, result.reported_status = "error", "errored"
    result.error = remove_ciphertext(message)
    result.cause = classify_error(message, error_info) if message or error_info else ""


def split_state(state: object) -> tuple[object, str]:
    """Return the name and the text of `state`, which is a name or maps a name to a text."""
    name, text = next(iter(state.items()), ("", "")) if isinstance(state, dict) else (state, "")
    return name, join_text(text)


def add_state(context: ParserContext, agent_id: str, state: object) -> None:
    """Add the ending in `state`, if it has one."""
    name, text = split_state(state)
    if not agent_id or name in (*ACTIVE_STATES, "not_found"):
        return
    result = context.create_result("message", agent_id)
    result.reported_status = str(name)
    match name:
        case "completed":
            set_completed(result, text)
        case "errored":
            set_failed(result, text)
        case "interrupted":
            result.status = "interrupted"
        case "shutdown":
            result.status = "killed"
        case _:
            result.cause = UNRECOGNIZED_CAUSE
    context.add_result(result)


def add_states(context: ParserContext, states: object) -> None:
    """Add the ending of each agent in `states`, which is keyed by thread id or agent path."""
    for target, state in states.items() if isinstance(states, dict) else ():
        add_state(context, find_agent_id(context, target), state)


def add_stop(context: ParserContext, agent_id: str, previous_state: object, ts: float) -> None:
    """Add the result of a call at `ts` that stopped the agent, which may have ended already."""
    if agent_id and previous_state in ACTIVE_STATES:
        result = context.create_result("tool", agent_id)
        result.ts, result.status, result.reported_status = ts, "killed", "shutdown"
        context.add_result(result)
    elif previous_state is not None:
        add_state(context, agent_id, previous_state)


def add_resume(context: ParserContext, agent_id: str, ts: float) -> None:
    if agent_id:
        result = context.create_result("tool", agent_id)
        result.ts, result.status = ts, "resumed"
        context.add_result(result)


def parse_notification(text: str) -> dict[str, Any] | None:
    body = text.removeprefix(NOTIFICATION_TAG).rpartition("</subagent_notification>")[0]
    return parse_object(body)


def add_notification(context: ParserContext, text: str) -> None:
    fields = parse_notification(text)
    if fields is None:
        raise ValueError("the subagent notification is not a JSON object")
    target = get_string(fields, "agent_path") or get_string(fields, "agent_id")
    add_state(context, find_agent_id(context, target), fields.get("status"))


def parse_final_answer(text: str) -> dict[str, str] | None:
    """Return the state in `text`, a message between agents, or None if it is no ending."""
    if not (header := FINAL_ANSWER.match(text)):
        return None
    body = text[header.end() :]
    if body.startswith(ERROR_PREFIX):
        return {"errored": body.removeprefix(ERROR_PREFIX).partition("\n\n")[0]}
    return {"completed": body}


def add_final_answer(context: ParserContext, message: Payload) -> None:
    if state := parse_final_answer(decode_text(message.content)):
        add_state(context, find_agent_id(context, message.author or ""), state)


def register_agent_path(context: ParserContext, agent_path: str, agent_id: str) -> None:
    context.cursor.agent_ids[compute_digest(agent_path.encode())] = agent_id


def find_agent_id(context: ParserContext, target: str) -> str:
    """Return the thread id of `target`, which is a thread id or an agent path, or ""."""
    if target.startswith("/"):
        return context.cursor.agent_ids.get(compute_digest(target.encode()), "")
    return target if re.fullmatch(r"[0-9a-f-]{36}", target) else ""
