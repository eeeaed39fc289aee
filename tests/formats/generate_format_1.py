"""Writes the format-1 fixture from synthetic input, with the programs of release 0.2.0.

Usage: python -m tests.formats.generate_format_1 BIN_DIRECTORY

BIN_DIRECTORY has the `traces-client` and `traces-daemon` of commit 77b698e, with the `otlp` extra.
The fixture stands for what users have stored: never generate it with a later version.

Sessions of the first profile:
    routed, talked, own    one of each source, with the files still present
    deleted, forked        transcripts that were read and then deleted
    excluded               deleted, and then hidden by `exclude`
    erased                 `forget --session`: a transcript, a log line, a row and a recorder id
    ancient                `forget --before`
    (none)                 `forget --project`: a cyberine run, a recorder id and a standalone record
Host beta is a plain export and host gamma a backup; each has one erased session.
The second profile has the sessions other-kept and other-deleted.
The span of agent `sent` was delivered, `unsent` was refused, and `recent` is not yet final.
"""

import json
import lzma
import shutil
import sys
import tarfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from examples.sandbox import wait_until
from examples.transcript import TranscriptBuilder
from tests.conftest import SandboxFixture
from tests.formats.format_1 import (
    ANSWERS,
    ARCHIVE,
    BACKUP_DIRECTORY,
    CONFIG,
    CONFIG_WITHOUT_EXCLUDE,
    ERASED_WORD,
    ORIGINAL_HOME,
    PROFILES,
    list_dispatches,
)
from tests.helpers import exports, learning_db
from tests.helpers.http_servers import serve_collector
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision
from tests.helpers.runs import ROUTING, write_run

ARCHIVED_PATHS = (*PROFILES, BACKUP_DIRECTORY, "config", "data", "learning", "state", ".local/runs")


def write_session(projects, name, project, start_ts, word):
    """Write a session that yields every type of transcript record."""
    session = TranscriptBuilder(projects, start_ts, name, project)
    session.write_agent_listing("reviewer", "planner")
    session.write_user(f"Check {word}")
    session.write_launch(
        session.write_agent_call("reviewer", f"Review {word}", stated_reason=word), f"{name}-a1"
    )
    reviewer = session.create_subagent(f"{name}-a1")
    edit_id = reviewer.write_tool_call(
        "Edit", {"file_path": f"/{word}.py"}, tokens=(1000, 200, 3000, 400)
    )
    reviewer.write_tool_result(edit_id, error=True)
    reviewer.write_completion(
        reviewer.write_agent_call("planner", f"Plan {word}"), "API Error: 529", f"{name}-a2"
    )
    reviewer.write_assistant(word, stop="end_turn")
    session.at += 120
    session.write_tool_call("Delegate", {"subagent_type": "reviewer"})
    session.write_task_notification(f"{name}-a1", text=word)
    session.write_tool_result(session.write_tool_call("Skill", {"skill": "tidy"}))
    return session


@contextmanager
def create_sandbox(home, bin_directory):
    """Yield a sandbox at `home`, which must not exist, that runs the release's programs."""
    Path(home).mkdir()
    try:
        with closing(SandboxFixture(home)) as sandbox:
            sandbox.env["PATH"] = f"{bin_directory}:{sandbox.env['PATH']}"
            sandbox.config.write_text(CONFIG_WITHOUT_EXCLUDE)
            yield sandbox
    finally:
        shutil.rmtree(home)


def write_retained_data(sandbox):
    exports.write_all_sources(sandbox)
    fork = write_session(sandbox.projects, "deleted", "/proj/deleted", T0 + 5000, "export").fork(
        "forked"
    )
    fork.write_completion(fork.write_agent_call("planner", "Plan the fork"), agent="forked-a1")
    write_session(sandbox.projects, "excluded", "/proj/excluded", T0 + 6000, "contract")
    other_projects = sandbox.home / PROFILES[1] / "projects"
    write_session(other_projects, "other-kept", "/proj/kept", T0 + 8000, "feed")
    write_session(other_projects, "other-deleted", "/proj/deleted", T0 + 9000, "index")


def write_data_to_erase(sandbox):
    """Write data of every source, with ERASED_WORD in its text."""
    write_session(sandbox.projects, "erased", "/proj/private", T0 + 7000, ERASED_WORD)
    write_session(sandbox.projects, "ancient", "/proj/private", T0 - 100 * DAY_SECONDS, ERASED_WORD)
    log_line = build_decision(7000, session="erased", request_snippet=ERASED_WORD)
    sandbox.append_events(log_line)
    learning_db.insert_rows(
        sandbox.database, "evidence_route_decisions", learning_db.build_decision_row(log_line)
    )
    routing = ROUTING | {"generalReasons": [ERASED_WORD]}
    write_run(sandbox, "erased-run", routing, cwd="/proj/erased", createdAt=T0 + 7000)
    recorded = {"type": "decision", "agent": "local", "task": ERASED_WORD, "ts": T0 + 7000}
    standalone = {"type": "governance", "event_type": "blocked", "detail": ERASED_WORD, "ts": T0}
    exports.record_lines(
        sandbox,
        recorded | {"id": "erased-job-1", "session": "erased"},
        recorded | {"id": "erased-job-2", "project": "/proj/erased"},
        standalone | {"project": "/proj/erased"},
    )
    shutil.copytree(sandbox.data / "recorded", sandbox.home / BACKUP_DIRECTORY / "recorded")


def import_exports(sandbox, bin_directory):
    for host, flags, start_ts in (
        ("beta", [], T0 - DAY_SECONDS),
        ("gamma", ["--with-text"], T0 - 2 * DAY_SECONDS),
    ):
        export_path = sandbox.home / BACKUP_DIRECTORY / f"{host}.jsonl"
        with create_sandbox(f"{ORIGINAL_HOME}-{host}", bin_directory) as remote:
            exports.write_all_sources(remote, host, start_ts)
            write_session(remote.projects, f"{host}-erased", "/proj/remote", start_ts, ERASED_WORD)
            shutil.copy(exports.export_to_file(remote, *flags, host=host), export_path)
        exports.import_files(sandbox, export_path)


def delete_transcripts(sandbox):
    """Delete two projects, with a read by every profile before and after."""
    for profile in PROFILES:
        list_dispatches(sandbox, profile)
    for project in ("deleted", "excluded"):
        for directory in sandbox.home.glob(f"*/projects/-proj-{project}"):
            shutil.rmtree(directory)
    for profile in PROFILES:
        list_dispatches(sandbox, profile)


def erase_data(sandbox):
    assert sandbox.find_files_containing(ERASED_WORD)
    for flags in (
        ["--session", "erased"],
        ["--session", "beta-erased"],
        ["--session", "gamma-erased"],
        ["--project", "/proj/erased"],
        ["--before", T0 - 50 * DAY_SECONDS],
    ):
        assert sandbox.query_json("forget", *flags, "--yes")["dispatches"], flags
    assert not sandbox.find_files_containing(ERASED_WORD)


def record_finished_dispatch(sandbox, agent):
    fields = {"id": agent, "ts": time.time()}
    exports.record_lines(
        sandbox,
        fields | {"type": "decision", "agent": agent},
        fields | {"type": "outcome", "outcome": "success"},
    )


def enqueue_spans(sandbox):
    """Deliver one span, and leave one final and one open dispatch in the outbox."""

    def get_span_status():
        checks = sandbox.query_json("doctor")["checks"]
        return next(check["detail"] for check in checks if check["topic"] == "spans")

    def reject_after_first_request(request):
        return 503 if requests else 200

    with serve_collector(reject_after_first_request) as requests:
        endpoint = f"http://127.0.0.1:{requests.port}"
        sandbox.config.write_text(f'tick_seconds = 0.2\n{CONFIG}[otlp]\nendpoint = "{endpoint}"')
        sandbox.append_events(build_decision(0, "recent:", "recent", origin=time.time()))
        record_finished_dispatch(sandbox, "sent")
        daemon = sandbox.start_daemon(env={"OTEL_EXPORTER_OTLP_TIMEOUT": "2"})
        wait_until(lambda: requests and "0 spans waiting, and 1 not" in get_span_status())
        record_finished_dispatch(sandbox, "unsent")
        wait_until(lambda: "1 span waiting, and 1 not yet final. Last try" in get_span_status())
        daemon.terminate()
        daemon.wait()
    sandbox.config.write_text(CONFIG)


def normalize_archive_entry(entry):
    """Drop SQLite's shared-memory files, and the name of the user who runs this script."""
    if entry.name.endswith("-shm"):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_fixture(bin_directory):
    with create_sandbox(ORIGINAL_HOME, bin_directory) as sandbox:
        write_retained_data(sandbox)
        write_data_to_erase(sandbox)
        import_exports(sandbox, bin_directory)
        delete_transcripts(sandbox)
        erase_data(sandbox)
        sandbox.query_json("alerts", "mute", "legacy-marker", "--for", "3650d")
        enqueue_spans(sandbox)
        answers = {profile: list_dispatches(sandbox, profile) for profile in PROFILES}
        answers["metrics"] = sandbox.run_command("metrics").stdout
        answers["alerts"] = sandbox.query_json("alerts")
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ARCHIVED_PATHS:
                archive.add(sandbox.home / name, name, filter=normalize_archive_entry)
        sandbox.config.write_text(CONFIG_WITHOUT_EXCLUDE)
        answers["without_exclude"] = list_dispatches(sandbox)
        ANSWERS.write_bytes(lzma.compress(json.dumps(answers).encode()))


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]).resolve())
