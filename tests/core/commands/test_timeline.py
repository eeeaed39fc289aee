"""The tree that `timeline` prints, and its JSON."""

import shutil

import pytest

from tests.helpers.log_events import T0, build_decision
from tests.helpers.timeline_sessions import write_nested_session
from traces_client.api import Timeline
from traces_core.render.terminal import measure_width
from traces_core.render.time_axis import compute_segments


def get_output_lines(sandbox, *argv, **options):
    process = sandbox.run_command("timeline", *argv, **options)
    assert (process.returncode, process.stderr) == (0, "")
    return [" ".join(line.split()) for line in process.stdout.splitlines()]


def find_line(lines, text):
    return next(line for line in lines if text in line)


def test_tree_nests_dispatches_below_prompts_with_subtree_totals(sandbox):
    write_nested_session(sandbox)
    lines = get_output_lines(sandbox)
    assert lines[0] == "Session s1: 4 dispatches, 1 failed, at least $0.45"
    assert find_line(lines, '"plan it"').endswith("(3 dispatches, 1 failed, at least $0.30)")
    assert "├─ planner clean sonnet-4-5 3 min 10 s $0.15 Plan" in find_line(lines, "planner")
    assert "│ └─ explorer clean" in find_line(lines, "explorer")
    assert find_line(lines, "subtree").endswith("subtree: 2 dispatches, $0.30")
    assert "└─ tester failed" in find_line(lines, "tester")
    assert "$" not in find_line(lines, "tester")
    assert not any("thanks" in line for line in lines)


def test_loaded_skills_are_counted_apart_from_dispatches(sandbox):
    session = sandbox.create_transcript()
    session.write_user("ship it")
    for skill in ("lint", "ship"):
        session.write_tool_result(session.write_tool_call("Skill", {"skill": skill}), "Launching")
    session.write_completion(session.write_agent_call())
    lines = get_output_lines(sandbox)
    assert lines[0].startswith("Session s1: 1 dispatch, 2 loaded skills")
    assert "(1 dispatch, 2 loaded skills" in find_line(lines, '"ship it"')
    answer = sandbox.query_json("timeline", "--limit", "1")
    assert (answer["total"], answer["skills"]) == (3, 2)
    html = sandbox.run_command("timeline", "--html", "-").stdout
    assert "<b>1</b> dispatch</li>\n<li><b>2</b> loaded skills</li>" in html


def test_prompts_with_equal_text_are_separate(sandbox):
    write_nested_session(sandbox)
    answer = sandbox.query_json("timeline")
    prompts = [(prompt["text"], len(prompt["dispatch_ids"])) for prompt in answer["prompts"]]
    assert prompts == [("plan it", 2), ("plan it", 1)]
    assert (answer["cost_usd"], answer["is_cost_partial"]) == (0.45, True)


def test_limit_keeps_session_cost_and_names_unlisted_parent(sandbox):
    planner_id = write_nested_session(sandbox)
    assert sandbox.query_json("timeline", "--limit", "1")["cost_usd"] == 0.45
    lines = get_output_lines(sandbox, "--limit", "3")
    heading = find_line(lines, f"Nested in {planner_id[-8:]}, which is not listed")
    assert "explorer" in lines[lines.index(heading) + 1]
    assert lines[-1] == "The latest 3 of 4; --limit 0 shows all."


def test_session_is_selected_by_argument_flag_or_dispatch_id(sandbox):
    planner_id = write_nested_session(sandbox)
    sandbox.create_transcript("s2", at=T0 + 90_000).write_agent_call()
    assert sandbox.query_json("timeline")["session"] == "s2"
    for argv in (["s1"], ["--session", "s1"], ["--limit", "1", "s1"], [planner_id[-8:]]):
        assert sandbox.query_json("timeline", *argv)["session"] == "s1"
    assert sandbox.execute_query(Timeline(session="s1")).total == 4
    assert sandbox.run_command("timeline", "s1", "--session", "s2").returncode == 2
    process = sandbox.run_command("timeline", "00")
    assert process.returncode == 1
    assert "No session starts with '00'" in process.stdout


def test_log_dispatches_have_no_prompt_and_unknown_cost(sandbox):
    sandbox.append_events(build_decision(0, "go:review"), build_decision(9, "go:plan"))
    lines = get_output_lines(sandbox)
    assert lines[0].endswith("2 dispatches, cost unknown")
    assert not any("$" in line or "prompt" in line for line in lines)
    assert sandbox.query_json("timeline")["cost_usd"] is None


def test_deleted_transcript_keeps_tree_without_prompt_text(sandbox):
    write_nested_session(sandbox)
    sandbox.start_daemon()
    assert find_line(get_output_lines(sandbox), "plan it")
    shutil.rmtree(sandbox.projects / "-proj-shop")
    output = "\n".join(get_output_lines(sandbox))
    assert output.count("Prompt erased (transcript deleted)") == 2
    assert "plan it" not in output


def test_daemon_cache_follows_for_model_and_clock(sandbox):
    write_nested_session(sandbox)
    sandbox.create_transcript(at=T0 + 9000).write_agent_call("builder")
    sandbox.start_daemon()
    assert find_line(get_output_lines(sandbox), "plan it")
    output = "\n".join(get_output_lines(sandbox, "--for-model"))
    assert "Prompt withheld" in output
    assert "plan it" not in output.lower()
    for now, expected_status in ((T0 + 9010, "running"), (T0 + 900_000, "unknown")):
        answer = sandbox.query_json("timeline", "--now", now)
        assert answer["served_by"] == "daemon"
        assert answer["dispatches"][-1]["execution"]["status"] == expected_status


@pytest.mark.parametrize("width", [64, 80])
def test_narrow_terminal_keeps_cost_column(sandbox, width):
    write_nested_session(sandbox, agent="planner-" + "語" * 40)
    lines = sandbox.run_command("timeline", env={"COLUMNS": str(width)}).stdout.splitlines()
    assert max(map(measure_width, lines)) <= width
    assert find_line(lines, "explorer").endswith("$0.15")


def test_time_axis_compresses_only_long_idle_intervals():
    first, second = compute_segments([(20, 100), (0, 50), (130, 200), (90_000, 90_100)])
    assert [(first.start, first.end), (second.start, second.end)] == [(0, 200), (90_000, 90_100)]
    assert first.right - first.left == pytest.approx(2 * (second.right - second.left))
    assert (first.left, second.right) == pytest.approx((0, 1))
    assert 0 < second.left - first.right < 0.05
