"""Writes synthetic Codex rollouts, for tests and benchmarks."""

import json
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

MODEL = "gpt-5"
CIPHERTEXT = "gAAAAAB" + "x9Qz" * 20
_serial_numbers = count(1)


def create_uuid(ts):
    """Return a new UUIDv7 for the epoch seconds `ts`."""
    digits = f"{int(ts * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-{next(_serial_numbers):012x}"


class RolloutBuilder:
    """One thread. Each method appends to its file, and advances `ts` by a second per line."""

    def __init__(self, codex_home, ts, cwd="/proj/shop", is_legacy=False, **metadata):
        self.codex_home, self.ts, self.cwd, self.is_legacy = Path(codex_home), ts, cwd, is_legacy
        self.id = create_uuid(ts)
        self.session = metadata.get("session_id") or self.id
        name = time.strftime("%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S", time.gmtime(ts))
        self.path = self.codex_home / f"sessions/{name}-{self.id}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._total_input = 0
        defaults = {"id": self.id, "session_id": self.id, "source": "cli", "cli_version": "0.177.4"}
        mode = "legacy" if is_legacy else "paginated"
        self.add_line("session_meta", **defaults | metadata, cwd=cwd, history_mode=mode)

    def add_line(self, line_type, **payload):
        timestamp = datetime.fromtimestamp(self.ts, UTC).isoformat(timespec="milliseconds")
        timestamp = timestamp.replace("+00:00", "Z")
        line = {"timestamp": timestamp, "type": line_type, "payload": payload}
        with self.path.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
        self.ts += 1

    def add_item(self, item_type, **fields):
        self.add_line("event_msg", type="item_completed", item={"type": item_type, **fields})

    def add_message(self, text, role="assistant"):
        self.add_line("response_item", type="message", role=role, content=[{"text": text}])

    def start_turn(self, prompt=None, model=MODEL, cwd=None):
        turn_id = create_uuid(self.ts)
        self.add_line("event_msg", type="task_started", turn_id=turn_id)
        context = {"turn_id": turn_id, "model": model, "effort": "high", "cwd": cwd or self.cwd}
        self.add_line("turn_context", **context)
        if prompt and self.is_legacy:
            self.add_line("event_msg", type="user_message", message=prompt)
        elif prompt:
            self.add_item("UserMessage", content=[{"type": "text", "text": prompt}])

    def end_turn(self, answer=None, **fields):
        if answer is not None:
            self.add_message(answer)
        self.add_line("event_msg", type="task_complete", last_agent_message=answer, **fields)

    def add_usage(self, input_tokens=1000, output_tokens=100):
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if not self.is_legacy:
            self.add_line("token_usage_record", response_id=create_uuid(self.ts), usage=usage)
        self._total_input += input_tokens
        info = {"last_token_usage": usage, "total_token_usage": {"input_tokens": self._total_input}}
        self.add_line("event_msg", type="token_count", info=info)

    def call_tool(self, name, output=None, **arguments):
        """Append a call, and its `output` unless that is None. Return the call's id."""
        call = {"call_id": f"call_{create_uuid(self.ts)}", "name": name}
        self.add_line(
            "response_item", type="function_call", arguments=json.dumps(arguments), **call
        )
        if output is not None:
            self.add_output(call["call_id"], output)
        return call["call_id"]

    def add_output(self, call_id, output):
        text = output if isinstance(output, str) else json.dumps(output)
        self.add_line("response_item", type="function_call_output", call_id=call_id, output=text)

    def create_child(self, subagent, **metadata):
        """Return a subagent's thread. `subagent` is the value of its `source.subagent`."""
        defaults = {"session_id": self.session, "parent_thread_id": self.id}
        metadata = defaults | {"source": {"subagent": subagent}} | metadata
        return RolloutBuilder(self.codex_home, self.ts, self.cwd, self.is_legacy, **metadata)

    def spawn_agent(self, task_name=None, message=CIPHERTEXT, role=None, **metadata):
        """Return the new thread, which has `call_id`. A `task_name` selects generation 2."""
        call_id = self.call_tool(
            "spawn_agent", task_name=task_name, message=message, agent_type=role
        )
        agent_path = task_name and f"/root/{task_name}"
        spawn = {"parent_thread_id": self.id, "agent_path": agent_path}
        child = self.create_child({"thread_spawn": spawn}, agent_role=role, **metadata)
        child.call_id = call_id
        activity = {"kind": "started", "agent_thread_id": child.id, "agent_path": agent_path}
        if task_name and self.is_legacy:
            self.add_line("event_msg", type="sub_agent_activity", event_id=call_id, **activity)
        elif task_name:
            self.add_item("SubAgentActivity", id=call_id, **activity)
        self.add_output(call_id, {"task_name": agent_path} if task_name else {"agent_id": child.id})
        return child

    def receive_state(self, child, state):
        """Append the notification that `child` has the `state`, such as `{"completed": text}`."""
        self.ts = max(self.ts, child.ts)
        body = json.dumps({"agent_path": child.id, "status": state})
        self.add_message(f"<subagent_notification>\n{body}\n</subagent_notification>", "user")
