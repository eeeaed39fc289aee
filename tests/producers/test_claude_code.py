"""The real Claude Code, scored against a daemon that ran during the scenarios.

`make test-producers` runs this module, and passes its options as PRODUCER_* variables.
"""

import json

import pytest

from tests.conftest import REAL_ENV, require_condition
from tests.producers import installation, options
from tests.producers.claude_code.capture import read_truth_rows
from tests.producers.claude_code.scenarios import load_scenarios
from tests.producers.claude_code.score import compute_capture_score, compute_score
from tests.producers.product import DAEMON_ANSWERS_FILE_NAME, DAEMON_LOG_FILE_NAME
from tests.producers.usage_score import assert_served_tokens
from traces_core.sources.claude_code.source import ClaudeCodeSource

pytestmark = pytest.mark.producers

PACKAGE = "@anthropic-ai/claude-code"
EXECUTABLE = f"{PACKAGE}-linux-{installation.NPM_ARCHITECTURE}/claude"


@pytest.fixture
def scenario_names():
    return options.require_scenarios(load_scenarios())


@pytest.fixture
def release_directory(sandbox, real_env):
    missing = installation.list_missing_requirements("git", "tmux")
    require_condition(not missing, ", ".join(missing))
    environment = sandbox.env | real_env | installation.build_npm_environment(REAL_ENV)
    requested_version = options.select_version(
        "claude-code", ClaudeCodeSource.newest_tested_version
    )
    version = installation.resolve_version(PACKAGE, requested_version, environment)
    directory = installation.install_producer(PACKAGE, version, EXECUTABLE, environment)
    installation.install_product(directory, environment)
    return directory


def test_daemon_matches_truth_of_real_claude_code(
    scenario_names, release_directory, tmp_path, subtests
):
    seed = options.select_seed()
    capture_directory = tmp_path / "capture"
    description = f"{release_directory.name}, SEED={seed}, capture in {capture_directory}"
    print(f"\n{description}", flush=True)
    arguments = ["/home/user/capture", "--seed", seed, "--only", *scenario_names]
    exit_status = installation.run_in_sandbox(
        release_directory, tmp_path, "tests.producers.claude_code.run", *arguments
    )
    with subtests.test("every scenario ran"):
        assert exit_status == 0, description

    answers = json.loads((capture_directory / DAEMON_ANSWERS_FILE_NAME).read_text())
    with subtests.test("the live daemon matches the truth"):
        score = compute_score(read_truth_rows(capture_directory), answers["dispatches"])
        print(f"\n{score.report}")
        assert score.is_passing, f"{description}\n{score.report}"
    with subtests.test("a first read of the capture matches the truth"):
        score = compute_capture_score(capture_directory)
        assert score.is_passing, f"{description}\n{score.report}"
    with subtests.test("cost has the tokens that were served and recorded"):
        assert_served_tokens(capture_directory, answers["cost"])
    if "edited-definition" in scenario_names:
        with subtests.test("only an edit changes agent_version"):
            edited = [each for each in answers["dispatches"] if each["agent"] == "edited-agent"]
            versions = [each["agent_version"] for each in reversed(edited)]
            assert [versions.index(version) for version in versions] == [0, 0, 2, 3, 0], versions
    with subtests.test("the transcript format is recognized"):
        diagnostics = answers["check"]["transcript_faults"] + [
            alert for alert in answers["alerts"] if alert["rule"] == "transcript-format"
        ]
        assert not diagnostics, f"{description}\n{json.dumps(diagnostics, indent=2)}"
    with subtests.test("the daemon logged no traceback"):
        log_lines = (capture_directory / DAEMON_LOG_FILE_NAME).read_text().splitlines()
        assert [line for line in log_lines if "at" in json.loads(line)] == [], description
