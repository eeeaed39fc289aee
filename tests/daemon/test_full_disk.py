"""A full disk, simulated with RLIMIT_FSIZE, hides no history and loses none."""

import json
import resource
import subprocess
import threading

import pytest

from examples.sandbox import wait_until
from tests.helpers.ledger_files import add_history_to_log_only, create_history, write_session


def run_without_space(sandbox, arguments):
    return sandbox.run_command("-c", f"ulimit -f 0; traces-client {arguments}", program="sh")


def set_file_size_limit(process, byte_count):
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (byte_count, resource.RLIM_INFINITY))


def test_answer_and_first_export_include_history(sandbox):
    add_history_to_log_only(sandbox, create_history(sandbox))
    answer = json.loads(run_without_space(sandbox, "list --json").stdout)
    assert answer["total"] == 10
    export = run_without_space(sandbox, "export --with-text")
    assert (export.returncode, export.stdout.count('{"type":"dispatch"')) == (0, 10)


def test_client_reports_unsaved_data(sandbox):
    create_history(sandbox)
    write_session(sandbox, "new", 1)
    answer = json.loads(run_without_space(sandbox, "list --json").stdout)
    assert (answer["total"], "not saved" in answer["notes"][0]) == (8, True)


@pytest.mark.parametrize("is_saved_at_shutdown", [False, True])
def test_daemon_reports_write_failure_and_saves_later(sandbox, linux, is_saved_at_shutdown):
    sandbox.write_config()
    create_history(sandbox)
    retry_seconds = 3600 if is_saved_at_shutdown else 0.1
    daemon = sandbox.start_daemon_with(
        f"from traces_core.ingest import recovery; recovery.MIN_RETRY_SECONDS = {retry_seconds}",
        stderr=subprocess.PIPE,  # the limit would apply to a log file too
    )
    entries = []
    reader = threading.Thread(target=lambda: entries.extend(map(json.loads, daemon.stderr)))
    reader.start()

    def count_entries(**fields):
        return sum(fields.items() <= entry.items() for entry in list(entries))

    set_file_size_limit(daemon, 0)
    transcripts = [write_session(sandbox, session, 3) for session in ("unsaved", "forgotten")]
    answer = sandbox.query_json("list")
    assert (answer["served_by"], answer["total"]) == ("daemon", 13)
    assert "cannot be written" in answer["notes"][-1]
    wait_until(lambda: count_entries(rule="ledger-unwritable", state="firing"))
    transcripts[0].path.unlink()
    assert sandbox.query_json("list")["total"] == 13
    other_transcript = write_session(sandbox, "other", 1)
    assert sandbox.run_command("forget", "--session", "forgotten", "--yes").returncode == 0
    other_transcript.path.unlink()

    set_file_size_limit(daemon, resource.RLIM_INFINITY)
    if not is_saved_at_shutdown:
        wait_until(lambda: count_entries(rule="ledger-unwritable", state="resolved"))
        assert sandbox.query_json("list")["notes"] == []
    daemon.terminate()
    assert daemon.wait() == 0
    reader.join()

    sessions = [dispatch.session for dispatch in sandbox.list_dispatches()]
    assert [sessions.count(name) for name in ("unsaved", "forgotten", "other")] == [3, 0, 1]
    assert sandbox.find_files_containing("of forgotten") == []
    assert count_entries(event="ledger_unwritable", level="warning") == 1
    assert count_entries(rule="ledger-unwritable", state="firing") == 1
    assert [entry for entry in entries if entry["event"] == "step_failed"] == []
