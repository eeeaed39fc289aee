"""`cost` adds up each request once, for main threads and dispatches of every agent CLI."""

import json
import shutil
import time
from typing import get_args

import pytest

from examples.codex_rollout import RolloutBuilder
from examples.current_transcript import CurrentTranscriptBuilder
from examples.opencode_database import DatabaseBuilder
from tests.helpers.log_events import DAY_SECONDS, T0
from traces_client import recorder
from traces_client.api import Cost, Timeline
from traces_core.commands.cost import CostGrouping
from traces_core.commands.model_selection import build_release_key

# With the builder's default model, which costs $3 and $15 per million input and output tokens.
REQUEST, REQUEST_USD = (1000, 200, 0, 0), 0.006
CACHE_WRITE_USD_PER_TOKEN = 3.75e-6


def create_session(sandbox, name="s1", at=T0, cwd="/proj/shop"):
    session = CurrentTranscriptBuilder(sandbox.projects, at, name, cwd)
    session.write_user("Check the export.")
    return session


def write_requests(thread, count, **options):
    for _ in range(count):
        thread.write_assistant("Working.", tokens=REQUEST, **options)


def write_dispatch(session, request_count, agent="reviewer", is_failed=False):
    subagent = session.start_subagent(session.write_agent_call(agent))
    write_requests(subagent, request_count)
    if is_failed:
        subagent.write_api_error("API Error: 529", "overloaded")
    session.write_foreground_result(subagent)
    return subagent


def count_requests(sandbox, **flags):
    return {group.name: group.requests for group in sandbox.execute_query(Cost(**flags)).groups}


def test_total_is_split_into_main_threads_and_dispatches(sandbox):
    session = create_session(sandbox)
    write_requests(session, 2)
    write_dispatch(session, 3)
    write_requests(create_session(sandbox, "no-dispatch"), 4)
    write_requests(session.open_subagent("a-without-call"), 1)
    answer = sandbox.query_json("cost")
    costs = {group["name"]: group["cost_usd"] / REQUEST_USD for group in answer["groups"]}
    assert costs == pytest.approx({"main": 6, "reviewer": 3, "(unlinked)": 1})
    keys = ("cost_usd", "main_thread_usd", "dispatches_usd", "cache_rebuild_usd")
    assert [answer["total"][key] / REQUEST_USD for key in keys] == pytest.approx([10, 6, 4, 0])
    tokens = {"input": 6000, "output": 1200, "cache_read": 0, "cache_write": 0}
    assert answer["groups"][0]["tokens"] == tokens
    assert sandbox.execute_query(Timeline(session="s1")).cost_usd == pytest.approx(6 * REQUEST_USD)


def test_groups_add_up_to_total_for_every_grouping_and_program(sandbox):
    for day in range(9):
        session = create_session(sandbox, f"s{day}", T0 + day * DAY_SECONDS, f"/proj/p{day % 2}")
        write_requests(session, 2, attributionSkill="deploy", model="claude-opus-4-6")
        write_dispatch(session, 1)
    thread = RolloutBuilder(sandbox.home / ".codex", time.time() - 3600)
    thread.start_turn("Speed it up.")
    thread.add_usage()
    with DatabaseBuilder(sandbox.home / "data/opencode/opencode.db", T0) as database:
        database.create_session().add_response("Done.")
    with recorder.Dispatch("local") as dispatch:
        dispatch.add_usage(input=5, cost_usd=0.25, model="m")
    total = sandbox.query_json("cost")["total"]
    for grouping in get_args(CostGrouping):
        answer = sandbox.query_json("cost", "--by", grouping, env={"TZ": "Asia/Kathmandu"})
        for key in ("cost_usd", "main_thread_usd", "dispatches_usd", "requests"):
            assert sum(group[key] or 0 for group in answer["groups"]) == pytest.approx(total[key])
    assert count_requests(sandbox, by="source") == {
        "transcript": 27,
        "codex": 1,
        "opencode": 1,
        "recorder": 1,
    }


def test_request_counts_once_across_its_lines_and_forks(sandbox):
    session = create_session(sandbox, "z-original")
    session.write_assistant("Thinking.", id="msg_one", tokens=(1000, 2, 0, 0))
    sandbox.execute_query(Cost())
    session.write_assistant("Done.", id="msg_one", tokens=REQUEST)
    write_requests(session.copy_session("a-fork"), 2)
    answer = sandbox.execute_query(Cost(by="session"))
    assert {group.name: group.requests for group in answer.groups} == {"z-original": 1, "a-fork": 2}
    assert answer.total.cost_usd == pytest.approx(3 * REQUEST_USD)


def test_period_is_exact_inside_a_slot_and_days_follow_time_zone(sandbox):
    midnight = T0 // DAY_SECONDS * DAY_SECONDS
    write_requests(create_session(sandbox, at=midnight - 6), 10)  # the first is at -4 s
    assert count_requests(sandbox, since=midnight - 2, until=midnight + 3) == {"main": 5}
    assert count_requests(sandbox, since=midnight + 1, until=midnight + 3) == {"main": 2}
    for zone, expected_counts in (("UTC", [4, 6]), ("Asia/Tokyo", [10])):
        groups = sandbox.query_json("cost", "--by", "day", env={"TZ": zone})["groups"]
        assert [group["requests"] for group in groups] == expected_counts


def test_filters_select_requests_or_dispatches(sandbox):
    session = create_session(sandbox)
    write_requests(session, 1, attributionSkill="Deploy")
    write_requests(session, 2, model="claude-opus-4-6")
    write_dispatch(session, 4, "planner", is_failed=True)
    write_dispatch(session, 8)
    write_requests(create_session(sandbox, "s2", cwd="/proj/blog"), 16)
    assert count_requests(sandbox, skill="deploy") == {"main": 1}
    assert count_requests(sandbox, model="opus") == {"main": 2}
    assert count_requests(sandbox, result="failed") == {"planner": 4}
    assert count_requests(sandbox, agent="reviewer") == {"reviewer": 8}
    assert count_requests(sandbox, project="blog") == count_requests(sandbox, session="s2")
    assert count_requests(sandbox, project="blog") == {"main": 16}
    assert sandbox.run_command("cost", "--source", "codex").returncode == 1


def test_unpriced_requests_are_counted_and_can_be_repriced(sandbox):
    session = create_session(sandbox)
    write_requests(session, 1)
    write_requests(session, 2, model="private-model-1")
    answer = sandbox.query_json("cost", "--by", "model", "--reprice", "claude-haiku-4-5")
    assert [group["cost_usd"] for group in answer["groups"]] == [REQUEST_USD, None]
    assert [group["repriced_usd"] for group in answer["groups"]] == [0.002, 0.004]
    assert (answer["total"]["unpriced_requests"], answer["total"]["repriced_usd"]) == (2, 0.006)
    assert (
        "No price is known for 2 requests, on private-model-1" in sandbox.run_command("cost").stdout
    )
    process = sandbox.run_command("cost", "--reprice", "private-model-1")
    assert (process.returncode, "has no list price" in process.stderr) == (2, True)


def test_reprice_family_selects_newest_model_and_names_it(sandbox):
    session = create_session(sandbox)
    write_requests(session, 1, model="claude-haiku-4-5-20251001")
    session.at += DAY_SECONDS
    write_requests(session, 1, model="claude-3-5-haiku-20241022")
    write_requests(session, 1, model="private-haiku-9")
    answer = sandbox.query_json("cost", "--reprice", "haiku")
    assert answer["reprice"] == "claude-haiku-4-5-20251001"
    assert "selects claude-haiku-4-5-20251001, the newest" in answer["notes"][0]
    assert sandbox.query_json("cost", "--reprice", "claude-3-5-haiku-20241022")["notes"] == []


@pytest.mark.parametrize(
    ("older_model", "newer_model"),
    [
        ("claude-3-7-sonnet-20250219", "claude-sonnet-4-20250514"),
        ("claude-sonnet-4-20250514", "claude-sonnet-4-5"),
        ("claude-3-5-sonnet-20240620", "claude-3-5-sonnet-20241022"),
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-opus-4-6[1m]"),
        ("proxy9/claude-opus-4-6", "claude-opus-5"),
        ("gpt-5-2025-08-07", "gpt-5.1-codex"),
    ],
)
def test_models_are_ordered_by_version_then_date(older_model, newer_model):
    assert build_release_key(older_model) < build_release_key(newer_model)


def wait_for_user(session):
    session.write_user("Continue.")


def wait_for_tool(session):
    session.write_tool_result("toolu_earlier")


def wait_for_subagent(session):
    session.write_notification("a0123456789abcdef", result="Done.")


def wait_for_compaction(session):
    session.write_user("A summary.", isCompactSummary=True)
    session.write_user("Continue.")


@pytest.mark.parametrize(
    ("wait", "seconds", "tokens", "expected_causes"),
    [
        (wait_for_user, 400, (0, 0, 0, 101_000), ["idle-user"]),
        (wait_for_tool, 400, (0, 0, 0, 101_000), ["tool"]),
        (wait_for_subagent, 400, (0, 0, 0, 101_000), ["subagent"]),
        (wait_for_user, 200, (0, 0, 0, 101_000), []),
        (wait_for_user, 400, (0, 0, 60_000, 41_000), []),
        (wait_for_compaction, 400, (0, 0, 0, 101_000), []),
    ],
)
def test_expired_cache_is_reported_by_cause(sandbox, wait, seconds, tokens, expected_causes):
    session = create_session(sandbox)
    session.write_assistant("Reading.", tokens=(0, 0, 0, 100_000))
    session.at += seconds
    wait(session)
    session.write_assistant("Continuing.", tokens=tokens)
    answer = sandbox.execute_query(Cost())
    assert [each.cause for each in answer.cache_rebuilds] == expected_causes
    expected_usd = len(expected_causes) * 100_000 * CACHE_WRITE_USD_PER_TOKEN
    assert answer.total.cache_rebuild_usd == pytest.approx(expected_usd)


def test_own_total_of_claude_code_is_shown_for_whole_sessions(sandbox):
    session = create_session(sandbox)
    write_requests(session, 2)
    for cost_usd in (0.01, 0.5):
        totals = {"type": "cost-state", "startTime": T0 * 1000, "totalCostUSD": cost_usd}
        with session.path.open("a") as file:
            file.write(json.dumps(totals) + "\n")
    answer = sandbox.query_json("cost", "--by", "session")
    assert answer["reported"] == {"sessions": 1, "reported_usd": 0.5, "counted_usd": 0.012}
    assert answer["groups"][0]["reported_usd"] == 0.5
    assert sandbox.query_json("cost", "--since", session.at)["reported"] is None


def test_usage_outlives_transcript_and_follows_exclude_and_forget(sandbox):
    write_requests(create_session(sandbox, "kept"), 1)
    private = create_session(sandbox, "private", cwd="/proj/kumquat")
    write_requests(private, 2)
    write_dispatch(create_session(sandbox, "delegating", cwd="/proj/kumquat"), 4)
    sandbox.execute_query(Cost())
    shutil.rmtree(sandbox.projects)
    assert count_requests(sandbox) == {"main": 3, "reviewer": 4}
    sandbox.write_config('[transcripts]\nexclude = ["/proj/kumquat"]')
    assert count_requests(sandbox) == {"main": 1}
    sandbox.write_config()
    assert count_requests(sandbox) == {"main": 3, "reviewer": 4}
    assert sandbox.run_command("forget", "--project", "kumquat", "--yes").returncode == 0
    assert (count_requests(sandbox), sandbox.find_files_containing("kumquat")) == ({"main": 1}, [])


@pytest.mark.parametrize(
    ("forgotten", "expected_counts"),
    [("original", {"early": 1, "late": 4}), ("early", {"original": 2, "late": 4})],
)
def test_forget_covers_copies_in_forks_but_not_the_original(sandbox, forgotten, expected_counts):
    session = create_session(sandbox, "original")
    write_requests(session, 2)
    write_requests(session.copy_session("early"), 1)
    assert sandbox.run_command("forget", "--session", forgotten, "--yes").returncode == 0
    late_fork = session.copy_session("late")
    late_fork.at += 60
    write_requests(late_fork, 4)
    assert count_requests(sandbox, by="session") == expected_counts


@pytest.mark.parametrize("flags", [[], ["--with-text"]])
def test_imported_usage_counts_once(sandbox, remote_sandbox, flags):
    session = create_session(remote_sandbox)
    write_requests(session, 2)
    write_dispatch(session, 3)
    for _ in range(2):  # the second export overlaps the first
        write_requests(session, 1)
        export = remote_sandbox.run_command("export", *flags).stdout
        assert ("/proj/shop" in export) == bool(flags)
        assert sandbox.run_command("import", "-", input=export.encode()).returncode == 0
    expected_total = remote_sandbox.query_json("cost")["total"]
    assert sandbox.query_json("cost")["total"] == expected_total
    own_export = sandbox.run_command("export", *flags).stdout.encode()
    assert remote_sandbox.run_command("import", "-", input=own_export).returncode == 0
    assert remote_sandbox.query_json("cost")["total"] == expected_total
    shutil.copytree(remote_sandbox.projects, sandbox.projects)
    assert count_requests(sandbox, by="source") == {"transcript": 7}


def test_import_refuses_invalid_usage(sandbox, remote_sandbox):
    write_requests(create_session(remote_sandbox), 1)
    export = remote_sandbox.run_command("export").stdout.replace("[1000,200,", "[1000,-200,")
    process = sandbox.run_command("import", "-", input=export.encode())
    assert (process.returncode, "line 2: the `tokens`" in process.stderr) == (1, True)


def test_other_projects_are_withheld_from_model(sandbox):
    write_requests(create_session(sandbox), 1)
    assert count_requests(sandbox, by="project", for_model=True) == {"(withheld)": 1}


def test_agent_is_spelled_as_defined(sandbox):
    write_dispatch(create_session(sandbox), 1, agent="Explore")
    assert "\nExplore " in sandbox.run_command("cost").stdout


def test_dispatch_without_usage_is_counted_as_unknown(sandbox):
    session = sandbox.create_transcript()
    session.write_assistant("Reading.", tokens=(1000, 200, 0, 0))
    session.write_launch(session.write_agent_call())
    assert sandbox.query_json("cost")["dispatches_without_cost"] == 1
    assert "The cost of 1 dispatch is unknown." in sandbox.run_command("cost").stdout
