"""A stored run of the Claude Code scenarios, scored against its truth."""

import pytest

from tests.producers.claude_code.capture import read_truth_rows
from tests.producers.claude_code.scenarios import load_scenarios
from tests.producers.claude_code.score import (
    compute_capture_score,
    compute_score,
    list_captured_dispatches,
)


@pytest.fixture
def capture_directory(shared_directory):
    return shared_directory / "captures/claude-code-live"


def test_client_matches_truth_of_live_capture(capture_directory):
    score = compute_capture_score(capture_directory)
    assert score.is_passing, score.report


def test_scorer_rejects_wrong_result_and_wrong_dispatch_count(capture_directory):
    rows = read_truth_rows(capture_directory)
    dispatches = list_captured_dispatches(capture_directory)
    assert not compute_score(rows, dispatches[1:]).is_passing
    assert not compute_score(rows, [*dispatches, dispatches[0]]).is_passing
    failure = next(dispatch for dispatch in dispatches if dispatch["result"] == "failed")
    failure["result"] = "clean"
    score = compute_score(rows, dispatches)
    assert not score.is_passing
    assert "result 'clean', expected 'failed'" in score.report


def test_registry_contains_every_captured_scenario(capture_directory):
    captured_names = {row["scenario"] for row in read_truth_rows(capture_directory)}
    assert captured_names <= load_scenarios().keys()
