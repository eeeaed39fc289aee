"""Reads a transcript's lines as conversation entries, from any offset."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from itertools import product

from traces_core.fileio.files import open_regular
from traces_core.fileio.lines import iter_lines, read_blocks
from traces_core.model.dispatch_record import FilePosition
from traces_core.sources.claude_code import notifications, tool_results
from traces_core.sources.claude_code.assistant_lines import KINDS_BY_TOOL, get_call_prompt
from traces_core.sources.claude_code.schema import (
    LINE_DECODER,
    SYNTHETIC_MODEL,
    Attachment,
    ContentBlock,
    LazyJsonObject,
    Message,
    TranscriptLine,
    decode_string,
    join_text_blocks,
)
from traces_core.sources.claude_code.usage import HANDBACK_TOOL
from traces_core.sources.claude_code.user_messages import (
    parse_user_message,
)
from traces_core.sources.sessions.decoding import (
    DECODE_ERRORS,
    NULL,
    decode_json,
    decode_value,
    parse_timestamp,
)
from traces_core.sources.sessions.entries import (
    Entry,
    Offer,
    Prompt,
    Reply,
    Report,
    ToolOutput,
    ToolUse,
    select_target,
)
from traces_core.sources.sessions.events import AgentResult
from traces_core.sources.sessions.jsonl import MAX_LINE_BYTES

OFFER = re.compile(r"(\S+?):?(?: (.*)|$)", re.S)


def read_entries(
    position: FilePosition, is_excluded: Callable[[str], bool]
) -> Iterator[list[Entry]]:
    with open_regular(position.path) as file:
        lines = _decode_lines(iter_lines(read_blocks(file, position.offset), MAX_LINE_BYTES))
        ts = 0.0
        for index, line in enumerate(_select_thread(lines, "/subagents/" not in position.path)):
            if line.cwd and is_excluded(line.cwd):
                continue
            with suppress(*DECODE_ERRORS):
                ts = parse_timestamp(line.timestamp) if line.timestamp else ts
                reports = [] if index else _list_reports(ts, line)
                yield [*_convert_line(ts, line), *reports]


def _decode_lines(lines: Iterator[bytes]) -> Iterator[TranscriptLine]:
    for data in lines:
        with suppress(*DECODE_ERRORS):
            yield decode_json(data, LINE_DECODER)


def _select_thread(lines: Iterator[TranscriptLine], is_inline: bool) -> Iterator[TranscriptLine]:
    """Yield the first line's thread. With `is_inline`, the file can hold subagents' lines too."""
    first_line = next(lines, None)
    if first_line is None:
        return
    yield first_line
    if not is_inline:
        yield from lines
    elif not first_line.is_sidechain:
        yield from (line for line in lines if not line.is_sidechain)
    else:
        uuids = {first_line.uuid}
        for line in lines:
            if line.is_sidechain and line.parent_uuid in uuids:
                uuids.add(line.uuid)
                yield line


def _convert_line(ts: float, line: TranscriptLine) -> Iterator[Entry]:
    if line.type == "assistant":
        yield from _convert_response(ts, line.message or Message(), line.is_api_error_message)
    elif results := _list_blocks(line.message, "tool_result"):
        for block in results:
            error = (
                tool_results.ERROR_TAG.sub("", join_text_blocks(block.content))
                if block.is_error
                else ""
            )
            yield ToolOutput(ts, block.tool_use_id, bool(block.is_error), error)
    elif _is_user_message(line):
        message = parse_user_message(line)
        if message.is_typed or line.is_sidechain:
            yield Prompt(ts, message.typed_text)
    elif line.attachment:
        yield from _convert_listing(ts, line.attachment)


def _list_blocks(message: Message | None, block_type: str) -> list[ContentBlock]:
    blocks = message.content if message and isinstance(message.content, list) else []
    return [block for block in blocks if block.type == block_type]


def _is_user_message(line: TranscriptLine) -> bool:
    return line.type == "user" or bool(line.attachment and line.attachment.type == "queued_command")


def _convert_response(ts: float, message: Message, is_error: bool | None) -> Iterator[Entry]:
    # Only Anthropic's ids are unique to a request.
    request_id = message.id if message.id.startswith("msg_") else ""
    if text := join_text_blocks(message.content).strip():
        is_generated = is_error or message.model == SYNTHETIC_MODEL
        yield Report(ts, text) if is_generated else Reply(ts, text, request_id)
    for block in _list_blocks(message, "tool_use"):
        call = ToolUse(ts, block.id, block.name, select_target(decode_value(block.input)))
        if block.name == "Skill":
            yield Prompt(ts, LazyJsonObject(block.input).get_string("args"))
        elif block.name in KINDS_BY_TOOL:
            call.prompt = get_call_prompt(block, LazyJsonObject(block.input))
        elif block.name == HANDBACK_TOOL:
            call.target = ""
            yield Reply(ts, LazyJsonObject(block.input).get_string("message"), request_id)
        yield call


def _convert_listing(ts: float, listing: Attachment) -> Iterator[Offer]:
    items = f"\n{join_text_blocks(listing.content)}".split("\n- ")[1:]
    if listing.type == "agent_listing_delta":
        yield from (Offer(ts, *pair) for pair in listing.decode_descriptions().items())
    elif listing.type == "skill_listing":
        for match in filter(None, map(OFFER.match, items)):
            yield Offer(ts, match[1], match[2] or "")


def _list_reports(ts: float, line: TranscriptLine) -> list[Report]:
    """Return the texts of each ending that `line` can stand for."""
    template, results = AgentResult(ts, "", "", 0, "result", "unknown"), []
    if blocks := _list_blocks(line.message, "tool_result"):
        for block, tool in product(blocks, ("Agent", "Skill")):  # the line does not name its tool
            results.append(copy(template))
            tool_results.parse_call_result(results[-1], line, block, tool, is_background=False)
        results.append(copy(template))
        tool_results.parse_task_tool_result(results[-1], line, "TaskOutput")
    elif _is_user_message(line):
        results += notifications.parse_message(template, parse_user_message(line))
    elif line.type == "queue-operation":
        text = join_text_blocks(line.content)
        results += notifications.parse_notifications(template, text, LazyJsonObject(NULL))
    elif line.type == "system":
        tool_results.parse_command_output(template, decode_string(line.content))
        results.append(template)
    return [Report(ts, text) for each in results for text in (each.report, each.error)]
