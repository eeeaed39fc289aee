"""An upgrade, or `rebuild`, corrects old answers and keeps history."""

import sys

import pytest

from tests.helpers.log_events import build_event_series

# Each script makes one run of the client behave like an older installation.
OLD_PARSER = """
from traces_core.sources.claude_code import assistant_lines, source
source.ClaudeCodeSource.parser_version = {version}
del assistant_lines.KINDS_BY_TOOL["Agent"]
"""
OLD_PRICES = """
from traces_core.sources.sessions import pricing, source
source.compute_price_version = lambda: "old"
pricing.get_price_list = lambda model, ts: None
"""


def run_modified_client(sandbox, script, *argv):
    program = f"{script}\nfrom traces_client.main import main; main()"
    return sandbox.run_command("-c", program, *argv, "--json", program=sys.executable).stdout


def write_priced_dispatch(sandbox, session_id):
    session = sandbox.create_transcript(session_id)
    call = session.write_agent_call()
    subagent = session.create_subagent(f"agent-{session_id}")
    subagent.write_assistant("Done.", tokens=(1000, 100, 0, 0), stop="end_turn")
    session.write_completion(call, agent=f"agent-{session_id}")
    return [session.path, subagent.path]


def test_new_parser_version_reads_existing_files_again(sandbox):
    write_priced_dispatch(sandbox, "s1")
    assert '"total":0' in run_modified_client(sandbox, OLD_PARSER.format(version=0), "list")
    assert sandbox.query_json("list")["total"] == 1


def test_new_prices_apply_to_deleted_transcripts(sandbox):
    paths = write_priced_dispatch(sandbox, "s1")
    assert '"cost_usd":null' in run_modified_client(sandbox, OLD_PRICES, "list")
    for path in paths:
        path.unlink()
    assert '"cost_usd":null' in run_modified_client(sandbox, OLD_PRICES, "list")
    assert sandbox.list_dispatches()[0].execution.cost_usd == pytest.approx(0.0045)


def test_rebuild_parses_again_and_keeps_history_and_counters(sandbox):
    def list_counters():
        return [
            line for line in sandbox.run_command("metrics").stdout.split("\n") if "_total" in line
        ]

    sandbox.append_events(*build_event_series(5))
    paths = write_priced_dispatch(sandbox, "deleted")
    counters = list_counters()
    for path in paths:
        path.unlink()
    write_priced_dispatch(sandbox, "existing")
    assert '"total":6' in run_modified_client(sandbox, OLD_PARSER.format(version=1), "list")
    answer = sandbox.query_json("rebuild")
    assert (answer["files"], answer["dispatches"]) == (3, 7)
    assert list_counters() == counters
