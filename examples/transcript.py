"""Writes synthetic transcripts in Claude Code's format, for the demo and the tests."""

import json
import re
from datetime import UTC, datetime
from itertools import count

SONNET, OPUS = "claude-sonnet-4-5-20250929", "claude-opus-4-6"
SERIALS = count(1)


class TranscriptBuilder:
    """Appends records, one second apart, to the transcript of a session or of subagent `agent`."""

    def __init__(self, projects, at, session="s1", cwd="/proj/shop", agent=None, **fields):
        self.projects, self.at, self.session, self.cwd = projects, at, session, cwd
        name = f"{session}/subagents/agent-{agent}" if agent else session
        self.path = projects / re.sub(r"\W", "-", str(cwd)) / f"{name}.jsonl"
        self.fields = {"isSidechain": bool(agent), "version": "2.1.200"} | fields

    def create_subagent(self, agent, prompt="Do it."):
        subagent = TranscriptBuilder(self.projects, self.at, self.session, self.cwd, agent)
        subagent.write_user(prompt)
        return subagent

    def copy_session(self, session):
        """Copy this transcript under the new id `session`, and return the copy's builder."""
        copy = TranscriptBuilder(self.projects, self.at, session, self.cwd)
        text = self.path.read_text()
        copy.path.write_text(text.replace(f'Id":"{self.session}"', f'Id":"{session}"'))
        return copy

    def write_record(self, type, **fields):
        self.at += 1
        timestamp = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds")
        header = {"type": type, "uuid": f"uuid-{next(SERIALS)}", "timestamp": f"{timestamp[:23]}Z"}
        record = header | {"sessionId": self.session, "cwd": str(self.cwd)} | self.fields | fields
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(record, separators=(",", ":")) + "\n")
        return record

    def write_user(self, content, **fields):
        return self.write_record("user", message={"role": "user", "content": content}, **fields)

    def write_assistant(
        self, block, model=SONNET, id=None, tokens=(0, 0, 0, 0), stop=None, **fields
    ):
        kinds = ("input", "output", "cache_read_input", "cache_creation_input")
        usage = {f"{kind}_tokens": number for kind, number in zip(kinds, tokens, strict=True)}
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        message = {"id": id or f"msg_{next(SERIALS)}", "model": model, "content": [block]}
        message |= {"usage": usage, "stop_reason": stop}
        return self.write_record("assistant", message=message, **fields)

    def write_tool_call(self, tool, arguments, **options):
        """Write a call of `tool` with `arguments`, and return its tool use id."""
        id = f"toolu_{next(SERIALS):012}"
        self.write_assistant(
            {"type": "tool_use", "id": id, "name": tool, "input": arguments}, **options
        )
        return id

    def write_agent_call(
        self, agent="reviewer", task="Review the export", stated_reason=None, **arguments
    ):
        message = f"msg_{next(SERIALS)}"
        if stated_reason:
            self.write_assistant(stated_reason, id=message)
        arguments = {"subagent_type": agent, "description": task, "prompt": "Do it."} | arguments
        return self.write_tool_call("Agent", arguments, id=message)

    def write_tool_result(self, call, text="Done.", error=False, record=None, **structured):
        block = {"type": "tool_result", "tool_use_id": call, "content": text, "is_error": error}
        extra = {"toolUseResult": structured} if structured else {}
        return self.write_user([block], **extra, **record or {})

    def write_completion(self, call, text="Done.", agent="a1", **fields):
        result_fields = {
            "status": "completed",
            "agentId": agent,
            "totalDurationMs": 190_000,
        } | fields
        return self.write_tool_result(call, text, **result_fields)

    def write_launch(self, call, agent="a1"):
        return self.write_tool_result(call, "Launched.", status="async_launched", agentId=agent)

    def write_task_notification(
        self, agent="a1", status="completed", text="Done.", via=("queue", "user")
    ):
        body = f"<task-id>{agent}</task-id>\n<status>{status}</status>\n<result>{text}</result>"
        usage = "<usage><tool_uses>4</tool_uses><duration_ms>9000</duration_ms></usage>"
        notification = f"<task-notification>\n{body}\n{usage}\n</task-notification>"
        if "queue" in via:
            self.write_record("queue-operation", operation="enqueue", content=notification)
        if "user" in via:
            self.write_user(notification)
        if "attachment" in via:
            self.write_attachment(
                "queued_command", prompt=notification, commandMode="task-notification"
            )

    def write_attachment(self, type, **fields):
        return self.write_record("attachment", attachment={"type": type} | fields)

    def write_agent_listing(self, *agents, removed=(), initial=True):
        self.write_attachment(
            "agent_listing_delta", addedTypes=agents, removedTypes=removed, isInitial=initial
        )
