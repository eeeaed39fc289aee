"""`compare`, `stats` and `list` use the model that ran and the execution metrics."""

import re
import subprocess

from tests.conftest import T0
from tests.helpers.agent_definitions import write_definitions
from traces_client.api import Client, Compare

HAIKU, OPUS = "claude-haiku-4-5", "claude-opus-4-5"


def write_dispatches(sandbox, models):
    for index, model in enumerate(models):
        session = sandbox.create_transcript(f"s{index}", T0 + index * 3600)
        call = session.write_agent_call("reviewer")
        session.create_subagent(f"a{index}").write_assistant("Done.", model=model)
        duration_ms = (60_000 if model == OPUS else 5000) + index * 1000
        session.write_completion(call, agent=f"a{index}", totalDurationMs=duration_ms)


def test_compare_splits_at_model_change(sandbox):
    write_dispatches(sandbox, [HAIKU] * 12 + [OPUS] * 11)
    answer = sandbox.query_json("compare", "--agent", "reviewer")
    assert f"{HAIKU} (12 of 12) to {OPUS} (11 of 11)" in answer["conclusion"]
    assert "median duration went from" in answer["conclusion"]
    assert "agent reviewer" not in sandbox.run_command("compare", "--agent", "reviewer").stdout
    groups = sandbox.query_json("stats", "--by", "model")["groups"]
    assert {group["name"]: group["dispatches"] for group in groups} == {HAIKU: 12, OPUS: 11}
    assert sandbox.query_json("list", "--model", "opus")["total"] == 11
    for grouping in ("version", "effort", "requested_model"):
        assert sandbox.query_json("stats", "--by", grouping)["total"]["dispatches"] == 23


def test_single_fallback_is_not_a_change_and_sorts_first_by_duration(sandbox):
    write_dispatches(sandbox, [HAIKU] * 3 + [OPUS] + [HAIKU] * 3)
    assert sandbox.run_command("compare", "--agent", "reviewer").stdout.startswith("No change of")
    output = sandbox.run_command("list", "--sort", "duration", "--limit", "1").stdout
    assert "1 min 3 s" in output and "The top 1 of 7 by duration" in output


def test_compare_splits_at_description_edit_and_ignores_other_projects(sandbox):
    descriptions = [("shop", "Old."), ("blog", "Other."), ("shop", "New."), ("blog", "Other.")]
    write_definitions(sandbox, descriptions)
    answer = sandbox.query_json("compare", "--agent", "reviewer")
    assert answer["split"]["change"]["name"] == "description"
    assert (answer["before"]["dispatches"], answer["after"]["dispatches"]) == (1, 1)
    groups = sandbox.query_json("stats", "--by", "version")["groups"]
    assert [group["name"].partition("@")[0] for group in groups] == ["reviewer"] * 3


def test_compare_resolves_sha_with_git(sandbox, tmp_path, find_program, monkeypatch):
    git = [find_program("git"), "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@b"]
    env = {"HOME": str(tmp_path), "GIT_COMMITTER_DATE": f"{int(T0)} +0000"}
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "Edit"]):
        subprocess.run([*git, *arguments], env=env, check=True)
    sha = subprocess.check_output([*git, "rev-parse", "HEAD"], env=env, text=True).strip()
    monkeypatch.chdir(tmp_path)
    assert Client().ask(Compare(first=sha)).after.since == int(T0)


def test_compare_prints_whole_intervals_in_80_columns(sandbox):
    write_dispatches(sandbox, [HAIKU] * 12 + [OPUS] * 11)
    output = sandbox.run_command("compare", "--agent", "reviewer", env={"COLUMNS": "80"}).stdout
    assert re.search(r" after +1 min 17 s +1 min 1\d s to 1 min 2\d s +11 +significant\n", output)
