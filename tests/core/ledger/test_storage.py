"""The ledger's own file: reused, newer, corrupt, full, or switched to another directory."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks import synthetic
from tests.helpers.log_events import build_decision, build_event_series, encode_events
from traces_core.ledger.quarantine import list_quarantined_files


@pytest.fixture
def ledger(sandbox):
    sandbox.append_events(*build_event_series(300))
    assert sandbox.query_json("list")["total"] == 300
    (path,) = sandbox.data.glob("*.db")
    return path


def test_later_query_reads_only_appended_bytes(sandbox, ledger):
    sandbox.append_events(build_decision(99999))
    script = (
        "from traces_core.sources.toolkit import log_parser\n"
        "parse_batch = log_parser.parse_batch\n"
        "def print_and_frame(batch, fields):\n"
        "    print(len(batch.lines), batch.first_line_number, flush=True)\n"
        "    return parse_batch(batch, fields)\n"
        "log_parser.parse_batch = print_and_frame\n"
        "from traces_client.main import main; main()"
    )
    output = sandbox.run_command("-c", script, "why", program=sys.executable).stdout
    line_count = len(sandbox.log.read_bytes().splitlines())
    assert output.startswith(f"1 {line_count}\ngo:review")


def test_ids_survive_rotation_and_reimport(sandbox, ledger):
    ids = [each.id for each in sandbox.list_dispatches()]
    sandbox.log.rename(f"{sandbox.log}.1")
    assert [each.id for each in sandbox.list_dispatches()] == ids
    ledger.unlink()
    assert [each.id for each in sandbox.list_dispatches()] == ids
    assert len(set(ids)) == 300


def test_newer_ledger_is_rejected_unchanged(sandbox, ledger):
    with closing(sqlite3.connect(ledger)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = ledger.read_bytes()
    sandbox.append_events(build_decision(99999))
    for process in (sandbox.run_command("why"), sandbox.run_command(program="traces-daemon")):
        assert (process.returncode, "newer route-traces" in process.stderr) == (1, True)
        assert "Traceback" not in process.stderr
    assert ledger.read_bytes() == before


@pytest.mark.parametrize("daemon", [True, False])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not SQLite" * 999,
        lambda data: data[: len(data) // 3],
        lambda data: data[:20_000] + b"\xff" * (len(data) - 20_000),
    ],
    ids=["replaced", "cut", "overwritten"],
)
def test_corrupt_ledger_is_rebuilt_from_mirrored_source(sandbox, ledger, damage, daemon):
    ledger.write_bytes(damaged := damage(ledger.read_bytes()))
    if daemon:
        sandbox.start_daemon()
    assert sandbox.query_json("list")["total"] == 300
    for path in list_quarantined_files(sandbox.data):  # if it may have held imports
        assert Path(path).read_bytes() == damaged
        assert Path(path).name in sandbox.run_command("doctor").stdout


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def assert_bug_reported(process):
    assert (process.returncode, process.stdout) == (1, "")
    assert "left unchanged" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE dispatches RENAME ts TO renamed",
        "DROP TABLE dispatch_counts",
        "PRAGMA application_id = 1",
        "UPDATE dispatch_details SET details = x'c1'",
        "UPDATE files SET stat = x'c1'",
        "UPDATE files SET cursor = x'c1'",
        "UPDATE metadata SET body = x'c1'",
    ],
)
def test_query_or_decoding_error_leaves_ledger_in_place(sandbox, ledger, statement):
    execute_sql(ledger, statement)
    original_bytes = ledger.read_bytes()
    assert_bug_reported(sandbox.run_command("why"))
    assert ledger.read_bytes() == original_bytes
    assert not list(sandbox.data.glob("*.damaged-*"))


def test_misspelt_column_is_reported_and_keeps_history(sandbox, ledger):
    script = (
        "from traces_core.ledger import snapshot; snapshot.SORT_COLUMNS = ('ts', 'log_tme', 'id')\n"
        "from traces_client.main import main; main()"
    )
    original_bytes = ledger.read_bytes()
    assert_bug_reported(sandbox.run_command("-c", script, "list", program=sys.executable))
    assert ledger.read_bytes() == original_bytes
    assert not list(sandbox.data.glob("*.damaged-*"))


@pytest.mark.parametrize(
    ("breaking_statement", "repairing_statement"),
    [
        ("ALTER TABLE files RENAME TO renamed", "ALTER TABLE renamed RENAME TO files"),
        (
            "UPDATE metadata SET body = CAST(x'c1' || body AS BLOB)",
            "UPDATE metadata SET body = substr(body, 2)",
        ),
    ],
    ids=["sql", "decoding"],
)
def test_daemon_logs_and_survives_ledger_bug(
    sandbox, ledger, breaking_statement, repairing_statement
):
    execute_sql(ledger, breaking_statement)
    daemon = sandbox.start_daemon()
    assert sandbox.list_log_entries("step_failed", error="LedgerAccessError")
    assert_bug_reported(sandbox.run_command("why"))

    execute_sql(ledger, repairing_statement)
    assert sandbox.query_json("list")["total"] == 300
    assert not list(sandbox.data.glob("*.damaged-*"))
    daemon.terminate()
    assert daemon.wait() == 0
    sandbox.daemon_log.unlink()  # the `sandbox` fixture fails a test that leaves a logged bug


def test_corrupt_ledger_that_cannot_be_locked_is_bypassed(sandbox, ledger):
    with closing(sqlite3.connect(ledger)) as connection:
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        sql = "SELECT rootpage FROM sqlite_master WHERE name = 'dispatches'"
        (page_number,) = connection.execute(sql).fetchone()
    with ledger.open("r+b") as file:
        file.seek((page_number - 1) * page_size)
        file.write(b"\xff" * page_size)
    lock_path = ledger.with_suffix(".db.lock")
    lock_path.unlink()
    lock_path.mkdir()  # the client cannot open it, and copies the ledger to memory
    sandbox.append_events(build_decision(99999))
    assert sandbox.query_json("list")["total"] == 301


@pytest.mark.parametrize("imported", [True, False])
def test_full_disk_loses_neither_answer_nor_ledger(sandbox, ledger, imported):
    if not imported:
        ledger.unlink()
    sandbox.append_events(*build_event_series(3000, start=300))
    full = sandbox.run_command(
        "-c", "trap '' XFSZ; ulimit -f 64; traces-client list --json", program="sh"
    )
    assert ('"total":3300' in full.stdout, full.stderr) == (True, "")
    assert sandbox.query_json("list")["total"] == 3300
    assert not list(sandbox.data.glob("*.damaged-*"))


def test_other_learning_directory_is_isolated_and_not_stored(sandbox, ledger):
    (other := sandbox.home / "other").mkdir()
    (other / sandbox.log.name).write_bytes(
        encode_events(build_decision(request_snippet="elsewhere"))
    )
    assert sandbox.query_json("list", "--learning-dir", other)["total"] == 1
    assert not any(b"elsewhere" in path.read_bytes() for path in sandbox.data.iterdir())
    sandbox.start_daemon()
    assert sandbox.query_json("list", env={"CLAUDE_LEARNING_DIR": str(other)})["total"] == 1
    assert sandbox.query_json("list")["total"] == 300


@pytest.mark.parametrize("worker_executable", [sys.executable, "/bin/false"])
def test_import_in_workers_gives_same_dispatches(sandbox, monkeypatch, worker_executable):
    events = synthetic.generate_events(6000, seed=3)
    sandbox.log.write_bytes(b"".join(map(synthetic.encode_line, events)))
    expected = sandbox.query_json("list", "--limit", "0")["dispatches"]
    expected_total = sandbox.query_json("stats")["total"]
    for path in sandbox.data.glob("ledger*"):
        path.unlink()
    monkeypatch.setattr("traces_core.ingest.transaction.BYTES_PER_WORKER", 1)
    monkeypatch.setattr("traces_core.ingest.rebuild.RECORDS_PER_WORKER", 1)
    monkeypatch.setattr("sys.executable", worker_executable)

    assert len(sandbox.list_dispatches()) == len(expected)

    assert sandbox.query_json("list", "--limit", "0")["dispatches"] == expected
    assert sandbox.query_json("stats")["total"] == expected_total
