"""Dispatches that are stopped by TaskStop, or by a signal to Claude Code."""

import signal
from functools import partial

from tests.producers.claude_code.builder import Builder, get_conversation
from tests.producers.claude_code.launcher import Launcher
from tests.producers.claude_code.scenarios.registry import SCENARIOS, register_both_modes
from tests.producers.claude_code.script import AgentIdOf, Scenario
from tests.producers.truth_format import Status


def build_task_stop(builder: Builder, agent_type: str) -> Scenario:
    call = builder.call_agent(
        builder.create_blocked_work(),
        subagent_type=agent_type,
        is_background=True,
        status="killed",
        ending="task-stop",
    )
    stop = builder.create_tool_reply("TaskStop", task_id=AgentIdOf(get_conversation(call)))
    stop.precondition = get_conversation(call).replies[-1].requested
    load = builder.create_tool_reply("ToolSearch", query="select:TaskStop")
    return Scenario(builder.create_conversation(builder.create_reason_reply(call), load, stop))


SCENARIOS["task-stop"] = partial(build_task_stop, agent_type="general-purpose")
SCENARIOS["fork-task-stop"] = partial(build_task_stop, agent_type="fork")


def build_signal(
    builder: Builder,
    is_background: bool,
    signal_number: signal.Signals,
    is_resumed: bool = False,
    agent_count: int = 1,
) -> Scenario:
    """No ending is recorded for the agent until the session is resumed."""
    status: Status = "unknown" if not is_resumed else "killed" if is_background else "interrupted"
    calls = [
        builder.call_agent(
            builder.create_blocked_work(),
            is_background=is_background,
            status=status,
            ending="process-exit",
        )
        for _ in range(agent_count)
    ]
    replies = [builder.create_reason_reply(*calls), builder.create_result_reply()]
    main = builder.create_conversation(*replies, prompt_count=2)

    def run_session(launcher: Launcher) -> None:
        with launcher.start_print(main.prompts[0]) as process:
            for call in calls:
                launcher.server.wait_for_request(get_conversation(call))
            if is_background:
                launcher.server.wait_for_request(main, 1)
            launcher.wait_until_recorded()
            launcher.wait_until_costs_exported()
            process.send_signal(signal_number)
        if is_resumed:
            launcher.run_print(main.prompts[1], "--resume", launcher.session_id)

    return Scenario(main, run_session)


register_both_modes("sigkill", partial(build_signal, signal_number=signal.SIGKILL))
SCENARIOS["sigterm-resume-three-agents"] = partial(
    build_signal, is_background=True, signal_number=signal.SIGTERM, is_resumed=True, agent_count=3
)
register_both_modes(
    "sigkill-resume", partial(build_signal, signal_number=signal.SIGKILL, is_resumed=True)
)
