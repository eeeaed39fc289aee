"""Run the daemon on synthetic files in a temporary home: Claude Code alone, then with a router."""

import shlex
import shutil
import subprocess
import time

from benchmarks.synthetic import encode_line
from examples.current_transcript import CurrentTranscriptBuilder
from examples.sample_data import DAY_SECONDS
from examples.sandbox import Sandbox, wait_until
from examples.transcript import OPUS, SONNET

SESSION = "5f3a9c1e-7b20-4d86-9e41-0c2d8a6b7f13"
EARLIER_SESSION = "b81d40e7-52c9-4f3a-8d06-7e9a1c3f5b24"
AGENTS = ("code-reviewer", "planner", "test-writer", "Explore", "Plan", "general-purpose")
HAIKU = "claude-haiku-4-5"
STEP_TOKENS = (20, 600, 40_000, 1500)  # input, output, cache read and cache write


def write_steps(subagent, model, step_count, failed_steps=()):
    for step in range(step_count):
        call = subagent.write_tool_call("Read", {}, model=model, tokens=STEP_TOKENS)
        subagent.write_tool_result(call, error=step in failed_steps)


def write_agent_completion(parent, subagent, model, started_at):
    subagent.write_final_response(model=model)
    parent.write_foreground_result(subagent, totalDurationMs=round(parent.at - started_at) * 1000)


def write_nested_plan(session):
    """Write a planner that completes, with two nested dispatches."""
    session.write_user("add CSV export for invoices")
    planner_started_at = session.at
    planner = session.start_subagent(session.write_agent_call("planner", "Plan the CSV export"))
    for task, step_count in (("Find the invoice models", 6), ("Find existing exporters", 9)):
        explorer_started_at = session.at
        explorer = planner.start_subagent(planner.write_agent_call("Explore", task))
        write_steps(explorer, HAIKU, step_count)
        write_agent_completion(planner, explorer, HAIKU, explorer_started_at)
    write_steps(planner, SONNET, 10)
    write_agent_completion(session, planner, SONNET, planner_started_at)


def write_failed_review(session):
    """Write a reviewer that fails on a rate limit, and that Claude Code reports as completed."""
    session.write_user("check the export before I merge")
    stated_reason = "This touches billing, so I'll have the reviewer look at it."
    call = session.write_agent_call(
        "code-reviewer", "Review the invoice export", stated_reason, model="haiku"
    )
    reviewer = session.start_subagent(call)
    write_steps(reviewer, OPUS, 41, failed_steps=(7, 30))
    error = "You've hit your session limit · resets 5pm"
    reviewer.write_api_error(error, "rate_limit", 429)
    notes = [f"Agent terminated early due to an API error: {error}"]
    session.write_foreground_result(reviewer, "Next I will check the totals.", notes)


def build_decision(seconds_ago, task, route, **fields):
    agent, skill = route.split(":")
    return {
        "type": "decision",
        "ts": time.time() - seconds_ago,
        "session": SESSION,
        "request_snippet": task,
        "agent": agent,
        "skill": skill,
        "complexity": "medium",
        "model": "opus",
        "health_at_decision": None,
        "gate_inputs_present": True,
    } | fields


def build_router_events():
    """Return a decision that never got an outcome, and a recent one with its approval."""
    route = "python-engineer:test-repair"
    health_fields = {"health_at_decision": 0.62, "n": 7, "failure": 1, "action": "keep"}
    health_fields["alternates"] = ["python-reviewer:code-review"]
    outcome = {"type": "outcome", "ts": time.time() - 200, "session": SESSION, "key": route}
    return [
        build_decision(
            2 * DAY_SECONDS, "Add an index", "sql-engineer:migration", session=EARLIER_SESSION
        ),
        build_decision(240, "Fix the flaky invoice test", route, **health_fields),
        outcome | {"outcome": "success", "reason": "acceptance", "routing_relevant": True},
    ]


def append_events(sandbox, events):
    with sandbox.log.open("ab") as log:
        log.writelines(map(encode_line, events))


def show_command(sandbox, caption, *argv):
    """Print `caption` and the command line, and run `traces-client` with `argv`."""
    print(f"# {caption}\n$ traces-client {shlex.join(argv)}", flush=True)
    subprocess.run(["traces-client", *argv], env=sandbox.env, cwd=sandbox.home)
    print()


def show_session(sandbox):
    session = CurrentTranscriptBuilder(sandbox.projects, time.time() - 1500, SESSION, "/src/shop")
    session.write_agent_listing(*AGENTS)
    write_nested_plan(session)
    session.at += 570
    write_failed_review(session)
    show_command(sandbox, "Why a subagent failed, from Claude Code's own transcript.", "why")
    show_command(sandbox, "The whole session, with its nested dispatches.", "timeline")
    show_command(sandbox, "The weekly review and its findings.", "report", "--since", "7d")


def show_router(sandbox):
    append_events(sandbox, build_router_events())
    caption = "The /do router's log adds the route's health and the user's reaction."
    show_command(sandbox, caption, "why", "python-engineer")
    show_command(sandbox, "A decision that never got an outcome.", "stale")

    legacy_decisions = [
        build_decision(age, "Tidy the docs", "shell-engineer:docs", gate_inputs_present=False)
        for age in (120, 60, 0)
    ]
    append_events(sandbox, legacy_decisions)
    wait_until(lambda: "legacy-marker" in sandbox.daemon_log.read_text())
    caption = "A router change drops health= from its marker. Three dispatches later:"
    show_command(sandbox, caption, "alerts")


def main():
    with Sandbox.create_temporary() as sandbox:
        sandbox.env["COLUMNS"] = str(min(100, shutil.get_terminal_size((100, 24)).columns))
        sandbox.env["TERM"] = "xterm"
        sandbox.config.write_text("[notify]\ndesktop = false\n")
        daemon = sandbox.start_daemon()
        show_session(sandbox)
        show_router(sandbox)
        daemon.terminate()
        daemon.wait()
    print("# The daemon has stopped, and the temporary home is removed.")


if __name__ == "__main__":
    main()
