import asyncio
import threading
import time

import pytest
from textual.widgets import DataTable

from examples.sandbox import wait_until
from tests.helpers.log_events import (
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
)
from tests.helpers.runs import read_reference_snapshot, write_run
from traces_client.api import Client
from traces_client.tui.app import TracesApp
from traces_client.tui.table_layout import render_table


def run_tui(run_scenario, width=160):
    """Run the TUI headless and await `run_scenario(press, wait_for_text)`."""
    client = Client()
    app = TracesApp(client)

    async def wait_for_text(expected_text, row_count=None):
        deadline = time.monotonic() + 30
        while True:
            views = app.screen.query("#running, #about, #detail, #full-detail")
            content = " ".join(str(view.content) for view in views)
            detail = " ".join(content.split())
            if expected_text in detail and row_count in (None, app.query_one(DataTable).row_count):
                return
            assert time.monotonic() < deadline, detail
            await asyncio.sleep(0.01)

    async def run_app():
        async with app.run_test(size=(width, 40)) as pilot:
            await run_scenario(pilot.press, wait_for_text)

    earlier_threads = set(threading.enumerate())
    with client:
        asyncio.run(run_app())
        # The watch thread runs until its next heartbeat, and would recreate a deleted ledger.
        wait_until(lambda: set(threading.enumerate()) <= earlier_threads)


@pytest.mark.parametrize(("has_daemon", "width"), [(True, 80), (False, 160)])
def test_tui_follows_appends_and_supports_search_filter_mute_and_trends(sandbox, has_daemon, width):
    sandbox.append_events(build_decision(request_snippet="[red]not markup[/nope]"))
    if has_daemon:
        sandbox.start_daemon()

    async def run_scenario(press, wait_for_text):
        await wait_for_text("[red]not markup[/nope]", row_count=1)
        sandbox.append_events(build_outcome(9))
        await wait_for_text("go:review → approved")
        sandbox.append_events(
            *build_event_series(3, build_legacy_decision, start=1, key="rust:plan")
        )
        await wait_for_text("rust:plan → result unknown", row_count=4)
        await press("slash", *"go", "enter")
        await wait_for_text("go:review", row_count=1)
        await press("f")
        await wait_for_text("No dispatch matches", row_count=0)
        await press("3")
        await wait_for_text("warning: legacy-marker What")
        await press("m")
        await wait_for_text("legacy-marker (muted)")
        await press("4")
        await wait_for_text("rust:plan Failed 0 of 0: n<10", row_count=2)

    run_tui(run_scenario, width)
    assert sandbox.query_json("alerts")["alerts"][0]["muted"]


def test_tui_search_finds_nested_dispatch_and_agent_stats(sandbox):
    session = sandbox.create_transcript()
    session.write_agent_listing("reviewer", "idle")
    session.write_launch(session.write_agent_call())
    subagent = session.create_subagent("a1")
    subagent.write_completion(subagent.write_agent_call("scout", "Map the invoices"), agent="a2")
    subagent.create_subagent("a2").write_assistant("Hi.", tokens=(100_000, 0, 0, 0))

    async def run_scenario(press, wait_for_text):
        await press("slash", *"invoice", "enter")
        await wait_for_text("Parent", row_count=1)
        await wait_for_text("at least $0.30")
        await press("5")
        await wait_for_text("3 agents", row_count=3)  # The pane switch clears the search.
        await press("slash", *"idle", "enter")
        await wait_for_text("idle was offered in 1 session", row_count=1)

    run_tui(run_scenario)


def test_tui_shows_each_candidate_of_reference_snapshot(sandbox, shared_directory):
    snapshot = read_reference_snapshot(shared_directory)
    write_run(sandbox, routing=snapshot)

    async def run_scenario(press, wait_for_text):
        await press("2")
        await wait_for_text("Run run-1", row_count=1)
        for candidate in snapshot["candidates"]:
            await press("slash", "ctrl+u", *candidate["id"], "enter")
            await wait_for_text(f"{candidate['id']} was {candidate['status']}")
            await wait_for_text(f"{candidate['reasons'][-1]} Run run-1")

    run_tui(run_scenario)


@pytest.mark.parametrize("has_daemon", [True, False])
def test_tui_follows_current_step_and_opens_details(sandbox, has_daemon):
    session = sandbox.create_transcript(at=time.time() - 60)
    session.write_launch(session.write_agent_call(prompt="Check the totals."))
    subagent = session.create_subagent("a1", "Check the totals.")
    tool_id = subagent.write_tool_call("Bash", {"command": "make [red]test"})
    if has_daemon:
        sandbox.start_daemon()

    async def run_scenario(press, wait_for_text):
        await wait_for_text("Bash make [red]test", row_count=1)
        subagent.write_tool_result(tool_id)
        await wait_for_text("waiting for the model")
        await press("enter")
        await wait_for_text("Check the totals.")
        subagent.write_tool_call("Read", {"file_path": "totals.py"})
        await wait_for_text("totals.py")
        await press("escape", "5")
        await wait_for_text("1 agent", row_count=1)
        await press("enter")
        await wait_for_text("reviewer → running")
        await press("escape")
        await wait_for_text("1 agent")

    run_tui(run_scenario)


@pytest.mark.parametrize(
    ("width", "expected_header", "expected_task_width"),
    [(170, ["route", "state", "task"], 100), (45, ["route", "task"], 33)],
)
def test_table_layout_gives_remaining_width_to_task(width, expected_header, expected_task_width):
    row = ["reviewer", "never finalized", "x" * 100]
    header, (cells,) = render_table(["route", "state", "task"], [row], width, ["state"])
    assert (header, len(cells[-1])) == (expected_header, expected_task_width)
