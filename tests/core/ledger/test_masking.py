"""No credential from any source reaches the ledger, the recorder's files or an answer."""

import json
import sqlite3
import sys
from contextlib import closing

import msgspec
import pytest

from tests.formats.format_1 import list_dispatches, unpack_home
from tests.helpers.credentials import generate_token
from tests.helpers.learning_db import execute_sql
from tests.helpers.log_events import T0, build_decision, build_report, encode_events
from tests.helpers.runs import ROUTING, write_run
from traces_client import recorder
from traces_core.model.credentials import MASK
from traces_core.model.json_values import compute_digest

TOKEN = generate_token()
WITHOUT_MASKING = """
from traces_core.model import credentials
credentials.MASKING_VERSION, credentials._FORMATS = 0, ()
from traces_client.main import main; main()
"""


def run_without_masking(sandbox, *argv):
    process = sandbox.run_command("-c", WITHOUT_MASKING, *argv, program=sys.executable)
    assert process.returncode == 0, process.stderr
    return process.stdout


def find_token(sandbox):
    """Return the files with part of TOKEN. Names and the search index have it in lower case."""
    fragment = TOKEN[4:14]
    return sandbox.find_files_containing(fragment) + sandbox.find_files_containing(fragment.lower())


def test_log_lines_are_masked_and_keep_their_ids(sandbox):
    repeated, other, damaged = (
        encode_events(build_decision(request_snippet=f"Use\n{TOKEN}", agent=TOKEN, model=TOKEN)),
        encode_events(build_decision(request_snippet=f"Use\n{generate_token(1)}")),
        encode_events(build_decision(5, n=TOKEN, **{TOKEN: [{"note": TOKEN}]})),
    )
    report = build_report(6, key=TOKEN, session="", reason=TOKEN)
    sandbox.append_events(repeated, repeated, other, damaged, report, {"type": TOKEN})
    sandbox.log.with_suffix(".jsonl.1").write_bytes(other)
    texts = [repeated.strip(), repeated.strip() + b"1", other.strip(), damaged.strip()]
    dispatches = sandbox.query_json("list")["dispatches"]
    assert sorted(each["id"] for each in dispatches) == sorted(map(compute_digest, texts))
    assert TOKEN[4:].lower() not in json.dumps(dispatches).lower()
    assert find_token(sandbox) == []


@pytest.mark.parametrize("offset", [10, 90, 180])
def test_decision_matches_call_whose_title_has_a_token(sandbox, offset):
    title = f"{'.' * offset} {TOKEN} and publish"
    session = sandbox.create_transcript()
    call = session.write_agent_call("go", title, prompt="[do-route] agent=go skill=review")
    session.write_completion(call)
    sandbox.append_events(build_decision(session.at - T0, request_snippet=title[:200]))
    [dispatch] = sandbox.query_json("list")["dispatches"]
    assert (dispatch["sources"], dispatch["ambiguous"]) == (["log", "transcript"], None)
    assert find_token(sandbox) == []


def test_run_file_is_masked_when_stored_and_when_shown(sandbox):
    path = write_run(sandbox, routing=ROUTING | {"generalReasons": [f"has {TOKEN}"]})
    for argument in ("run-1", str(path)):
        assert f"has {MASK}" in json.dumps(sandbox.query_json("why", "--run", argument))
    assert find_token(sandbox) == []


def test_database_cells_are_masked(sandbox, capture):
    execute_sql(
        sandbox.database, f"UPDATE evidence_route_decisions SET request_snippet = 'Use {TOKEN}'"
    )
    route = sandbox.query_json("list")["dispatches"][0]["key"]
    report = json.dumps(sandbox.query_json("db", "evidence-route-context", route))
    assert (f"Use {MASK}" in report, TOKEN in report) == (True, False)
    assert find_token(sandbox) == []


def test_recorder_writes_no_credential(sandbox):
    recorder.record_evidence_route_decision(agent="go", task=f"{'.' * 3985} {TOKEN}")
    recorder.record_evidence_event(metadata={"password": TOKEN[4:]})
    sandbox.query_json("record", "decision", "--agent", "go", "--task", f"Use {TOKEN}")
    assert find_token(sandbox) == []
    assert sandbox.list_dispatches()[-1].task == f"Use {MASK}"


def test_earlier_recorder_lines_are_masked_in_place(sandbox):
    recorder.record_evidence_route_decision(agent="go", task="Use PLACEHOLDER now", marker="a")
    [path] = sandbox.data.rglob("*.jsonl")
    line = path.read_text().replace("PLACEHOLDER", TOKEN)
    path.write_text(line[: line.index(TOKEN) + 30] + line)  # a killed writer left the first
    size = path.stat().st_size
    for _ in range(2):
        assert [(each.id, each.task) for each in sandbox.list_dispatches()] == [
            ("a", f"Use {MASK} now")
        ]
    assert (find_token(sandbox), path.stat().st_size) == ([], size)


def test_new_masking_version_masks_history_and_imports(sandbox, remote_sandbox):
    remote_sandbox.append_events(build_decision(request_snippet=f"Remote {TOKEN}", session="s2"))
    export_path = sandbox.home / "export.jsonl"
    export_path.write_text(run_without_masking(remote_sandbox, "export", "--with-text"))
    run_without_masking(sandbox, "import", str(export_path))
    session = sandbox.create_transcript()
    call = session.write_agent_call("go", f"Use {TOKEN}", prompt="[do-route] agent=go skill=review")
    session.write_completion(call)
    sandbox.append_events(build_decision(session.at - T0, request_snippet=f"Use {TOKEN}", n=TOKEN))
    run_without_masking(sandbox, "list")
    session.path.unlink()
    old_answer = run_without_masking(sandbox, "list", "--json")
    assert TOKEN in old_answer and find_token(sandbox)

    expected = json.loads(old_answer.replace(TOKEN, MASK))["dispatches"]
    assert sandbox.query_json("list")["dispatches"] == expected
    assert find_token(sandbox) == []

    sandbox.query_json("import", str(export_path))
    assert find_token(sandbox) == []


def test_migration_leaves_no_byte_of_a_token(sandbox):
    def add_token(body):
        records = msgspec.msgpack.decode(body)
        for record in (record for record in records if record[0] == "Call"):
            record[11] = f"Use {TOKEN}"  # the title
        return msgspec.msgpack.encode(records)

    unpack_home(sandbox)
    for path in sandbox.data.glob("ledger-*.db"):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.create_function("add_token", 1, add_token)
            connection.execute("UPDATE observations SET body = add_token(body)")
    assert find_token(sandbox)
    assert f"Use {MASK}" in [dispatch["task"] for dispatch in list_dispatches(sandbox)]
    assert find_token(sandbox) == []
