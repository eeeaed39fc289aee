"""Helpers for tests that send spans to a loopback collector."""

import time

from examples.sandbox import wait_until
from tests.conftest import MOVABLE_CLOCK
from tests.helpers.exports import record_lines

DISABLE_DEBOUNCE = MOVABLE_CLOCK + "from traces_core.otlp import batch; batch.DEBOUNCE_SECONDS = 0"


def list_spans(received):
    return [span for request in received for span in request.spans]


def wait_for_spans(received, count):
    """Wait for at least `count` spans, and return the sorted (agent, result) of all of them."""
    wait_until(lambda: len(list_spans(received)) >= count)
    return sorted(
        (span["gen_ai.agent.name"], span["route_traces.result"]) for span in list_spans(received)
    )


def get_spans_check(sandbox):
    return next(
        (check for check in sandbox.query_json("doctor")["checks"] if check["topic"] == "spans"),
        None,
    )


def start_exporting_daemon(sandbox, port, config="", **options):
    sandbox.write_config(f'[otlp]\nendpoint = "http://127.0.0.1:{port}"\n{config}')
    return sandbox.start_daemon_with(DISABLE_DEBOUNCE, **options)


def record_finished_dispatch(sandbox, agent, **fields):
    common_fields = {"id": agent, "ts": time.time()} | fields
    record_lines(
        sandbox,
        common_fields | {"type": "decision", "agent": agent},
        common_fields | {"type": "outcome", "outcome": "success"},
    )
