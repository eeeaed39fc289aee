"""Wraps the methods of `Runner`. Spans do not show a pause, a resume or a graceful cancellation."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from agents import (
    InputGuardrailTripwireTriggered,
    MessageOutputItem,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
)

from traces_client.adapters.isolation import bind_variable, suppress_errors
from traces_client.adapters.openai_agents.runs import Run, current_run
from traces_client.recorder import build_ending

Method = Callable[..., Any]


@functools.cache  # once for each process
def wrap_runner() -> None:
    wrappers = {"run": _wrap_async, "run_sync": _wrap_sync, "run_streamed": _wrap_sync}
    for name, wrap_method in wrappers.items():
        setattr(Runner, name, classmethod(wrap_method(getattr(Runner, name).__func__)))


def _wrap_async(method: Method) -> Method:
    @functools.wraps(method)
    async def call_method(*args: Any, **kwargs: Any) -> Any:
        observer = RunObserver(args, kwargs)
        try:
            with bind_variable(current_run, observer.run):
                result = await method(*args, **kwargs)
        except BaseException as error:
            del args, kwargs  # the SDK removes sensitive input from the frames of a traceback
            observer.record_error(error)
            raise
        observer.record_result(result)
        return result

    return call_method


def _wrap_sync(method: Method) -> Method:
    @functools.wraps(method)
    def call_method(*args: Any, **kwargs: Any) -> Any:
        observer = RunObserver(args, kwargs)
        try:
            with bind_variable(current_run, observer.run):
                result = method(*args, **kwargs)
        except BaseException as error:
            del args, kwargs  # as in `_wrap_async`
            observer.record_error(error)
            raise
        if isinstance(result, RunResultStreaming):
            observer.observe_stream(result)
        else:
            observer.record_result(result)
        return result

    return call_method


class RunObserver:
    """Records how one call ends. `args` are the class, the starting agent and the input."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.run = Run(is_wrapped=True)
        self._should_keep_text = False
        with suppress_errors():
            if Run.should_keep_text:
                self._should_keep_text = _is_sensitive_data_allowed(kwargs.get("run_config"))
            run_input = args[2] if len(args) > 2 else kwargs.get("input")
            if isinstance(run_input, RunState):
                trace = run_input.to_json(context_serializer=lambda _: {}).get("trace") or {}
                call_ids = [item.call_id for item in run_input.get_interruptions()]
                self.run.resumed_from = trace.get("id", ""), call_ids

    @suppress_errors()
    def record_error(self, error: BaseException) -> None:
        self.run.record_ending(build_ending(error, self._should_keep_text))

    @suppress_errors()
    def record_result(self, result: RunResult | RunResultStreaming) -> None:
        if result.interruptions:  # the dispatch stays `running` until the run is resumed
            self.run.is_finished = True
            call_ids = [item.call_id for item in result.interruptions]
            self.run.save_checkpoint(result.last_agent.name, call_ids)
        elif _has_final_output(result):
            self.run.record_ending(build_ending(None))
        else:  # cancelled after a turn
            with suppress_errors():
                self.run.save_checkpoint(result.last_agent.name, ())
            self.run.record_ending({"status": "interrupted"})

    @suppress_errors()
    def observe_stream(self, result: RunResultStreaming) -> None:
        if result.run_loop_task:
            result.run_loop_task.add_done_callback(functools.partial(self._record_stream, result))

    @suppress_errors()
    def _record_stream(self, result: RunResultStreaming, task: asyncio.Task[Any]) -> None:
        tripwires = [
            each for each in result.input_guardrail_results if each.output.tripwire_triggered
        ]
        if tripwires:  # the SDK raises this in the consumer, and cancels `task`
            self.record_error(InputGuardrailTripwireTriggered(tripwires[0]))
        elif task.cancelled():
            self.record_error(asyncio.CancelledError())
        elif error := result.run_loop_exception:
            self.record_error(error)
        else:
            self.record_result(result)


def _is_sensitive_data_allowed(run_config: RunConfig | dict[str, Any] | None) -> bool:
    if not isinstance(run_config, RunConfig):
        default = RunConfig().trace_include_sensitive_data
        return bool((run_config or {}).get("trace_include_sensitive_data", default))
    return run_config.trace_include_sensitive_data


def _has_final_output(result: RunResult | RunResultStreaming) -> bool:
    if result.final_output is not None:
        return True
    # None is a valid output for an optional `output_type`.
    return bool(result.new_items) and isinstance(result.new_items[-1], MessageOutputItem)
