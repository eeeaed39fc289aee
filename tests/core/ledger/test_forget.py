import shutil
import time

import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import (
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_outcome,
    build_report,
)
from tests.helpers.runs import ROUTING, write_run
from tests.helpers.sessions import list_titles, write_dispatch

SECRET = "zanzibarquux"


@pytest.mark.parametrize("has_daemon", [True, False])
@pytest.mark.parametrize("flags", [["--session", "private"], ["--before", T0 + DAY_SECONDS]])
def test_forget_erases_all_bytes_and_prevents_reimport(sandbox, flags, has_daemon):
    private_events = build_event_series(40, session="private", request_snippet=f"Audit {SECRET}")
    sandbox.append_events(*private_events, build_report(9999, session="private", reason=SECRET))
    sandbox.append_events(build_decision(3 * DAY_SECONDS), build_outcome(3 * DAY_SECONDS + 9))
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database, "evidence_route_decisions", *map(db.build_decision_row, private_events)
    )
    if has_daemon:
        sandbox.start_daemon()
    assert "would erase 40 dispatches" in sandbox.run_command("forget", *flags).stdout
    assert sandbox.find_files_containing(SECRET)
    assert sandbox.run_command("forget", *flags, "--yes").stdout.startswith("Erased 40 dispatches")
    assert sandbox.find_files_containing(SECRET) == sandbox.find_files_containing("private") == []
    assert [dispatch.result for dispatch in sandbox.list_dispatches()] == ["approved"]

    next(sandbox.data.glob("*.db")).unlink()
    sandbox.log.rename(f"{sandbox.log}.1")
    sandbox.append_events(build_decision(1, session="private", origin=time.time()))
    assert (sandbox.query_json("list")["total"], sandbox.find_files_containing(SECRET)) == (2, [])
    assert SECRET.encode() in sandbox.log.with_name(f"{sandbox.log.name}.1").read_bytes()


def test_forget_erases_by_project_and_host(sandbox):
    sandbox.append_events(build_decision())
    write_run(sandbox, routing=ROUTING | {"generalReasons": [SECRET]}, cwd="/proj/shop")
    assert sandbox.query_json("forget", "--project", "shop", "--yes")["dispatches"] == 1
    assert sandbox.find_files_containing(SECRET) == []
    assert [dispatch.kind for dispatch in sandbox.list_dispatches()] == ["agent"]
    assert sandbox.query_json("forget", "--host", "another", "--yes")["dispatches"] == 0
    host = sandbox.list_dispatches()[0].host
    assert sandbox.query_json("forget", "--host", host, "--yes")["dispatches"] == 1
    assert "has been forgotten" in sandbox.run_command("why").stdout


def test_forget_requires_filter(sandbox):
    assert sandbox.run_command("forget", "--yes").returncode == 2


def test_corrupt_tombstone_file_blocks_reimport(sandbox):
    sandbox.append_events(build_decision())
    sandbox.run_command("forget", "--session", "s1", "--yes")
    (sandbox.data / "forgotten.json").write_text("{")
    process = sandbox.run_command("why")
    assert process.returncode == 1
    assert process.stdout == ""
    assert "would be imported again" in process.stderr


def test_forget_before_epoch_erases_no_dispatch(sandbox):
    sandbox.append_events(build_decision())
    sandbox.run_command("forget", "--before", "1970-01-01T00:00Z", "--yes")
    assert sandbox.query_json("list")["total"] == 1


@pytest.mark.parametrize(
    "flags", [["--project", "/typo"], ["--host", "typo"], ["--session", "typo"], ["--before", 2000]]
)
def test_forget_without_match_exits_with_1(sandbox, flags):
    sandbox.append_events(build_decision())
    process = sandbox.run_command("forget", *flags, "--yes")
    assert (process.returncode, process.stdout.startswith("No dispatch matches")) == (1, True)


def test_forget_holds_against_later_forks(sandbox):
    session = sandbox.create_transcript(cwd=f"/proj/{SECRET}")
    session.write_agent_listing("reviewer")
    write_dispatch(session, "old")
    assert sandbox.query_json("forget", "--session", "s1", "--yes")["erased"]
    fork = session.copy_session("s2")
    fork.copy_session("s3")
    assert list_titles(sandbox) == sandbox.find_files_containing(SECRET) == []
    fork.at += 60
    fork.write_agent_call(task="title-new.")
    assert (list_titles(sandbox), sandbox.find_files_containing("-old")) == (["new"], [])


def test_forgetting_a_fork_keeps_the_original(sandbox):
    session = sandbox.create_transcript()
    write_dispatch(session, "original")
    write_dispatch(session.copy_session("s2"), "fork")
    assert sandbox.query_json("forget", "--session", "s2", "--yes")["dispatches"] == 1
    assert sandbox.run_command("rebuild").returncode == 0
    assert [each.asked for each in sandbox.list_dispatches()] == ["prompt-original."]


@pytest.mark.parametrize("is_stored", [False, True])
def test_later_call_does_not_quote_a_forgotten_prompt(sandbox, is_stored):
    session = sandbox.create_transcript()
    write_dispatch(session, SECRET)
    session.at += 100
    if is_stored:
        session.write_agent_call(task="title-later.")
    assert sandbox.query_json("forget", "--before", T0 + 50, "--yes")["dispatches"] == 1
    if not is_stored:
        session.write_agent_call(task="title-later.")
    assert (list_titles(sandbox), sandbox.find_files_containing(SECRET)) == (["later"], [])


def test_report_of_a_forgotten_running_call_is_not_stored(sandbox):
    session = sandbox.create_transcript()
    call_id = session.write_agent_call()
    sandbox.run_command("forget", "--session", "s1", "--yes")
    session.at = time.time() + 60
    session.write_completion(call_id, SECRET)
    assert sandbox.list_dispatches() == sandbox.find_files_containing(SECRET) == []


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_forget_covers_the_same_session_from_another_install(
    sandbox, remote_sandbox, is_imported_first
):
    write_dispatch(sandbox.create_transcript(), SECRET)
    shutil.copytree(sandbox.projects, remote_sandbox.projects)
    backup = remote_sandbox.run_command("export", "--with-text").stdout.encode()
    if is_imported_first:
        sandbox.run_command("import", "-", input=backup)
    assert sandbox.query_json("forget", "--session", "s1", "--yes")["dispatches"] == 1
    assert sandbox.run_command("import", "-", input=backup).returncode == 0
    assert sandbox.list_dispatches() == sandbox.find_files_containing(SECRET) == []
