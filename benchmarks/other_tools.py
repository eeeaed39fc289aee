"""Benchmarks of the tools that users could run instead of route-traces.

On the log, each tool prints the `ts` and an outcome of an agent's latest decision. They join on
session and key alone, which is cheaper and often wrong, so only the decision is compared.
"""

import json
import shutil
import sys

from benchmarks import timing

SCAN_SCRIPT = """
import json, sys
path, agent = sys.argv[1:]
last, outcomes = None, {}
for line in open(path, encoding="utf-8"):
    event = json.loads(line)
    if event["type"] == "outcome":
        if event["key"].startswith(agent):
            outcomes[event["session"], event["key"]] = event["outcome"]
    elif event["agent"] == agent and (last is None or event["ts"] > last["ts"]):
        last = event
print(last["ts"], outcomes.get((last["session"], f"{agent}:{last['skill']}")))
"""

JQ_FILTER = """
reduce inputs as $e ({};
  if $e.agent == $agent and $e.ts > (.last.ts // 0) then {last: $e}
  elif $e.session == .last.session and $e.key == "\\($agent):\\(.last.skill)"
    then .outcome = $e.outcome
  else . end)
| "\\(.last.ts) \\(.outcome)"
"""

DUCKDB_WHY_SCRIPT = """
import duckdb, sys
print(*duckdb.execute('''
  WITH events AS MATERIALIZED (
    SELECT * FROM read_json($path, format = 'newline_delimited', columns = {ts: 'DOUBLE',
      session: 'VARCHAR', agent: 'VARCHAR', skill: 'VARCHAR', key: 'VARCHAR', outcome: 'VARCHAR'})
    WHERE agent = $agent OR starts_with(key, $agent)),
  last AS (SELECT * FROM events WHERE agent = $agent ORDER BY ts DESC LIMIT 1)
  SELECT last.ts, o.outcome FROM last LEFT JOIN events o
    ON o.session = last.session AND o.key = last.agent || ':' || last.skill
  ORDER BY o.ts DESC LIMIT 1''', dict(zip(["path", "agent"], sys.argv[1:]))).fetchone())
"""

DUCKDB_STATS_SCRIPT = """
import duckdb, sys
print(duckdb.execute('''
  WITH events AS MATERIALIZED (
    SELECT * FROM read_json($path, format = 'newline_delimited',
      columns = {agent: 'VARCHAR', key: 'VARCHAR', outcome: 'VARCHAR'}))
  SELECT count(agent), count(*) FILTER (outcome = 'failure') FROM events
  GROUP BY coalesce(agent, split_part(key, ':', 1)) ORDER BY 1 DESC''',
  {"path": sys.argv[1]}).fetchall()[0][0])
"""

JSON_LOADS_SCRIPT = """
import json, sys
for line in open(sys.argv[1], encoding="utf-8"):
    json.loads(line)
"""


OFFLINE_ENV = {
    "AGENTSVIEW_TELEMETRY_ENABLED": "0",
    "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
    "AGENTSVIEW_NO_DAEMON": "1",
    "TOKSCALE_PRICING_CACHE_ONLY": "1",
}
# For each tool: its arguments, its setup subcommand, and a getter for the output token count.
TRANSCRIPT_TOOLS = {
    "aiburn": (
        "session --claude --all --json",
        None,
        lambda answer: sum(group["output"] for group in answer["groups"]),
    ),
    "ccusage": (
        "claude session --offline --json",
        None,
        lambda answer: answer["totals"]["outputTokens"],
    ),
    "tokscale": (
        "models --client claude --json --no-spinner",
        None,
        lambda answer: answer["totalOutput"],
    ),
    "agentsview": (
        "usage daily --all --offline --json --no-sync",
        "sync",
        lambda answer: answer["totals"]["outputTokens"],
    ),
}


def measure_log_tools(sandbox, agent):
    """Verify each tool's answer and yield (name, milliseconds), or None if it is not installed."""
    latest_ts = sandbox.query_json("why", agent)["dispatch"]["ts"]
    max_dispatch_count = sandbox.query_json("stats")["groups"][0]["dispatches"]
    for name, argv, expected in (
        ("stdlib scan", [sys.executable, "-c", SCAN_SCRIPT, sandbox.log, agent], latest_ts),
        ("jq", ["jq", "-rn", "--arg", "agent", agent, JQ_FILTER, sandbox.log], latest_ts),
        ("DuckDB", [sys.executable, "-c", DUCKDB_WHY_SCRIPT, sandbox.log, agent], latest_ts),
        (
            "DuckDB, for `stats`",
            [sys.executable, "-c", DUCKDB_STATS_SCRIPT, sandbox.log],
            max_dispatch_count,
        ),
    ):
        if not shutil.which(argv[0]):
            yield name, None
            continue
        output = sandbox.run_command(*argv[1:], program=argv[0]).stdout
        assert abs(float(output.split()[0]) - expected) < 1e-5, (name, output)
        yield name, timing.measure_median(timing.make_process_runner(sandbox, argv), runs=20)


def measure_transcript_tools(sandbox, agent):
    """Yield (name, milliseconds) for each transcript reader, or None if it is not installed.

    These tools total the usage of whole sessions, so each must count at least the agents' tokens.
    """
    sandbox.env |= OFFLINE_ENV | {"CLAUDE_PROJECTS_DIR": str(sandbox.projects)}
    (sandbox.home / ".claude").symlink_to(sandbox.projects.parent)
    dispatches = sandbox.query_json("list", "--limit", 0)["dispatches"]
    usages = [dispatch["execution"]["tokens"] for dispatch in dispatches]
    agent_tokens = sum(usage["output"] for usage in usages if usage)
    for name, (flags, import_command, get_output_tokens) in TRANSCRIPT_TOOLS.items():
        if not shutil.which(name):
            yield from ((f"{name}, first run", None), (name, None))
            continue
        run = timing.make_process_runner(sandbox, [name, *flags.split()])
        first_run = (
            timing.make_process_runner(sandbox, [name, import_command]) if import_command else run
        )
        yield f"{name}, first run", timing.measure_once(first_run)
        assert (
            get_output_tokens(json.loads(sandbox.run_command(*flags.split(), program=name).stdout))
            >= agent_tokens
            > 0
        )
        yield name, timing.measure_median(run, runs=9, seconds=8)


def measure_codex_tools(sandbox, agent):
    """Yield (name, milliseconds) for ccusage, which keeps no cache, or None if it is missing."""
    argv = ["ccusage", "codex", "session", "--offline", "--json"]
    if not shutil.which(argv[0]):
        yield "ccusage, first run", None
        return
    totals = json.loads(sandbox.run_command(*argv[1:], program=argv[0]).stdout)["totals"]
    assert totals["outputTokens"] > 0
    run = timing.make_process_runner(sandbox, argv)
    yield "ccusage, first run", timing.measure_median(run, runs=3)


BENCHMARKS_BY_SOURCE = {
    "log": measure_log_tools,
    "transcript": measure_transcript_tools,
    "codex": measure_codex_tools,
}
