"""An invalid value affects only its own line."""

import pytest


@pytest.mark.parametrize("timestamp", ["yesterday", "2200-01-01T00:00:00Z"])
def test_notification_with_invalid_timestamp(sandbox, session, list_dispatches, timestamp):
    subagent = session.launch_subagent()
    assert [dispatch.result for dispatch in list_dispatches()] == ["running"]
    session.fields["timestamp"] = timestamp
    session.write_notification(subagent.agent_id, result="Done.")
    del session.fields["timestamp"]
    session.write_completion(session.write_agent_call(), agent="a2")
    assert [(dispatch.result, dispatch.result_basis) for dispatch in list_dispatches()] == [
        ("unknown", "unreadable-result"),
        ("clean", "completed"),
    ]
    assert sandbox.query_json("check")["transcript_faults"]


def test_boolean_session_cost_is_ignored(session, get_dispatch):
    session.write_completion(session.write_agent_call())
    session.write_record("cost-state", startTime=int(session.at * 1000), totalCostUSD=True)
    assert get_dispatch().result == "clean"
