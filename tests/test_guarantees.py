"""No command modifies a source file, and neither commands nor the daemon leak private text."""

import gc
import json
import os
import shutil
import sys
import time
from subprocess import CompletedProcess
from unittest import mock

import pytest

from examples.sandbox import wait_until
from tests.helpers import learning_db as db
from tests.helpers.http_servers import serve_webhook
from tests.helpers.log_events import (
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
)
from traces_client.main import main
from traces_core.commands import COMMANDS, cli

SECRET = "plantedmarker"


@pytest.fixture
def run_client(capfd):
    """A function that runs the client's `main` in this process, to save its start-up time."""

    def run_main(*argv):
        with (
            open(os.devnull) as stdin,
            mock.patch.multiple(sys, argv=["traces-client", *argv], stdin=stdin),
            mock.patch.dict(os.environ),
            mock.patch("os._exit") as exit_mock,
        ):
            try:
                main()
            finally:
                gc.enable()  # the client disables garbage collection
        (exit_status,) = exit_mock.call_args.args
        return CompletedProcess(argv, exit_status, *capfd.readouterr())

    return run_main


def run_every_example(run_client):
    """Run each command's `--help` example, and return the commands that wrote to stdout."""
    answered = set()
    for name, path in COMMANDS.items():
        example = cli.add_command_flags(cli.Parser(), path).epilog.split()[2:]
        for flags in ([], ["--no-daemon"]):
            process = run_client(*example, *flags)
            assert process.returncode in (0, 1, 3), process.stderr
            assert process.stdout or process.stderr.startswith("traces-client: "), process.stderr
            if process.stdout:
                answered.add(name)
    return answered


def test_commands_do_not_create_log_database_or_learning_directory(sandbox, run_client):
    sandbox.learning.rmdir()
    sandbox.start_daemon()
    assert {"why", "check", "doctor", "metrics"} < run_every_example(run_client)
    assert not sandbox.learning.exists()


def test_commands_do_not_modify_log_or_database(sandbox, run_client):
    sandbox.append_events(*build_event_series(3, build_legacy_decision), b"torn")
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database, "evidence_route_decisions", db.build_decision_row(build_decision())
    )

    def read_source_files():
        return [
            (path.read_bytes(), path.stat().st_mtime_ns) for path in (sandbox.log, sandbox.database)
        ]

    before = read_source_files()
    sandbox.start_daemon()
    unanswered = COMMANDS.keys() - run_every_example(run_client)
    assert unanswered == {"record outcome", "record resolve", "import"}
    assert read_source_files() == before
    sidecars = {"learning.db-wal", "learning.db-shm"}
    assert {path.name for path in sandbox.learning.iterdir()} - sidecars == {
        sandbox.log.name,
        sandbox.database.name,
    }


def test_private_text_appears_only_in_owner_only_output(sandbox, run_client):
    session, now = f"session-{SECRET}", time.time() - 4100
    private_fields = {"session": session, "request_snippet": SECRET, "origin": now}
    events = build_event_series(60, **private_fields) + build_event_series(
        4, build_legacy_decision, start=60, **private_fields
    )
    sandbox.append_events(
        *events,
        build_decision(
            4000, stack={SECRET: 1}, complexity_invalid=SECRET, novel=SECRET, **private_fields
        ),
        build_report(4001, session=session, reason=SECRET, origin=now),
        build_report(4002, key=f"{SECRET}:x", session=session, origin=now),
        build_outcome(4003, session=session, reason=SECRET, origin=now),
        build_outcome(4004, session=session, outcome=SECRET, origin=now),
        b'{"type":"%s","ts":1}\n' % SECRET.encode(),
        b'{"type":"decision","request_snippet":"%s\n' % SECRET.encode(),
    )
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(sandbox.database, "evidence_route_decisions", db.build_decision_row(events[0]))
    db.insert_rows(sandbox.database, "evidence_events", {"target": SECRET, "metadata": SECRET})
    db.insert_rows(
        sandbox.database, "governance_events", db.build_governance_row(now + 4000, payload=SECRET)
    )
    db.insert_rows(sandbox.database, "learnings", db.build_weight_row("go:review", value=SECRET))
    transcript = sandbox.create_transcript(session, now + 4000, cwd=f"/proj/{SECRET}")
    transcript.write_user(SECRET)
    for _ in range(3):
        call = transcript.write_agent_call(
            task=SECRET, stated_reason=SECRET, prompt=f"[do-route] agent=go a={SECRET}\n{SECRET}"
        )
        transcript.create_subagent(call).write_tool_call("Edit", {"file_path": SECRET})
        transcript.write_completion(call, f"API Error: {SECRET}", agent=call)

    with serve_webhook() as received:
        channels = f'urls = ["json://127.0.0.1:{received.port}"]\ncommand = ["tee", "-a", "inbox"]'
        sandbox.write_config(f'[notify]\ndesktop = false\nmin_severity = "info"\n{channels}')
        daemon = sandbox.start_daemon()
        with sandbox.connect_socket() as peer:
            peer.sendall(b'{"command":"%s"}\n' % SECRET.encode())
            peer.recv(1000)
        firing = sandbox.query_json("alerts")["alerts"]
        assert {"legacy-marker", "malformed-lines", "new-values", "route-failing"} <= {
            alert["rule"] for alert in firing
        }
        wait_until(lambda: len(received) == len(firing) and (sandbox.home / "inbox").exists())
        commands = ["metrics", "alerts --all", "report", "agents", "doctor", "status"]
        shareable_outputs = [
            run_client(*argv.split(), *flags).stdout
            for argv in commands
            for flags in ([], ["--json"])
        ]
        assert SECRET in sandbox.run_command("why").stdout
        sandbox.extend_hook_timeouts("DAEMON_TIMEOUT_SECONDS")
        hook = sandbox.run_command("hook", "session-start", env={"PYTHONDONTWRITEBYTECODE": "1"})
        shareable_outputs.append(hook.stdout)
        daemon.terminate()
        daemon.wait()
    shutil.rmtree(sandbox.projects)
    private_directories = (sandbox.learning, sandbox.data)
    modes = {path.stat().st_mode & 0o777 for path in (sandbox.data, *sandbox.data.iterdir())}
    assert modes == {0o700, 0o600}
    written_files = [
        path
        for path in sandbox.home.rglob("*")
        if path.is_file() and path.parent not in private_directories
    ]
    assert {"daemon.log", "inbox"} < {path.name for path in written_files}
    for text in (
        *shareable_outputs,
        json.dumps(received),
        *(path.read_text() for path in written_files),
    ):
        assert SECRET not in text
    assert all(shareable_outputs)
