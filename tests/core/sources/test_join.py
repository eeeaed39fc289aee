import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import SandboxFixture
from tests.helpers.log_events import (
    ABSENT,
    DAY_SECONDS,
    HOUR,
    T0,
    build_decision,
    build_outcome,
    build_report,
    encode_events,
)
from traces_client.api import Check, Client, List
from traces_core.config.settings import Caller

OPEN, PASSED_OVER = None, "passed_over"
STALE = "stale-no-reaction"


def join_events(sandbox, *events):
    """Replace the log with `events` and return its dispatches in line order."""
    sandbox.log.write_bytes(encode_events(*events))
    return sorted(sandbox.list_dispatches(now=T0), key=lambda dispatch: dispatch.line)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        pytest.param(
            [build_decision(0), build_decision(60), build_outcome(99)],
            [PASSED_OVER, 3],
            id="latest decision matches",
        ),
        pytest.param(
            [
                build_decision(0),
                build_decision(1),
                build_decision(2),
                build_outcome(99),
                build_outcome(99.01),
            ],
            [PASSED_OVER, 4, 5],
            id="burst matches in order",
        ),
        pytest.param(
            [build_decision(0), build_decision(1, session="s2"), build_outcome(99)],
            [3, OPEN],
            id="same session only",
        ),
        pytest.param(
            [
                build_decision(0),
                build_decision(1),
                build_decision(2),
                build_outcome(99),
                build_outcome(105),
            ],
            [PASSED_OVER, PASSED_OVER, 4],
            id="gap ends burst",
        ),
        pytest.param(
            [
                build_decision(0, "a:x"),
                build_decision(10, "b:y"),
                build_outcome(100, "a:x"),
                build_outcome(200, "b:y"),
            ],
            [3, 4],
            id="leftover outcome matches only candidate",
        ),
        pytest.param(
            [build_decision(99), build_outcome(9)], [OPEN], id="later decision never matches"
        ),
        pytest.param(
            [
                build_decision(0),
                build_decision(1),
                build_outcome(99),
                build_decision(99, session="s2"),
                build_outcome(99.1),
            ],
            [3, 5, OPEN],
            id="another session does not end a burst",
        ),
        pytest.param(
            [build_decision(0), build_decision(1), build_outcome(DAY_SECONDS + 59)],
            [PASSED_OVER, 3],
            id="before queue expiry",
        ),
        pytest.param(
            [build_decision(0), build_decision(1), build_outcome(DAY_SECONDS + 62)],
            [PASSED_OVER, PASSED_OVER],
            id="after queue expiry",
        ),
        pytest.param(
            [
                build_decision(0, "a:"),
                build_decision(1),
                build_outcome(9, reason="tool-errors"),
                build_outcome(99, "a:"),
            ],
            [4, 3],
            id="tool errors may be a partial drain",
        ),
        pytest.param(
            [build_decision(0), build_decision(5 * HOUR), build_outcome(7 * HOUR, reason=STALE)],
            [3, OPEN],
            id="stale outcome matches old decision",
        ),
        pytest.param(
            [build_decision(0), build_report(9)], [OPEN], id="report finalizes no decision"
        ),
        pytest.param(
            [
                build_decision(0),
                build_report(9, reason=ABSENT),
                build_report(10, reason="rejection", routing_relevant=False),
            ],
            [OPEN],
            id="reports with no reason, or not relevant",
        ),
        pytest.param(
            [build_decision(0), build_report(9, reason=ABSENT, routing_relevant=ABSENT)],
            [2],
            id="failure in oldest format is an outcome",
        ),
        pytest.param([build_decision(0, "Go:Review"), build_outcome(9)], [2], id="any letter case"),
        pytest.param(
            [build_decision(0), build_outcome(9, outcome="sublime")], [2], id="an unknown outcome"
        ),
    ],
)
def test_outcome_burst_matches_suffix_of_pending_decisions(sandbox, events, expected):
    """`expected` has each decision's outcome line number, or its cause if it has no outcome."""
    assert [
        dispatch.outcome.line if dispatch.outcome else dispatch.cause
        for dispatch in join_events(sandbox, *events)
    ] == expected


def test_unmatched_outcomes_are_orphans(sandbox):
    sandbox.append_events(
        build_decision(0), build_outcome(9), build_outcome(9.01), build_outcome(9.02, "other:")
    )
    assert [line.line for line in sandbox.execute_query(Check()).orphans] == [4, 3]


def test_report_attaches_to_latest_decision_and_is_guess_without_session(sandbox):
    events = [
        build_decision(0),
        build_decision(1),
        build_decision(2, session="s2"),
        build_report(9),
        build_report(9, session=""),
    ]
    dispatches = join_events(
        sandbox, *events, build_report(2 * DAY_SECONDS, session=""), build_report(9, "never:seen")
    )
    assert [
        [(report.line, report.guess) for report in dispatch.reports] for dispatch in dispatches
    ] == [
        [],
        [(4, False)],
        [(5, True)],
    ]


def test_pairing_is_ambiguous_only_when_log_cannot_decide(sandbox):
    def list_ambiguities(*events):
        return [
            dispatch.ambiguous.split()[0]
            for dispatch in join_events(sandbox, *events)
            if dispatch.ambiguous
        ]

    differing_outcomes = [build_outcome(9), build_outcome(9.01, reason="tool-errors")]
    assert (
        list_ambiguities(build_decision(0), build_decision(0.01), *differing_outcomes)
        == ["siblings"] * 2
    )
    assert list_ambiguities(build_decision(0), build_decision(5), *differing_outcomes) == []
    assert (
        list_ambiguities(
            build_decision(0), build_decision(0.01), build_outcome(9), build_outcome(9.01)
        )
        == []
    )
    assert (
        list_ambiguities(
            build_decision(0), build_decision(5), build_outcome(9, reason="tool-errors")
        )
        == ["more"] * 2
    )
    assert list_ambiguities(build_decision(0), build_decision(5), build_outcome(9)) == []
    session_end_outcome = build_outcome(9, reason="session-end-no-reaction")
    assert (
        list_ambiguities(build_decision(0), build_decision(5), session_end_outcome) == ["more"] * 2
    )


STEP = st.tuples(
    st.sampled_from([0.01, 0.01, 3, 60, 7 * HOUR, DAY_SECONDS, -2]),
    st.sampled_from(["a:x", "a:x", "b:"]),
    st.sampled_from(["s1", "s1", ""]),
    st.sampled_from([None, None, None, "acceptance", "tool-errors", STALE, "report"]),
)


@given(st.lists(STEP, max_size=40))
def test_incremental_read_equals_full_read(steps):
    offset_seconds, events = 0, []
    for delay_seconds, key, session, reason in steps:
        offset_seconds += delay_seconds
        build_event = {None: build_decision, "report": build_report}.get(reason)
        events.append(
            build_event(offset_seconds, key, session)
            if build_event
            else build_outcome(offset_seconds, key, session, reason)
        )
    with (
        SandboxFixture.create_temporary() as incremental_sandbox,
        SandboxFixture.create_temporary() as full_sandbox,
    ):
        client = Client(
            daemon=False, caller=Caller(str(incremental_sandbox.home), incremental_sandbox.env)
        )
        for event in events:
            incremental_sandbox.append_events(event)
            client.ask(List(limit=1))
        full_sandbox.append_events(*events)
        assert client.ask(List(limit=0)).dispatches[::-1] == full_sandbox.list_dispatches()
