import itertools
from collections import Counter, defaultdict
from typing import get_args

import pytest

from benchmarks import synthetic
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision
from tests.helpers.runs import write_run
from traces_client.api import Client, List, Stats, Why
from traces_core.commands.stats import GroupBy


def test_list_filter_combinations_match_linear_scan(sandbox):
    sandbox.append_events(*synthetic.generate_events(300, end=T0, days=6))
    client = Client(daemon=False)
    all_dispatches = client.ask(List(limit=0, now=T0)).dispatches
    sample = all_dispatches[70]
    for state, outcome, agent, session, since, until in itertools.product(
        [None, "pending", "finalized", "never_finalized"],
        [None, "failure", "none"],
        [None, sample.agent],
        [None, sample.session],
        [None, T0 - 4 * DAY_SECONDS],
        [None, T0 - DAY_SECONDS / 2],
    ):
        expected = [
            dispatch.line
            for dispatch in all_dispatches
            if state in (None, dispatch.state)
            and outcome in (None, dispatch.outcome.outcome if dispatch.outcome else "none")
            and agent in (None, dispatch.agent)
            and session in (None, dispatch.session)
            and (since or 0) <= dispatch.ts < (until or 2 * T0)
        ]
        filters = {"state": state, "outcome": outcome, "agent": agent, "session": session}
        answer = client.ask(List(**filters, since=since, until=until, limit=9, now=T0))
        assert ([dispatch.line for dispatch in answer.dispatches], answer.total) == (
            expected[:9],
            len(expected),
        )


def test_why_ranks_exact_name_then_current_session_then_picked_agent(sandbox):
    sandbox.append_events(
        build_decision(0, "go:review", "current"),
        build_decision(1, "go-expert:plan", "current", alternates=["rust:plan"]),
        build_decision(9, "go:review", "other"),
        build_decision(3, "rust:ship", "other"),
        build_decision(9000 * DAY_SECONDS, "go:review", "current"),  # timestamp far in the future
    )

    def find_match(name, session=None):
        answer = sandbox.execute_query(Why(name=name, session=session))
        return answer.dispatch and (answer.dispatch.line, answer.matched_by)

    assert find_match(None) == (3, "latest")
    assert find_match("GO") == find_match("Go:Review") == (3, "name")
    assert find_match("go", "current") == (1, "name")
    assert find_match("expert") == (2, "part of a name")
    assert find_match("rust") == (4, "name")
    assert find_match("rust", "current") == (2, "alternate")
    assert find_match("cobol") is None


def test_stats_matches_list_for_every_filter_and_grouping(sandbox):
    sandbox.append_events(
        *synthetic.generate_events(400, end=T0, days=20), build_decision(session="live")
    )
    write_run(sandbox, cwd="/proj/shop")
    client = Client(daemon=False)
    sample = client.ask(List(limit=0, source="log")).dispatches[70]
    filters = [
        {},
        *(
            {name: sample[name]}
            for name in ("agent", "skill", "session", "model", "host", "result")
        ),
        *({"state": state} for state in ("pending", "never_finalized")),
        {"search": sample.task.split()[-1]},
        {"kind": "run"},
        {"project": "shop"},
        {"source": "log", "outcome": "failure"},
        {"since": T0 - 9 * DAY_SECONDS, "until": T0 - DAY_SECONDS, "result": "unknown"},
    ]
    for query_filter, by in itertools.product(filters, get_args(GroupBy)):
        dispatches = client.ask(List(**query_filter, limit=0, now=T0)).dispatches
        stats = client.ask(Stats(**query_filter, by=by, limit=0, now=T0))
        assert +Counter(stats.total.results) == Counter(dispatch.result for dispatch in dispatches)
        membership_count = sum(
            len(dispatch.stack or "-") if by == "stack" else 1 for dispatch in dispatches
        )
        assert sum(group.dispatches for group in stats.groups) == membership_count


@pytest.mark.parametrize("since", [None, T0 - 9.5 * DAY_SECONDS])
@pytest.mark.parametrize("by", ["route", "stack"])
def test_groups_and_trends_match_linear_scan_after_updates(sandbox, by, since):
    events = list(synthetic.generate_events(400, end=T0, days=20))
    # Both have the route "a:b:c".
    events += [build_decision(-9, "a:b:c"), build_decision(-8, agent="a:b", skill="c")]
    client = Client(daemon=False)
    for batch in (events[:201], events[201:]):  # the second finalizes dispatches of the first
        sandbox.append_events(*batch)
        groups = client.ask(Stats(by=by, since=since, limit=0, now=T0)).groups
    dispatches = client.ask(List(since=since, limit=0, now=T0)).dispatches
    first_ts, last_ts = dispatches[-1].ts, dispatches[0].ts
    expected = defaultdict(lambda: [0] * 8)
    for dispatch in dispatches:
        index = min(7, int(8 * (dispatch.ts - first_ts) / (last_ts - first_ts)))
        route = f"{dispatch.agent}:{dispatch.skill}"
        for name in [route] if by == "route" else dispatch.stack or [""]:
            expected[name][index] += 1
    assert {group.name: group.trend for group in groups} == expected
    assert all(group.dispatches == sum(group.trend) for group in groups)
