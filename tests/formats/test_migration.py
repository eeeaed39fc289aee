"""The migration from format 1 gives the same result when it is killed and run again."""

import signal
import sqlite3
import sys
from contextlib import closing

import pytest

from examples.transcript import TranscriptBuilder
from tests.formats.format_1 import ERASED_WORD, PROFILES, list_dispatches, unpack_home
from tests.helpers.log_events import T0

# Each step is a module and a function. The process is killed when that first returns.
STEPS = [
    ("traces_core.ledger.schema", "create_schema"),
    ("traces_core.ingest.migration", "_copy_session_file"),
    ("traces_core.ingest.migration", "import_lines"),
    ("traces_core.ingest.migration", "migrate_ledger"),
    ("traces_core.ingest.rebuild", "write_metadata"),
    ("os", "rename"),
    ("os", "truncate"),
    ("traces_core.ledger.format_1", "delete_ledger_file"),
    ("traces_core.ingest.migration", "delete_migrated_ledgers"),
]
KILL_AFTER_STEP = """
import os, {0} as module
step = module.{1}
module.{1} = lambda *args: (step(*args), os.kill(os.getpid(), 9))
from traces_client.main import main; main()
"""


def list_old_files(sandbox):
    return sorted(path.name for path in sandbox.data.glob("ledger-????????.*"))


@pytest.mark.parametrize(("module", "function"), STEPS)
def test_killed_migration_loses_and_repeats_nothing(sandbox, module, function):
    released_answers = unpack_home(sandbox)
    script = KILL_AFTER_STEP.format(module, function)
    process = sandbox.run_command("-c", script, "list", program=sys.executable)
    assert process.returncode == -signal.SIGKILL
    expected_ids = {(d["host"], d["id"]) for p in PROFILES for d in released_answers[p]}
    actual_ids = [(d["host"], d["id"]) for d in list_dispatches(sandbox)]
    assert sorted(actual_ids) == sorted((d["host"], d["id"]) for d in released_answers[PROFILES[0]])
    actual_ids += [(d["host"], d["id"]) for d in list_dispatches(sandbox, PROFILES[1])]
    assert set(actual_ids) == expected_ids
    assert list_old_files(sandbox) == []
    assert sandbox.find_files_containing(ERASED_WORD) == []


def test_migrated_profile_is_read_without_being_named(sandbox):
    unpack_home(sandbox)
    session = TranscriptBuilder(sandbox.home / PROFILES[1] / "projects", T0, "later")
    session.write_agent_call("latecomer")
    assert sandbox.query_json("list", "--profile", "all", "--agent", "latecomer")["total"] == 1


def test_undecodable_old_ledger_is_reported_and_kept(sandbox):
    unpack_home(sandbox)
    paths = sorted(sandbox.data.glob("ledger-*.db"))
    with closing(sqlite3.connect(paths[-1])) as connection, connection:
        connection.execute("UPDATE observations SET body = x'c1'")
    process = sandbox.run_command("list")
    assert (process.returncode, "left unchanged" in process.stderr) == (1, True)
    assert sorted(sandbox.data.glob("ledger-*.db")) == paths
