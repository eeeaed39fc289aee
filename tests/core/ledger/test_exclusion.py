"""`[transcripts] exclude` applies to every source, and never reveals more than before."""

import shutil

import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import T0, build_decision, build_outcome
from tests.helpers.runs import ROUTING, write_run
from tests.helpers.sessions import list_titles, write_dispatch

SECRET = "zanzibarquux"
EXCLUSION = '[transcripts]\nexclude = ["/proj/client"]'


def write_routed_session(sandbox):
    session = sandbox.create_transcript(cwd="/proj/client/api")
    session.write_completion(
        session.write_agent_call("go", prompt=f"[do-route] agent=go\n{SECRET}")
    )
    return session, build_decision(session.at - T0, "go:", "s1", request_snippet=SECRET)


@pytest.mark.parametrize("order", ["read first", "deleted first", "excluded first", "log first"])
def test_excluded_session_hides_its_log_lines_and_rows(sandbox, order):
    session, decision = write_routed_session(sandbox)
    sandbox.append_events(decision, build_outcome(9, "go:", "s1"), build_decision(60, session="s2"))
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(sandbox.database, "evidence_route_decisions", db.build_decision_row(decision))
    if order in ("read first", "deleted first"):
        assert len(sandbox.list_dispatches()) == 2
    if order == "deleted first":
        session.path.unlink()
    sandbox.write_config(EXCLUSION)
    if order == "log first":
        session.path.rename(sandbox.home / "away")
        assert len(sandbox.list_dispatches()) == 2
        (sandbox.home / "away").rename(session.path)
    assert [each.session for each in sandbox.list_dispatches()] == ["s2"]
    sandbox.append_events(build_decision(90, "go:", "s1", request_snippet=SECRET))
    assert sandbox.query_json("list")["total"] == 1
    assert sandbox.find_files_containing(SECRET) == []
    assert sandbox.run_command("check").returncode == 0
    sandbox.write_config()
    assert [each.session for each in sandbox.list_dispatches()] == ["s1", "s2", "s1"]


def test_disabling_transcripts_keeps_log_text_from_other_projects_models(sandbox):
    sandbox.append_events(write_routed_session(sandbox)[1])
    assert SECRET not in sandbox.run_command("list", "--json", "--for-model").stdout
    sandbox.write_config("[transcripts]\nenabled = false")
    assert [each.sources for each in sandbox.list_dispatches()] == [["log"]]
    assert SECRET not in sandbox.run_command("list", "--json", "--for-model").stdout


def test_exclusion_hides_runs_recorded_dispatches_and_imports(sandbox, remote_sandbox):
    write_run(sandbox, routing=ROUTING | {"generalReasons": [SECRET]}, cwd="/proj/client")
    lines = b'{"type":"decision","agent":"a","id":"job-1","project":"/proj/client"}\n'
    sandbox.run_command("record", "-", input=lines)
    sandbox.run_command("record", "outcome", "job-1", "failure")
    write_dispatch(remote_sandbox.create_transcript(cwd="/proj/client"), "remote")
    backup = remote_sandbox.run_command("export", "--with-text").stdout
    sandbox.run_command("import", "-", input=backup.encode())
    before = sandbox.list_dispatches()
    sandbox.write_config(EXCLUSION)
    assert (len(before), sandbox.list_dispatches()) == (3, [])
    assert "job-1" not in sandbox.run_command("failures", "--json").stdout
    assert sandbox.find_files_containing(SECRET) == []
    sandbox.write_config()
    assert sandbox.list_dispatches() == before


def test_call_in_excluded_subdirectory_is_hidden_after_it_was_read(sandbox):
    session = sandbox.create_transcript(cwd="/proj")
    write_dispatch(session, "outside")
    session.cwd = "/proj/client"
    write_dispatch(session, "inside")
    assert list_titles(sandbox) == ["outside", "inside"]
    sandbox.write_config(EXCLUSION)
    assert list_titles(sandbox) == ["outside"]
    assert sandbox.find_files_containing("prompt-inside") == []


@pytest.mark.parametrize("setting", [EXCLUSION, "[transcripts]\nenabled = false"])
def test_forget_reaches_excluded_history_and_unread_transcripts(sandbox, setting):
    deleted = sandbox.create_transcript("deleted", cwd="/proj/client/old")
    write_dispatch(deleted, "deleted")
    assert list_titles(sandbox) == ["deleted"]
    shutil.rmtree(deleted.path.parent)
    sandbox.write_config(setting)
    write_dispatch(sandbox.create_transcript("unread", cwd="/proj/client"), "unread")
    assert sandbox.query_json("forget", "--project", "/proj/client", "--yes")["dispatches"] == 2
    sandbox.write_config()
    assert list_titles(sandbox) == sandbox.find_files_containing("title-") == []


def test_backup_and_doctor_name_hidden_history(sandbox):
    write_dispatch(sandbox.create_transcript(cwd="/proj/client"), "hidden")
    assert list_titles(sandbox) == ["hidden"]
    sandbox.write_config(EXCLUSION)
    backup = sandbox.run_command("export", "--with-text")
    assert "title-hidden" not in backup.stdout
    assert "hides 1 stored dispatch" in backup.stderr
    assert "hides 1 stored dispatch" in sandbox.run_command("doctor").stdout
