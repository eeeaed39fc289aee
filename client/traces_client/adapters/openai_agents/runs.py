"""The dispatches of one call of `Runner`, and their transitions."""

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from agents.tracing import FunctionSpanData, Span, get_current_span, get_current_trace

from traces_client.adapters.openai_agents.checkpoints import ResumableDispatch, get_checkpoint_path
from traces_client.recorder import build_ending, build_routing_snapshot

ROUTER_NAME = "openai-agents"

current_run: "ContextVar[Run | None]" = ContextVar("openai_agents_run", default=None)


def get_active_run() -> "Run | None":
    """Return the innermost run of the current context that has not finished."""
    run = current_run.get()
    while run and run.is_finished:
        run = run.outer_run
    return run


class Run:
    """`is_wrapped` is true if a wrapper of `Runner` will report how the run ended."""

    should_keep_text = False

    def __init__(self, is_wrapped: bool) -> None:
        self.is_wrapped = is_wrapped
        self.is_finished = False
        self.outer_run = get_active_run()
        self.agent_span: Span[Any] | None = None  # of the latest agent
        self.dispatch: ResumableDispatch | None = None  # None for a top-level starting agent
        self.resumed_from: tuple[str, list[str | None]] | None = None  # trace id and call ids
        self._pending_dispatch: ResumableDispatch | None = None  # its agent has not started
        self._checkpoint_path: Path | None = None
        self._ambient_error_id = 0
        span = get_current_span()
        self._is_tool_call = span is not None and isinstance(span.span_data, FunctionSpanData)

    @property
    def has_running_agent(self) -> bool:
        return self.agent_span is not None and self.agent_span.ended_at is None

    def start_agent(self, span: Span[Any]) -> None:
        is_starting_agent = self.agent_span is None
        self.agent_span = span
        self._ambient_error_id = id(sys.exception())  # the caller may be in an `except` block
        agent, caller = span.span_data.name, self.outer_run
        if not is_starting_agent:
            if self.dispatch:
                self._finish_dispatch(build_ending(None))
            self.dispatch, self._pending_dispatch = self._pending_dispatch, None
        elif self.resumed_from:
            trace_id, call_ids = self.resumed_from
            self._checkpoint_path = get_checkpoint_path(trace_id, agent, call_ids)
            self.dispatch = ResumableDispatch.load_checkpoint(self._checkpoint_path, agent[:200])
        elif self._is_tool_call and caller and caller.agent_span:
            self.dispatch = caller.start_dispatch("Tool call", agent, candidates=())

    def start_handoff(self, agent: str) -> None:
        if self._pending_dispatch:
            self._pending_dispatch.finish("interrupted")
        if self.agent_span:
            candidates = self.agent_span.span_data.handoffs or ()
            self._pending_dispatch = self.start_dispatch("Handoff", agent, candidates)

    def start_dispatch(self, kind: str, agent: str, candidates: Sequence[str]) -> ResumableDispatch:
        """Record that the running agent delegates to `agent`."""
        assert self.agent_span
        session = getattr(get_current_trace(), "group_id", None) or self.agent_span.trace_id
        return ResumableDispatch(
            agent[:200],
            session=str(session)[:200],
            router=ROUTER_NAME,
            task=f"{kind} from {self.agent_span.span_data.name}",
            parent=self.dispatch.id if self.dispatch else None,
            routing=build_routing_snapshot(agent, candidates),
        ).start()

    def end_agent(self) -> None:
        """Handle the end of `agent_span`, which the SDK finishes in a `finally` block."""
        error = sys.exception()
        if id(error) == self._ambient_error_id:
            error = None
        if self._pending_dispatch and error is None:
            self._finish_dispatch(build_ending(None))
        elif not self.is_wrapped:
            self.record_ending(build_ending(error, keep_text=False))

    def save_checkpoint(self, agent: str, call_ids: Sequence[str | None]) -> None:
        """Save the dispatch of `agent`, with which a resumed run would continue."""
        dispatch = self.dispatch or self._pending_dispatch
        if dispatch and self.agent_span:
            self._delete_checkpoint()
            dispatch.save_checkpoint(get_checkpoint_path(self.agent_span.trace_id, agent, call_ids))

    def record_ending(self, ending: dict[str, Any]) -> None:
        """Record `ending`, the arguments of `Dispatch.finish`, for the latest agent."""
        self.is_finished = True
        if self._pending_dispatch:
            is_error = ending["status"] == "error"
            self._pending_dispatch.finish(**ending if is_error else {"status": "interrupted"})
        self._finish_dispatch(ending)

    def _finish_dispatch(self, ending: dict[str, Any]) -> None:
        dispatch, self.dispatch = self.dispatch, None
        if not dispatch:
            return
        if self.agent_span and (span_error := self.agent_span.error):
            detail = (span_error["data"] or {}).get("error") if self.should_keep_text else None
            reason = str(detail) if detail else ending.get("reason")
            error_type = ending.get("error") or span_error["message"][:200]
            ending = {"status": "error", "error": error_type, "reason": reason}
        dispatch.finish(**ending)
        if ending["status"] == "completed":  # otherwise, the same state may be resumed again
            self._delete_checkpoint()

    def _delete_checkpoint(self) -> None:
        if self._checkpoint_path:
            self._checkpoint_path.unlink(missing_ok=True)
