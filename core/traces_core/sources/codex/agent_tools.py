"""Handles the tools that spawn, wait for, resume and stop agents, in both generations."""

from typing import Any

from traces_core.sources.codex import reports
from traces_core.sources.codex.calls import create_call, set_task
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.cursor import Action, PendingCall
from traces_core.sources.codex.schema import (
    Item,
    Payload,
    decode_arguments,
    get_string,
    join_text,
    parse_object,
    remove_ciphertext,
)
from traces_core.sources.codex.threads import DEFAULT_ROLE
from traces_core.sources.sessions.events import UNRECOGNIZED_CAUSE, ToolErrorEvent

ACTIONS_BY_TOOL: dict[str, Action] = {
    "spawn_agent": "spawn",
    "wait_agent": "wait",
    "wait": "wait",  # only as an item's tool
    "send_input": "resume",
    "followup_task": "resume",
    "close_agent": "stop",
    "interrupt_agent": "stop",
}
ACTIVITY_KINDS = ("started", "interacted", "interrupted", "completed")
MAX_MODEL_LENGTH = 100


def handle_call(context: ParserContext, payload: Payload) -> None:
    action, call_id = ACTIONS_BY_TOOL.get(payload.name or ""), payload.call_id
    if not (action and call_id) or (payload.namespace or "").startswith("mcp"):
        return
    arguments = decode_arguments(payload)
    target = get_string(arguments, "target") or get_string(arguments, "id")
    agent_id = reports.find_agent_id(context, target)
    context.cursor.pending_calls[call_id] = PendingCall(action, context.get_time(), agent_id)
    if action == "spawn":
        _add_spawn(context, call_id, arguments)


def handle_output(context: ParserContext, call_id: str, call: PendingCall, text: str) -> None:
    output = parse_object(text)
    if call.action == "spawn":
        _add_spawn_output(context, call_id, text, output)
    elif call.action == "resume" and (output is not None or not text.strip()):
        reports.add_resume(context, call.agent_id, call.ts)
    elif call.action == "wait" and output:
        reports.add_states(context, output.get("status"))
    elif call.action == "stop" and output:
        reports.add_stop(context, call.agent_id, output.get("previous_status"), call.ts)


def handle_activity(context: ParserContext, item: Item, call_id: str) -> None:
    """Handle a `SubAgentActivity`, which gives the thread of a second-generation call."""
    agent_id, call = item.agent_thread_id or "", context.cursor.pending_calls.get(call_id)
    if item.kind not in ACTIVITY_KINDS:
        context.add_unrecognized("agent activity", item.kind or "")
    if not agent_id:
        return
    reports.register_agent_path(context, item.agent_path or "", agent_id)
    if item.kind == "started":
        task_name = (item.agent_path or "").rpartition("/")[2]
        _handle_start(context, call_id, agent_id, item, task_name)
    elif item.kind == "completed":  # its report is delivered separately
        result = context.create_result("queue", agent_id)
        result.status, result.reported_status = "completed", "completed"
        context.add_result(result)
    elif call:
        call.agent_id = agent_id


def handle_tool_item(context: ParserContext, item: Item) -> None:
    """Handle a `CollabAgentToolCall`. In code mode, it is the only record of the call."""
    action, call_id = ACTIONS_BY_TOOL.get(item.tool or ""), item.id or ""
    agent_id = next(iter(item.receiver_thread_ids or ()), "")
    if action == "spawn" and agent_id:
        _handle_start(context, call_id, agent_id, item)
    elif call_id in context.cursor.pending_calls:
        return  # its output has the same information
    elif action == "spawn" and call_id and item.status == "failed":
        _add_spawn(context, call_id, {"message": item.prompt})
        _add_spawn_output(context, call_id, "", None)
    elif action == "wait":
        reports.add_states(context, item.agents_states)
    elif action == "stop":
        state = (item.agents_states or {}).get(agent_id)
        reports.add_stop(context, agent_id, state, context.get_time())
    elif action == "resume":
        reports.add_resume(context, agent_id, context.get_time())


def convert_legacy_event(event: Payload, tool: str) -> Item:
    """Return the `CollabAgentToolCall` that is equivalent to a `collab_*_end` event."""
    agent_id = event.new_thread_id or event.receiver_thread_id
    return Item(
        id=event.call_id,
        tool=tool,
        prompt=event.prompt,
        model=event.model,
        status="completed" if agent_id else "failed",
        receiver_thread_ids=[agent_id] if agent_id else [],
        agents_states={agent_id: event.status} if agent_id else event.statuses,
    )


def _add_spawn(context: ParserContext, call_id: str, arguments: dict[str, Any]) -> None:
    role = get_string(arguments, "agent_type").strip() or DEFAULT_ROLE
    call = create_call(context, call_id, "agent", role)
    message = join_text(arguments.get("message") or arguments.get("items"))
    set_task(call, get_string(arguments, "task_name"), message)
    call.model, call.is_background = get_string(arguments, "model")[:MAX_MODEL_LENGTH], True
    context.add_event(call)


def _handle_start(
    context: ParserContext, call_id: str, agent_id: str, item: Item, task_name: str = ""
) -> None:
    if agent_id in context.cursor.launched_agents:
        return
    if not context.cursor.pending_calls.pop(call_id, None):
        call_id = agent_id  # a script spawned it
        _add_spawn(context, call_id, {"task_name": task_name, "message": item.prompt})
    _add_launch(context, call_id, agent_id, item.model or "")


def _add_launch(context: ParserContext, call_id: str, agent_id: str, model: str = "") -> None:
    result = context.create_result("result", agent_id, call_id)
    result.status, result.is_background, result.model = "launched", True, model[:MAX_MODEL_LENGTH]
    context.add_result(result)
    context.cursor.launched_agents.add(agent_id)


def _add_spawn_output(
    context: ParserContext, call_id: str, text: str, output: dict[str, Any] | None
) -> None:
    """A rejection has no error flag: its output is any text that is not JSON."""
    if output and (output.get("agent_id") or output.get("task_name")):
        _add_launch(context, call_id, get_string(output, "agent_id"))
        return
    result = context.create_result("result", "", call_id)
    if output is not None:
        result.cause, result.reported_status = UNRECOGNIZED_CAUSE, get_string(output, "status")
    elif text.startswith("aborted"):
        result.status = "interrupted"
    else:
        if "limit reached" in text or text.startswith("unsupported call"):
            result.status, result.cause = "denied", "agent-limit"
        else:
            result.status = "error"
            result.cause = "not-found" if text.startswith("unknown agent_type") else ""
        result.error = remove_ciphertext(text)
        if context.subagent_id:
            context.add_event(ToolErrorEvent(result.ts, context.subagent_id, call_id))
    context.add_result(result)
