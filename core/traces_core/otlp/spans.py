"""Builds a dispatch's span from its export line without text, and decides when it is final."""

from _blake2 import blake2s
from typing import Any

from msgspec import Struct

from traces_core.formats.export_lines import DispatchLine
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.call_ids import get_tool_id
from traces_core.model.dispatch import State
from traces_core.model.expiry import DELIVERY_TIMEOUT_SECONDS, RUNNING_TIMEOUT_SECONDS
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.result import Result

OPERATIONS = {"workflow": "invoke_workflow", "skill": "execute_tool"}
SKILL_TOOL_NAME = "Skill"
MAX_NESTING = 100
MAX_DURATION_MS = 365 * DAY_SECONDS * 1000


class SpanData(Struct):
    name: str
    trace_id: int
    span_id: int
    parent_id: int | None
    start_ns: int
    end_ns: int
    result: Result
    attributes: dict[str, Any]


def get_final_time(snapshot: Snapshot, line: DispatchLine) -> float | None:
    """Return when `line` becomes final by expiry, or None if it is final already."""
    last_active_at, execution = line.alive_at or 0, line.execution
    if line.result is Result.RUNNING:
        return last_active_at + RUNNING_TIMEOUT_SECONDS + 1
    if execution and execution.status not in ("running", "unknown"):
        # After the ending, `last_active_at` is the time since which the result is undelivered.
        deadline = last_active_at + DELIVERY_TIMEOUT_SECONDS
        is_undelivered = execution.background and line.state is not State.PENDING
        return deadline + 1 if is_undelivered and deadline >= snapshot.now else None
    if line.state is State.PENDING:
        return last_active_at + snapshot.now - snapshot.stale_before + 1
    return None


def build_span(snapshot: Snapshot, line: DispatchLine) -> SpanData:
    ancestry, operation = _list_ancestry(snapshot, line), OPERATIONS.get(line.kind, "invoke_agent")
    start_ns = round(line.ts * 1e6) * 1000
    duration_ms = (line.execution.duration_ms or 0) if line.execution else 0
    attributes = _build_attributes(line, operation)
    target = line.agent
    if line.kind == "skill":
        attributes |= _build_skill_attributes(snapshot, line)
        target = f"{SKILL_TOOL_NAME} {line.skill}"
    return SpanData(
        name=f"{operation} {target}".strip(),
        trace_id=_derive_id(line.install, ancestry[-1], 16),
        span_id=_derive_id(line.install, line.id, 8),
        parent_id=_derive_id(line.install, ancestry[1], 8) if len(ancestry) > 1 else None,
        start_ns=start_ns,
        end_ns=start_ns + min(max(0, duration_ms), MAX_DURATION_MS) * 1_000_000,
        result=line.result,
        attributes={
            name: value for name, value in attributes.items() if value not in (None, "", ())
        },
    )


def _list_ancestry(snapshot: Snapshot, line: DispatchLine) -> list[str]:
    """Return the id of `line`, then its parent's, and so on."""
    ids, parent_id = [line.id], line.execution.parent if line.execution else None
    while parent_id and len(ids) < MAX_NESTING:
        parent = snapshot.find_by_id(parent_id, whole=True, host=line.host)
        if (current_id := parent.id if parent else parent_id) in ids:
            break
        ids.append(current_id)
        parent_id = parent.execution.parent if parent and parent.execution else None
    return ids


def _derive_id(install: str, dispatch_id: str, byte_count: int) -> int:
    digest = blake2s(f"{install} {dispatch_id}".encode(), digest_size=byte_count).digest()
    return int.from_bytes(digest)


def _build_skill_attributes(snapshot: Snapshot, line: DispatchLine) -> dict[str, Any]:
    dispatch = snapshot.find_by_id(line.id, whole=True, host=line.host)
    # A skill that the user typed has no tool call. A plain import does not say which it was.
    is_tool_call = dispatch and dispatch.transcript and not dispatch.transcript.typed
    return {
        "gen_ai.tool.name": SKILL_TOOL_NAME,
        "gen_ai.tool.call.id": get_tool_id(line.id) if is_tool_call else None,
        "gen_ai.skill.name": line.skill,
    }


def _build_attributes(line: DispatchLine, operation: str) -> dict[str, Any]:
    execution, is_failed = line.execution, line.result is Result.FAILED
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": line.agent,
        "gen_ai.conversation.id": line.session,
        "gen_ai.request.model": line.model,
        "gen_ai.response.model": execution.model if execution else None,
        "error.type": (line.result_basis or "_OTHER") if is_failed else None,
        "host.name": line.host,
    }
    if execution and (tokens := execution.tokens):
        attributes |= {
            "gen_ai.usage.input_tokens": tokens.input + tokens.cache_read + tokens.cache_write,
            "gen_ai.usage.output_tokens": tokens.output,
            "gen_ai.usage.cache_read.input_tokens": tokens.cache_read,
            "gen_ai.usage.cache_write.input_tokens": tokens.cache_write,
        }
    custom_attributes = {
        "id": line.id,
        "kind": line.kind,
        "skill": line.skill,
        "result": str(line.result),
        "result_basis": line.result_basis,
        "cost_usd": execution.cost_usd if execution else None,
        "concerns": line.concerns,
        "candidates": tuple(each.id for each in line.candidates),
        "candidate_statuses": tuple(each.status for each in line.candidates),
    }
    return attributes | {f"route_traces.{name}": value for name, value in custom_attributes.items()}
