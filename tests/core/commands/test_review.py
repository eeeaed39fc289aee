"""`report` detects each kind of finding in generated data, and makes no claim on healthy data."""

import json
import shlex
import shutil

import pytest

from examples import sample_data
from examples.transcript import OPUS
from tests.helpers.log_events import (
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
)
from tests.helpers.time_zones import get_midday_zone
from traces_client.api import Agents, Report

END = T0 + 35 * DAY_SECONDS


def query_report(sandbox, **filters):
    return sandbox.execute_query(Report(**{"since": "7d", "now": END} | filters))


def write_five_weeks(sandbox, **last_week_options):
    sample_data.write_sessions(sandbox.projects, T0, 28, 100)
    sample_data.write_sessions(
        sandbox.projects, END - 7 * DAY_SECONDS, 7, 40, **{"seed": 1} | last_week_options
    )


def run_finding_command(sandbox, finding):
    """Run the command that `finding` suggests and return its JSON answer."""
    return sandbox.query_json(*shlex.split(finding.command)[1:], "--now", END)


def test_report_finds_agent_failing_more_than_others_or_than_before(sandbox):
    write_five_weeks(
        sandbox, agents=sample_data.HEALTHY_AGENTS | {"test-writer": (3, 0.6), "new one": (3, 0.9)}
    )
    findings_by_agent = {
        finding.agent: finding for finding in query_report(sandbox).findings if finding.claim
    }
    assert {name: finding.kind for name, finding in findings_by_agent.items()} == {
        "test-writer": "failing-more",
        "new one": "failing",
    }
    for finding in findings_by_agent.values():
        assert "context limit exceeded" in finding.text and "That cost $" in finding.text
        assert run_finding_command(sandbox, finding)["total"] == finding.dispatches


def test_report_finds_rising_fallback_share(sandbox):
    write_five_weeks(sandbox, agents=sample_data.HEALTHY_AGENTS | {"general-purpose": (60, 0.05)})
    assert [finding.kind for finding in query_report(sandbox).findings if finding.claim] == [
        "fallback-rising"
    ]


def test_report_orders_findings_by_cost(sandbox):
    for index in range(3):
        session = sandbox.create_transcript(f"s{index}", END - DAY_SECONDS)
        session.write_agent_listing("reviewer", "idle", "Plan")

    def write_dispatch(
        task, text, output_tokens, actual_model="claude-sonnet-4-5", **call_arguments
    ):
        tool_id = session.write_agent_call(task=task, **call_arguments)
        session.create_subagent(task).write_assistant(
            "Hm.", actual_model, tokens=(0, output_tokens, 0, 0)
        )
        if text is None:
            session.write_launch(tool_id, task)
        else:
            session.write_completion(tool_id, text, task)

    write_dispatch("empty", "", 100_000)
    write_dispatch("failed", "API Error: 500", 200_000)
    write_dispatch("other", "Ok", 400_000, OPUS, model="haiku")
    write_dispatch("lost", None, 300_000)
    session.write_task_notification("lost", via=["queue"])
    session.write_tool_result(
        session.write_agent_call("ghost"), "Agent type 'ghost' not found", error=True
    )
    findings = query_report(sandbox).findings
    assert [(finding.kind, finding.cost_usd) for finding in findings] == [
        ("model-mismatch", 10),
        ("never-delivered", 4.5),
        ("failed-spend", 3),
        ("empty-result", 1.5),
        ("not-found", None),
        ("never-picked", None),
    ]
    assert [run_finding_command(sandbox, finding)["total"] for finding in findings[:4]] == [
        1,
        1,
        2,
        1,
    ]
    assert findings[-1].text.endswith("never picked: `idle`.")


def test_report_limits_instrumentation_findings_to_period(sandbox):
    sandbox.append_events(
        *build_event_series(60),
        *build_event_series(3, build_legacy_decision, start=60),
        *build_event_series(20, start=63),
        build_decision(30 * DAY_SECONDS),
    )
    (finding,) = query_report(sandbox, since=None).findings
    assert "legacy-marker" in finding.text and "health metrics" in finding.text
    assert query_report(sandbox).findings == []


def test_report_summarizes_uneventful_or_small_sample_in_one_line(sandbox):
    session = sandbox.create_transcript(at=END - DAY_SECONDS)
    for count, expected_prefix in (
        (3, "No findings in 3 dispatches. Insufficient data"),
        (9, "No findings in 12 dispatches: 0 of 12"),
    ):
        for index in range(count):
            session.write_completion(session.write_agent_call(task=f"{count} {index}"))
        assert sandbox.run_command("report").stdout.split("\n\n")[1].startswith(expected_prefix)


@pytest.mark.parametrize("seeds", [range(50), range(50, 100)])
@pytest.mark.soak
def test_report_rarely_makes_claim_on_healthy_data(sandbox, seeds):
    """At most 2 claims in each half of the seeds keeps the false positive rate under 5%."""
    claim_count = 0
    for seed in seeds:
        sample_data.write_sessions(sandbox.projects, END - 21 * DAY_SECONDS, 21, 30, seed=seed)
        claim_count += any(finding.claim for finding in query_report(sandbox).findings)
        for directory in (sandbox.projects, sandbox.data):
            shutil.rmtree(directory)
    assert claim_count <= 2


def test_compare_prints_conclusion_first(sandbox):
    write_five_weeks(sandbox, agents=sample_data.HEALTHY_AGENTS | {"explore": (3, 0.9)})
    first_line = sandbox.run_command("compare", "--now", END).stdout.splitlines()[0]
    assert "significant change" in first_line and "failed, of outcomes went from" in first_line
    answer = sandbox.query_json("compare", "28d..21d", "21d..14d", "--now", END)
    assert answer["conclusion"].endswith("No significant change.")


def test_agents_lists_used_and_offered_agents_and_skills(sandbox):
    for index, duration_ms in enumerate([1000, 9000, 2000]):
        session = sandbox.create_transcript(f"s{index}", T0 + index * DAY_SECONDS)
        session.write_agent_listing("reviewer", "Idle")
        session.write_attachment(
            "skill_listing", content="- tools:lint: Lints.\n- ship", isInitial=True
        )
        session.write_completion(session.write_agent_call(), totalDurationMs=duration_ms)
    session.write_tool_result(session.write_tool_call("Skill", {"skill": "ship"}))
    agent_stats = sandbox.execute_query(Agents()).agents
    assert [
        (stats.name, stats.kind, stats.dispatches, stats.offered_in, stats.usual_duration_ms)
        for stats in agent_stats
    ] == [
        ("reviewer", "agent", 3, 3, 2000),
        ("ship", "skill", 1, 3, None),
        ("idle", "agent", 0, 3, None),
        ("tools:lint", "skill", 0, 3, None),
    ]
    assert (agent_stats[0].last_used, agent_stats[2].last_used) == (T0 + 2 * DAY_SECONDS + 3, None)
    assert (
        sandbox.execute_query(Agents(since=T0 + DAY_SECONDS, agent="idle")).agents[0].offered_in
        == 2
    )


def test_why_explains_unpicked_agent(sandbox):
    for index in range(6):
        session = sandbox.create_transcript(f"s{index}")
        session.write_agent_listing("reviewer", "idle", "rare")
        session.write_completion(
            session.write_agent_call("rare" if index == 0 else "reviewer", "Wake the idle one")
        )
    session.write_tool_result(
        session.write_agent_call("ghost"), "Agent type 'ghost' not found", error=True
    )
    outputs = {
        name: sandbox.run_command("why", name).stdout
        for name in ("idle", "rare", "ghost", "absent")
    }
    assert outputs["idle"].startswith("idle was offered in 6 sessions, and never picked\n")
    assert "reviewer (5), rare (1)" in outputs["idle"] and "→" not in outputs["idle"]
    assert outputs["rare"].startswith("rare → ")
    assert "rare was offered in 6 sessions, and picked in 1\n" in outputs["rare"]
    assert "1 call named it, and it was not found" in outputs["ghost"]
    assert outputs["absent"].startswith("No agent, skill or task matches 'absent'.")
    assert sandbox.query_json("why", "reviewer")["chances"] is None


def test_default_command_summarizes_today(sandbox):
    sandbox.env["TZ"] = get_midday_zone()
    assert sandbox.run_command().stdout.startswith("No dispatch today")
    sandbox.run_command("record", "decision", "--agent", "a")
    assert sandbox.run_command().stdout.startswith("Today: 1 dispatch (1 unknown)")


def test_report_formats_omit_text_paths_and_filter_values(sandbox):
    for index in range(12):
        session = sandbox.create_transcript(f"zanzibar{index}", cwd="/proj/zanzibar")
        session.write_user("zanzibar")
        session.write_completion(
            session.write_agent_call(task="zanzibar", stated_reason="zanzibar"), ""
        )
    flags = ("report", "--project", "zanzibar", "--search", "zanzibar")
    sandbox.run_command(*flags, "--html", "page.html")
    outputs = [
        sandbox.run_command(*flags).stdout,
        json.dumps(sandbox.query_json(*flags)),
        (sandbox.home / "page.html").read_text(),
    ]
    for output in outputs:
        assert "returned nothing" in output
        assert "zanzibar" not in output
