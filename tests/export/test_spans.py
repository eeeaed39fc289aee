import threading
import time

import pytest

from examples.sandbox import wait_until
from tests.helpers.exports import export_to_file, import_files, write_all_sources
from tests.helpers.http_servers import find_free_port, serve_collector
from tests.helpers.log_events import DAY_SECONDS, T0, build_decision, build_outcome
from tests.helpers.spans import (
    DISABLE_DEBOUNCE,
    get_spans_check,
    list_spans,
    record_finished_dispatch,
    start_exporting_daemon,
    wait_for_spans,
)

SECRET = "s3cret"


def test_span_export_follows_conventions_with_same_ids_on_any_machine(sandbox, remote_sandbox):
    write_all_sources(sandbox)
    import_files(remote_sandbox, export_to_file(sandbox, "--with-text"))
    with serve_collector() as received:
        url = f"http://127.0.0.1:{received.port}"
        for machine in (sandbox, remote_sandbox):
            process = machine.run_command("export", "--otlp", url, env={"TRACES_HOST": "alpha"})
            assert process.stdout == f"Sent 9 spans to {url}.\n"
    first, second = (
        {span["route_traces.id"]: span for span in request.spans} for request in received
    )
    assert (first, received[0].path) == (second, "/v1/traces")
    (parent,) = (span for span in first.values() if span["name"] == "invoke_agent Explore")
    expected = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.conversation.id": "talked",
        "gen_ai.request.model": "haiku",
        "gen_ai.response.model": "claude-sonnet-4-5-20250929",
        "gen_ai.usage.input_tokens": 350,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 300,
        "route_traces.result": "clean",
        "route_traces.cost_usd": sandbox.query_json("why", "explore")["dispatch"]["execution"][
            "cost_usd"
        ],
        "route_traces.concerns": ["model-mismatch"],
        "route_traces.candidates": ["Explore", "planner", "idle"],
        "host.name": "alpha",
        "service.name": "route-traces",
        "parent": "",
        "status": 0,
        "end": pytest.approx(parent["start"] + 190, abs=0.001),
    }
    assert {name: parent[name] for name in expected} == expected
    (child,) = (span for span in first.values() if span["parent"])
    assert (child["parent"], child["trace"]) == (parent["span"], parent["trace"])
    assert (child["status"], child["error.type"]) == (2, "api-error")
    assert len({span["trace"] for span in first.values()}) == 8


def test_daemon_sends_each_span_once_when_final_and_skips_history(sandbox):
    now = time.time()
    transcript = sandbox.create_transcript(at=now - 60)
    sandbox.append_events(
        build_decision(key="old:", session="s0"), build_decision(-9, "late:", "s2", origin=now)
    )
    sandbox.append_events(build_decision(-9, "never:", "s3", origin=now))
    call = transcript.write_agent_call("slow")
    with serve_collector() as received:
        start_exporting_daemon(sandbox, received.port)
        record_finished_dispatch(sandbox, "quick")
        assert wait_for_spans(received, 1) == [("quick", "approved")]
        wait_until(
            lambda: "0 spans waiting, and 3 not yet final" in get_spans_check(sandbox)["detail"]
        )
        sandbox.run_command("record", "outcome", "quick", "failure")
        sandbox.log.rename(f"{sandbox.log}.1")
        sandbox.append_events(build_outcome(0, "late:", "s2", "rejection", origin=now))
        transcript.write_completion(call)
        assert wait_for_spans(received, 3) == [
            ("late", "failed"),
            ("quick", "approved"),
            ("slow", "clean"),
        ]
        sandbox.move_clock(DAY_SECONDS + 60)
        assert ("never", "unknown") in wait_for_spans(received, 4)
        wait_until(
            lambda: "0 spans waiting, and 0 not yet final" in get_spans_check(sandbox)["detail"]
        )
    assert len(list_spans(received)) == 4


def test_spans_survive_outage_and_kill_and_doctor_reports_outage(sandbox):
    port = find_free_port()
    daemon = start_exporting_daemon(sandbox, port)
    record_finished_dispatch(sandbox, "first")

    def get_failed_check():
        spans_check = get_spans_check(sandbox)
        return spans_check if spans_check["verdict"] == "fault" else None

    failed_check = wait_until(get_failed_check)
    assert failed_check["detail"].startswith("1 span waiting")
    assert failed_check["detail"].endswith(f"http://127.0.0.1:{port}: it cannot be reached.")
    daemon.kill()
    daemon.wait()
    record_finished_dispatch(sandbox, "second", ts=T0)
    assert sandbox.query_json("list", "--no-daemon")["total"] == 2
    with serve_collector(port=port) as received:
        start_exporting_daemon(sandbox, port)
        assert wait_for_spans(received, 2) == [("first", "approved"), ("second", "approved")]
        wait_until(lambda: get_spans_check(sandbox)["verdict"] == "ok")


def test_hanging_collector_does_not_block_queries(sandbox):
    reached, released = threading.Event(), threading.Event()

    def wait_for_release(request):
        reached.set()
        released.wait()
        return 200

    with serve_collector(wait_for_release) as received:
        start_exporting_daemon(sandbox, received.port, "timeout_seconds = 900")
        record_finished_dispatch(sandbox, "first")
        wait_until(reached.is_set)
        record_finished_dispatch(sandbox, "second")
        answer = sandbox.query_json("why")
        released.set()
        assert (answer["served_by"], answer["dispatch"]["agent"]) == ("daemon", "second")
        assert len(wait_for_spans(received, 2)) == 2


@pytest.mark.parametrize("status", [401, 302])
def test_credentials_are_sent_and_never_printed(sandbox, status):
    requests = []

    def record_request(request):
        requests.append(request)
        return status

    with serve_collector(record_request) as received:
        url = f"http://me:{SECRET}@127.0.0.1:{received.port}/{SECRET}?key={SECRET}"
        sandbox.write_config(
            f'[otlp]\nendpoint = "{url}"\nheaders = {{ X-Api-Key = "{SECRET}", n = 0 }}'
        )
        env = {
            "OTEL_EXPORTER_OTLP_HEADERS": f"x-team=7,{SECRET}",
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        }
        sandbox.start_daemon_with(DISABLE_DEBOUNCE, env=env)
        record_finished_dispatch(sandbox, "first")
        wait_until(lambda: f"HTTP {status}" in get_spans_check(sandbox)["detail"])
        process = sandbox.run_command("export", "--otlp", url, env=env)
        with serve_collector() as other_collector:
            sandbox.run_command("export", "--otlp", f"http://127.0.0.1:{other_collector.port}")
    assert (process.returncode, f"HTTP {status}" in process.stderr) == (1, True)
    assert (requests[0].headers["x-api-key"], requests[0].headers["x-team"]) == (SECRET, "7")
    assert "x-api-key" not in other_collector[0].headers
    assert (
        SECRET
        not in process.stderr
        + sandbox.run_command("doctor").stdout
        + sandbox.daemon_log.read_text()
    )
    assert sandbox.find_files_containing(SECRET) == []


def test_otel_variables_alone_do_not_enable_export(sandbox):
    with serve_collector() as received:
        sandbox.write_config()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{received.port}"}
        sandbox.start_daemon_with(DISABLE_DEBOUNCE, env=env | {"OTEL_TRACES_EXPORTER": "otlp"})
        record_finished_dispatch(sandbox, "first")
        assert get_spans_check(sandbox) is None
        with serve_collector() as configured_collector:
            sandbox.write_config(
                f'[otlp]\nendpoint = "http://127.0.0.1:{configured_collector.port}/v1/traces"'
            )
            assert wait_for_spans(configured_collector, 1) == [("first", "approved")]
    assert (received, configured_collector[0].path) == ([], "/v1/traces")


def test_invalid_endpoint_is_reported_without_its_value(sandbox):
    sandbox.write_config(f'[otlp]\nendpoint = "{SECRET}@collector:4318"')
    for process in (
        sandbox.run_command("why"),
        sandbox.run_command("export", "--otlp", SECRET, env={"XDG_CONFIG_HOME": "/none"}),
    ):
        assert (process.returncode, SECRET in process.stderr) == (2, False)
        assert "such as http://localhost:4318" in process.stderr


def test_exports_contain_no_private_field_of_any_source(sandbox, remote_sandbox):
    private_text = "plantedword"
    write_all_sources(sandbox, private_text, time.time() - 4000)
    backup = export_to_file(sandbox, "--with-text", name="backup")
    assert all(
        private_text in line
        for line in backup.read_text().splitlines()
        if '"type":"dispatch"' in line
    )
    import_files(remote_sandbox, backup)
    with serve_collector() as received:
        start_exporting_daemon(sandbox, received.port)
        wait_for_spans(received, 1)  # When sending starts, it skips dispatches over a day old.
        sandbox.move_clock(2 * DAY_SECONDS)
        assert len(wait_for_spans(received, 9)) == 9
        for machine in (sandbox, remote_sandbox):
            url = f"http://127.0.0.1:{received.port}"
            for command in ("export", f"export --otlp {url}", "report", "report --html page"):
                for flags in (
                    [],
                    ["--json"],
                    ["--search", private_text],
                    ["--project", private_text],
                ):
                    process = machine.run_command(*command.split(), *flags)
                    assert (
                        process.returncode,
                        private_text in process.stdout + process.stderr,
                    ) == (0, False)
            assert private_text not in (machine.home / "page").read_text()
            for command in ("metrics", "alerts --all --json"):
                assert private_text not in machine.run_command(*command.split()).stdout
    assert not any(private_text.encode() in request.body for request in received)
    assert private_text not in sandbox.daemon_log.read_text()


def test_partially_rejected_spans_are_reported(sandbox):
    record_finished_dispatch(sandbox, "first")
    with serve_collector() as received:
        received.reply = b"\n\x02\x08\x01"  # partial_success { rejected_spans: 1 }
        process = sandbox.run_command("export", "--otlp", f"http://127.0.0.1:{received.port}")
        start_exporting_daemon(sandbox, received.port)
        wait_until(lambda: "rejected 1 of the spans" in get_spans_check(sandbox)["detail"])
        assert get_spans_check(sandbox)["detail"].startswith("0 spans waiting")
    assert (process.returncode, "rejected 1" in process.stderr) == (1, True)


def test_skill_span_has_tool_attributes(sandbox):
    transcript = sandbox.create_transcript()
    call = transcript.write_tool_call("Skill", {"skill": "testing"})
    transcript.write_tool_result(call)
    with serve_collector() as received:
        sandbox.run_command("export", "--kind=skill", f"--otlp=http://127.0.0.1:{received.port}")
    (span,) = list_spans(received)
    expected = {
        "name": "execute_tool Skill testing",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "Skill",
        "gen_ai.tool.call.id": call,
        "gen_ai.skill.name": "testing",
    }
    assert {name: span.get(name) for name in expected} == expected
