"""Each finding on spend fires on its trigger and not on a near miss, and its command works."""

import shlex

import pytest

from examples.current_transcript import CurrentTranscriptBuilder
from examples.transcript import OPUS, SONNET
from tests.helpers.log_events import DAY_SECONDS, T0
from tests.helpers.spend import (
    HAIKU,
    write_cache_rebuilds,
    write_dispatch,
    write_model_runs,
    write_output_cost,
)
from traces_client.api import Report

NOW = T0 + 40 * DAY_SECONDS
STALL, USAGE_LIMIT = "Agent stalled: no progress for 600s", "You've hit your limit"


@pytest.fixture
def session(sandbox):
    return sandbox.create_transcript()


def list_findings(sandbox, kind, **filters):
    findings = sandbox.execute_query(Report(now=NOW, **filters)).findings
    return [finding for finding in findings if finding.kind == kind]


def get_finding_and_evidence(sandbox, kind, **filters):
    """Return the only finding of `kind`, and the JSON answer of its command."""
    (finding,) = list_findings(sandbox, kind, **filters)
    assert finding.action and "sav" not in finding.text + finding.action
    return finding, sandbox.query_json(*shlex.split(finding.command)[1:], "--now", NOW)


def test_cache_ttl_is_net_of_hour_write_premium(sandbox, session):
    write_cache_rebuilds(session, 10)
    finding, cost = get_finding_and_evidence(sandbox, "cache-ttl")
    # 11 writes at $1.25, against one 1-hour write at $2 and 10 reads at $0.10.
    assert finding.cost_usd == pytest.approx(10.75)
    assert f"${cost['total']['cache_rebuild_usd']:.2f}" in finding.text
    assert "promptCacheTtl" in finding.action


@pytest.mark.parametrize(
    ("rebuild_count", "pause_seconds", "other_usd"),
    [(9, 600, 0), (10, 3700, 0), (10, 200, 0), (10, 600, 205)],
    ids=["under $10", "over an hour", "under 5 minutes", "under 5%"],
)
def test_cache_ttl_near_miss(sandbox, session, rebuild_count, pause_seconds, other_usd):
    write_cache_rebuilds(session, rebuild_count, pause_seconds)
    write_output_cost(sandbox.create_transcript("s2"), other_usd)
    assert list_findings(sandbox, "cache-ttl") == []


def test_cache_ttl_ignores_rebuilds_of_subagents(sandbox, session):
    tool_id = session.write_agent_call()
    write_cache_rebuilds(session.create_subagent(tool_id), 20)
    session.write_completion(tool_id, agent=tool_id)
    write_output_cost(session, 1)
    assert sandbox.query_json("cost")["total"]["cache_rebuild_usd"] > 20
    assert list_findings(sandbox, "cache-ttl") == []


def test_dollar_threshold_scales_with_active_weeks(sandbox, session):
    write_cache_rebuilds(session, 10)
    later_session = sandbox.create_transcript("s2", T0 + 35 * DAY_SECONDS)
    write_output_cost(later_session, 1)
    assert list_findings(sandbox, "cache-ttl") == []
    assert len(list_findings(sandbox, "cache-ttl", until=T0 + 7 * DAY_SECONDS)) == 1
    write_cache_rebuilds(later_session, 10)
    assert [each.cost_usd for each in list_findings(sandbox, "cache-ttl")] == [21.5]


@pytest.mark.parametrize(
    ("request_count", "other_usd", "expected_costs"),
    [(14, 0, [21]), (13, 0, []), (14, 64, [])],
    ids=["trigger", "under $20", "under 20%"],
)
def test_long_context(sandbox, session, request_count, other_usd, expected_costs):
    for _ in range(request_count):
        session.write_assistant("Hm.", OPUS, tokens=(600_000, 0, 0, 0))
    write_output_cost(session, other_usd)
    assert [each.cost_usd for each in list_findings(sandbox, "long-context")] == expected_costs
    if expected_costs:
        _, cost = get_finding_and_evidence(sandbox, "long-context")
        assert cost["total"]["main_thread_usd"] == 42


def write_inheriting_dispatches(session, count=3, agent="general-purpose", output=400_000, **call):
    for _ in range(count):
        write_dispatch(session, agent, OPUS, (0, output, 0, 0), **call)


def test_inherited_model_states_difference_at_equal_tokens(sandbox, session):
    write_inheriting_dispatches(session)
    finding, cost = get_finding_and_evidence(sandbox, "inherited-model")
    assert (finding.dispatches, finding.cost_usd) == (3, 12)
    assert (cost["total"]["cost_usd"], cost["total"]["repriced_usd"]) == (30, 18)


@pytest.mark.parametrize(
    "options",
    [
        {"count": 2, "output": 900_000},
        {"output": 330_000},
        {"agent": "reviewer"},
        {"model": "opus"},
        {"parent_model": SONNET},
    ],
    ids=str,
)
def test_inherited_model_near_miss(sandbox, session, options):
    write_inheriting_dispatches(session, **options)
    assert list_findings(sandbox, "inherited-model") == []


def test_cached_finding_follows_start_of_period(sandbox, session):
    write_inheriting_dispatches(session, count=1)
    session.at += 3600
    write_inheriting_dispatches(session)
    sandbox.start_daemon()
    for since, expected_count in ((T0 - 60, 4), (T0 - 30, 4), (T0 + 60, 3)):
        (finding,) = sandbox.query_json("report", "--since", since, "--now", NOW)["findings"]
        assert finding["dispatches"] == expected_count


def test_large_fork_needs_200k_tokens_in_fork(sandbox, session):
    write_dispatch(session, "fork", OPUS, (0, 0, 199_999, 0))
    write_dispatch(session, "reviewer", OPUS, (0, 0, 200_000, 0))
    assert list_findings(sandbox, "large-fork") == []
    write_dispatch(session, "fork", OPUS, (0, 0, 200_000, 0))
    finding, listing = get_finding_and_evidence(sandbox, "large-fork")
    assert (finding.dispatches, finding.cost_usd, listing["total"]) == (1, 0.1, 1)


@pytest.mark.parametrize(("error", "other_error"), [(STALL, USAGE_LIMIT), (USAGE_LIMIT, STALL)])
def test_repeated_cause_needs_three_of_one_cause(sandbox, session, error, other_error):
    for report in (other_error, error, error):
        write_dispatch(session, "reviewer", OPUS, report=report)
    assert list_findings(sandbox, "repeated-cause") == []
    write_dispatch(session, "reviewer", OPUS, report=error)
    finding, failures = get_finding_and_evidence(sandbox, "repeated-cause")
    assert (finding.dispatches, finding.cost_usd, failures["total"]) == (3, 3, 3)


def test_repeated_cause_counts_resumed_failures_without_their_cost(sandbox):
    session = CurrentTranscriptBuilder(sandbox.projects, T0, "resumed")
    for _ in range(3):
        agent = session.launch_subagent()
        agent.write_api_error("API Error: 429", "rate_limit")
        session.write_notification(agent.agent_id, "failed")
        session.resume_subagent(agent)
        agent.write_final_response(tokens=(1_000_000, 0, 0, 0))
        session.write_notification(agent.agent_id, result="Done.")
    finding, listing = get_finding_and_evidence(sandbox, "repeated-cause")
    assert (finding.dispatches, finding.cost_usd, listing["total"]) == (3, None, 3)


def test_repeated_cause_ignores_failures_more_than_week_apart(sandbox, session):
    for _ in range(3):
        write_dispatch(session, "reviewer", OPUS, report=STALL)
        session.at += 4 * DAY_SECONDS
    assert list_findings(sandbox, "repeated-cause") == []


def test_model_changed_compares_with_run_before_period(sandbox, session):
    write_model_runs(session, [HAIKU] * 3)
    session.at += 10 * DAY_SECONDS
    session.fields["version"] = "2.1.201"
    write_model_runs(session, [OPUS] * 4)
    finding, listing = get_finding_and_evidence(sandbox, "model-changed", since=T0 + DAY_SECONDS)
    assert (finding.dispatches, finding.cost_usd, listing["total"]) == (4, 4, 4)
    assert finding.text.startswith(f"`Explore` moved from `{HAIKU}` to `{OPUS}`")
    assert "5 times the input price" in finding.text
    assert "coincided with a new agent CLI version (`2.1.200` to `2.1.201`)." in finding.text


@pytest.mark.parametrize(
    "models",
    [
        [HAIKU, OPUS, OPUS],
        [HAIKU, OPUS, OPUS, HAIKU, OPUS],
        [OPUS, HAIKU, HAIKU, HAIKU],
        [OPUS, *["claude-opus-4-7"] * 3],
        [OPUS, OPUS, OPUS, HAIKU, OPUS, OPUS, OPUS],
        ["unpriced", OPUS, OPUS, OPUS],
    ],
    ids=["two runs", "not consecutive", "cheaper", "same price", "one fallback", "no price"],
)
def test_model_changed_near_miss(sandbox, session, models):
    write_model_runs(session, models)
    assert list_findings(sandbox, "model-changed") == []


def test_model_changed_ignores_other_requested_model(sandbox, session):
    write_model_runs(session, [HAIKU] * 3)
    write_model_runs(session, [OPUS] * 3, model="opus")
    assert list_findings(sandbox, "model-changed") == []


def test_failed_spend_omits_resumed_and_completed_agent(sandbox):
    session = CurrentTranscriptBuilder(sandbox.projects, T0)
    subagent = session.launch_subagent()
    write_output_cost(subagent, 30)
    subagent.write_api_error("API Error: 500", "server_error", 500)
    session.write_notification(subagent.agent_id, "failed")
    assert [each.cost_usd for each in list_findings(sandbox, "failed-spend")] == [30]
    session.resume_subagent(subagent)
    subagent.write_final_response(tokens=(0, 10, 0, 0))
    session.write_notification(subagent.agent_id, result="Done.")
    assert list_findings(sandbox, "failed-spend") == []


def test_report_without_dispatches_gives_spend_and_unpriced_count(sandbox, session):
    write_output_cost(session, 2)
    session.write_assistant("Hm.", "unpriced", tokens=(10, 10, 0, 0))
    process = sandbox.run_command("report")
    assert process.returncode == 0
    assert "at least $2.00 at list prices (main thread $2.00)" in process.stdout
    assert "1 unpriced request" in process.stdout and "|" not in process.stdout
    assert "$2.00 main-thread</title>" in sandbox.run_command("report", "--html", "-").stdout


def test_report_omits_empty_columns_and_rows(sandbox, session):
    write_model_runs(session, [OPUS] * 10)
    text = sandbox.run_command("report").stdout
    assert "| Agent | Dispatches | n | Failed | Cost |" in text
    assert "| `Explore` | 10 |" in text and "`approved`" not in text
