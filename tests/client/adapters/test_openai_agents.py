"""The OpenAI Agents adapter, against the real SDK and its scripted model."""

import asyncio
import functools
import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest

pytestmark = [pytest.mark.adapters, pytest.mark.filterwarnings("error:route-traces")]
PROMPT = "zanzibarquux"
MODES = ["async", "sync", "streamed"]


@pytest.fixture
def sdk():
    """The `agents` package, with the adapter as its only trace processor."""
    import agents.testing

    from traces_client.adapters.openai_agents import install

    agents.set_trace_processors([])  # so that nothing is uploaded
    install()
    install()  # must not duplicate dispatches
    return agents


def build_agent(name, *steps, **options):
    """Return an agent whose model calls each str in `steps` as a tool, and then answers."""
    from agents import Agent, Usage
    from agents.testing import ScriptedModel, assistant_message, function_call

    script = [
        [function_call(step, {"input": "x"} if step == "ask" else {}, call_id=f"{name}{index}")]
        if isinstance(step, str)
        else step
        for index, step in enumerate(steps)
    ]
    usage = Usage(requests=1, input_tokens=10, output_tokens=3)
    model = ScriptedModel([*script, [assistant_message("Ok")]], default_usage=usage)
    return Agent(name, model=model, **options)


def build_triage(target):
    return build_agent("triage", f"transfer_to_{target.name}", handoffs=[target])


def build_refund_tool():
    from agents import function_tool

    return function_tool(lambda: "refunded", name_override="refund", needs_approval=True)


def run_agent(mode, agent, run_input=PROMPT, **options):
    from agents import Runner

    async def consume_stream():
        result = Runner.run_streamed(agent, run_input, **options)
        async for _ in result.stream_events():
            pass
        return result

    if mode == "sync":
        return Runner.run_sync(agent, run_input, **options)
    if mode == "async":
        return asyncio.run(Runner.run(agent, run_input, **options))
    return asyncio.run(consume_stream())


def approve_interruptions(result):
    state = result.to_state()
    for interruption in result.interruptions:
        state.approve(interruption)
    return state


def list_results(sandbox):
    return [(dispatch.agent, dispatch.result) for dispatch in sandbox.list_dispatches()]


@pytest.mark.parametrize("keep_text", [False, True])
def test_openai_agents_adapter_records_handoff_with_candidates(sandbox, keep_text):
    from agents import Agent, Runner, Usage, set_trace_processors
    from agents.testing import ScriptedModel, assistant_message, function_call

    from traces_client.adapters.openai_agents import install

    def build_handoff_model(*names):
        return ScriptedModel(
            [[function_call(f"transfer_to_{name}", {}, call_id=name)] for name in names]
        )

    set_trace_processors([])  # so that nothing is uploaded
    install(keep_text)
    usage = Usage(requests=1, input_tokens=10, output_tokens=3)
    clerk = Agent("Clerk", model=ScriptedModel([[assistant_message("Ok")]], default_usage=usage))
    refunds = Agent("Refunds", handoffs=[clerk], model=build_handoff_model("clerk"))
    billing = Agent("Billing", model=ScriptedModel([RuntimeError(PROMPT)]))
    triage = Agent(
        "Triage", handoffs=[billing, refunds], model=build_handoff_model("refunds", "billing")
    )
    asyncio.run(Runner.run(triage, PROMPT))
    with pytest.raises(RuntimeError):
        asyncio.run(Runner.run(triage, PROMPT))

    first, nested, failed = sandbox.list_dispatches()
    assert [(dispatch.agent, dispatch.result) for dispatch in (first, nested, failed)] == [
        ("refunds", "clean"),
        ("clerk", "clean"),
        ("billing", "failed"),
    ]
    assert {candidate.id: candidate.status for candidate in first.candidates} == {
        "Refunds": "picked",
        "Billing": "considered",
    }
    assert (nested.execution.parent, nested.execution.tokens.input) == (first.id, 10)
    assert first.session == nested.session != failed.session
    assert bool(sandbox.find_files_containing(PROMPT)) == keep_text


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "cause", ["model", "tool", "invalid_output", "unknown_tool", "max_turns", "output", "input"]
)
def test_exception_fails_only_the_last_agent(sandbox, sdk, mode, cause):
    def raise_error() -> str:
        raise RuntimeError(PROMPT)

    def trip_guardrail(*_):
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=True)

    tool = sdk.function_tool(raise_error, failure_error_function=None)
    target = {
        "model": build_agent("last", RuntimeError(PROMPT)),
        "tool": build_agent("last", "raise_error", tools=[tool]),
        "invalid_output": build_agent("last", output_type=int),
        "unknown_tool": build_agent("last", "missing"),
        "max_turns": build_agent("last"),
        "output": build_agent("last", output_guardrails=[sdk.OutputGuardrail(trip_guardrail)]),
        "input": build_agent("last", input_guardrails=[sdk.InputGuardrail(trip_guardrail)]),
    }[cause]
    triage = build_triage(build_agent("first", "transfer_to_last", handoffs=[target]))
    run_config = sdk.RunConfig(run_handoff_input_guardrails=cause == "input")
    with pytest.raises((RuntimeError, sdk.AgentsException)):
        run_agent(mode, triage, max_turns=2 if cause == "max_turns" else 9, run_config=run_config)
    assert list_results(sandbox) == [("first", "clean"), ("last", "failed")]
    assert not sandbox.find_files_containing(PROMPT)


@pytest.mark.parametrize("method", ["task", "immediate", "after_turn"])
def test_cancelled_run_is_stopped(sandbox, sdk, method):
    async def cancel_run():
        started, released = asyncio.Event(), asyncio.Event()

        @sdk.function_tool
        async def block() -> str:
            started.set()
            await released.wait()
            return "released"

        triage = build_triage(build_agent("worker", "block", tools=[block]))
        if method == "task":
            task = asyncio.create_task(sdk.Runner.run(triage, PROMPT))
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return None
        result = sdk.Runner.run_streamed(triage, PROMPT)
        await started.wait()
        result.cancel(method)
        released.set()
        async for _ in result.stream_events():
            pass
        return triage, result

    stream = asyncio.run(cancel_run())
    assert list_results(sandbox) == [("worker", "stopped")]
    if method == "after_turn":
        triage, result = stream
        run_agent("async", triage, result.to_state())
        assert list_results(sandbox) == [("worker", "clean")]


@pytest.fixture
def default_sigint_handler():
    """Install Python's SIGINT handler, as a background job starts with the signal ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("mode", MODES)
def test_keyboard_interrupt_stops_run(sandbox, sdk, mode):
    @sdk.function_tool
    async def interrupt() -> str:
        signal.raise_signal(signal.SIGINT)
        await asyncio.Event().wait()

    with pytest.raises(KeyboardInterrupt):
        run_agent(mode, build_triage(build_agent("worker", "interrupt", tools=[interrupt])))
    assert list_results(sandbox) == [("worker", "stopped")]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("has_own_trace", [False, True])
def test_paused_dispatch_continues_on_each_resume(sandbox, sdk, mode, has_own_trace):
    clerk = build_agent("clerk", RuntimeError())
    steps = ["refund", "refund", "transfer_to_clerk"]
    billing = build_agent("billing", *steps, tools=[build_refund_tool()], handoffs=[clerk])
    triage, run_input = build_triage(billing), PROMPT
    for _ in range(2):
        with sdk.trace("own") if has_own_trace else nullcontext():
            run_input = approve_interruptions(run_agent(mode, triage, run_input))
        assert list_results(sandbox) == [("billing", "running")]
    with pytest.raises(RuntimeError):
        run_agent(mode, triage, run_input)
    assert list_results(sandbox) == [("billing", "clean"), ("clerk", "failed")]
    resumed, child = sandbox.list_dispatches()
    assert (resumed.execution.tokens.input, child.execution.parent) == (30, resumed.id)
    assert not list(sandbox.state.glob("paused-runs/*"))


RESUME_PROGRAM = """
import asyncio, sys
from agents import Runner, RunState, set_trace_processors
from traces_client.adapters.openai_agents import install
sys.path.insert(0, sys.argv[1])
from test_openai_agents import build_agent, build_refund_tool, build_triage

set_trace_processors([])
install()
triage = build_triage(build_agent("billing", tools=[build_refund_tool()]))
state = asyncio.run(RunState.from_string(triage, sys.stdin.read()))
state.approve(state.get_interruptions()[0])
Runner.run_sync(triage, state)
"""


def test_another_process_finishes_paused_dispatch(sandbox, sdk):
    triage = build_triage(build_agent("billing", "refund", tools=[build_refund_tool()]))
    state = run_agent("async", triage).to_state().to_string()
    command = [sys.executable, "-c", RESUME_PROGRAM, os.path.dirname(__file__)]
    subprocess.run(command, input=state, text=True, check=True)
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.result, dispatch.execution.tokens.input) == ("clean", 20)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("step", [None, "refund", RuntimeError()])
def test_agent_tool_is_child_dispatch(sandbox, sdk, mode, step):
    expert = build_agent("expert", *filter(None, [step]), tools=[build_refund_tool()])
    triage = build_triage(build_agent("worker", "ask", tools=[expert.as_tool("ask", "Ask")]))
    result = run_agent(mode, triage)
    if step == "refund":
        assert list_results(sandbox) == [("worker", "running"), ("expert", "running")]
        run_agent(mode, triage, approve_interruptions(result))
    expected = "failed" if isinstance(step, Exception) else "clean"
    assert list_results(sandbox) == [("worker", "clean"), ("expert", expected)]
    parent, child = sandbox.list_dispatches()
    assert (child.execution.parent, parent.execution.tokens.input) == (parent.id, 20)


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_concurrent_runs_in_one_trace_have_separate_results(sandbox, sdk, is_wrapped):
    run = sdk.Runner.run
    if not is_wrapped:  # as for a reference that was taken before `install`
        run = functools.partial(run.__wrapped__, sdk.Runner)

    async def run_concurrently():
        targets = [build_agent("worker", output_type=each) for each in (str, int, str)]
        runs = [run(build_triage(target), PROMPT) for target in targets]
        try:
            raise KeyError("an unrelated exception that the caller is handling")
        except KeyError:
            with sdk.trace("own", group_id="conversation"):
                await asyncio.gather(*runs, return_exceptions=True)
                await run(build_triage(build_agent("worker")), PROMPT)

    asyncio.run(run_concurrently())
    dispatches = sandbox.list_dispatches()
    assert sorted(each.result for each in dispatches) == ["clean", "clean", "clean", "failed"]
    assert {each.session for each in dispatches} == {"conversation"}


def test_unwritable_checkpoint_directory_does_not_fail_run(sandbox, sdk):
    (sandbox.state / "paused-runs").parent.mkdir(parents=True, exist_ok=True)
    (sandbox.state / "paused-runs").touch()
    triage = build_triage(build_agent("billing", "refund", tools=[build_refund_tool()]))
    with pytest.warns(RuntimeWarning, match="FileExistsError"):
        assert run_agent("async", triage).interruptions
