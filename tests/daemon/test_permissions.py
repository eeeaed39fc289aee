"""Root bypasses file permissions, so under root these tests run the product as other users."""

import json
import os
import socket
import subprocess
import sys
import tempfile

import pytest

import traces_client
import traces_core
import traces_daemon
from examples.sandbox import wait_until
from tests.conftest import require_condition
from tests.helpers import learning_db as db
from tests.helpers.ledger_files import (
    add_history_to_log_only,
    clear_root_page,
    create_history,
    write_session,
)
from tests.helpers.log_events import T0, build_decision, build_event_series, build_legacy_decision
from tests.helpers.packages import copy_package

IS_ROOT = os.geteuid() == 0
USER_UID, OTHER_UID = (65534, 65533) if IS_ROOT else (os.geteuid(), None)

# The standard library may be readable only by root, so every import precedes setuid.
AS_USER = """
import importlib, os, pkgutil, sys
import _blake2, difflib, encodings.utf_8_sig, locale, pathlib, select, shlex, sqlite3
import tomllib._re  # Python 3.15 imports this module lazily
import traces_client.in_process, traces_core, traces_daemon.daemon, traces_daemon.upgrade
for module in pkgutil.walk_packages(traces_core.__path__, "traces_core."):
    importlib.import_module(module.name)
uid, package, *sys.argv[1:] = sys.argv[1:]
main = importlib.import_module(package + ".main").main
if os.geteuid() == 0:
    os.setgroups([]), os.setgid(int(uid)), os.setuid(int(uid))
main()
"""


@pytest.fixture(autouse=True)
def readable_packages(sandbox):
    """Run a copy of the packages, as the checkout may be under a directory with mode 0700."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        for package in (traces_client, traces_core, traces_daemon):
            copy_package(package, directory)
        subprocess.run(["chmod", "-R", "a+rX", directory], check=True)
        sandbox.env["PYTHONPATH"] = directory
        yield


def build_command(package, uid=USER_UID):
    return [sys.executable, "-c", AS_USER, str(uid), package]


def set_home_owner(sandbox):
    subprocess.run(["chown", "-R", str(USER_UID), sandbox.home], check=True)


def query_as_user(sandbox, *argv, uid=USER_UID):
    program, *arguments = build_command("traces_client", uid)
    return json.loads(sandbox.run_command(*arguments, *argv, "--json", program=program).stdout)


def start_daemon_as_user(sandbox):
    set_home_owner(sandbox)
    sandbox.start_daemon(*build_command("traces_daemon"), wait=False)
    wait_until(lambda: sandbox.list_log_entries("ready"))


@pytest.mark.parametrize("path_attribute", ["log", "learning"])
def test_daemon_recovers_after_permissions_are_restored(sandbox, path_attribute):
    sandbox.write_config()
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    start_daemon_as_user(sandbox)
    getattr(sandbox, path_attribute).chmod(0)
    wait_until(lambda: sandbox.list_log_entries("alert", rule="log-unreadable", state="firing"))
    served, direct = query_as_user(sandbox, "why"), query_as_user(sandbox, "why", "--no-daemon")
    assert served == direct | {"served_by": "daemon"}
    assert (served["dispatch"]["line"], "Permission denied" in served["notes"][-1]) == (3, True)
    getattr(sandbox, path_attribute).chmod(0o700)
    wait_until(lambda: sandbox.list_log_entries("alert", rule="log-unreadable", state="resolved"))
    assert query_as_user(sandbox, "why")["dispatch"]["line"] == 3
    assert len(sandbox.list_log_entries("alert", rule="legacy-marker")) == 1


def test_database_in_read_only_directory_is_readable(sandbox):
    sandbox.append_events(build_decision())
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database,
        "evidence_route_decisions",
        db.build_decision_row(build_decision(), failure=1),
    )
    set_home_owner(sandbox)
    sandbox.learning.chmod(0o500)
    answer = query_as_user(sandbox, "why")
    sandbox.learning.chmod(0o700)
    assert (answer["dispatch"]["result"], answer["notes"]) == ("failed", [])


@pytest.mark.parametrize("is_imported", [True, False])
def test_answer_is_current_when_data_directory_is_read_only(sandbox, is_imported):
    sandbox.append_events(build_decision())
    sandbox.data.mkdir(parents=True)
    set_home_owner(sandbox)
    if is_imported:
        assert query_as_user(sandbox, "list")["total"] == 1
    files = {path: path.read_bytes() for path in sandbox.data.iterdir()}
    for path in (*files, sandbox.data):
        path.chmod(0o500)
    sandbox.append_events(build_decision(9))
    answer, doctor = query_as_user(sandbox, "list"), query_as_user(sandbox, "doctor")
    sandbox.data.chmod(0o700)
    assert (answer["total"], len(files) > 0) == (2, is_imported)
    assert {path: path.read_bytes() for path in sandbox.data.iterdir()} == files
    assert "computed in memory" in str(doctor["checks"])


def run_as_user(sandbox, *argv):
    program, *arguments = build_command("traces_client")
    return sandbox.run_command(*arguments, *argv, program=program)


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_read_only_directory_gives_history_from_write_ahead_log(sandbox, is_corrupt):
    ledger_path = create_history(sandbox)
    add_history_to_log_only(sandbox, ledger_path)
    if is_corrupt:
        clear_root_page(ledger_path, "profiles")
    set_home_owner(sandbox)
    for path in (*sandbox.data.iterdir(), sandbox.data):
        path.chmod(0o500)
    export = run_as_user(sandbox, "export", "--with-text")
    sandbox.data.chmod(0o700)
    assert (export.returncode, export.stdout.count('{"type":"dispatch"')) == (0, 10), export.stderr


@pytest.mark.parametrize("target", ["ledger", "transcript"])
def test_export_with_unreadable_file_is_incomplete(sandbox, target):
    ledger_path = create_history(sandbox)
    transcript = write_session(sandbox, "unreadable", 0)
    set_home_owner(sandbox)
    (ledger_path if target == "ledger" else transcript.path).chmod(0)
    assert "cannot be read (Permission denied)" in query_as_user(sandbox, "stats")["notes"][-1]
    export = run_as_user(sandbox, "export")
    assert (export.returncode, "cannot be read" in " ".join(export.stderr.split())) == (1, True)
    assert export.stdout.count('{"type":"dispatch"') == (2 if target == "ledger" else 7)


def test_daemon_rejects_other_users_including_root(sandbox):
    require_condition(IS_ROOT, "root, to be two users")
    start_daemon_as_user(sandbox)
    with sandbox.connect_socket() as peer:
        assert peer.recv(100) == b""
    assert sandbox.list_log_entries("client_refused")


def test_foreign_socket_is_neither_queried_nor_replaced(sandbox):
    require_condition(IS_ROOT, "root, to be two users")
    sandbox.append_events(build_decision())
    sandbox.socket.parent.mkdir()
    set_home_owner(sandbox)
    with socket.create_server(str(sandbox.socket), family=socket.AF_UNIX) as foreign_server:
        sandbox.socket.chmod(0o777)
        assert query_as_user(sandbox, "why")["served_by"] == "direct"
        assert foreign_server.accept()[0].recv(100) == b""
        assert sandbox.start_daemon(*build_command("traces_daemon"), wait=False).wait(30) == 1
    assert "not a socket that you own" in sandbox.daemon_log.read_text()


def test_foreign_socket_directory_and_queue_file_are_not_trusted(sandbox):
    require_condition(IS_ROOT, "root, to be two users")
    sandbox.append_events(build_decision())
    sandbox.socket.parent.mkdir(mode=0o777)
    (queue := sandbox.home / "queues/claude-routing-outcomes-s1.json").write_text('{"pending":[]}')
    set_home_owner(sandbox)
    assert query_as_user(sandbox, "why", "--now", T0 + 600)["dispatch"]["queue"] == "taken"
    for path in (queue, sandbox.socket.parent):
        os.chown(path, OTHER_UID, -1)
    assert query_as_user(sandbox, "why", "--now", T0 + 600)["dispatch"]["queue"] is None
    assert sandbox.start_daemon(*build_command("traces_daemon"), wait=False).wait(30) == 1
    assert "belongs to another user" in sandbox.daemon_log.read_text()
