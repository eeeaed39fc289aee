"""The notes of `failures`."""

from tests.helpers.log_events import DAY_SECONDS, T0, build_decision, build_outcome, build_report


def test_unmatched_report_suppresses_no_match_note_despite_earlier_failure(sandbox):
    sandbox.append_events(
        build_decision(0),
        build_outcome(5, reason="tool-errors"),
        build_report(2 * DAY_SECONDS, "never:seen", "s2"),
    )
    answer = sandbox.query_json("failures", "--since", T0 + DAY_SECONDS)
    assert [line["key"] for line in answer["unmatched"]] == ["never:seen"]
    assert not any("No recorded failure" in note for note in answer["notes"])
