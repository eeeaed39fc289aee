"""Converts one session's messages to events."""

from collections.abc import Callable, Iterator

from traces_core.formats.marker import read_markers, remove_marker
from traces_core.model.dispatch_record import Kind
from traces_core.model.json_values import compute_digest
from traces_core.model.source_files import SKIPPED_LINE, Diagnostic
from traces_core.model.usage import RebuildCause
from traces_core.sources.opencode import results
from traces_core.sources.opencode.failures import is_abort
from traces_core.sources.opencode.messages import (
    AGENT_TOOLS,
    MESSAGE_TYPES,
    SKILL_TOOL,
    UNSTARTED_STATUSES,
    Message,
    Session,
    Text,
    ToolCall,
)
from traces_core.sources.opencode.reports import parse_report
from traces_core.sources.opencode.responses import generate_activity
from traces_core.sources.sessions.decoding import sanitize_name
from traces_core.sources.sessions.events import (
    UNRECOGNIZED_CAUSE,
    AgentCall,
    AgentFile,
    AgentResult,
    AnyEvent,
    Channel,
    MainRequest,
    SessionActivity,
    SubagentLink,
    UnrecognizedRecord,
    UserPrompt,
)
from traces_core.sources.sessions.excerpts import extract_end, extract_start

ACTIVITY_INTERVAL_SECONDS = 60


class SessionParser:
    def __init__(
        self,
        session: Session,
        root_id: str,
        path: str,
        list_messages: Callable[[str], list[Message]],
    ) -> None:
        """`list_messages` takes the id of any session in the same database."""
        self.events: list[AnyEvent] = []
        self.diagnostics: list[Diagnostic] = []
        self._session, self._root_id, self._path = session, root_id, path
        self._list_messages = list_messages
        self._subagent_id = "" if session.id == root_id else session.id
        self._prompt, self._prompt_ts = "", 0.0
        self._reason, self._reason_ts, self._reason_message_id = "", 0.0, ""
        self._running_calls: list[ToolCall] = []  # of the last assistant message
        self._background_calls: dict[str, ToolCall] = {}  # that have not ended, by child id
        self._last_activity_at = 0.0
        self._idle_cause: RebuildCause = "tool"

    def parse_messages(self) -> None:
        all_messages = self._list_messages(self._session.id)
        messages = [
            each for each in all_messages if each.role in MESSAGE_TYPES or each.invalid_count
        ]
        for message in messages:
            if message.invalid_count:
                self._add_invalid_rows(message)
            if message.role in ("user", "synthetic"):
                self._parse_input(message)
            else:
                self._parse_response(message)
        if self._subagent_id and messages:
            self._add_own_links(messages)
            self.events.append(
                AgentFile(
                    self._session.created_at,
                    self._subagent_id,
                    self._session.directory,
                    path=self._path,
                )
            )

    def _add_invalid_rows(self, message: Message) -> None:
        diagnostic = Diagnostic(SKIPPED_LINE, self._path, message.number)
        self.diagnostics += [diagnostic] * message.invalid_count
        version = sanitize_name(self._session.version)
        self.events.append(UnrecognizedRecord(message.created_at, self._subagent_id, version))
        if message.role in ("user", "") and not message.tool_calls:  # it may be a new prompt
            self._prompt = self._reason = ""

    def _parse_input(self, message: Message) -> None:
        texts = [part for part in message.parts if isinstance(part, Text)]
        if typed_texts := [part.text for part in texts if not part.is_synthetic]:
            self._prompt, self._prompt_ts = "\n".join(typed_texts), message.created_at
            self._reason = ""
            self._idle_cause = self._idle_cause and "idle-user"
            if not self._subagent_id:
                prompt = UserPrompt(message.created_at, "", self._session.directory)
                prompt.path, prompt.offset = self._path, message.number - 1
                self.events.append(prompt)
        for part in texts:
            if part.is_synthetic:
                self._add_notification(message, part)

    def _parse_response(self, message: Message) -> None:
        self._abandon_running_calls(message)
        for part in message.parts:
            if isinstance(part, ToolCall):
                is_dispatch = part.tool in AGENT_TOOLS or part.tool == SKILL_TOOL
                if is_dispatch and part.status not in UNSTARTED_STATUSES:
                    self._add_call(message, part)
                    self._add_tool_result(message, part)
            elif part.text.strip() and message.role == "assistant" and not message.is_summary:
                self._reason, self._reason_ts = part.text, message.created_at
                self._reason_message_id = message.id
        if not self._subagent_id:
            self._add_session_activity(message.created_at)
            self._add_main_request(message)
        elif not self._is_inherited(message):
            self.events += generate_activity(self._session, message)
            if is_abort(message.failure):
                self._add_background_interrupt(message)

    def _add_main_request(self, message: Message) -> None:
        if message.completed_at and any(message.tokens) and not self._is_inherited(message):
            request = MainRequest(message.created_at, "", message.id, message.model, message.tokens)
            request.project, request.idle_cause = self._session.directory, self._idle_cause
            self.events.append(request)
        has_agent_call = any(call.tool in AGENT_TOOLS for call in message.tool_calls)
        self._idle_cause = "subagent" if has_agent_call else "tool"
        if message.is_summary:
            self._idle_cause = ""

    def _is_inherited(self, message: Message) -> bool:
        """A fork's copies of messages keep their times."""
        return message.created_at < self._session.created_at

    def _add_call(self, message: Message, call: ToolCall) -> None:
        """A call has the time of its message, because version 1 rewrites the call's own."""
        arguments = call.arguments
        kind: Kind = "skill" if call.tool == SKILL_TOOL else "agent"
        event = AgentCall(
            ts=message.created_at,
            subagent_id=self._subagent_id,
            tool_id=call.id,
            kind=kind,
            session=self._root_id,
            project=self._session.directory,
            path=self._path,
            offset=message.number - 1,
            line=message.number,
            version=self._session.version,
            name=arguments.name,
            title=extract_start(remove_marker(arguments.description)),
            model=arguments.model,
            is_background=arguments.is_background,
            request_id=message.id,
            parent_model=message.model,
            prompt_digest=_hash_prompt(arguments.prompt),
            markers=read_markers(kind, arguments.description, arguments.prompt),
            is_copy=self._is_inherited(message),
        )
        if call.child_id or call.status != "error":  # a rejected call resumes nothing
            event.resumed_subagent_id = arguments.resumed_id
        if self._prompt and not self._subagent_id:
            event.user_prompt, event.prompt_ts = extract_start(self._prompt), self._prompt_ts
        if self._reason:
            event.stated_reason, event.reason_ts = extract_end(self._reason), self._reason_ts
            event.is_reason_earlier = self._reason_message_id != message.id
        self.events.append(event)
        if call.child_id:
            self.events.append(SubagentLink(message.created_at, call.child_id, call.id))

    def _create_result(self, message: Message, channel: Channel, ts: float) -> AgentResult:
        ts = max(ts, message.created_at)
        result = AgentResult(
            ts, self._subagent_id, self._root_id, message.number, channel, "unknown"
        )
        result.path, result.offset = self._path, message.number - 1
        return result

    def _add_tool_result(self, message: Message, call: ToolCall) -> None:
        if call.status == "running":
            self._running_calls.append(call)
            return
        result = self._create_result(message, "result", call.ended_at)
        results.apply_tool_result(result, call)
        if result.status == "launched":
            self._background_calls[result.task_id] = call
        self._add_result(result)

    def _add_notification(self, message: Message, part: Text) -> None:
        report = parse_report(part.text)
        child_id, state = part.child_id or report.child_id, part.child_state or report.state
        if not (child_id and state) or state == "running":
            return
        result = self._create_result(message, "notice", message.created_at)
        result.task_id = child_id
        results.apply_state(result, state, report.text)
        if call := self._background_calls.pop(child_id, None):
            result.tool_id = call.id
            if 0 < call.started_at <= result.ts:
                result.duration_ms = round((result.ts - call.started_at) * 1000)
        self._idle_cause = self._idle_cause and "subagent"
        self._add_result(result)

    def _add_result(self, result: AgentResult) -> None:
        if result.cause == UNRECOGNIZED_CAUSE:
            version = sanitize_name(self._session.version)
            description = f'status "{sanitize_name(result.reported_status)}"'
            kind = f"unrecognized {description} from OpenCode {version}"
            self.diagnostics.append(Diagnostic(kind, self._path, result.line))
            self.events.append(
                UnrecognizedRecord(result.ts, self._subagent_id, version, description)
            )
        elif (result.status == "error" or result.is_empty) and self._was_child_aborted(result):
            result.status, result.is_empty = "interrupted", False
        self.events.append(result)

    def _was_child_aborted(self, result: AgentResult) -> bool:
        """An interrupted subagent's parent is told that it failed, or that it had no report."""
        messages = self._list_messages(result.task_id) if result.task_id else []
        responses = [m for m in messages if m.role == "assistant" and m.created_at <= result.ts]
        return bool(responses) and is_abort(responses[-1].failure)

    def _abandon_running_calls(self, message: Message) -> None:
        """The next response starts after every call has returned, unless the process was killed."""
        for call in self._running_calls if message.role == "assistant" else ():
            result = self._create_result(message, "result", message.created_at)
            result.status, result.tool_id = "abandoned", call.id
            self.events.append(result)
        self._running_calls = []

    def _add_session_activity(self, ts: float) -> None:
        if self._background_calls and ts >= self._last_activity_at + ACTIVITY_INTERVAL_SECONDS:
            self.events.append(SessionActivity(ts, ""))
            self._last_activity_at = ts

    def _add_background_interrupt(self, message: Message) -> None:
        """Record the ending of this subagent if it ran in the background: no call returns it."""
        calls = list(self._iter_own_calls(message.created_at))
        if not calls or calls[-1].status != "completed":
            return
        result = self._create_result(message, "tool", message.completed_at)
        results.apply_tool_result(result, calls[-1])
        if result.status == "launched":
            results.apply_state(result, "cancelled", "")
            result.path = ""  # the parent is not told
            self.events.append(result)

    def _iter_own_calls(self, end_ts: float) -> Iterator[ToolCall]:
        """Yield the parent's calls that started or resumed this subagent up to `end_ts`."""
        for message in self._list_messages(self._session.parent_id):
            if message.created_at <= end_ts:
                yield from (
                    call for call in message.tool_calls if call.child_id == self._subagent_id
                )

    def _add_own_links(self, messages: list[Message]) -> None:
        """In version 2 a running call does not name its child, so it is matched by its prompt.

        Version 2 also adds one line before that prompt.
        """
        text = next((part.text for part in messages[0].parts if isinstance(part, Text)), "")
        for prompt in filter(None, [text, text.partition("\n")[2]]):
            link = SubagentLink(
                ts=self._session.created_at,
                subagent_id=self._subagent_id,
                prompt_digest=_hash_prompt(prompt),
                model=next((message.model for message in messages if message.model), ""),
                title_digest=compute_digest(extract_start(self._session.title).encode()),
            )
            self.events.append(link)


def _hash_prompt(prompt: str) -> str:
    return compute_digest(prompt.strip().encode())
