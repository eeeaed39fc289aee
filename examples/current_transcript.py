"""Writes synthetic transcripts with the records that Claude Code 2.1.359 adds."""

import json

from examples.transcript import SERIALS, TranscriptBuilder

HANDBACK_HEADER = "[Subagent hand-back] A fixed notice about the text below. The report follows:\n"


def wrap_report(report):
    return HANDBACK_HEADER + "\n".join(f"  {line}" for line in report.split("\n"))


class CurrentTranscriptBuilder(TranscriptBuilder):
    """A session and its subagents share one clock, so their records are in causal order."""

    def __init__(self, projects, at, session="s1", cwd="/proj/shop", agent=None, clock=None):
        self.clock = clock or [at]
        self.agent_id, self.tool_id = agent, None
        super().__init__(projects, at, session, cwd, agent, version="2.1.359")

    @property
    def at(self):
        return self.clock[0]

    @at.setter
    def at(self, ts):
        self.clock[0] = ts

    def open_subagent(self, agent_id, session=None):
        session = session or self.session
        return CurrentTranscriptBuilder(
            self.projects, self.at, session, self.cwd, agent_id, self.clock
        )

    def start_subagent(self, tool_id, prompt="Do it.", **metadata):
        """Write the metadata of the subagent for `tool_id`, and its prompt unless that is None."""
        subagent = self.open_subagent(f"a{next(SERIALS):016x}")
        subagent.tool_id = tool_id
        subagent.write_metadata(toolUseId=tool_id, **metadata)
        if prompt is not None:
            subagent.write_user(prompt)
        return subagent

    def launch_subagent(self, agent="reviewer", **arguments):
        """Write a background call, its acknowledgement, and the start of the subagent's file."""
        subagent = self.start_subagent(
            self.write_agent_call(agent, **arguments), requestShape="background"
        )
        self.write_launch(subagent.tool_id, subagent.agent_id)
        return subagent

    def write_metadata(self, **fields):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.with_suffix(".meta.json").write_text(json.dumps(fields))

    def write_final_response(self, text="Done.", **options):
        self.write_assistant(text, stop="end_turn", **options)

    def write_api_error(self, text, error_type, http_status=None):
        fields = {"isApiErrorMessage": True, "error": error_type, "apiErrorStatus": http_status}
        self.write_assistant(text, "<synthetic>", stop="stop_sequence", **fields)

    def write_foreground_result(self, subagent, report="Done.", notes=(), **fields):
        blocks = [{"type": "text", "text": text} for text in (*notes, report) if text]
        text = "".join(f"  {note}\n  \n" for note in notes) + wrap_report(report)
        fields = {"content": blocks, "harnessNoteCount": len(notes)} | fields
        self.write_completion(subagent.tool_id, text, subagent.agent_id, **fields)

    def write_notification(self, task_id, status="completed", origin=None, recipient=None, **tags):
        """Enqueue a notification, and deliver it to `recipient` (by default, this transcript)."""
        tags = {"task-id": task_id, "status": status} | tags
        body = "".join(f"<{name}>{value}</{name}>\n" for name, value in tags.items())
        text = f"<task-notification>\n{body}</task-notification>"
        self.write_record("queue-operation", operation="enqueue", content=text)
        origin = {"kind": "task-notification"} | (origin or {})
        if recipient:
            recipient.write_user(f"[SYSTEM NOTIFICATION]\n\n{text}", isMeta=True, origin=origin)
        else:
            self.write_user(text, origin=origin)

    def write_teammate_message(self, sender, body, summary=""):
        body = body if isinstance(body, str) else json.dumps(body)
        attributes = f'teammate_id="{sender}" summary="{summary}"'
        self.write_user(f"<teammate-message {attributes}>\n{body}\n</teammate-message>")

    def resume_subagent(self, subagent):
        tool_id = self.write_tool_call(
            "SendMessage", {"to": subagent.agent_id, "message": "Go on."}
        )
        subagent.write_user("Go on.", isMeta=True, origin={"kind": "coordinator"})
        self.write_tool_result(tool_id, "Resuming.", success=True, resumedAgentId=subagent.agent_id)

    def write_session_totals(self, started_at):
        """Write the record with which a session that began at `started_at` ends."""
        self.at += 1
        duration_ms = (self.at - started_at) * 1000
        totals = {
            "type": "cost-state",
            "startTime": started_at * 1000,
            "totalDuration": duration_ms,
        }
        with self.path.open("a") as file:
            file.write(json.dumps(totals) + "\n")
