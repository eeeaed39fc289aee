"""Converts a subagent's assistant messages to events.

A message is rewritten while it runs, and ingest keeps a record that disappears as history. So each
tool call has its own event, and the usage has one when the message has ended: none ever changes.
"""

import os
from collections.abc import Iterator

from traces_core.sources.opencode.failures import classify_api_error, is_abort
from traces_core.sources.opencode.messages import UNSTARTED_STATUSES, Message, Session, Text
from traces_core.sources.sessions.events import NO_TOKENS, AgentResponse, ToolErrorEvent
from traces_core.sources.sessions.excerpts import extract_start


def generate_activity(
    session: Session, message: Message
) -> Iterator[AgentResponse | ToolErrorEvent]:
    for call in message.tool_calls:
        if call.status in UNSTARTED_STATUSES:
            continue
        for path in call.edited_paths or [""]:  # a patch can edit several files
            response = _create_response(session, message, message.created_at)
            response.tool_ids = [call.id]
            if path:
                response.edited_paths = {call.id: os.path.join(session.directory, path)}
            yield response
        if call.status == "error":
            yield ToolErrorEvent(max(call.ended_at, message.created_at), session.id, call.id)
    if message.completed_at or message.failure:
        yield _create_final_response(session, message)


def _create_response(session: Session, message: Message, ts: float) -> AgentResponse:
    return AgentResponse(
        ts,
        session.id,
        message.id,
        message.model,
        NO_TOKENS,
        is_incomplete=True,
        effort=message.effort,
    )


def _create_final_response(session: Session, message: Message) -> AgentResponse:
    response = _create_response(session, message, max(message.completed_at, message.created_at))
    response.tokens = message.tokens
    if failure := message.failure:
        if not is_abort(failure):
            response.error_cause = classify_api_error(failure)
            response.text = extract_start(failure.message or failure.type)
    elif not (message.tool_calls or message.finish == "tool-calls" or message.is_summary):
        texts = (part.text for part in message.parts if isinstance(part, Text))
        response.text, response.is_end_of_turn = extract_start("\n".join(texts)), True
        response.is_incomplete = not response.text or message.finish == "length"
    return response
