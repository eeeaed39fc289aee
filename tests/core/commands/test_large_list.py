"""A JSON list of more than one batch is spooled, and has the bytes of an unspooled one."""

import json
import resource
import subprocess
import sys

import pytest

from tests.conftest import T0
from tests.helpers.ledger_files import clear_root_page, create_history, write_session
from tests.helpers.log_events import build_event_series
from traces_client.api import List
from traces_core.commands.list_dispatches import SPOOL_BATCH_SIZE
from traces_core.protocol.messages import encode_json_line

DISPATCH_COUNT = 2 * SPOOL_BATCH_SIZE + 1
LIST_ARGV = ("list", "--limit", "0", "--json", "--no-daemon")
MEASURE_PEAK_MEMORY = """
import sys, tracemalloc
from traces_client import in_process
in_process.run_command(["list", "--json", "--no-daemon"])
tracemalloc.start()
in_process.run_command(sys.argv[1:])
print(tracemalloc.get_traced_memory()[1], file=sys.stderr)
"""


@pytest.mark.parametrize("sort", ["time", "cost"])
def test_spooled_json_equals_unspooled_json(sandbox, sort):
    sandbox.append_events(*build_event_series(DISPATCH_COUNT))
    session = sandbox.create_transcript()
    session.write_completion(session.write_agent_call(task='"dispatches":[ \u2028 \x9b é'))
    now = T0 + 10**7
    expected = sandbox.execute_query(List(limit=0, sort=sort, now=now))
    assert expected.notes and expected.total > DISPATCH_COUNT
    process = sandbox.run_command(*LIST_ARGV, "--sort", sort, "--now", now)
    assert process.returncode == 0
    assert process.stdout.encode() == encode_json_line(expected)


def test_closed_pipe_is_not_an_error(sandbox):
    write_session(sandbox, "large", DISPATCH_COUNT)
    process = sandbox.spawn_process(
        "traces-client", *LIST_ARGV, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    with process.stdout, process.stderr:
        assert process.stdout.read(1) == b"{"
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (0, b"")


def test_ledger_recovery_prints_each_dispatch_once(sandbox):
    write_session(sandbox, "large", DISPATCH_COUNT)
    clear_root_page(create_history(sandbox), "dispatch_details")
    answer = json.loads(sandbox.run_command(*LIST_ARGV).stdout)
    ids = [dispatch["id"] for dispatch in answer["dispatches"]]
    assert len(ids) == len(set(ids)) == answer["total"] == DISPATCH_COUNT + 7


def test_unwritable_spool_falls_back_to_memory(sandbox):
    write_session(sandbox, "large", DISPATCH_COUNT)
    expected = sandbox.run_command(*LIST_ARGV).stdout.encode()
    max_file_bytes = len(expected) * 3 // 4  # the second batch is written partially
    actual = subprocess.check_output(
        ["traces-client", *LIST_ARGV],
        env=sandbox.env,
        cwd=sandbox.home,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes,) * 2),
    )
    assert actual == expected


def test_peak_memory_does_not_grow_with_dispatch_count(sandbox):
    write_session(sandbox, "large", 6 * SPOOL_BATCH_SIZE)

    def measure_peak_bytes(limit):
        argv = ("-c", MEASURE_PEAK_MEMORY, *LIST_ARGV, "--limit", limit)
        return int(sandbox.run_command(*argv, program=sys.executable).stderr)

    assert measure_peak_bytes(0) < 1.5 * measure_peak_bytes(2 * SPOOL_BATCH_SIZE)
