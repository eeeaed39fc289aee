"""The real producers' output, scored against its ground truth."""

import json
import re
import shutil
import subprocess
import sys
from itertools import product

import pytest

from tests.helpers.log_events import DAY_SECONDS, T0, parse_json_lines
from traces_client.api import Alerts


def run_conformance_check(shared, check, capture):
    argv = [sys.executable, shared / "tools/conformance.py", check, shared / "captures" / capture]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("check", "capture"),
    [
        *product(["join", "evidence", "reports", "results"], ["real-hooks", "november-port"]),
        ("alerts", "real-hooks"),
        ("transcripts", "transcripts"),
    ],
)
def test_capture_passes_conformance_check(shared_directory, check, capture):
    process = run_conformance_check(shared_directory, check, capture)
    assert process.returncode == 0, process.stdout + process.stderr


def test_failure_count_is_equal_across_commands(sandbox, capture):
    failed = sandbox.query_json("failures", "--limit", "0")["dispatches"]
    assert sandbox.query_json("list", "--result", "failed")["total"] == len(failed) > 50
    for command in ("stats", "report"):
        assert sandbox.query_json(command)["total"]["failed"]["count"] == len(failed)
    assert (
        f'dispatch_results{{result="failed"}} {len(failed)}.0'
        in sandbox.run_command("metrics").stdout
    )
    for line in (536, 541, 545):
        assert " → failed" in sandbox.run_command("why", "--line", line).stdout


def test_alerts_on_real_transcripts_warn_only_of_outage_and_model_changes(
    sandbox, shared_directory
):
    shutil.copytree(shared_directory / "captures/transcripts/projects", sandbox.projects)
    alerts = sandbox.execute_query(Alerts(all=True)).alerts
    rules = sorted(alert.rule for alert in alerts if alert.severity != "info")
    assert rules == [*["model-changed"] * 3, "provider-errors"]


def test_recent_real_transcripts_match_their_labels(shared_directory):
    argv = [
        shared_directory / "tools/score_sessions.py",
        shared_directory / "captures/claude-code-recent",
    ]
    scorer = subprocess.run([sys.executable, *argv], capture_output=True, text=True)
    assert scorer.returncode == 0, scorer.stdout + scorer.stderr


def test_why_explains_agent_substitution(sandbox, shared_directory):
    capture_directory = shared_directory / "captures/november-port"
    for name in ("route-events.jsonl", "learning.db"):
        shutil.copyfile(capture_directory / name, sandbox.learning / name)
    assert sandbox.query_json("why", "golang-general-engineer")["coerced"]["times"] == 3


def test_join_scores_96_percent_on_november_simulation_and_marks_misses_ambiguous(
    sandbox, shared_directory
):
    scores = re.findall(
        r"(\d+)/(\d+) right",
        run_conformance_check(shared_directory, "join", "november-model").stdout,
    )
    assert [int(correct_count) / int(total) >= 0.96 for correct_count, total in scores] == [
        True,
        True,
    ]
    capture_directory = shared_directory / "captures/november-model"
    truth = {
        row["line"]: row["outcome_line"]
        for row in parse_json_lines((capture_directory / "truth.jsonl").read_bytes())
    }
    for dispatch in sandbox.query_json("list", "--limit", "0", "--learning-dir", capture_directory)[
        "dispatches"
    ]:
        assert (dispatch["outcome"] or {}).get("line") == truth[dispatch["line"]] or dispatch[
            "ambiguous"
        ]


def test_failure_reports_attach_to_their_target_decisions(sandbox, capture):
    dispatches = sandbox.query_json("list", "--limit", "0")["dispatches"]
    attached = {
        report["line"]: dispatch["line"]
        for dispatch in dispatches
        for report in dispatch["reports"]
    }
    for truth in parse_json_lines((capture / "truth-reports.jsonl").read_bytes()):
        assert attached.get(truth["line"]) == truth["aimed_at"] or truth["ambiguous"]


def generate_healthy_year(sandbox, shared, seed, finalized):
    flags = f"--events=6000 --seed={seed} --finalized={finalized} --end={T0}".split()
    subprocess.run([sys.executable, shared / "tools/make_log.py", sandbox.log, *flags], check=True)
    return sandbox.log.read_bytes()


def replay_warnings(sandbox, data):
    sandbox.log.write_bytes(data)
    alerts = sandbox.execute_query(Alerts(all=True, now=T0 + 30 * DAY_SECONDS)).alerts
    return [alert for alert in alerts if alert.severity != "info"]


@pytest.mark.parametrize("finalized", [0.09, 0.7])
@pytest.mark.soak
def test_alerts_raise_no_warning_on_ten_healthy_years(sandbox, shared_directory, finalized):
    for seed in range(10):
        assert (
            replay_warnings(
                sandbox, generate_healthy_year(sandbox, shared_directory, seed, finalized)
            )
            == []
        )


@pytest.mark.parametrize("seed", range(5))
def test_outcomes_stopped_fires_within_60_expired_decisions(sandbox, shared_directory, seed):
    lines = generate_healthy_year(sandbox, shared_directory, seed, 0.7).split(b"\n")[:-1]
    cutoff_line = 1000 * (seed + 1)
    remaining_lines = lines[:cutoff_line] + [
        line for line in lines[cutoff_line:] if json.loads(line)["type"] == "decision"
    ]
    (alert,) = replay_warnings(sandbox, b"\n".join(remaining_lines))
    assert (alert.rule, alert.state) == ("outcomes-stopped", "firing")
    assert 0 < alert.fired_line - cutoff_line <= 60
