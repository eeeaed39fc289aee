"""The recorder's files under concurrent writers, SIGKILL, corruption and `forget`."""

import subprocess
import sys

import pytest

from examples.sandbox import wait_until
from traces_client import recorder
from traces_client.recorder import record_evidence_route_decision as record_decision

WRITER_COUNT = 8
WRITER_SCRIPT = """
import itertools, os, sys
from traces_client.recorder import record_evidence_route_decision as record_decision
name, count = sys.argv[1:]
for n in range(int(count)):
    record_decision(marker=f"{name}-{n}", agent="a", session_id=name, task=f"about {name}")
    os.write(1, b".")
    if n % 500 == 499:
        sys.stdin.buffer.read(1)
"""


def spawn_writer(sandbox, name, count):
    """Start a process that records `count` decisions and prints a dot after each one.

    After every 500 decisions, it blocks until it reads one byte from standard input.
    """
    with (sandbox.home / f"{name}.out").open("wb") as output_file:
        argv = (sys.executable, "-c", WRITER_SCRIPT, name, count)
        return sandbox.spawn_process(*argv, stdin=subprocess.PIPE, stdout=output_file, bufsize=0)


def get_acknowledged_ids(sandbox, name="*"):
    """Return the ids of the decisions whose recording call has returned."""
    files = sandbox.home.glob(f"{name}.out")
    return {f"{path.stem}-{index}" for path in files for index in range(path.stat().st_size)}


def get_recorder_file(sandbox):
    """Return the file of the latest month."""
    return max((sandbox.data / "recorded").iterdir())


def count_acknowledged_records(sandbox):
    return sum(path.stat().st_size for path in sandbox.home.glob("*.out"))


@pytest.mark.parametrize("record_count", [5000, pytest.param(100_000, marks=pytest.mark.soak)])
def test_recorder_keeps_each_acknowledged_record_once_when_processes_are_killed(
    sandbox, record_count
):
    records_per_round = record_count // 5
    # Each writer may write 500 records more than its share, so the kill can interrupt it.
    resume_count = records_per_round // (WRITER_COUNT * 500) + 1
    daemon = sandbox.start_daemon()
    killed_count = 0
    while (acknowledged_count := count_acknowledged_records(sandbox)) < record_count:
        writers = [
            spawn_writer(sandbox, f"w{killed_count + index}", 10**6)
            for index in range(WRITER_COUNT)
        ]
        for process in writers:
            process.stdin.write(b"." * resume_count)
        threshold = acknowledged_count + records_per_round
        wait_until(lambda threshold=threshold: count_acknowledged_records(sandbox) > threshold)
        for process in (*writers, daemon):
            process.kill()
            process.wait()
        killed_count += WRITER_COUNT
        daemon = sandbox.start_daemon(wait=False)
    ids = [dispatch.id for dispatch in sandbox.list_dispatches()]
    acknowledged_ids = get_acknowledged_ids(sandbox)
    assert len(ids) == len(set(ids))
    assert acknowledged_ids <= set(ids)
    # A killed writer may have stored one record that it did not acknowledge.
    assert len(ids) <= len(acknowledged_ids) + killed_count


def test_forget_erases_session_and_keeps_records_of_concurrent_writers(sandbox):
    sandbox.start_daemon()
    writers = [spawn_writer(sandbox, f"w{index}", 2000) for index in range(3)]
    for index in range(50):
        recorder.update_evidence_route_outcome(
            record_decision(agent="a", session_id="secret", task=f"zanzibar {index}"),
            "failure",
            reason="zanzibar",
        )
    recorder.record_evidence_event(session_id="secret", target="zanzibar")
    with get_recorder_file(sandbox).open("ab") as file:
        file.write(b'{"route_traces":1,"task":"truncated zanzibar')
    record_decision(agent="a", marker="after-truncated")
    forget_process = sandbox.spawn_process(
        "traces-client", "forget", "--session", "secret", "--yes", stdout=subprocess.PIPE
    )
    for process in writers:
        process.stdin.write(b"." * 4)
    assert forget_process.communicate()[0].startswith(b"Erased 50 ")
    assert [process.wait() for process in writers] == [0] * 3
    assert sorted(dispatch.id for dispatch in sandbox.list_dispatches()) == sorted(
        {"after-truncated", *get_acknowledged_ids(sandbox)}
    )
    assert sandbox.find_files_containing("zanzibar") == []
    assert sandbox.find_files_containing("secret") == []
    assert sandbox.run_command("check").returncode == 0


def test_forget_project_keeps_sessionless_records_of_other_projects(sandbox, monkeypatch):
    for project in ("zanzibar", "kept"):
        (sandbox.home / project).mkdir()
        monkeypatch.chdir(sandbox.home / project)
        record_decision(agent="a")
        recorder.record_governance_event(event_type="gate", detail=project)
    sandbox.run_command("forget", "--project", "zanzibar", "--yes")
    assert len(sandbox.list_dispatches()) == 1
    assert sandbox.query_json("db", "governance")["open"] == 1
    assert sandbox.find_files_containing("zanzibar") == []


def test_recorder_source_skips_and_reports_corrupt_or_newer_lines(sandbox):
    record_decision(agent="a", task="café \ud800")
    path = get_recorder_file(sandbox)
    valid_line = path.read_bytes()
    variant_line = valid_line.replace(b'"id":"', b'"novel":1,"ID":"x')
    newer_line = valid_line.replace(b'"route_traces":1', b'"route_traces":2')
    path.write_bytes(
        b"\xef\xbb\xbf"
        + valid_line[:-1]
        + b"\r\n\n"
        + newer_line
        + valid_line[:40]
        + variant_line[:-1]
    )
    answer = sandbox.query_json("list")
    assert [dispatch["task"] for dispatch in answer["dispatches"]] == ["café ?"] * 2
    assert "newer route-traces" in answer["notes"][-1]
    path.write_bytes(path.read_bytes() + b"\n")
    assert f"{path.name}:4: not valid JSON" in sandbox.run_command("check").stdout
