"""Supported and unsupported versions of Python and SQLite."""

import os
import platform
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.helpers.log_events import build_decision, build_event_series, build_legacy_decision
from traces_core.fileio import sqlite as sqlite_files
from traces_core.render.terminal import measure_width
from traces_core.sources.toolkit.framing import PADDING

CLIENT = "from traces_client.main import main; main()"
DAEMON = "from traces_daemon.main import main; main()"
API = """
import sys
from traces_client.api import Client, List
from traces_core.model.errors import TracesError
try:
    Client().ask(List())
except TracesError as error:
    sys.exit(str(error))
"""
OLD_VERSION = """
import sqlite3
sqlite3.sqlite_version, sqlite3.sqlite_version_info = "3.33.0", (3, 33, 0)
"""
# The authorizer makes SQLite reject the functions of an extension when it compiles a statement.
MISSING_EXTENSION = """
import sqlite3
def authorize(action, _, name, *context):
    is_missing = action == sqlite3.SQLITE_FUNCTION and name.startswith({prefix!r})
    return sqlite3.SQLITE_DENY if is_missing else sqlite3.SQLITE_OK
def connect(*args, original_connect=sqlite3.connect, **options):
    connection = original_connect(*args, **options)
    connection.set_authorizer(authorize)
    return connection
sqlite3.connect = connect
"""
UNSUPPORTED_LIBRARIES = {
    "has SQLite 3.33.0.": OLD_VERSION,
    "without FTS5.": MISSING_EXTENSION.format(prefix="fts5"),
    "without JSON1.": MISSING_EXTENSION.format(prefix="json"),
}


def run_python(sandbox, source, *argv, **options):
    return sandbox.run_command("-c", source, *argv, program=sys.executable, **options)


def read_data_files(sandbox):
    return {path: path.read_bytes() for path in sandbox.data.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("variable", "version"),
    [
        ("EXPECTED_PYTHON_VERSION", platform.python_version()),
        ("EXPECTED_SQLITE_VERSION", sqlite3.sqlite_version),
    ],
)
def test_expected_version_is_in_use(variable, version):
    if not (expected_version := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set")
    assert f"{version}.".startswith(f"{expected_version}.")


@pytest.mark.parametrize("expected_text", UNSUPPORTED_LIBRARIES)
def test_unsupported_sqlite_is_refused_and_ledger_is_unchanged(sandbox, expected_text):
    setup = UNSUPPORTED_LIBRARIES[expected_text]
    sandbox.append_events(build_decision())
    assert sandbox.run_command("list").returncode == 0
    sandbox.append_events(*build_event_series(3, build_legacy_decision, start=1))
    original_files = read_data_files(sandbox)
    for source, *argv in [(CLIENT, "why"), (CLIENT, "doctor"), (CLIENT, "watch"), [DAEMON], [API]]:
        process = run_python(sandbox, setup + source, *argv)
        assert (process.returncode, process.stdout) == (1, "")
        (message,) = process.stderr.splitlines()
        assert "SQLite 3.34 or later" in message
        assert expected_text in message
    hook = run_python(sandbox, setup + CLIENT, "hook", "session-start")
    assert (hook.returncode, hook.stdout, hook.stderr) == (0, "", "")
    status_line = run_python(sandbox, setup + CLIENT, "statusline", input=b"{}")
    assert (status_line.returncode, status_line.stderr) == (0, "")
    assert status_line.stdout.startswith("unsupported SQLite")
    assert read_data_files(sandbox) == original_files


@pytest.mark.parametrize("has_serialization", {False, sqlite_files.HAS_SERIALIZATION})
def test_in_memory_copies_include_write_ahead_log(sandbox, monkeypatch, has_serialization):
    monkeypatch.setattr(sqlite_files, "HAS_SERIALIZATION", has_serialization)
    temporary_directory = sandbox.home / "shm"
    temporary_directory.mkdir()
    monkeypatch.setattr(sqlite_files, "SHARED_MEMORY_DIRECTORY", str(temporary_directory))
    path = str(sandbox.home / "source.db")
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL;"
            "CREATE TABLE numbers (value); INSERT INTO numbers VALUES (7);"
        )
        for suffix in ("", "-wal"):  # without the -shm file, SQLite cannot read it in place
            shutil.copyfile(path + suffix, sandbox.home / f"copy.db{suffix}")
        with closing(sqlite_files.load_into_memory(str(sandbox.home / "copy.db"), 4096)) as copy:
            assert copy.execute("SELECT * FROM numbers").fetchall() == [(7,)]
        with closing(sqlite_files.load_into_memory(path, 4096)) as copy:
            assert copy.execute("SELECT * FROM numbers").fetchall() == [(7,)]
            for source in (writer, copy):
                with closing(sqlite3.connect(":memory:", uri=True)) as reader:
                    sqlite_files.attach_database(reader, source)
                    assert reader.execute("SELECT * FROM other.numbers").fetchall() == [(7,)]
    assert not list(temporary_directory.iterdir())


def test_statusline_uses_private_json_scanner_or_falls_back(sandbox):
    sandbox.append_events(build_decision(0, "current:"), build_decision(9, "other:", "s2"))
    payload = b'{"list": [1], "session_id": "s1"}'
    incompatible_scanner = "from traces_client import hooks; del hooks.JsonScannerOptions.strict\n"
    process = run_python(sandbox, incompatible_scanner + CLIENT, "statusline", input=payload)
    assert process.stdout.startswith("current ")
    source = (
        "import sys; from traces_client import hooks\n"
        "print(hooks._read_payload()['session_id'], 'json' in sys.modules)"
    )
    assert run_python(sandbox, source, input=payload).stdout == "s1 False\n"


@pytest.mark.parametrize(("columns", "expected_width"), [(20, 16), (40, 36), (83, 79), (200, 80)])
def test_statusline_leaves_margin(sandbox, columns, expected_width):
    sandbox.append_events(build_decision(0, f"{'a' * 100}:"))
    process = sandbox.run_command("statusline", "--session", "s1", env={"COLUMNS": str(columns)})
    assert measure_width(process.stdout.rstrip("\n")) == expected_width


@pytest.mark.parametrize("suffix", ["", "{", "\xef", "\xef\xbb{"])
def test_padding_excludes_incomplete_byte_order_mark(suffix):
    assert PADDING.match(f" \xef\xbb\xbf\0{suffix}").end() == 5
