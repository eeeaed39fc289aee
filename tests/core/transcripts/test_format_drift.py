"""What `check`, `doctor` and the alerts report when the transcript format changes."""

import shutil
from collections import defaultdict
from datetime import datetime

import pytest

from tests.helpers.log_events import T0, parse_json_lines
from traces_core.sources.claude_code.source import ClaudeCodeSource


def write_unrecognized_notification(session):
    session.write_notification(session.launch_subagent().agent_id, "paused")


def write_unrecognized_idle_reason(session):
    session.write_tool_result(session.write_agent_call(), status="teammate_spawned", name="ada")
    idle = {"type": "idle_notification", "from": "ada", "idleReason": "paused"}
    session.write_teammate_message("ada", idle)


@pytest.mark.parametrize(
    ("write_dispatch", "expected_text"),
    [
        (
            lambda session: session.write_tool_result(session.write_agent_call(), status="paused"),
            'status "paused"',
        ),
        (write_unrecognized_notification, 'status "paused"'),
        (write_unrecognized_idle_reason, 'status "paused"'),
        (
            lambda session: session.write_tool_result(session.write_agent_call(), state="failed"),
            "result without status",
        ),
    ],
)
def test_unrecognized_result_names_value_and_version(
    sandbox, session, get_dispatch, write_dispatch, expected_text
):
    session.fields["version"] = "9.1.0"
    write_dispatch(session)
    assert get_dispatch().result == "unknown"
    (alert,) = sandbox.query_json("alerts", "--now", T0 + 60)["alerts"]
    assert (alert["rule"], alert["state"]) == ("transcript-format", "firing")
    outputs = [
        sandbox.run_command(command, env={"COLUMNS": "300"}) for command in ("check", "doctor")
    ]
    assert [output.returncode for output in outputs] == [1, 1]
    for text in (alert["summary"], *(output.stdout for output in outputs)):
        assert expected_text in text
        assert "9.1.0" in text
    assert (
        f"newest seen 9.1.0, newest tested {ClaudeCodeSource.newest_tested_version}"
        in outputs[1].stdout
    )


def test_shell_task_status_is_no_drift(sandbox, session):
    session.launch_subagent()
    session.write_notification("b1shell", "timed_out")
    assert [sandbox.run_command(command).returncode for command in ("check", "doctor")] == [0, 0]


def test_doctor_names_cowork_directory(sandbox, linux):
    root = sandbox.home / "config/Claude/local-agent-mode-sessions"
    (root / "organization/account/task/.claude/projects").mkdir(parents=True)
    assert str(root) in sandbox.run_command("doctor").stdout


@pytest.mark.parametrize(
    "capture", ["claude-code-live/projects", "claude-code-recent/home/.claude/projects"]
)
def test_known_formats_raise_no_drift(sandbox, shared_directory, capture):
    shutil.copytree(shared_directory / "captures" / capture, sandbox.projects)
    rules = {alert["rule"] for alert in sandbox.query_json("alerts", "--all")["alerts"]}
    assert "transcript-format" not in rules
    assert sandbox.run_command("check").returncode == 0


def list_lines_in_time_order(project_directory):
    """Return (path, line) pairs. A line without a timestamp stays after its predecessor."""
    timed_lines = []
    for path in sorted(project_directory.rglob("*.json*")):
        ts = 0
        for line in path.read_bytes().splitlines(keepends=True):
            if path.suffix == ".jsonl" and (
                timestamp := parse_json_lines(line)[0].get("timestamp")
            ):
                ts = max(ts, datetime.fromisoformat(timestamp).timestamp())
            timed_lines.append((ts, len(timed_lines), path, line))
    return [(path, line) for _, _, path, line in sorted(timed_lines)]


@pytest.mark.soak
def test_replay_shows_no_dispatch_clean_before_its_ending(sandbox, shared_directory):
    capture = shared_directory / "captures/claude-code-live"
    rows_by_project = defaultdict(list)
    for name in ("truth.jsonl", "workflows.jsonl", "skills.jsonl"):
        for row in parse_json_lines((capture / name).read_bytes()):
            rows_by_project[row["call_at"].partition("/")[0]].append(row)
    clean_count = 0
    for project, rows in rows_by_project.items():
        shutil.rmtree(sandbox.projects, ignore_errors=True)
        shutil.rmtree(sandbox.data, ignore_errors=True)
        line_counts, locations = defaultdict(int), set()
        for path, line in list_lines_in_time_order(capture / "projects" / project):
            relative_path = path.relative_to(capture / "projects")
            (sandbox.projects / relative_path).parent.mkdir(parents=True, exist_ok=True)
            with (sandbox.projects / relative_path).open("ab") as file:
                file.write(line)
            line_counts[relative_path] += 1
            locations.add(f"{relative_path}:{line_counts[relative_path]}")
            if b'"type":"api-request' in line:  # the parser ignores these
                continue
            clean_ids = {dispatch.id for dispatch in sandbox.list_dispatches(result="clean")}
            for row in (row for row in rows if row["id"] in clean_ids):
                assert row["evidence_at"] in locations, row["scenario"]
                assert "completed" in (row["status"], row["final_status"]), row["scenario"]
        clean_count += len(clean_ids)
    assert clean_count > 40
