import json

import pytest

from tests.helpers.log_events import build_decision
from tests.helpers.runs import ROUTING, read_reference_snapshot, write_run
from traces_core.formats.routing import MAX_RUN_MIB


def test_why_run_prints_reasons_of_each_reference_candidate_first(sandbox, shared_directory):
    snapshot = read_reference_snapshot(shared_directory)
    write_run(sandbox, routing=snapshot)
    for candidate in snapshot["candidates"]:
        first_paragraph = sandbox.run_command(
            "why", candidate["id"], "--run", "run-1"
        ).stdout.split("\n\n")[0]
        assert first_paragraph.startswith(f"{candidate['id']} was {candidate['status']}")
        assert [line[6:] for line in first_paragraph.splitlines()[2:]] == candidate["reasons"]
        answer = sandbox.query_json("why", candidate["id"].upper(), "--run", "run")
        assert (answer["routing"], answer["candidate"]) == (snapshot, candidate)


def test_runs_are_discovered_through_index_directory_and_config(sandbox):
    write_run(sandbox, "here", createdAt=1_700_000_003_000)
    write_run(sandbox, "indexed", runs_directory="project/.local/runs", createdAt=1_700_000_002)
    write_run(sandbox, "configured", runs_directory="archive", createdAt="2023-11-14T22:13:21Z")
    index_directory = sandbox.home / "second/runs"
    index_directory.mkdir(parents=True)
    (index_directory / "a.json").write_text(
        json.dumps({"runId": "indexed", "cwd": str(sandbox.home / "project")})
    )
    (index_directory / "b.json").write_text(
        json.dumps({"runId": "here", "runsDir": str(sandbox.home / ".local/runs")})
    )
    (index_directory / "truncated.json").write_text("{")
    sandbox.write_config('run_dirs = ["~/archive"]')
    env = {"CYBERINE_HOME": f"{sandbox.home}/first, {sandbox.home}/second"}
    assert [run["id"] for run in sandbox.query_json("runs", env=env)["runs"]] == [
        "here",
        "indexed",
        "configured",
    ]
    workers = sandbox.query_json("runs", "--by", "worker", env=env)["workers"]
    assert workers[2] == {"name": "gamma", "runs": 3, "statuses": {"skipped": 3}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_why_run_accepts_path_or_stdin(sandbox, encoding):
    data = json.dumps({"routing": ROUTING}, indent=1).replace("\n", "\r\n").encode(encoding)
    (sandbox.home / "saved.json").write_bytes(data)
    sandbox.start_daemon()
    assert sandbox.query_json("why", "--run", "saved.json")["routing"] == ROUTING
    assert (
        sandbox.query_json("why", "beta", "--run", "-", input=data)["candidate"]["status"]
        == "considered"
    )


def test_why_searches_runs_when_no_dispatch_matches(sandbox):
    sandbox.append_events(build_decision())
    write_run(sandbox)
    process = sandbox.run_command("why", "gamma")
    assert (process.returncode, process.stdout.split(",")[0]) == (0, "gamma was skipped")


def test_why_run_explains_missing_routing_data(sandbox):
    write_run(sandbox, "pinned", routing=None)
    write_run(
        sandbox,
        "newer",
        ROUTING | {"version": 9, "candidates": [{"id": "x", "status": "parked"}, 7]},
    )
    absent = sandbox.run_command("why", "--run", "pinned")
    assert absent.returncode == 1
    assert all(cause in absent.stdout for cause in ("--fleet", "fleet.json", "predates"))
    write_run(sandbox, "bare", ROUTING | {"candidates": []})
    picked = sandbox.run_command("why", "alpha", "--run", "bare")
    assert (picked.returncode, picked.stdout.splitlines()[0]) == (0, "alpha was picked")
    assert "no credential" in sandbox.run_command("why", "delta", "--run", "newer").stdout
    assert 'status "parked"' in sandbox.run_command("why", "x", "--run", "newer").stdout
    assert sandbox.query_json("why", "--run", "nothing")["routing"] is None


def test_partially_written_run_keeps_last_valid_snapshot(sandbox):
    path = write_run(sandbox)
    sandbox.start_daemon()
    assert sandbox.query_json("why", "--run", "run-1")["routing"] == ROUTING
    path.write_text("")
    answer = sandbox.query_json("why", "--run", "run-1")
    assert (answer["routing"], bool(answer["run"]["problem"])) == (ROUTING, True)
    write_run(sandbox, routing=ROUTING | {"tier": "complex"})
    assert sandbox.query_json("why", "--run", "run-1")["routing"]["tier"] == "complex"


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        (b" " * ((MAX_RUN_MIB << 20) + 1), "32 MiB"),
        (b'{"routing":' + b'{"a":' * 99 + b"1" + b"}" * 100, "nested"),
    ],
    ids=["size", "nesting"],
)
def test_run_over_limit_is_rejected_without_affecting_others(sandbox, data, expected_text):
    write_run(sandbox, "good")
    write_run(sandbox, "bad").write_bytes(data)
    problems = {run["id"]: run["problem"] for run in sandbox.query_json("runs")["runs"]}
    assert problems["good"] is None
    assert expected_text in problems["bad"]
    assert expected_text in sandbox.run_command("why", "--run", "-", input=data).stdout


def test_why_run_matches_partial_worker_id(sandbox):
    write_run(sandbox, routing={"candidates": [{"id": "loop-kimi-build", "status": "skipped"}]})
    assert (
        sandbox.query_json("why", "kimi", "--run", "run-1")["candidate"]["id"] == "loop-kimi-build"
    )
