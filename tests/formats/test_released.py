"""Synthetic files that released versions wrote. Never regenerate them; add a migration instead."""

import shutil
from pathlib import Path

import pytest

from tests.formats.format_1 import hash_directory_path

V1_DIRECTORY = Path(__file__).with_name("v1")


@pytest.fixture(autouse=True)
def configured_host(sandbox):
    sandbox.config.write_text('host = "here"')
    (sandbox.data / "recorded").mkdir(parents=True)


def summarize_dispatches(sandbox):
    return sorted(
        (dispatch.host, dispatch.agent, dispatch.task or "", dispatch.result)
        for dispatch in sandbox.list_dispatches()
    )


def assert_transcript_data_retained(sandbox):
    dispatch = sandbox.query_json("why", "explore")["dispatch"]
    tokens = {"input": 10, "output": 20, "cache_read": 300, "cache_write": 40}
    assert (dispatch["project"], dispatch["concerns"]) == ("/proj/invoice", ["model-mismatch"])
    assert (dispatch["execution"]["tokens"], dispatch["execution"]["files_edited"]) == (tokens, 1)
    offer_counts = {
        each["name"]: each["offered_in"] for each in sandbox.query_json("agents")["agents"]
    }
    assert offer_counts["idle"] == 1
    assert sandbox.query_json("why", "tidy")["dispatch"]["kind"] == "skill"
    return dispatch


def test_released_ledger_retains_dispatches_of_deleted_files(sandbox):
    shutil.copy(
        V1_DIRECTORY / "ledger.db",
        sandbox.data / f"ledger-{hash_directory_path(sandbox.projects.parent)}.db",
    )
    assert summarize_dispatches(sandbox) == [
        ("beta", "writer", "Draft the notes", "clean"),
        ("here", "Explore", "Find invoice", "clean"),
        ("here", "planner", "invoice", "failed"),
        ("here", "planner", "invoice", "unknown"),
    ]
    assert assert_transcript_data_retained(sandbox)["asked"] is None
    assert not list(sandbox.data.glob("*damaged*"))


def test_released_recorder_file_is_readable(sandbox):
    shutil.copy(V1_DIRECTORY / "recorded.jsonl", sandbox.data / "recorded/2026-05.jsonl")
    assert summarize_dispatches(sandbox) == [("here", "local", "invoice", "approved")]
    dispatch = sandbox.query_json("why")["dispatch"]
    assert (dispatch["overruled"]["result"], dispatch["execution"]["cost_usd"]) == ("failed", 0.5)
    assert [candidate["status"] for candidate in dispatch["candidates"]] == ["picked", "skipped"]
    assert sandbox.query_json("db", "governance")["open"] == 1


def test_released_export_is_importable(sandbox):
    assert sandbox.query_json("import", V1_DIRECTORY / "export.jsonl")["new"] == 9
    assert [result for *_, result in summarize_dispatches(sandbox)].count("failed") == 2
    assert assert_transcript_data_retained(sandbox)["asked"] == "Look at invoice"
    assert sandbox.query_json("why", "go")["dispatch"]["recorded"]["stack"] == ["lint"]
    assert sandbox.query_json("why", "--run", "run-1")["routing"]["reasons"] == ["invoice"]
    assert sandbox.query_json("db", "governance")["open"] == 1
