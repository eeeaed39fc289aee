"""A damaged ledger keeps all history that is readable, and answers say what was not."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.formats import format_1
from tests.formats.test_migration import KILL_AFTER_STEP
from tests.helpers import ledger_files
from tests.helpers.ledger_files import PAGE_SIZE, clear_root_page, create_history, write_session
from tests.helpers.log_events import build_event_series
from traces_client.api import List
from traces_core.ledger.quarantine import list_quarantined_files


def import_remote_history(sandbox, remote_sandbox):
    write_session(remote_sandbox, "remote", 3)
    export_path = sandbox.home / "remote.jsonl"
    export_path.write_text(remote_sandbox.run_command("export", "--with-text").stdout)
    assert sandbox.query_json("import", export_path)["new"] == 3


def assert_complete(sandbox, expected_count):
    answer = sandbox.query_json("list")
    assert (answer["total"], answer["notes"]) == (expected_count, [])
    assert not list(sandbox.data.glob("*.damaged-*"))


def test_corrupt_page_outside_records_loses_nothing(sandbox, remote_sandbox):
    sandbox.append_events(*build_event_series(3))
    ledger_path = create_history(sandbox)
    import_remote_history(sandbox, remote_sandbox)
    expected = sandbox.execute_query(List(limit=0))
    intact_bytes, root_pages = ledger_path.read_bytes(), ledger_files.list_root_pages(ledger_path)
    for name in root_pages.keys() - {"records"}:
        ledger_path.write_bytes(intact_bytes)
        clear_root_page(ledger_path, name)
        sandbox.execute_query(List(search="review"))
        answer = sandbox.execute_query(List(limit=0))
        assert [(d.id, d.result) for d in answer.dispatches] == [
            (d.id, d.result) for d in expected.dispatches
        ], name
        assert (answer.notes, list_quarantined_files(sandbox.data)) == (expected.notes, []), name


def test_corrupt_search_index_is_rebuilt(sandbox):
    with closing(sqlite3.connect(create_history(sandbox))) as connection, connection:
        connection.execute("UPDATE task_search_data SET block = x'ffffffffff' WHERE id >= 10")
    assert sandbox.query_json("list", "--search", "current")["total"] == 2
    assert_complete(sandbox, 7)


@pytest.mark.parametrize(("offset", "size"), [(0, 16), (16, 2), (0, 100), (0, 512)])
def test_corrupt_header_loses_nothing(sandbox, offset, size):
    ledger_files.clear_bytes(create_history(sandbox), offset, size)
    assert_complete(sandbox, 7)


def test_leaves_below_corrupt_interior_page_are_recovered(sandbox):
    ledger_path = create_history(sandbox, deleted_count=200)
    clear_root_page(ledger_path, "records")
    sandbox.run_command("rebuild")
    assert_complete(sandbox, 202)


def test_lost_leaf_is_reported_until_file_is_deleted(sandbox):
    ledger_path = create_history(sandbox, deleted_count=200)
    backup_path = sandbox.home / "backup.jsonl"
    backup_path.write_text(sandbox.run_command("export", "--with-text").stdout)
    root_offset = (ledger_files.list_root_pages(ledger_path)["records"] - 1) * PAGE_SIZE
    last_leaf = int.from_bytes(ledger_path.read_bytes()[root_offset + 8 : root_offset + 12])
    ledger_files.clear_bytes(ledger_path, (last_leaf - 1) * PAGE_SIZE, PAGE_SIZE)
    sandbox.run_command("rebuild")

    answer = sandbox.query_json("list")
    (note,), (damaged_path,) = answer["notes"], list_quarantined_files(sandbox.data)
    assert 100 < answer["total"] < 202
    assert re.search(
        f"records, including {202 - answer['total']} whole dispatch(es)?, from 20", note
    )
    assert ("at least" in note, damaged_path in note) == (False, True)
    export = sandbox.run_command("export")
    assert (export.returncode, export.stdout.count('{"type":"dispatch"')) == (1, answer["total"])
    assert "incomplete" in export.stderr

    sandbox.run_command("import", backup_path)
    os.unlink(damaged_path)
    assert_complete(sandbox, 202)


def test_lost_records_of_existing_transcript_are_read_again(sandbox):
    write_session(sandbox, "current", 2)
    sandbox.list_dispatches()
    clear_root_page(next(sandbox.data.glob("*.db")), "records")
    sandbox.run_command("rebuild")
    assert_complete(sandbox, 2)


def test_truncated_ledger_keeps_readable_history(sandbox):
    ledger_path = create_history(sandbox)
    os.truncate(ledger_path, ledger_path.stat().st_size // 2 + 100)
    assert_complete(sandbox, 7)


@pytest.mark.parametrize("has_daemon", [False, True])
def test_empty_ledger_is_reported(sandbox, has_daemon):
    ledger_path = create_history(sandbox)
    if has_daemon:
        sandbox.start_daemon()
    os.truncate(ledger_path, 0)
    for command in ("list", "stats"):
        assert "lost imported or deleted history" in sandbox.query_json(command)["notes"][-1]
    assert sandbox.query_json("list")["total"] >= 2


def test_empty_ledger_is_salvaged_from_write_ahead_log(sandbox):
    ledger_path = create_history(sandbox)
    ledger_files.add_history_to_log_only(sandbox, ledger_path)
    os.truncate(ledger_path, 0)
    answer = sandbox.query_json("list", "--session", "logged")
    assert (answer["total"], "was corrupt" in answer["notes"][-1]) == (3, True)


def test_killed_creation_is_not_reported(sandbox):
    write_session(sandbox, "current", 2)
    script = KILL_AFTER_STEP.format("traces_core.ingest.rebuild", "write_metadata")
    assert sandbox.run_command("-c", script, "list", program=sys.executable).returncode < 0
    assert_complete(sandbox, 2)


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("os", "rename"),
        ("traces_core.ingest.salvage", "salvage_ledger"),
        ("traces_core.ledger.storage", "flush_commits"),
        ("traces_core.ledger.quarantine", "delete_quarantined_file"),
    ],
)
def test_killed_salvage_loses_nothing(sandbox, module, function):
    clear_root_page(create_history(sandbox), "dispatches")
    script = KILL_AFTER_STEP.format(module, function)
    process = sandbox.run_command("-c", script, "list", program=sys.executable)
    assert process.returncode == -signal.SIGKILL
    assert_complete(sandbox, 7)


def test_concurrent_clients_all_see_salvaged_history(sandbox):
    clear_root_page(create_history(sandbox), "dispatches")
    argv = ("traces-client", "list", "--json")
    processes = [sandbox.spawn_process(*argv, stdout=subprocess.PIPE) for _ in range(4)]
    assert [b'"total":7' in process.communicate()[0] for process in processes] == [True] * 4
    assert_complete(sandbox, 7)


def test_export_that_finds_corruption_writes_each_line_once(sandbox):
    clear_root_page(create_history(sandbox), "dispatch_details")
    export = sandbox.run_command("export")
    assert (export.returncode, len(export.stdout.splitlines())) == (0, 1 + 7 + 1)


def test_corrupt_format_1_ledger_is_salvaged(sandbox):
    released_answers = format_1.unpack_home(sandbox)
    for path in sandbox.data.glob("ledger-*.db"):
        ledger_files.clear_bytes(path, 0, 16)
    for profile in format_1.PROFILES:
        actual_ids = {dispatch["id"] for dispatch in format_1.list_dispatches(sandbox, profile)}
        assert actual_ids >= {dispatch["id"] for dispatch in released_answers[profile]}
    assert not list(sandbox.data.glob("*.damaged-*"))


def test_doctor_counts_history_that_only_ledger_holds(sandbox, remote_sandbox):
    create_history(sandbox)
    import_remote_history(sandbox, remote_sandbox)
    transcript = write_session(sandbox, "other", 1)
    other_path = sandbox.home / "work/projects/shop/other.jsonl"
    other_path.parent.mkdir(parents=True)
    transcript.path.rename(other_path)
    sandbox.run_command("list", env={"CLAUDE_CONFIG_DIR": str(sandbox.home / "work")})
    other_path.unlink()
    (check,) = (c for c in sandbox.query_json("doctor")["checks"] if c["topic"] == "history")
    assert "6 from deleted transcripts, and 3 imported" in check["detail"]
    assert "export --with-text" in check["fix"]
