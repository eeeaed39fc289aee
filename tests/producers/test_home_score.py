"""The scorer of Codex and OpenCode captures has no tolerance."""

import pytest

from tests.producers.home_score import compute_score

COMMON_FIELDS = {"id": "call_1", "session": "root", "agent": "explorer", "asked": "Check it."}
EXECUTION = {"status": "completed", "model": "gpt-5.5", "tokens": {"input": 5}, "tool_calls": 2}
ROW = COMMON_FIELDS | EXECUTION | {"scenario": "basic", "parent": None}
ROW |= {"reason": "It is independent.", "returned": "No defects."}
ROW |= {"task": "Review it.", "tools": ["read", "edit"]}
STEPS = [{"tool": "read"}, {"tool": "edit"}]
DISPATCH = COMMON_FIELDS | {
    "result": "clean",
    "stated_reason": "It is independent.",
    "execution": EXECUTION,
    "transcript": {"returned": "No defects."},
    "show": {"prompt": "Review it.", "steps": STEPS, "report": "No defects."},
}


@pytest.mark.parametrize("field", sorted(ROW.keys() - {"scenario"} | {"final_status"}))
def test_one_wrong_field_fails(field):
    assert compute_score([ROW], [DISPATCH]).is_passing
    assert not compute_score([ROW | {field: "other"}], [DISPATCH]).is_passing


@pytest.mark.parametrize("dispatch_count", [0, 2])
def test_missing_or_duplicate_dispatch_fails(dispatch_count):
    assert not compute_score([ROW], [DISPATCH] * dispatch_count).is_passing
