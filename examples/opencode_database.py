"""Writes a synthetic OpenCode database, in the schema of version 1 or 2.

with DatabaseBuilder(path, start_ts) as database:
    session = database.create_session()
    session.add_prompt("Fix the tests")
    session.run_subagent("Find the cause", report="The fixture is stale.")
"""

import json
import sqlite3
from contextlib import contextmanager
from itertools import count
from pathlib import Path

SESSION_COLUMNS = (
    "id TEXT PRIMARY KEY, parent_id, directory, title, version, time_created, time_updated"
)
ROW_COLUMNS = "id TEXT PRIMARY KEY, session_id TEXT, time_created, time_updated, data"
COMMON_SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS event_sequence (aggregate_id TEXT PRIMARY KEY, seq);
CREATE TABLE IF NOT EXISTS credential (value); CREATE TABLE IF NOT EXISTS account (token);
"""
SCHEMAS = {
    1: f"""CREATE TABLE session ({SESSION_COLUMNS});
        CREATE TABLE message ({ROW_COLUMNS}); CREATE TABLE part ({ROW_COLUMNS}, message_id);
        CREATE INDEX message_by_session ON message (session_id, time_created, id);
        CREATE INDEX part_by_session ON part (session_id);""",
    2: f"""CREATE TABLE session_v2 ({SESSION_COLUMNS});
        CREATE TABLE session_message ({ROW_COLUMNS}, type, seq);
        CREATE INDEX session_message_by_session ON session_message (session_id, seq);""",
}
SESSION_TABLES, RELEASES = {1: "session", 2: "session_v2"}, {1: "1.19.6", 2: "2.2.5"}
MODEL = "claude-sonnet-4-5"
TOKENS = {"input": 100, "output": 20, "reasoning": 5, "cache": {"read": 1000, "write": 10}}


class DatabaseBuilder:
    """Each write is committed at once, except inside `write_batch`."""

    def __init__(self, path, start_ts, version=2):
        self.path, self.version, self._clock_ms = Path(path), version, int(start_ts * 1000)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.executescript(COMMON_SCHEMA + SCHEMAS[version])
        self._numbers = count(self._clock_ms * 1000)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.connection.close()

    @contextmanager
    def write_batch(self):
        self.connection.execute("SAVEPOINT batch")
        yield
        self.connection.execute("RELEASE batch")

    def create_id(self, prefix):
        return f"{prefix}_{next(self._numbers):020}"

    def advance_clock(self):
        """Return the next time in milliseconds."""
        self._clock_ms += 10
        return self._clock_ms

    def create_session(self, directory="/projects/shop", parent=None, title="Session"):
        session, now = SessionBuilder(self, self.create_id("ses"), directory), self.advance_clock()
        row = [session.id, parent and parent.id, directory, title, RELEASES[self.version], now, now]
        with self.write_batch():
            self.write_row(SESSION_TABLES[self.version], *row)
            self.write_row("event_sequence", session.id, 0)
        return session

    def write_row(self, table, *values):
        self.connection.execute(
            f"REPLACE INTO {table} VALUES ({','.join('?' * len(values))})", values
        )


class SessionBuilder:
    def __init__(self, database, session_id, directory):
        self.database, self.id, self.directory = database, session_id, directory
        self.messages = []  # each is the argument list of `write_message`

    def add_prompt(self, text):
        self._add_input("user", text)

    def add_notification(self, child, state="completed", text="Done."):
        self._add_input("synthetic", self._wrap_report(child, state, text))

    def add_response(self, *parts, is_complete=True, **fields):
        """Add an assistant message. Each of `parts` is a text or a tool call."""
        parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        fields |= {"modelID": MODEL} if self.database.version == 1 else {"model": {"id": MODEL}}
        message = self._add_message("assistant", fields, parts)
        if is_complete:
            self.complete_message(message)
        return message

    def add_api_error(self, text, http_status=None, error_type="APIError"):
        error = {"type": error_type, "message": text, "status": http_status}
        if self.database.version == 1:
            error = {"name": error_type, "data": {"message": text, "statusCode": http_status}}
        self.add_response(error=error, tokens={})

    def complete_message(self, message):
        _, _, fields, parts = message
        fields["time"]["completed"] = self.database.advance_clock()
        fields.setdefault("tokens", TOKENS)
        fields.setdefault("finish", "tool-calls" if any("state" in p for p in parts) else "stop")
        self.write_message(*message)

    def create_tool_call(self, tool, status="completed", **arguments):
        call_id, state = self.database.create_id("call"), {"status": status, "input": arguments}
        if self.database.version == 1:
            return {"type": "tool", "tool": tool, "callID": call_id, "state": state}
        return {"type": "tool", "name": tool, "id": call_id, "state": state}

    def start_subagent(self, title, reason="I will delegate it.", child=None, **arguments):
        """Add a running call, which resumes `child` if given. Return its message and its child."""
        is_v1, prompt = self.database.version == 1, f"Task: {title}"
        arguments |= {"subagent_type" if is_v1 else "agent": "general"}
        arguments |= {"task_id" if is_v1 else "sessionID": child.id} if child else {}
        call = self.create_tool_call(
            "task" if is_v1 else "subagent",
            "running",
            description=title,
            prompt=prompt,
            **arguments,
        )
        message = self.add_response(reason, call, is_complete=False)
        child = child or self.database.create_session(self.directory, self, title)
        child.add_prompt(prompt if is_v1 else f"A preamble.\n{prompt}")
        if is_v1:
            call["state"]["metadata"] = {"sessionId": child.id}
            self.write_message(*message)
        return message, child

    def finish_call(self, message, child, text="Done.", state="completed", error=None):
        """Add the result of the call in `message`. The `state` "running" is a launch."""
        call, is_v1 = message[3][-1], self.database.version == 1
        result, output = call["state"], self._wrap_report(child, state, text) if child else ""
        result["status"] = "error" if error else "completed"
        result["metadata"] = {"sessionId" if is_v1 else "sessionID": child.id} if child else {}
        if error:
            result["error"] = error if is_v1 else {"type": "tool.execution", "message": error}
        else:
            result |= (
                {"output": output} if is_v1 else {"content": [{"type": "text", "text": output}]}
            )
        times = (message[2]["time"]["created"], self.database.advance_clock())
        keys = ("start", "end") if is_v1 else ("created", "completed")
        (result if is_v1 else call)["time"] = dict(zip(keys, times, strict=True))
        self.complete_message(message)

    def run_subagent(self, title, report="Done.", **options):
        """Add a completed dispatch, and return its child session."""
        message, child = self.start_subagent(title, **options)
        child.add_response(report)
        self.finish_call(message, child, report)
        return child

    def create_fork(self):
        fork = self.database.create_session(self.directory)
        for _, role, fields, parts in self.messages:
            fork.write_message(self.database.create_id("msg"), role, fields, parts)
        return fork

    def delete_session(self):
        connection, table = self.database.connection, SESSION_TABLES[self.database.version]
        with self.database.write_batch():
            connection.execute(f"DELETE FROM {table} WHERE id = ?", [self.id])
            connection.execute("DELETE FROM event_sequence WHERE aggregate_id = ?", [self.id])

    def write_message(self, message_id, role, fields, parts):
        """Insert or replace the message's rows, and increment the session's `seq`."""
        database = self.database
        columns = (self.id, fields["time"]["created"], database.advance_clock())
        with database.write_batch():
            if database.version == 1:
                data = json.dumps(fields | {"role": "user" if role == "synthetic" else role})
                database.write_row("message", message_id, *columns, data)
                for index, part in enumerate(parts):
                    part_id = f"{message_id}_{index:04}"
                    database.write_row("part", part_id, *columns, json.dumps(part), message_id)
            else:
                content = {"content": parts} if role == "assistant" else {"text": parts[0]["text"]}
                data = json.dumps(fields | content)
                database.write_row("session_message", message_id, *columns, data, role, columns[1])
            sql = "UPDATE event_sequence SET seq = seq + 1 WHERE aggregate_id = ?"
            database.connection.execute(sql, [self.id])

    def _add_input(self, role, text):
        self._add_message(role, {}, [{"type": "text", "text": text, "synthetic": role != "user"}])

    def _add_message(self, role, fields, parts):
        fields["time"] = {"created": self.database.advance_clock()}
        self.messages.append((self.database.create_id("msg"), role, fields, parts))
        self.write_message(*self.messages[-1])
        return self.messages[-1]

    def _wrap_report(self, child, state, text):
        if self.database.version == 2:
            return f'<subagent sessionID="{child.id}" state="{state}">\n{text}\n</subagent>'
        body = f"<task_result>\n{text}\n</task_result>"
        return f'<task id="{child.id}" state="{state}">\n{body}\n</task>'


def add_sample_sessions(database, session_count):
    """Add `session_count` sessions, of which every second is a subagent's. Return the others."""
    with database.write_batch():
        sessions = [database.create_session() for _ in range(session_count // 2)]
        for index, session in enumerate(sessions):
            session.add_prompt(f"Review module {index}")
            session.run_subagent(f"Module {index}")
    return sessions
