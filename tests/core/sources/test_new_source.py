"""A session format needs one module, `example_cli.py`, and one line in the registry."""

import json
import sys
import time
from pathlib import Path

import pytest

from examples.sandbox import wait_until
from traces_core.config.paths import FORWARDED_VARIABLES
from traces_core.sources.registry import list_sources

REGISTER_SOURCE = f"""
import sys; sys.path.append({str(Path(__file__).parent)!r})
from traces_core.sources import registry
registry.SOURCE_PATHS["example"] = "example_cli:ExampleCliSource"
"""
PROMPT = "Translate the kumquat recipe"


@pytest.fixture(autouse=True)
def registered_source(sandbox):
    script = sandbox.home / "client.py"
    script.write_text(f"{REGISTER_SOURCE}\nfrom traces_client.main import main\nmain()")
    sandbox.create_script("traces-client", f'exec {sys.executable} {script} "$@"')
    (sandbox.home / "example-cli").mkdir()


def write_session(sandbox, session="night", project="/proj/cookbook", is_finished=True):
    """Write a call that was made an hour ago, and return the file's path."""
    start_ts = time.time() - 3600
    call = {"tool_id": f"call-{session}", "session": session, "line": 1}
    events = [
        call
        | {"type": "agent_call", "kind": "agent", "project": project, "path": "", "version": "1"}
        | {"name": "translator", "title": "Translate", "user_prompt": PROMPT},
        call | {"type": "agent_result", "channel": "result", "status": "launched", "task_id": "a1"},
        {"type": "agent_response", "subagent_id": "a1", "request_id": "r1"}
        | {"model": "claude-sonnet-4-5", "tokens": [1000, 100, 0, 0, 0]},
        *[{"type": "session_activity"}] * 50,
    ]
    if is_finished:
        events.append(call | {"type": "agent_result", "channel": "notice", "status": "completed"})
        events[-1]["task_id"] = "a1"
    lines = [
        json.dumps(
            {"cwd": project, "event": {"ts": start_ts + 60 * index, "subagent_id": ""} | event}
        )
        for index, event in enumerate(events)
    ]
    path = sandbox.home / f"example-cli/{session}.jsonl"
    path.write_text("\n".join(lines) + "\n")
    return path


def test_why_shows_prompt_result_and_cost(sandbox):
    write_session(sandbox)
    dispatch = sandbox.query_json("why", "translator")["dispatch"]
    assert (dispatch["sources"], dispatch["result"]) == (["example"], "clean")
    assert dispatch["execution"]["cost_usd"] == pytest.approx(0.0045)
    assert PROMPT in sandbox.run_command("why").stdout
    assert sandbox.query_json("list", "--source", "example")["total"] == 1


def test_daemon_receives_file_events(sandbox):
    sandbox.write_config(tick=3600)
    write_session(sandbox, "earlier")
    sandbox.start_daemon_with(REGISTER_SOURCE)
    ledger_path = sandbox.data / "ledger-2.db-wal"
    write_session(sandbox, "unqueried")
    wait_until(lambda: ledger_path.exists() and b"call-unqueried" in ledger_path.read_bytes())
    assert sandbox.query_json("list")["total"] == 2


def test_excluded_project_is_not_stored(sandbox):
    sandbox.write_config('[transcripts]\nexclude = ["/proj/cookbook"]')
    write_session(sandbox)
    assert sandbox.query_json("list")["total"] == 0
    assert sandbox.find_files_containing("kumquat") == []


def test_forgotten_session_is_not_read_again(sandbox):
    write_session(sandbox)
    assert sandbox.query_json("forget", "--session", "night", "--yes")["dispatches"] == 1
    assert sandbox.query_json("rebuild")["dispatches"] == 0
    assert sandbox.find_files_containing("kumquat") == []


def test_deleted_session_is_kept_without_its_text(sandbox):
    path = write_session(sandbox)
    assert sandbox.query_json("why")["dispatch"]["asked"] == PROMPT
    path.unlink()
    dispatch = sandbox.query_json("why")["dispatch"]
    assert (dispatch["agent"], dispatch["asked"]) == ("translator", None)
    assert sandbox.find_files_containing("kumquat") == []


def test_check_and_doctor_report_invalid_line(sandbox):
    path = write_session(sandbox)
    path.write_text("not JSON\n" + path.read_text())
    (fault,) = sandbox.query_json("check")["transcript_faults"]
    assert (fault["file"], fault["line"]) == (str(path), 1)
    doctor = sandbox.query_json("doctor")
    assert doctor["paths"]["examples"] == str(path.parent)
    assert [c["verdict"] for c in doctor["checks"] if c["topic"] == "examples"] == ["ok", "fault"]


def test_silent_agent_raises_dispatch_stalled(sandbox):
    write_session(sandbox, is_finished=False)
    assert [alert["rule"] for alert in sandbox.query_json("alerts")["alerts"]] == [
        "dispatch-stalled"
    ]


def test_thin_client_forwards_variables_of_every_source():
    variables = {name for source in list_sources() for name in source.environment_variables}
    assert variables
    assert variables <= set(FORWARDED_VARIABLES)
