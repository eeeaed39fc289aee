"""A scripted Messages API and an OTLP/JSON collector on 127.0.0.1, for one scenario."""

from __future__ import annotations

import json
import random
import string
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tests.producers.claude_code.script import AgentIdOf, Conversation, Reply, Scenario
from tests.producers.claude_code.streaming import generate_chunks
from tests.producers.polling import wait_until
from tests.producers.truth_format import Json

# Substrings of the last user message of requests that Claude Code makes for its own purposes.
AUXILIARY_MARKERS = ("[SUGGESTION MODE", "Describe your most recent action", "detailed summary of")


@dataclass
class Exchange:
    """One request and the response to it: the ground truth for tokens, model and time."""

    conversation: Conversation | None
    reply: Reply
    is_auxiliary: bool
    request: Json
    session_id: str
    agent_id: str | None
    message_id: str
    tokens: dict[str, int]
    started_at: float
    finished_at: float | None = None  # None unless the whole message was streamed

    @property
    def request_id(self) -> str:
        return self.message_id.replace("msg_", "req_")

    @property
    def is_recorded(self) -> bool:
        """False for a compaction or a response without blocks, which get no assistant record."""
        has_blocks = bool(self.reply.text or self.reply.calls)
        return self.finished_at is not None and has_blocks and not self.is_auxiliary


def create_id(prefix: str, generator: random.Random) -> str:
    return f"{prefix}_01" + "".join(generator.choices(string.ascii_letters + string.digits, k=22))


def list_user_texts(request: Json) -> list[str]:
    """Return the text of each user message of `request`, without tool results."""
    contents = (each["content"] for each in request["messages"] if each["role"] == "user")
    return [
        content if isinstance(content, str) else "\n".join(b.get("text", "") for b in content)
        for content in contents
    ]


def read_request_costs(export: Json) -> dict[str, float]:
    """Return Claude Code's own cost of each API request in an OTLP log export, by request id."""
    costs = {}
    for resource in export.get("resourceLogs", []):
        for event in (each for scope in resource["scopeLogs"] for each in scope["logRecords"]):
            values = {a["key"]: next(iter(a["value"].values())) for a in event["attributes"]}
            if values["event.name"] == "api_request":
                costs[values["request_id"]] = float(values["cost_usd"])
    return costs


class MockServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, scenario: Scenario, seed: str) -> None:
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exchanges: list[Exchange] = []
        self.request_costs: dict[str, float] = {}  # from Claude Code's telemetry, by request id
        self.is_closed = threading.Event()
        self._main, self._seed = scenario.main, seed
        self._conversations = scenario.list_conversations()
        self._typed_conversations = [c for d in scenario.typed_commands for c in d.conversations]
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.is_closed.set()
        self.shutdown()
        self.server_close()

    def list_exchanges(self, conversation: Conversation) -> list[Exchange]:
        return [e for e in self.exchanges if e.conversation is conversation and not e.is_auxiliary]

    def wait_for_request(self, conversation: Conversation, reply_index: int = -1) -> None:
        """Block until `conversation.replies[reply_index]` has been requested."""
        wait_until(
            conversation.replies[reply_index].requested.is_set,
            lambda: f"no request for reply {reply_index} of {conversation.prompts}",
        )

    def start_exchange(self, request: Json, session_id: str, agent_id: str | None) -> Exchange:
        texts = list_user_texts(request)
        is_auxiliary = not request.get("tools") or any(m in texts[-1] for m in AUXILIARY_MARKERS)
        with self._lock:
            conversation = self._match_conversation(texts, agent_id)
            if conversation is None or is_auxiliary:
                reply = Reply("<summary>The work is in progress.</summary>")
            else:
                reply = self._select_reply(conversation)
            prompt = conversation.prompts[0] if conversation else ""
            count = sum(each.conversation is conversation for each in self.exchanges)
            generator = random.Random(f"{self._seed}/{prompt}/{count}")
            tokens = {
                "input": reply.input_tokens or generator.randint(3, 400),
                "output": generator.randint(40, 1500),
                "cache_read": generator.randint(4000, 30000),
                "cache_write": generator.randint(200, 6000),
            }
            message_id = create_id("msg", generator)
            exchange = Exchange(
                conversation, reply, is_auxiliary, request, session_id, agent_id, message_id,
                tokens, time.time(),
            )  # fmt: skip
            self.exchanges.append(exchange)
        reply.requested.set()
        return exchange

    def resolve_argument(self, argument: AgentIdOf) -> str | None:
        self.wait_for_request(argument.conversation, 0)
        return self.list_exchanges(argument.conversation)[0].agent_id

    def _match_conversation(self, texts: list[str], agent_id: str | None) -> Conversation | None:
        """Match by the latest known prompt, because a fork also contains its parent's prompts."""
        for exchange in self.exchanges if agent_id else ():
            if exchange.agent_id == agent_id and exchange.conversation:
                return exchange.conversation
        # A typed skill with `context: fork` runs in a subagent that sends no agent id.
        candidates = self._conversations[1:] if agent_id else self._typed_conversations
        for text in reversed(texts):
            for conversation in candidates:
                if any(prompt in text for prompt in conversation.prompts):
                    return conversation
        return None if agent_id else self._main

    def _select_reply(self, conversation: Conversation) -> Reply:
        served = self.list_exchanges(conversation)
        if served and served[-1].reply.is_repeated:
            return served[-1].reply
        if len(served) < len(conversation.replies):
            return conversation.replies[len(served)]
        return Reply("Noted.")


class RequestHandler(BaseHTTPRequestHandler):
    server: MockServer

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log."""

    def do_POST(self) -> None:
        request = json.loads(self._read_body())
        path = self.path.partition("?")[0]
        with suppress(ConnectionError):
            if path == "/v1/messages":
                self._serve_message(request)
            elif path == "/v1/messages/count_tokens":
                self._send_json(200, {"input_tokens": 100})
            else:
                self.server.request_costs.update(read_request_costs(request))
                self._send_json(200, {})

    def _read_body(self) -> bytes:
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def _serve_message(self, request: Json) -> None:
        session_id = self.headers.get("x-claude-code-session-id", "")
        agent_id = self.headers.get("x-claude-code-agent-id")
        exchange = self.server.start_exchange(request, session_id, agent_id)
        reply = exchange.reply
        if reply.is_blocked:
            self.server.is_closed.wait()
            return
        if reply.precondition:
            wait_until(reply.precondition.is_set, lambda: f"precondition not set for {reply}")
        error = reply.error
        if error or not request.get("stream"):
            details = {"type": "api_error", "message": "The mock serves only stream=true."}
            if error:
                details = {"type": error.error_type, "message": error.message}
            self._send_json(
                error.http_status if error else 500, {"type": "error", "error": details}
            )
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("request-id", exchange.request_id)
        self.end_headers()
        for chunk in generate_chunks(exchange, self.server.resolve_argument):
            self.wfile.write(chunk)
        reply.streamed.set()

    def _send_json(self, http_status: int, body: Json) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(http_status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)
