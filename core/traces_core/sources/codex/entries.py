"""Reads a rollout's lines as conversation entries, from any offset."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from traces_core.model.dispatch_record import FilePosition
from traces_core.sources.codex import listings, reports, schema
from traces_core.sources.codex.activity import FAILED_STATUSES, has_failed, unwrap_output
from traces_core.sources.codex.calls import decode_prompt
from traces_core.sources.codex.handlers import TOOL_CALL_TYPES, TOOL_OUTPUT_TYPES
from traces_core.sources.codex.schema import (
    Item,
    Payload,
    RolloutLine,
    decode_text,
    get_string,
    remove_ciphertext,
)
from traces_core.sources.codex.threads import read_rollout_lines
from traces_core.sources.sessions.decoding import (
    DECODE_ERRORS,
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

OUTPUT_HEADER = re.compile(
    r"\A(?:Chunk ID|Wall time|Original token count).*?^Output:\n", re.S | re.M
)


def read_entries(
    position: FilePosition, is_excluded: Callable[[str], bool]
) -> Iterator[list[Entry]]:
    converter, is_turn_excluded = _LineConverter(), False
    for data in read_rollout_lines(position.path, position.offset):
        with suppress(*DECODE_ERRORS):
            line = decode_json(data, schema.LINE_DECODER)
            if line.type == "turn_context" and line.payload.cwd:
                is_turn_excluded = is_excluded(line.payload.cwd)
            if not is_turn_excluded:
                yield list(converter.convert_line(line))


class _LineConverter:
    def __init__(self) -> None:
        self._ts = 0.0
        self._tool_ids: list[str] = []
        self._spawn_ids: set[str] = set()

    def convert_line(self, line: RolloutLine) -> Iterator[Entry]:
        self._ts = parse_timestamp(line.timestamp) if line.timestamp else self._ts
        if line.type == "response_item":
            yield from self._convert_response_item(line.payload)
        elif line.type == "event_msg":
            yield from self._convert_event(line.payload, line.payload.item or line.payload)

    def _convert_response_item(self, item: Payload) -> Iterator[Entry]:
        if item.type in TOOL_CALL_TYPES:
            yield self._convert_tool_call(item)
        elif item.type in TOOL_OUTPUT_TYPES:
            text = unwrap_output(decode_text(item.output))
            is_rejection = item.call_id in self._spawn_ids and schema.parse_object(text) is None
            is_error = is_rejection or has_failed(text)
            error = remove_ciphertext(OUTPUT_HEADER.sub("", text)) if is_error else ""
            yield ToolOutput(self._ts, item.call_id or "", is_error, error)
            yield from self._convert_tool_report(text)
        elif item.type == "agent_message":
            yield from self._convert_states(reports.parse_final_answer(decode_text(item.content)))
        elif item.role == "assistant":
            if text := remove_ciphertext(decode_text(item.content)).strip():
                yield Reply(self._ts, text, request_id=repr(self._ts))
        elif item.role == "user":
            fields = reports.parse_notification(decode_text(item.content).lstrip())
            yield from self._convert_states(schema.get_value(fields, "status"))
        elif item.role == "developer":
            offers = listings.parse_offers("skill" if item.type == "message" else "agent", item)
            yield from (Offer(self._ts, *offer) for offer in offers.items())

    def _convert_tool_call(self, call: Payload) -> ToolUse:
        arguments = schema.decode_arguments(call)
        target = select_target(arguments or decode_value(call.input) or call.action)
        tool_id = call.call_id or call.id or repr(self._ts)
        self._tool_ids.append(tool_id)
        entry = ToolUse(self._ts, tool_id, call.name or call.type, remove_ciphertext(target))
        if call.name == "spawn_agent":
            self._spawn_ids.add(tool_id)
            _set_prompt(entry, schema.join_text(arguments.get("message") or arguments.get("items")))
        return entry

    def _convert_event(self, event: Payload, item: Item) -> Iterator[Entry]:
        if item.type in ("UserMessage", "user_message"):
            yield Prompt(self._ts, decode_prompt(event))
        elif item.status in FAILED_STATUSES and self._tool_ids:
            # A script's commands have ids of their own, and count as the call of that script.
            tool_id = item.id or event.call_id or ""
            yield ToolOutput(
                self._ts, tool_id if tool_id in self._tool_ids else self._tool_ids[-1], True
            )
        elif item.prompt:  # a script has spawned an agent
            agent_id = next(iter(item.receiver_thread_ids or ()), event.new_thread_id or "")
            call = ToolUse(self._ts, agent_id, "spawn_agent", "", is_nested=True)
            _set_prompt(call, item.prompt)
            yield call
        yield from self._convert_states(*(item.agents_states or event.statuses or {}).values())
        error = get_string(event.error) or get_string(event.error, "message")
        is_error_event = event.type == "error"
        for text in (
            error,
            decode_text(event.message if is_error_event else event.last_agent_message),
        ):
            if text:
                yield Report(self._ts, remove_ciphertext(text))

    def _convert_tool_report(self, text: str) -> Iterator[Report]:
        """Yield the reports in the output of a tool that spawns, waits for or stops an agent."""
        output = schema.parse_object(text) if text.startswith("{") else None
        if output is None:
            yield Report(self._ts, remove_ciphertext(text))
        elif isinstance(states := output.get("status"), dict):
            yield from self._convert_states(*states.values())
        else:
            yield from self._convert_states(output.get("previous_status"))

    def _convert_states(self, *states: object) -> Iterator[Report]:
        for _, text in map(reports.split_state, states):
            yield Report(self._ts, remove_ciphertext(text))


def _set_prompt(call: ToolUse, message: str) -> None:
    call.is_prompt_encrypted = bool(schema.CIPHERTEXT.fullmatch(message.strip()))
    call.prompt = "" if call.is_prompt_encrypted else remove_ciphertext(message)
