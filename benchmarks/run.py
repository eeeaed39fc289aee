"""Time each command through each interface, for each source and size, and time other tools.

The output is Markdown, and ends with the missed performance targets.
"""

import argparse
import asyncio
import json
import os
import platform
import random
import shutil
import sys
import time
from collections import defaultdict
from contextlib import chdir, closing

from benchmarks import interfaces, other_tools, timing
from benchmarks.inputs import INPUTS
from examples.sandbox import Sandbox, wait_until
from traces_client.api import Caller, Client
from traces_core.commands import COMMANDS, cli
from traces_core.formats import recorder_lines

IDLE_SECONDS = 10
FREQUENT_QUERIES = [
    "why",
    "why AGENT",
    "timeline",
    "list",
    "pending",
    "stale",
    "status",
    "statusline",
]
OTHER_QUERIES = ["list --agent AGENT --result failed --since 90d", "failures", "overview", "stats"]
OTHER_QUERIES += [
    "stats --by route --since 30d",
    "stats --by session",
    "stats --by week",
    "stats --by host",
]
OTHER_QUERIES += [
    "show",
    "cost",
    "cost --since 7d",
    "agents",
    "report --since 7d",
    "report",
    "compare",
    "runs",
    "alerts",
    "check",
    "metrics",
]
DB_REPORTS = [
    "route-health",
    "route-stats --by errors",
    "route-weights",
    "route-signal",
    "stack-usage",
]
DB_REPORTS += [
    "route-delta --from 2026 --to 2027",
    "evidence-recent",
    "evidence-failures",
    "governance",
]
DB_REPORTS += [
    "evidence-file-history billing",
    "evidence-route-context AGENT:",
    "evidence-decide AGENT:",
]
DB_REPORTS += ["review-roi", "review-fps"]
CLI_ONLY_COMMANDS = ["doctor", "hook session-start", "export --since 7d", "forget --before 2000"]
CLI_ONLY_COMMANDS += ["record decision --agent mine", "stats --by route", "stats --by stack"]
CLI_ONLY_COMMANDS += ["report --since 7d --html /dev/null", "report --html /dev/null"]
CLI_ONLY_COMMANDS += ["stats --by agent --model opus", "compare 180d"]
AGGREGATE_COMMANDS = ("stats", "report", "compare")
FULL_OUTPUT_COMMANDS = ["list --limit 0 --json", "export"]

IMPORT_TABLE, TOOLS_TABLE = "Import", "Other tools: ms"
DAEMON_TABLE, DIRECT_TABLE = "With the daemon: ms (bare starts)", "With no daemon: ms (bare starts)"
INTERFACES_TABLE, TUI_TABLE = "Open socket / Python API / MCP: ms", "A tab of the TUI: ms"


def format_ms(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 1 else 2}f}"


def format_with_ratio(elapsed_ms, ratio):
    return (
        f"{format_ms(elapsed_ms)} ({ratio:.2f})"
        if ratio < 10
        else f"{format_ms(elapsed_ms)} ({ratio:.0f})"
    )


class BenchmarkRunner:
    """Benchmarks one source at one size. Each `measure` method yields (table, row, cell)."""

    def __init__(self, sandbox, source):
        self.sandbox, self.source, self.missed_targets = sandbox, source, []
        sandbox.config.write_text("[notify]\ndesktop = false\n")
        self._times = {}  # ms, by table and row
        self._first_answer_ms = None
        self._aggregate_tool_ms = None

    def measure_all(self):
        yield from self._measure_first_answer()
        yield from self._measure_first_import()
        latest = self.sandbox.query_json("list", "--source", self.source.name)["dispatches"][0]
        self._agent = latest["agent"].lower()
        self.sandbox.env["CLAUDE_CODE_SESSION_ID"] = latest["session"] or ""
        queries = [*FREQUENT_QUERIES, *OTHER_QUERIES]
        if self.source.name in ("database", "recorder"):
            queries += [f"db {report}" for report in DB_REPORTS]
        yield from self._measure_processes(DIRECT_TABLE, queries)
        ready_ms, pid = timing.measure_daemon_start(self.sandbox)
        yield IMPORT_TABLE, "The daemon's restart, ms", format_ms(ready_ms)
        assert self.sandbox.query_json("why")["served_by"] == "daemon"
        yield from self._measure_processes(DAEMON_TABLE, queries)
        with Client(caller=Caller(str(self.sandbox.home), self.sandbox.env)) as client:
            yield from self._measure_interfaces(client, queries)
            yield from self._measure_other_tools()
            yield from self._measure_live_writes(client)
        yield from self._measure_processes(DAEMON_TABLE, CLI_ONLY_COMMANDS)
        self._compare_aggregates()
        yield IMPORT_TABLE, "The daemon's peak memory, MB", f"{timing.read_peak_megabytes(pid):.0f}"
        yield (
            IMPORT_TABLE,
            "Idle, share of a core",
            f"{timing.measure_idle_cpu(pid, IDLE_SECONDS):.2%}",
        )

    def _delete_ledger(self):
        self.sandbox.close()
        for path in self.sandbox.data.glob("ledger*"):
            path.unlink()

    def _measure_first_answer(self):
        """Time `why` as from a terminal, where it starts a daemon that finishes the import."""
        if self.source.name != "transcript":
            return
        sandbox = self.sandbox
        run_why = timing.make_process_runner(
            sandbox, ["traces-client", "why"], env={"TRACES_AUTOSTART": "1"}
        )

        def delete_ledger_and_cache():
            wait_until(sandbox.socket.exists if sandbox.data.exists() else lambda: True)
            self._delete_ledger()
            shutil.rmtree(sandbox.home / "cache", ignore_errors=True)

        self._first_answer_ms = timing.measure_median(run_why, 5, before=delete_ledger_and_cache)
        delete_ledger_and_cache()
        yield IMPORT_TABLE, "First `why`, no ledger or cache, ms", format_ms(self._first_answer_ms)

    def _measure_first_import(self):
        sandbox, runs = self.sandbox, []
        while len(runs) < 3:
            self._delete_ledger()
            runs.append(
                timing.measure_with_peak_memory(
                    sandbox, ["traces-client", *self.source.import_argv]
                )
            )
        elapsed_ms, peak_megabytes = sorted(runs)[1]
        self._first_import_ms = elapsed_ms
        yield IMPORT_TABLE, "First import, ms", format_ms(elapsed_ms)
        if self.source.baseline_files:
            loads_ms = 0
            for path in self.source.baseline_files:
                run_loads = timing.make_process_runner(
                    sandbox, [sys.executable, "-c", other_tools.JSON_LOADS_SCRIPT, path]
                )
                loads_ms += timing.measure_median(run_loads, runs=3)
            yield IMPORT_TABLE, "In `json.loads` passes", f"{elapsed_ms / loads_ms:.1f}"
        yield IMPORT_TABLE, "Its peak memory, MB", f"{peak_megabytes:.0f}"
        for command in FULL_OUTPUT_COMMANDS:
            argv = ["traces-client", *command.split()]
            _, peak_megabytes = timing.measure_with_peak_memory(sandbox, argv)
            yield IMPORT_TABLE, f"Peak memory of `{command}`, MB", f"{peak_megabytes:.0f}"
        size = sum(path.stat().st_size for path in sandbox.data.glob("ledger*"))
        yield IMPORT_TABLE, "The ledger, MB", f"{size / 1e6:.1f}"
        self.source.verify_import()

    def _build_argv(self, command):
        return command.replace("AGENT", self._agent).split()

    def _measure_processes(self, table, queries):
        for command in queries:
            argv = ["traces-client", *self._build_argv(command)]
            seconds = 0.6 if command in FREQUENT_QUERIES else 0.2
            elapsed_ms, ratio = timing.measure_against_bare_start(
                self.sandbox, argv, seconds=seconds
            )
            self._times[table, command] = elapsed_ms
            if table == DAEMON_TABLE and command in FREQUENT_QUERIES and ratio > 1.5:
                self.missed_targets.append(f"`{command}` takes {ratio:.2f} starts")
            yield table, f"`{command}`", format_with_ratio(elapsed_ms, ratio)

    def _measure_interfaces(self, client, queries):
        parsed = {}
        for command in queries:
            argv = self._build_argv(command)
            name = " ".join(argv[:2]) if argv[0] == "db" else argv[0]
            parsed[command] = name, cli.parse_arguments(argv, COMMANDS).command
        mcp_times = asyncio.run(interfaces.measure_mcp(self.sandbox, parsed))
        for command, (name, query) in parsed.items():
            times = [interfaces.measure_socket(self.sandbox, name, query)]
            times.append(interfaces.measure_python_api(client, query))
            if command in mcp_times:
                times.append(mcp_times[command])
            yield INTERFACES_TABLE, f"`{command}`", " / ".join(map(format_ms, times))
        for tab, elapsed_ms in asyncio.run(interfaces.measure_tui(client)).items():
            yield TUI_TABLE, tab, format_ms(elapsed_ms)

    def _measure_other_tools(self):
        measure_tools = other_tools.BENCHMARKS_BY_SOURCE.get(self.source.name)
        if measure_tools is None:
            return
        for name, elapsed_ms in measure_tools(self.sandbox, self._agent):
            yield (
                TOOLS_TABLE,
                name,
                "not installed" if elapsed_ms is None else format_ms(elapsed_ms),
            )
            if "stats" in name:
                self._aggregate_tool_ms = elapsed_ms
                product_times = {"`stats` with no daemon": self._times[DIRECT_TABLE, "stats"]}
            elif "first" in name:
                product_times = {"the first import": self._first_import_ms}
                if self._first_answer_ms:
                    product_times["the first `why`"] = self._first_answer_ms
            else:
                product_times = {
                    "`why AGENT` with the daemon": self._times[DAEMON_TABLE, "why AGENT"],
                    "`why AGENT` with no daemon": self._times[DIRECT_TABLE, "why AGENT"],
                }
            for label, product_ms in product_times.items():
                self._check_ratio(label, product_ms, name, elapsed_ms)

    def _compare_aggregates(self):
        for (table, command), elapsed_ms in self._times.items():
            if table == DAEMON_TABLE and command.startswith(AGGREGATE_COMMANDS):
                label = f"`{command}` with the daemon"
                self._check_ratio(label, elapsed_ms, "DuckDB", self._aggregate_tool_ms)

    def _check_ratio(self, label, product_ms, tool_name, tool_ms):
        """Record a missed target unless `tool_ms` is None or at least twice `product_ms`."""
        if tool_ms and (ratio := product_ms / tool_ms) > 0.5:
            self.missed_targets.append(f"{label} takes {ratio:.2f} of the time of {tool_name}")

    def _measure_live_writes(self, client):
        write_record = self.source.write_live_record
        if write_record is None:
            return
        elapsed_ms, ratio = timing.measure_against_bare_start(
            self.sandbox, ["traces-client", "why"], before=write_record
        )
        yield DAEMON_TABLE, "`why`, right after a write", format_with_ratio(elapsed_ms, ratio)
        if self.source.name == "database":  # the daemon reads the database only on a query
            return
        with closing(client.watch()) as changes:
            next(changes)

            def write_and_await_change():
                write_record()
                next(change for change in changes if change.type == "dispatch")

            elapsed_ms = timing.measure_median(
                write_and_await_change, runs=30, before=lambda: time.sleep(0.08)
            )
        bare_ms = timing.measure_median(
            timing.make_process_runner(self.sandbox, timing.BARE_PYTHON_ARGV), runs=20
        )
        yield (
            DAEMON_TABLE,
            "From a write to `watch`",
            format_with_ratio(elapsed_ms, elapsed_ms / bare_ms),
        )


def measure_recorder():
    """Print the time of a recorder call relative to a plain JSON append, and its import time."""
    from traces_client.recorder import record_evidence_route_decision

    calls, fields = range(1000), {"agent": "reviewer", "task": "Review the invoice export"}

    def append_plain_lines():
        for _ in calls:
            with open(sandbox.home / "plain.jsonl", "a") as file:
                record = {"id": recorder_lines.generate_id(), "ts": time.time(), **fields}
                file.write(json.dumps(record) + "\n")

    with Sandbox.create_temporary() as sandbox:
        os.environ.update(sandbox.env)
        call_us = timing.measure_median(
            lambda: [record_evidence_route_decision(session_id="s1", **fields) for _ in calls],
            runs=15,
        )
        call_cell = format_with_ratio(
            call_us, call_us / timing.measure_median(append_plain_lines, runs=15)
        )
        import_timing = timing.measure_against_bare_start(
            sandbox, [sys.executable, "-c", "import traces_client.recorder"]
        )
    import_cell = format_with_ratio(*import_timing)
    print(f"\nA recorder call, µs (bare appends): {call_cell}. Its import, ms: {import_cell}.")


def measure_source(input_class, sizes, seed):
    """Print the tables of `input_class` at each of `sizes`, and return the missed targets."""
    tables, missed_targets = defaultdict(lambda: defaultdict(list)), []
    name = input_class.label or input_class.name
    for size in sizes:
        print(f"{name}: {size:,} {input_class.unit}", file=sys.stderr)
        with Sandbox.create_temporary() as sandbox, chdir(sandbox.home):
            runner = BenchmarkRunner(sandbox, input_class(sandbox, size, seed))
            for table, row, cell in runner.measure_all():
                tables[table][row].append(cell)
        label = f"{name}, {size:,} {input_class.unit}"
        missed_targets += [f"{label}: {target}" for target in runner.missed_targets]
    print(f"\n## {name}, by {input_class.unit}")
    for table, rows in tables.items():
        print(f"\n| {table} | {' | '.join(f'{size:,}' for size in sizes)} |")
        print("|---" + "|--:" * len(sizes) + "|")
        for row, cells in rows.items():
            print(f"| {row} | {' | '.join(cells)} |", flush=True)
    return missed_targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--sizes", type=int, nargs="+", help="instead of each source's own")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    missed_targets = []
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, {system}, seed {arguments.seed}.")
    for name in arguments.sources:
        input_class = INPUTS[name]
        if input_class.missing_dependency:
            print(f"\n## {name}\n")
            print(f"Skipped, as it needs {input_class.missing_dependency}.")
        else:
            missed_targets += measure_source(
                input_class, arguments.sizes or input_class.sizes, arguments.seed
            )
    measure_recorder()
    print("\n## Over 1.5 starts, or not twice as fast as another tool\n")
    print("\n".join(f"- {target}" for target in missed_targets) or "Nothing.")


if __name__ == "__main__":
    main()
