import asyncio
import json
import re
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import DAY_SECONDS, build_decision, build_outcome
from traces_client import known_ids, recorder
from traces_client.api import Alerts
from traces_client.recorder import Dispatch, build_routing_snapshot
from traces_client.recorder import record_evidence_route_decision as record_decision
from traces_client.recorder import update_evidence_route_outcome as record_outcome

ROOT = Path(__file__).parents[3]


def test_recorder_runs_documented_toolkit_calls_with_only_import_changed(sandbox, shared_directory):
    text = next((shared_directory / "seeds").glob("001_*")).read_text()
    calls = re.findall(r"^from learning_db_v2 .*\n\n(?:.+\n)+", text, re.M)
    code = "".join(calls).replace("learning_db_v2", "traces_client.recorder")
    namespace = {"session_id": "s1", "dispatch_id": "d1", "n": 50, "k": 2, "e": 0}
    exec(code, namespace)
    assert (len(calls), namespace["advice"]["recommendation"]) == (6, "keep")
    assert namespace["context"] == sandbox.query_json(
        "db", "evidence-route-context", sandbox.list_dispatches()[0].key
    )
    assert sandbox.query_json("db", "governance")["resolved"] == 1
    assert len(sandbox.query_json("db", "evidence-file-history", "file.py")) == 1
    assert (
        sandbox.query_json("db", "route-stats", "--by", "day", "--topic", "quality-loop")[0]["runs"]
        == 1
    )


def test_why_explains_example_router(sandbox):
    assert sandbox.run_command(ROOT / "examples/router.py", program=sys.executable).stderr == ""
    failed, picked, skipped = (
        sandbox.run_command("why", name).stdout for name in ("careful", "quick", "remote")
    )
    assert failed.startswith("careful → failed") and "ZeroDivisionError: division by" in failed
    assert picked.startswith("quick → no failure recorded") and "with no billing" in picked
    assert skipped.startswith("remote was skipped") and "remote has no credential" in skipped
    by_run = sandbox.query_json("why", "quick", "--run", sandbox.list_dispatches()[1].id)
    assert by_run["candidate"]["status"] == "considered"


def test_routing_snapshot_assigns_each_reason_to_its_worker():
    snapshot = build_routing_snapshot(
        ["gpt-4.1", {"id": "gpt-4", "tier": "strong"}],
        pool=["gpt-4", {"id": "local", "reasons": ["is slow"]}],
        reasons=["gpt-4: cheap", "gpt-4.1 fits", "gpt-4o is new", "locally bound", "far too far"],
        skipped=["far: no credential", "local is warm"],
        kind="code",
    )
    assert (snapshot["version"], snapshot["kind"], snapshot["picked"]) == (
        2,
        "code",
        ["gpt-4.1", "gpt-4"],
    )
    assert [
        (candidate["id"], candidate["status"], candidate["rank"], candidate["reasons"])
        for candidate in snapshot["candidates"]
    ] == [
        ("gpt-4.1", "picked", 1, ["gpt-4.1 fits"]),
        ("gpt-4", "picked", 2, ["gpt-4: cheap"]),
        ("local", "considered", None, ["is slow", "local is warm"]),
        ("far", "skipped", None, ["far: no credential", "far too far"]),
    ]
    assert snapshot["generalReasons"] == ["gpt-4o is new", "locally bound"]
    assert snapshot["candidates"][1]["tier"] == "strong"


def test_dispatch_context_records_duration_nesting_and_exception(sandbox):
    with pytest.raises(KeyError), Dispatch("outer", session="s1") as outer:
        with Dispatch("inner") as inner:
            assert [dispatch.result for dispatch in sandbox.list_dispatches()] == ["running"] * 2
            inner.add_usage(input=5, cost_usd=0.25, model="m")
            inner.add_usage(input=2, output=1, cost_usd=0.5)
        raise KeyError("gone")
    first, second = sandbox.list_dispatches()
    assert first.result == "failed"
    assert first.error == "KeyError: 'gone'"
    assert first.execution.parent is None
    assert (second.result, second.session, second.execution.parent) == ("clean", "s1", outer.id)
    assert (second.execution.tokens.input, second.execution.cost_usd) == (7, 0.75)
    assert first.execution.duration_ms >= second.execution.duration_ms


def test_dispatch_context_tracks_parent_per_thread_and_task(sandbox):
    async def run_child(name):
        async with Dispatch(f"{name}-child"):
            await asyncio.sleep(0)

    async def run_parent(name):
        with Dispatch(name, id=name):
            await asyncio.sleep(0)
            await asyncio.create_task(run_child(name))

    async def run_parents(*names):
        await asyncio.gather(*map(run_parent, names))

    threads = [
        threading.Thread(target=asyncio.run, args=[run_parents(*pair)]) for pair in ("ab", "cd")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    parents = {dispatch.agent: dispatch.execution.parent for dispatch in sandbox.list_dispatches()}
    assert parents == dict.fromkeys("abcd") | {f"{name}-child": name for name in "abcd"}


def test_dispatch_context_rejects_reuse_and_accepts_late_usage(sandbox):
    with Dispatch("a") as dispatch:
        pass
    dispatch.add_usage(cost_usd=3)
    with pytest.raises(ValueError, match="used once"), dispatch:
        pass
    assert sandbox.list_dispatches()[0].execution.cost_usd == 3


def test_dispatch_context_records_cancellation_as_stopped(sandbox):
    with pytest.raises(asyncio.CancelledError), Dispatch("slow"):
        raise asyncio.CancelledError
    assert sandbox.list_dispatches()[0].result == "stopped"


def test_decision_is_updated_by_repeated_marker_and_goes_stale_without_outcome(sandbox):
    for index in range(60):
        record_decision(marker=f"m{index % 30}", agent="general-purpose", task=f"Task {index}")
    record_decision(marker="m0", agent="go", skill="review")
    assert [(dispatch.key, dispatch.task) for dispatch in sandbox.list_dispatches(agent="go")] == [
        ("go:review", "Task 30")
    ]
    later = time.time() + 2 * DAY_SECONDS
    assert sandbox.query_json("pending")["total"] == 30
    assert sandbox.query_json("stale", "--now", later)["total"] == 30
    assert sandbox.execute_query(Alerts(all=True, now=later)).alerts == []
    assert sandbox.run_command("doctor").returncode == 0


def test_latest_verdict_overrules_other_sources_and_survives_id_change(sandbox):
    session = sandbox.create_transcript()
    tool_id = session.write_agent_call(
        "go", "Fix the importer", prompt="[do-route] agent=go skill=review"
    )
    session.write_completion(tool_id)
    transcript_bytes = session.path.read_bytes()
    session.path.unlink()
    sandbox.append_events(build_decision(2), build_outcome(9, reason="rejection"))
    for verdict in ("failure", "success", "neutral"):
        record_outcome(sandbox.list_dispatches()[0].id, verdict, reason="I checked")
    session.path.write_bytes(transcript_bytes)
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.id, dispatch.result, dispatch.outcome.outcome) == (
        tool_id,
        "approved",
        "failure",
    )
    assert "Overrules   failed: the next prompt complained" in sandbox.run_command("why").stdout
    assert (sandbox.query_json("check")["outcomes"], dispatch.verdict.outcome) == (1, "success")


def test_decision_with_tool_call_id_as_marker_merges_with_call(sandbox):
    tool_id = sandbox.create_transcript().write_agent_call()
    record_decision(marker=tool_id, agent="reviewer", reason="It was free.")
    (dispatch,) = sandbox.list_dispatches()
    assert dispatch.id == tool_id
    assert dispatch.sources == ["transcript", "recorder"]
    assert dispatch.stated_reason == "It was free."


def test_failure_for_unknown_marker_is_unmatched_until_decision_arrives(sandbox, monkeypatch):
    for name in ("LOOKUP_TIMEOUT_SECONDS", "ALLOWANCE_SECONDS"):  # a slow lookup gives no warning
        monkeypatch.setattr(known_ids, name, 100 * getattr(known_ids, name))
    record_decision(agent="other")
    with pytest.warns(RuntimeWarning, match="No dispatch has the id 'early'"):
        record_outcome("early", "failure")
    assert [line["id"] for line in sandbox.query_json("failures")["unmatched"]] == ["early"]
    record_decision(marker="early", agent="go")
    answer = sandbox.query_json("failures")
    assert (answer["total"], answer["unmatched"]) == (1, [])


@pytest.mark.parametrize(
    ("call", "argument_name"),
    [
        (lambda: record_decision(agent=""), "agent"),
        (lambda: record_decision(agent="a", stack="one"), "stack"),
        (lambda: record_decision(agent="a", routing={"x": float("nan")}), "routing"),
        (lambda: record_decision(agent="a", routing={"x": "y" * (1 << 20)}), "routing"),
        (lambda: record_outcome("m", "great"), "outcome"),
        (lambda: recorder.record_telemetry_run(topic="t", tokens=-1), "tokens"),
        (lambda: Dispatch("a", tsak="misspelt"), "tsak"),
        (lambda: Dispatch("a").add_usage(inptu=1), "tokens"),
    ],
)
def test_recorder_error_names_invalid_argument(sandbox, call, argument_name):
    with pytest.raises((TypeError, ValueError), match=f"`{argument_name}`"):
        call()
    assert not sandbox.data.exists()


@pytest.mark.parametrize("shell_prefix", ["ulimit -f 0", "mkdir data; touch data/route-traces"])
def test_recorder_warns_once_and_continues_when_unwritable(sandbox, shell_prefix):
    code = """
        from traces_client.recorder import *
        for _ in range(3):
            with Dispatch("a"):
                record_evidence_event()
        print(get_evidence_decision("a:")["recommendation"])
    """
    script = f'{shell_prefix}; exec "$0" -B -W error -c "$1"'
    process = sandbox.run_command("-c", script, sys.executable, textwrap.dedent(code), program="sh")
    assert process.returncode == 0
    assert process.stdout == "no_data\n"
    assert process.stderr.count("Nothing is recorded") == 1


def test_db_reports_merge_both_stores_and_prefer_toolkit_weights(sandbox):
    for index, verdict in enumerate(["success", "success", "failure", "neutral"]):
        for agent in ("local", "go"):
            record_outcome(
                record_decision(
                    marker=f"{agent}{index}", agent=agent, skill="review", stack=["lint"]
                ),
                verdict,
            )
    recorder_weight = sandbox.query_json("db", "route-weights")["local:review"]
    assert [recorder_weight[name] for name in ("confidence", "n", "success", "failure")] == [
        0.52,
        4,
        2,
        1,
    ]
    assert sandbox.query_json("db", "stack-usage")[0]["times_stacked"] == 8
    failures = sandbox.query_json("db", "evidence-failures")
    assert [event["action"] for event in failures] == ["failure"] * 2

    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database,
        "evidence_route_decisions",
        db.build_decision_row(build_decision(), failure=1),
    )
    db.insert_rows(sandbox.database, "learnings", db.build_weight_row("go:review", confidence=0.9))
    database_bytes = sandbox.database.read_bytes()
    weights = sandbox.query_json("db", "route-weights")
    assert (weights["local:review"], weights["go:review"]["confidence"]) == (recorder_weight, 0.9)
    context = recorder.get_evidence_route_context("go:review")
    assert [*context["totals"].values()][:3] == [5, 2, 2]
    assert [row["decision_id"] for row in context["recent"]] == ["go3", "go2", "go1", "go0", None]
    assert sandbox.query_json("db", "route-health")["dispatch_total"] == 9
    assert sandbox.database.read_bytes() == database_bytes


def test_recorder_import_loads_no_heavy_module(sandbox):
    code = "import json, sys; a = {*sys.modules}; import traces_client.recorder; "
    process = sandbox.run_command(
        "-c", code + "print(json.dumps([*sys.modules.keys() - a]))", program=sys.executable
    )
    assert not {"msgspec", "typing", "sqlite3", "pathlib"} & {*json.loads(process.stdout)}


def test_routing_snapshot_treats_path_prefix_as_general_reason():
    routing = build_routing_snapshot(["a"], skipped=["/home/me/key.pem is missing"])
    assert (len(routing["candidates"]), len(routing["generalReasons"])) == (1, 1)
