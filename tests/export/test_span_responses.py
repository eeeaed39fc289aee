"""How the daemon and `export --otlp` handle each kind of response from a collector."""

import time
from email.utils import formatdate

import pytest

from examples.sandbox import wait_until
from tests.helpers.http_servers import serve_collector
from tests.helpers.spans import (
    get_spans_check,
    list_spans,
    record_finished_dispatch,
    start_exporting_daemon,
    wait_for_spans,
)


def record_dispatches(sandbox, *agents):
    for agent in agents:
        record_finished_dispatch(sandbox, agent)


def list_agents(requests):
    return sorted(span["gen_ai.agent.name"] for span in list_spans(requests))


def wait_for_detail(sandbox, text):
    wait_until(lambda: text in get_spans_check(sandbox)["detail"])


def export_spans(sandbox, collector):
    return sandbox.run_command("export", "--otlp", f"http://127.0.0.1:{collector.port}")


@pytest.mark.parametrize("status", [400, 413, 500])
def test_rejected_span_does_not_affect_other_spans(sandbox, status):
    requests = []

    def reject_invalid_span(request):
        requests.append(request)
        return status if "invalid" in list_agents([request]) else 200

    record_dispatches(sandbox, "a", "invalid", "b")
    with serve_collector(reject_invalid_span) as received:
        process = export_spans(sandbox, received)
        assert (process.returncode, list_agents(received)) == (1, ["a", "b"])
        assert f"rejected 1 of the spans (HTTP {status})" in " ".join(process.stderr.split())
        received.clear()

        start_exporting_daemon(sandbox, received.port)
        wait_for_detail(sandbox, "0 spans waiting, and 0 not yet final; 1 rejected")
        requests.clear()
        record_dispatches(sandbox, "c")
        wait_until(lambda: get_spans_check(sandbox)["verdict"] == "note")
        wait_for_spans(received, 3)
    assert (list_agents(received), list_agents(requests)) == (["a", "b", "c"], ["c"])


def test_oversized_batch_is_split_and_throttling_duplicates_no_span(sandbox):
    statuses = iter([200, 503])
    record_dispatches(sandbox, "a", "b", "c")
    with serve_collector(
        lambda request: 413 if len(request.spans) > 1 else next(statuses, 200)
    ) as received:
        start_exporting_daemon(sandbox, received.port)
        wait_for_spans(received, 3)
        wait_for_detail(sandbox, "0 spans waiting")
    assert (list_agents(received), get_spans_check(sandbox)["verdict"]) == (["a", "b", "c"], "ok")


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500])
def test_backlog_is_sent_after_configuration_is_corrected(sandbox, status):
    record_dispatches(sandbox, "a", "b")
    with serve_collector(lambda request: 200 if request.headers["x-key"] else status) as received:
        daemon = start_exporting_daemon(sandbox, received.port)
        wait_for_detail(sandbox, f"HTTP {status}")
        daemon.kill()
        daemon.wait()
        start_exporting_daemon(sandbox, received.port, "headers = { x-key = 1 }")
        wait_until(lambda: received and get_spans_check(sandbox)["verdict"] == "ok")
        wait_for_spans(received, 2)
    assert list_agents(received) == ["a", "b"]


def test_span_is_sent_again_after_server_error(sandbox):
    statuses = iter([500])
    record_dispatches(sandbox, "a")
    with serve_collector(lambda request: next(statuses, 200)) as received:
        start_exporting_daemon(sandbox, received.port)
        wait_for_detail(sandbox, "1 rejected")
        sandbox.move_clock(3600)
        assert wait_for_spans(received, 1) == [("a", "approved")]


def build_retry_after(status, seconds):
    """Return a response that has a date for status 503, and otherwise a number of seconds."""
    value = formatdate(time.time() + seconds, usegmt=True) if status == 503 else seconds
    return status, {"Retry-After": value}


@pytest.mark.parametrize("status", [429, 503])
def test_daemon_waits_for_retry_after_across_restart(sandbox, status):
    responses = iter([build_retry_after(status, 3000)])
    record_dispatches(sandbox, "a")
    with serve_collector(lambda request: next(responses, 200)) as received:
        daemon = start_exporting_daemon(sandbox, received.port)
        wait_for_detail(sandbox, "asked for a delay")
        daemon.kill()
        daemon.wait()
        start_exporting_daemon(sandbox, received.port)
        record_dispatches(sandbox, "b")
        wait_for_detail(sandbox, "2 spans waiting")
        assert received == []
        sandbox.move_clock(3001)
        assert len(wait_for_spans(received, 2)) == 2


@pytest.mark.parametrize("status", [429, 503])
def test_export_waits_for_short_retry_after_and_reports_long_one(sandbox, status):
    request_times = []

    def throttle_first_request(request):
        request_times.append(time.monotonic())
        return build_retry_after(status, 3) if len(request_times) == 1 else 200

    record_dispatches(sandbox, "a")
    with serve_collector(throttle_first_request) as received:
        assert export_spans(sandbox, received).returncode == 0
    assert request_times[1] - request_times[0] >= 2  # a date has a resolution of 1 s
    with serve_collector(lambda request: build_retry_after(status, 7230)) as received:
        process = export_spans(sandbox, received)
    assert (process.returncode, "a delay of 2 h" in " ".join(process.stderr.split())) == (1, True)
