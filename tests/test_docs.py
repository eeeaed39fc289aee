"""The documentation's examples run, and it lists every rule and command."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import synthetic
from tests.helpers import learning_db as db
from tests.helpers.exports import export_to_file
from tests.helpers.hooks import install_hooks
from tests.helpers.log_events import (
    DAY_SECONDS,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
)
from tests.helpers.runs import write_run
from traces_client.in_process import ALL_COMMANDS
from traces_core.alerts.registry import RULES
from traces_core.config.schema import Config, read_config

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
# Commands that never exit, need a collector, or contain a placeholder.
SKIPPED_COMMANDS = re.compile(r"traces-client (watch|tui|mcp)\b|COMMAND|REPORT|--otlp|FILE")
# The only commands that must exit with status 1, each with text that shows the intended cause.
# From any other example, status 1 means that it failed or matched nothing.
COMMANDS_WITH_STATUS_1 = {
    "traces-client why cobol-engineer": "cobol-engineer",  # an agent with no dispatch
    "traces-client doctor": "legacy-marker",  # the alert that the `alerts` examples need
    "traces-client forget --before 2026-01": "1 dispatch",  # a dry run
    "traces-client forget --session 5f3a": "1 dispatch",  # a dry run
}
# A failure's cause, a session tree, a finding, a stale decision and an alert.
DEMO_OUTPUT_PATTERNS = {
    "why": r"^code-reviewer → failed: rate limited",
    "timeline": r"└─ planner .*\n.*\n.* ├─ Explore .*\n.* └─ Explore ",
    "report --since 7d": r"^\d\. `code-reviewer` ran 1 time on an unexpected model",
    "stale": r"sql-engineer:migration .* expired ",
    "alerts": r"^warning: legacy-marker$",
}


def find_code_blocks(language):
    return re.findall(f"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)


@pytest.fixture
def populated_sandbox(sandbox, remote_sandbox):
    """A sandbox with a running daemon, and data that the documented commands match."""
    now = time.time()

    def build_recent_failure(session):
        return [
            build_decision(-600, "ci-runner:", session, origin=now),
            build_outcome(-590, "ci-runner:", session, "rejection", origin=now),
        ]

    sandbox.append_events(
        build_decision(-365 * DAY_SECONDS, session="from-2025"),
        *synthetic.generate_events(600, days=70),
        *build_recent_failure("failed"),
        *build_event_series(3, build_legacy_decision, origin=now - 200),
    )
    # `forget` erases the first two of these sessions, and then matches the third by prefix.
    for session, project in (("5f3a9c1e", "api"), ("7b204d86", "shop"), ("5f3a0c2d", "api")):
        transcript = sandbox.create_transcript(
            session, now - DAY_SECONDS, cwd=sandbox.home / "src" / project
        )
        transcript.write_assistant("Reading.", tokens=(1000, 200, 0, 0))
        transcript.write_completion(transcript.write_agent_call(task=f"Review {session}"))
    db.execute_sql(sandbox.database, db.SCHEMA)
    write_run(sandbox)
    install_hooks(sandbox)

    remote_sandbox.append_events(*build_recent_failure("failed-in-ci"))
    (sandbox.home / "exports").mkdir()
    export_to_file(remote_sandbox, host="ci").rename(sandbox.home / "exports/ci.jsonl")

    sandbox.config.write_text('[notify]\ndesktop = false\ncommand = ["true"]\n')
    sandbox.start_daemon()
    return sandbox


def test_documented_commands_exit_with_expected_status(populated_sandbox):
    lines = re.findall(
        r"^(?:\$ )?(traces-client .*)", "".join(find_code_blocks("(?:sh|console)")), re.M
    )
    inline = re.findall(r"`(traces-client [^`]*)`", MANUAL)
    assert len(lines) > 20
    for line in dict.fromkeys(line for line in lines + inline if not SKIPPED_COMMANDS.search(line)):
        process = populated_sandbox.run_command("-c", line, program="sh")
        command = line.partition("#")[0].strip()
        expected_statuses = (1,) if command in COMMANDS_WITH_STATUS_1 else (0, 3)
        assert process.returncode in expected_statuses, (line, process.stdout, process.stderr)
        assert COMMANDS_WITH_STATUS_1.get(command, "") in process.stdout, line
        assert process.stderr == "", line
        assert process.stdout or ">" in line, line


def test_documented_python_and_socket_examples_run(populated_sandbox):
    query_process, recorder_process = (
        populated_sandbox.run_command("-c", code, program=sys.executable)
        for code in find_code_blocks("python")
    )
    assert (query_process.stderr, query_process.stdout.startswith("python-engineer:")) == ("", True)
    assert recorder_process.stderr == ""
    assert populated_sandbox.query_json("why", "remote")["dispatch"]["result"] == "approved"
    with populated_sandbox.connect_socket() as peer, peer.makefile("rb") as replies:
        for request in "".join(find_code_blocks("jsonl")).splitlines(keepends=True):
            peer.sendall(request.encode())
            assert json.loads(replies.readline())["error"] is None


def test_documented_configs_load_and_include_defaults(sandbox):
    configs = []
    for number, text in enumerate(find_code_blocks("toml")):
        path = sandbox.home / f"{number}.toml"
        path.write_text(text)
        configs.append(read_config(str(path)))
    assert Config(queue_dir="/tmp") in configs


def test_documented_prometheus_config_is_valid(sandbox, find_program):
    queries = [
        line for line in find_code_blocks("promql")[0].splitlines() if line and line[0] != "#"
    ]
    rules = [{"record": f"example{index}", "expr": query} for index, query in enumerate(queries)]
    (sandbox.home / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    (sandbox.home / "prometheus.yml").write_text(find_code_blocks("yaml")[0])
    subprocess.run([find_program("promtool"), "check", "config", "prometheus.yml"], check=True)


def test_demo_shows_each_feature_and_matches_readme(sandbox):
    demo_argv = [sys.executable, "-m", "examples.demo"]
    env = sandbox.env | {"COLUMNS": "100"}
    process = subprocess.run(demo_argv, cwd=ROOT, env=env, capture_output=True, text=True)
    assert process.returncode == 0
    for line in "".join(find_code_blocks("console")[:2]).splitlines():
        assert line in process.stdout or "When" in line or line.strip() == "..."
    sections = re.findall(r"^\$ traces-client ([^\n]*)\n(.*?)^# ", process.stdout, re.M | re.S)
    output_by_command = dict(sections)
    for command, pattern in DEMO_OUTPUT_PATTERNS.items():
        assert re.search(pattern, output_by_command[command], re.M), command


def test_docs_list_every_rule_and_command_and_have_no_broken_link():
    for name, rule in RULES.items():
        assert f"| `{name}` | {rule.severity} |" in MANUAL
    for name in ALL_COMMANDS:
        assert re.search(f"(traces-client |`){name}[ `\\n]", MANUAL), name
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists()
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in PAGES[target].lower()
