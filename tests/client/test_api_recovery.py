"""The Python API after an interrupted request, and in a directory whose name is not UTF-8."""

import os

import pytest

from tests.helpers.log_events import build_decision
from traces_client import recorder
from traces_client.api import Client, List
from traces_core.protocol.transport import SocketTransport


def test_query_after_interrupted_request_gets_its_own_answer(sandbox, monkeypatch):
    sandbox.append_events(build_decision(key="go:review"), build_decision(1, key="rust:plan"))
    sandbox.start_daemon()

    def raise_interrupt(_transport):
        raise KeyboardInterrupt

    with Client() as client:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(SocketTransport, "receive_chunk", raise_interrupt)
            client.ask(List(agent="go"))
        assert [each.agent for each in client.ask(List(agent="rust")).dispatches] == ["rust"]


@pytest.mark.parametrize("has_daemon", [True, False])
def test_route_report_works_in_non_utf8_directory(sandbox, monkeypatch, linux, has_daemon):
    recorder.record_evidence_route_decision(agent="go", skill="review")
    expected_report = recorder.get_evidence_decision("go:review")
    if has_daemon:
        sandbox.start_daemon()
    directory = sandbox.home / os.fsdecode(b"jos\xe9")
    directory.mkdir()
    monkeypatch.chdir(directory)
    assert recorder.get_evidence_decision("go:review") == expected_report
