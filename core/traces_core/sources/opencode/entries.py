"""Reads a session's messages as conversation entries. A position's offset counts messages."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import count

from traces_core.model.dispatch_record import FilePosition
from traces_core.sources.opencode.database import Database
from traces_core.sources.opencode.messages import UNSTARTED_STATUSES, Message, Text, ToolCall
from traces_core.sources.opencode.paths import split_session_path
from traces_core.sources.opencode.reports import parse_report
from traces_core.sources.sessions.decoding import decode_value
from traces_core.sources.sessions.entries import (
    Entry,
    Prompt,
    Reply,
    Report,
    ToolOutput,
    ToolUse,
    select_target,
)

PAGE_MESSAGE_COUNT = 20


def read_entries(position: FilePosition) -> Iterator[list[Entry]]:
    database_path, session_id = split_session_path(position.path)
    try:
        with closing(Database(database_path)) as database, database.read_transaction():
            for offset in count(position.offset, PAGE_MESSAGE_COUNT):
                messages = database.list_messages(session_id, offset, PAGE_MESSAGE_COUNT)
                if not messages:
                    return
                yield from (list(_convert_message(message)) for message in messages)
    except sqlite3.Error as error:
        raise OSError(str(error)) from None


def _convert_message(message: Message) -> Iterator[Entry]:
    ts, texts = message.created_at, [part for part in message.parts if isinstance(part, Text)]
    if message.role != "assistant":
        if typed_texts := [part.text for part in texts if not part.is_synthetic]:
            yield Prompt(ts, "\n".join(typed_texts))
        yield from (Report(ts, parse_report(part.text).text) for part in texts if part.is_synthetic)
        return
    if (text := "\n".join(part.text for part in texts).strip()) and not message.is_summary:
        yield Reply(ts, text, message.id)
    for call in message.tool_calls:
        if call.status not in UNSTARTED_STATUSES:
            yield from _convert_tool_call(max(ts, call.started_at), call)
    if failure := message.failure:
        yield Report(ts, failure.message or failure.type)


def _convert_tool_call(ts: float, call: ToolCall) -> Iterator[Entry]:
    target = select_target(decode_value(call.input))
    yield ToolUse(ts, call.id, call.tool, target, call.arguments.prompt)
    if call.status != "running":
        ended_at, error = max(ts, call.ended_at), call.failure.message
        yield ToolOutput(ended_at, call.id, call.status == "error", error)
        yield Report(ended_at, error or parse_report(call.output).text)
