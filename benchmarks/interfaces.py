"""Measure the latency of one query, in milliseconds, through each persistent interface."""

import asyncio
import socket
import statistics
import time

import msgspec
from mcp import Client as McpClient
from mcp import StdioServerParameters

from benchmarks import timing
from traces_client.tui.app import TracesApp

MCP_TOOLS = ("why", "show", "timeline", "list", "stats", "cost", "agents", "report", "alerts")
BUDGET_SECONDS = 0.1  # for each query


def measure_socket(sandbox, name, query):
    request = msgspec.json.encode({"command": name, "args": query}) + b"\n"
    with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as replies:
        peer.connect(str(sandbox.socket))

        def send_request():
            peer.sendall(request)
            assert replies.readline().endswith(b'"error":null}\n')

        return timing.measure_median(send_request, seconds=BUDGET_SECONDS)


def measure_python_api(client, query):
    return timing.measure_median(lambda: client.ask(query), seconds=BUDGET_SECONDS)


async def _measure_median(action, max_runs):
    times_ms = []
    while len(times_ms) < 3 or (len(times_ms) < max_runs and sum(times_ms) < BUDGET_SECONDS * 3000):
        start = time.perf_counter()
        await action()
        times_ms.append((time.perf_counter() - start) * 1000)
    return statistics.median(times_ms)


async def measure_mcp(sandbox, queries):
    """Return the latency of each of `queries` (key to name and query) that is an MCP tool."""
    server = StdioServerParameters(command="traces-client", args=["mcp"], env=sandbox.env)
    async with McpClient(server) as client:
        times_ms = {}
        for key, (name, query) in queries.items():
            fields = msgspec.to_builtins(query)
            arguments = {
                field: value for field, value in fields.items() if value and field != "limit"
            }

            async def call_tool(name=name, arguments=arguments):
                assert not (await client.call_tool(name, arguments)).is_error

            if name in MCP_TOOLS:
                times_ms[key] = await _measure_median(call_tool, max_runs=30)
        return times_ms


async def measure_tui(client):
    """Return each tab's time to load its list and first detail, in a headless TUI."""
    app, times_ms = TracesApp(client), {}
    async with app.run_test(size=(160, 40)) as pilot:

        async def load_tab():
            app.load_rows()
            while any(not worker.is_finished for worker in app.workers):
                await asyncio.sleep(0.001)

        for key, tab in enumerate(("dispatches", "runs", "alerts", "trends", "agents"), 1):
            await pilot.press(str(key))
            times_ms[tab] = await _measure_median(load_tab, max_runs=9)
    return times_ms
