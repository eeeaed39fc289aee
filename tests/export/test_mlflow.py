"""Two daemons and a real back end, through an outage and a kill. `make test-mlflow` runs it."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import requests

from examples.sandbox import wait_until
from tests.helpers.http_servers import find_free_port

pytestmark = pytest.mark.mlflow

OFFLINE_ENV = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@contextmanager
def run_mlflow_server(sandbox, program, port):
    flags = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///m.db"
    argv = [program("mlflow"), "server", *flags.split(), "--artifacts-destination", "a"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = sandbox.spawn_process(*argv, env=OFFLINE_ENV, start_new_session=True, **streams)

    def is_up():
        with suppress(OSError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=30).ok

    try:
        wait_until(is_up, seconds=300)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        wait_until(lambda: not is_up())


def fetch_stored_spans(port):
    """Return (host, id, parent id, result) for each span that MLflow's API lists."""
    api = f"http://127.0.0.1:{port}/api/3.0/mlflow/traces"
    location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}
    search_request = {"locations": [location], "max_results": 500}
    rows = []
    search_result = requests.post(f"{api}/search", json=search_request, timeout=60).json()
    for trace in search_result.get("traces", []):
        parameters = {"trace_id": trace["trace_id"], "allow_partial": "true"}
        spans = requests.get(f"{api}/get", parameters, timeout=60).json()["trace"]["spans"]
        attributes_by_span_id = {
            span["span_id"]: {
                attribute["key"]: attribute["value"].get("string_value")
                for attribute in span["attributes"]
            }
            for span in spans
        }
        for span in spans:
            attributes, parent = (
                attributes_by_span_id[span["span_id"]],
                attributes_by_span_id.get(span.get("parent_span_id"), {}),
            )
            ids = (attributes["route_traces.id"], parent.get("route_traces.id", ""))
            rows.append((attributes["host.name"], *ids, attributes["route_traces.result"]))
    return sorted(rows)


def write_nested_dispatches(sandbox, session):
    transcript = sandbox.create_transcript(session, time.time() - 100)
    for number in range(5):
        call = transcript.write_agent_call(prompt=f"{number}")
        subagent = transcript.create_subagent(f"a{number}", f"{number}")
        text = "API Error: 529 overloaded" if number % 2 else "Done."
        subagent.write_completion(subagent.write_agent_call("planner"), text, agent=f"b{number}")
        transcript.at = subagent.at
        transcript.write_completion(call, agent=f"a{number}")


def list_expected_spans(*machines):
    return sorted(
        (
            dispatch["host"],
            dispatch["id"],
            dispatch["execution"]["parent"] or "",
            dispatch["result"],
        )
        for machine in machines
        for dispatch in machine.query_json("list", "--limit", 0)["dispatches"]
    )


def test_mlflow_stores_each_dispatch_once_with_parent_and_result(
    sandbox, remote_sandbox, find_program
):
    port, machines = find_free_port(), {"alpha": sandbox, "beta": remote_sandbox}
    otlp = f'endpoint = "http://127.0.0.1:{port}"\nheaders = {{ x-mlflow-experiment-id = "0" }}'
    for name, machine in machines.items():
        machine.write_config(f'host = "{name}"\n[otlp]\n{otlp}')
    with run_mlflow_server(sandbox, find_program, port):
        daemon, _ = sandbox.start_daemon(), remote_sandbox.start_daemon()
        for machine in machines.values():
            write_nested_dispatches(machine, "before")
        wait_until(lambda: len(fetch_stored_spans(port)) == 20)
    for machine in machines.values():
        write_nested_dispatches(machine, "during")
    wait_until(lambda: sandbox.list_log_entries("spans_not_sent"))
    assert "10 spans waiting" in json.dumps(sandbox.query_json("doctor"))
    daemon.kill()
    write_nested_dispatches(sandbox, "unwatched")
    with run_mlflow_server(sandbox, find_program, port):
        sandbox.start_daemon()
        wait_until(lambda: len(fetch_stored_spans(port)) >= 50, seconds=180)
        assert (
            remote_sandbox.run_command("export", "--otlp", f"http://127.0.0.1:{port}").returncode
            == 0
        )
        rows = fetch_stored_spans(port)
    assert rows == list_expected_spans(sandbox, remote_sandbox)
    assert sum(bool(parent) and result == "failed" for *_, parent, result in rows) == 10
