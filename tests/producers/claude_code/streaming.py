"""Encodes a scripted reply as the server-sent events of the Messages API."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tests.producers.claude_code.script import AgentIdOf, Reply
from tests.producers.truth_format import Json

if TYPE_CHECKING:
    from tests.producers.claude_code.mock_server import Exchange

# Simulated generation time. It exceeds Claude Code's transcript flush interval, so that earlier
# blocks are recorded with a partial output token count, as with a real model.
BLOCK_LATENCY_SECONDS = 0.12
ArgumentResolver = Callable[[AgentIdOf], str | None]


def generate_chunks(exchange: Exchange, resolve_argument: ArgumentResolver) -> Iterator[bytes]:
    """Yield the response body, and set `exchange.finished_at` before the last chunk.

    The end of the last block and the final usage share a chunk. If they were written separately,
    Claude Code could flush the block's record between them, with a partial output token count.
    """
    reply = exchange.reply
    events = [{"type": "message_start", "message": build_message(exchange)}]
    for index, (block, delta) in enumerate(generate_blocks(reply, resolve_argument)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        yield encode_events(events)
        time.sleep(BLOCK_LATENCY_SECONDS)
        events = [
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
    message_delta = {
        "type": "message_delta",
        "delta": {"stop_reason": stop_reason, "stop_sequence": None},
        "usage": {"output_tokens": exchange.tokens["output"]},
    }
    exchange.finished_at = time.time()
    yield encode_events([*events, message_delta, {"type": "message_stop"}])


def encode_events(events: list[Json]) -> bytes:
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


def build_message(exchange: Exchange) -> Json:
    tokens = exchange.tokens
    usage = {
        "input_tokens": tokens["input"],
        "output_tokens": 1,
        "cache_read_input_tokens": tokens["cache_read"],
        "cache_creation_input_tokens": tokens["cache_write"],
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens["cache_write"],
            "ephemeral_1h_input_tokens": 0,
        },
    }
    return {
        "id": exchange.message_id,
        "type": "message",
        "role": "assistant",
        "content": [],
        "model": exchange.request["model"],
        "stop_reason": None,
        "usage": usage,
    }


def generate_blocks(
    reply: Reply, resolve_argument: ArgumentResolver
) -> Iterator[tuple[Json, Json]]:
    if reply.text:
        yield {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    for call in reply.calls:
        arguments = json.dumps(call.arguments, default=resolve_argument)
        yield (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": {}},
            {"type": "input_json_delta", "partial_json": arguments},
        )
