"""Passes the SDK's spans to the active run: agents, handoffs and model usage."""

from typing import Any, ClassVar

from agents import Usage
from agents.tracing import (
    AgentSpanData,
    GenerationSpanData,
    HandoffSpanData,
    ResponseSpanData,
    Span,
    Trace,
    TracingProcessor,
)

from traces_client.adapters.isolation import suppress_errors
from traces_client.adapters.openai_agents.runs import Run, current_run, get_active_run


class SpanProcessor(TracingProcessor):
    # The SDK cannot remove one processor, so those of earlier `install` calls do nothing.
    active_instance: ClassVar["SpanProcessor | None"] = None

    def _get_run(self) -> Run | None:
        return get_active_run() if self is self.active_instance else None

    @suppress_errors()
    def on_span_start(self, span: Span[Any]) -> None:
        if self is not self.active_instance or not isinstance(span.span_data, AgentSpanData):
            return
        run = get_active_run()
        if not run or run.has_running_agent:  # the caller bypassed the wrappers of `Runner`
            run = Run(is_wrapped=False)
            current_run.set(run)
        run.start_agent(span)

    @suppress_errors()
    def on_span_end(self, span: Span[Any]) -> None:
        run, span_data = self._get_run(), span.span_data
        if not run:
            return
        if span is run.agent_span:
            run.end_agent()
        elif isinstance(span_data, HandoffSpanData) and span_data.to_agent:
            run.start_handoff(span_data.to_agent)
        elif run.dispatch and (model := _get_model(span_data)):
            run.dispatch.add_usage(model=model[:200])

    @suppress_errors()
    def on_model_call_end(self, span: Span[AgentSpanData], usage: Usage) -> None:
        run = self._get_run()
        if not run or not run.dispatch:
            return
        cache_read_tokens = usage.input_tokens_details.cached_tokens or 0
        cache_write_tokens = getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0
        run.dispatch.add_usage(
            input=max(0, usage.input_tokens - cache_read_tokens - cache_write_tokens),
            output=usage.output_tokens,
            cache_read=cache_read_tokens,
            cache_write=cache_write_tokens,
        )

    @suppress_errors()
    def on_trace_end(self, trace: Trace) -> None:
        run = self._get_run()
        if run and not run.is_wrapped and not run.has_running_agent:
            run.record_ending({"status": "interrupted"})  # the target of a handoff never started

    def on_trace_start(self, trace: Trace) -> None:
        """Do nothing: the SDK does not call this for a resumed run."""

    def shutdown(self) -> None:
        """Do nothing: records are written immediately, so there is no buffer to flush."""

    force_flush = shutdown


def _get_model(span_data: object) -> str | None:
    if isinstance(span_data, GenerationSpanData):
        return span_data.model
    if isinstance(span_data, ResponseSpanData) and span_data.response:
        return span_data.response.model
    return None
