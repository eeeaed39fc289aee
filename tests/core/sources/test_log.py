import bz2
import gzip
import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers.log_events import (
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
    encode_events,
)
from traces_client.api import Check, Client, List


def list_minutes(client):
    """Return the time of each dispatch in minutes after T0, oldest first."""
    return [
        int(dispatch.ts - T0) // 60 for dispatch in reversed(client.ask(List(limit=0)).dispatches)
    ]


@pytest.fixture
def client(sandbox):
    """A client that has read three lines."""
    sandbox.append_events(*build_event_series(3))
    client = Client(daemon=False)
    assert list_minutes(client) == [0, 1, 2]
    return client


def test_log_reads_numbered_rotations_with_separate_line_numbers(sandbox):
    for name, start in ((".10", 0), (".2", 1), (".1", 2), ("", 3)):
        sandbox.log.with_name(sandbox.log.name + name).write_bytes(
            encode_events(build_decision(60 * start))
        )
    assert list_minutes(Client(daemon=False)) == [0, 1, 2, 3]
    assert sandbox.list_dispatches()[1].file == "route-events.jsonl.2"
    assert sandbox.list_dispatches()[1].line == 1


def test_log_orders_copies_by_content_not_name(sandbox):
    legacy_lines = encode_events(*build_event_series(3, build_legacy_decision))
    valid_lines = encode_events(*build_event_series(12, start=3))
    Path(f"{sandbox.log}.20260530").write_bytes(valid_lines)
    Path(f"{sandbox.log}.20260529.gz").write_bytes(gzip.compress(legacy_lines))
    Path(f"{sandbox.log}.bak.bz2").write_bytes(bz2.compress(legacy_lines + valid_lines))
    (sandbox.learning / "route-events (copy).jsonl").write_bytes(legacy_lines)
    sandbox.append_events(build_decision(60 * 15))
    assert list_minutes(Client(daemon=False)) == list(range(16))
    assert [alert["state"] for alert in sandbox.query_json("alerts", "--all")["alerts"]] == [
        "resolved"
    ]


def test_outcome_burst_matches_decisions_in_compressed_rotation(sandbox):
    Path(f"{sandbox.log}.1.gz").write_bytes(gzip.compress(encode_events(*build_event_series(5))))
    sandbox.append_events(*(build_outcome(9999 + index / 100) for index in range(5)))
    assert [dispatch.result for dispatch in sandbox.list_dispatches()] == ["approved"] * 5


def test_log_reads_1200_rotations_and_ignores_directory(sandbox):
    for index in range(1200):
        Path(f"{sandbox.log}.{index + 8}").write_bytes(encode_events(build_decision(-60 * index)))
    Path(f"{sandbox.log}.7").mkdir()
    sandbox.append_events(build_decision(60))
    process = sandbox.run_command("-c", "ulimit -n 64; traces-client list --json", program="sh")
    assert '"total":1201' in process.stdout


def test_log_skips_archive_over_expansion_limit(sandbox):
    Path(f"{sandbox.log}.1.gz").write_bytes(gzip.compress(b"x" * (1 << 20)) * 70)
    sandbox.append_events(build_decision())
    answer = sandbox.query_json("list")
    assert answer["total"] == 1
    assert "expands over 200 times" in answer["notes"][-1]


def test_log_sorted_as_text_yields_same_pairs(sandbox):
    events = [
        event
        for index in range(9)
        for event in (build_decision(600 * index), build_outcome(600 * index + index + 9))
    ]
    sandbox.log.write_bytes(b"".join(sorted(map(encode_events, events))))
    assert [dispatch.outcome.ts - dispatch.ts for dispatch in sandbox.list_dispatches()] == list(
        range(9, 18)
    )


def test_future_timestamp_does_not_affect_other_lines(sandbox):
    sandbox.append_events(
        *build_event_series(20),
        build_decision(9000 * DAY_SECONDS, "future:"),
        *build_event_series(3, build_legacy_decision, start=20),
    )
    assert sandbox.query_json("why")["dispatch"]["line"] == 24
    assert sandbox.run_command("alerts").returncode == 3
    assert "timestamp_seconds 1.78000132e+09" in sandbox.run_command("metrics").stdout


def test_log_detects_truncation_after_regrowth(sandbox, client):
    sandbox.log.write_bytes(encode_events(*build_event_series(5, start=10)))
    assert list_minutes(client) == [10, 11, 12, 13, 14]


def test_log_detects_same_size_edit_with_restored_mtime(sandbox, client):
    original_stat = sandbox.log.stat()
    with sandbox.log.open("r+b") as file:
        file.write(encode_events(build_decision(540)))
    os.utime(sandbox.log, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert list_minutes(client) == [1, 2, 9]


def test_log_deduplicates_copy_before_truncation(sandbox, client):
    sandbox.log.with_suffix(".jsonl.1").write_bytes(sandbox.log.read_bytes())
    assert list_minutes(client) == [0, 1, 2]
    sandbox.log.write_bytes(encode_events(build_decision(180)))
    assert list_minutes(client) == [0, 1, 2, 3]


def test_log_deduplicates_overlapping_backup(sandbox):
    sandbox.append_events(*build_event_series(3, start=2))
    sandbox.log.with_suffix(".jsonl.1").write_bytes(encode_events(*build_event_series(4)))
    assert list_minutes(Client(daemon=False)) == [0, 1, 2, 3, 4]


def test_log_reads_late_append_to_rotated_file(sandbox, client):
    with sandbox.log.open("ab") as late_writer:
        sandbox.log.rename(f"{sandbox.log}.1")
        sandbox.append_events(build_decision(240))
        assert list_minutes(client) == [0, 1, 2, 4]
        late_writer.write(encode_events(build_decision(180)))
    assert list_minutes(client) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("mode", ["create", "nocreate", "copytruncate", "compress"])
def test_log_follows_logrotate(sandbox, client, find_program, mode):
    config_path = sandbox.home / "logrotate.conf"
    config_path.write_text(f"{sandbox.log} {{\nrotate 9\n{mode}\n}}\n")
    config_path.chmod(0o644)
    for minute in (3, 4, 5):
        subprocess.run(
            [find_program("logrotate"), "-f", "-s", sandbox.home / "status", config_path],
            check=True,
        )
        sandbox.append_events(build_decision(60 * minute))
        assert list_minutes(client) == list(range(minute + 1))
    assert len(client.ask(Check()).files) == 4


def test_log_rejects_fifo_without_blocking(sandbox):
    os.mkfifo(sandbox.log)
    assert "not a regular file" in sandbox.run_command("why").stdout


@pytest.mark.soak
@pytest.mark.parametrize("shape", ["one key", "one burst", "all different", "partial drains"])
def test_log_links_30000_decisions_in_one_session(sandbox, shape):
    """A quadratic algorithm would time out at this size."""
    decision_count = 30_000
    keys = [f"a{index}:x" if shape == "all different" else "a:x" for index in range(decision_count)]
    sandbox.append_events(*(build_decision(index / 1000, key) for index, key in enumerate(keys)))
    if shape == "partial drains":
        sandbox.append_events(
            *(
                build_outcome(100 + index * 6 % 12, "a:x", reason="tool-errors")
                for index in range(decision_count)
            )
        )
    elif shape != "one key":
        sandbox.append_events(*(build_outcome(100, key) for key in keys))
    sandbox.append_events(*(build_report(101, key) for key in keys[:6000]))
    expected_total = 0 if shape == "one key" else decision_count
    assert (
        sandbox.query_json("list", "--state", "finalized", "--limit", "1")["total"]
        == expected_total
    )
    assert sandbox.query_json("why")["dispatch"]["line"] == decision_count
