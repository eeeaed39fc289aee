"""Creates calls, with the prompt and the reason that precede them."""

from traces_core.formats.marker import read_markers, remove_marker
from traces_core.model.dispatch_record import Kind
from traces_core.model.json_values import compute_digest
from traces_core.sources.codex.context import ParserContext
from traces_core.sources.codex.listings import list_offered_names, parse_offers
from traces_core.sources.codex.schema import (
    Payload,
    decode_text,
    remove_ciphertext,
)
from traces_core.sources.sessions.events import AgentCall
from traces_core.sources.sessions.excerpts import extract_end, extract_start
from traces_core.sources.sessions.jsonl import parse_optional_timestamp

MAX_NAME_LENGTH = 200


def create_call(context: ParserContext, tool_id: str, kind: Kind, name: str) -> AgentCall:
    call = AgentCall(
        ts=context.get_time(),
        subagent_id=context.subagent_id,
        tool_id=tool_id,
        kind=kind,
        session=context.session,
        project=context.project,
        path=context.path,
        offset=context.span[0],
        line=context.line_number,
        version=context.version,
        name=name[:MAX_NAME_LENGTH],
        offered=list_offered_names(context, "skill" if kind == "skill" else "agent"),
        directory=context.get_directories()[1],
        parent_model=(context.get_payload("turn").model or "")[:MAX_NAME_LENGTH],
    )
    if kind == "agent" and (description := parse_offers(kind, context.get_payload(kind)).get(name)):
        call.description_digest = compute_digest(description.encode())
    if prompt := context.get_line("prompt"):
        call.user_prompt = extract_start(decode_prompt(prompt.payload))
        call.prompt_ts = parse_optional_timestamp(prompt.timestamp)
    if reason := context.get_line("reason"):
        call.stated_reason = extract_end(remove_ciphertext(decode_text(reason.payload.content)))
        call.reason_ts = parse_optional_timestamp(reason.timestamp)
        call.is_reason_earlier = context.cursor.is_reason_earlier
    return call


def decode_prompt(event: Payload) -> str:
    """Return the text of a `UserMessage` item or a `user_message` event."""
    return remove_ciphertext(decode_text(event.item.content if event.item else event.message))


def set_task(call: AgentCall, task_name: str, message: str) -> None:
    """Set what `call` asks for. Without a `task_name`, the start of `message` is its title."""
    message = remove_ciphertext(message)
    call.title = extract_start(task_name or remove_marker(message))
    call.is_title_excerpt = not task_name
    call.markers = read_markers("agent", task_name, message)
    # Task names are unique only within a parent, and an encrypted message cannot be compared.
    call.prompt_digest = compute_digest(f"{call.subagent_id} {message}".encode())


def add_thread_call(context: ParserContext, message: str = "") -> None:
    """Add the call that a subagent's own rollout implies. `message` is its first prompt.

    A spawned thread's is tentative, since its parent's rollout normally has the real call.
    """
    origin, metadata = context.origin, context.get_line("metadata")
    assert origin and metadata
    call = AgentCall(
        ts=parse_optional_timestamp(metadata.timestamp) or context.get_time(),
        subagent_id="" if origin.parent_id == context.session else origin.parent_id,
        tool_id=context.thread_id,
        kind="agent",
        session=context.session,
        project=context.project,
        path=context.path,
        line=1,
        version=context.version,
        name=origin.role[:MAX_NAME_LENGTH],
        is_background=origin.is_spawned,
        resumed_subagent_id=context.thread_id,
        is_tentative=origin.is_spawned,
    )
    # A guardian's prompt is a copy of the conversation.
    set_task(call, "Approval review" if origin.role == "guardian" else origin.task_name, message)
    call.prompt_digest = context.thread_id  # Codex's own agents are never `repeated`
    context.add_event(call)
