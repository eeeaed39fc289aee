import json
import re
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import synthetic
from examples.sandbox import wait_until
from tests.conftest import SandboxFixture
from tests.helpers.exports import record_lines
from tests.helpers.http_servers import find_free_port
from tests.helpers.log_events import (
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
)
from traces_core.commands.metrics import MAX_LABEL_VALUES

PROMETHEUS_DIRECTORY = Path(__file__).parents[2] / "prometheus"
METRICS_DOC = PROMETHEUS_DIRECTORY.parent / "docs/metrics.md"


def fetch_text(port, path="/metrics", **headers):
    request = Request(f"http://127.0.0.1:{port}{path}", headers=headers)
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return response.read().decode()


def collect_samples(sandbox, *argv):
    return {
        (sample.name.removeprefix("route_traces_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(sandbox.run_command("metrics", *argv).stdout)
        for sample in family.samples
    }


def start_metrics_daemon(sandbox):
    """Start a daemon that serves metrics over HTTP, and return the port."""
    port = find_free_port()
    sandbox.write_config(f"[metrics]\nport = {port}")
    sandbox.start_daemon()
    return port


def test_promtool_accepts_exposition_and_rules(sandbox, find_program):
    sandbox.append_events(*synthetic.generate_events(500), build_decision(key='a"\\\n{:b'))
    for text in (sandbox.run_command("metrics").stdout, fetch_text(start_metrics_daemon(sandbox))):
        subprocess.run(
            [find_program("promtool"), "check", "metrics"], input=text.encode(), check=True
        )
    subprocess.run(
        [find_program("promtool"), "test", "rules", PROMETHEUS_DIRECTORY / "rules_test.yml"],
        check=True,
    )


def test_metric_values_match_log(sandbox):
    sandbox.append_events(
        build_decision(),
        build_outcome(90),
        build_report(91),
        *build_event_series(3, build_legacy_decision, start=2),
        b"torn\n",
    )
    samples = collect_samples(sandbox, "--now", T0 + 1000)
    expected = {
        ("decisions_total", "no_row"): 1,
        ("decisions_total", "legacy"): 3,
        ("dispatches", "pending"): 3,
        ("outcomes_total", "success", "acceptance"): 1,
        ("failure_reports_total",): 1,
        ("malformed_lines_total",): 1,
        ("time_to_outcome_seconds_sum",): 90,
        ("last_event_age_seconds",): 760,
        ("alerts_firing", "legacy-marker", "warning"): 1,
        ("daemon_up",): 0,
        ("agent_results", "go", "failed"): 1,
        ("agent_recent_results", "go", "unknown"): 3,
    }
    assert {key: samples[key] for key in expected} == expected


def test_counters_do_not_decrease_after_revised_match_or_label_cap(sandbox):
    sandbox.write_config(tick=3600)
    sandbox.start_daemon()
    now, previous = time.time(), {}
    steps = [
        [
            build_decision(-5000, origin=now),
            build_decision(-5, origin=now),
            build_outcome(0, origin=now),
        ],
        [build_outcome(0.01, reason="tool-errors", origin=now)],
        [build_decision(1, f"agent-{index}:", origin=now) for index in range(MAX_LABEL_VALUES + 9)],
    ]
    for offset_seconds, events in zip((1, 2, 60), steps, strict=True):
        sandbox.append_events(*events)
        samples = collect_samples(sandbox, "--now", now + offset_seconds)
        counter_suffixes = ("_total", "_bucket", "_sum", "_count")
        assert all(
            samples[key] >= previous[key] for key in previous if key[0].endswith(counter_suffixes)
        )
        previous = samples
    assert previous["time_to_outcome_seconds_sum",] == pytest.approx(5005.01)
    assert (
        previous["agent_decisions_total", "(other)"]
        == previous["agent_results", "(other)", "unknown"]
        == 10
    )


@pytest.mark.usefixtures("linux")
def test_http_server_is_off_by_default_and_rejects_foreign_host_header(sandbox):
    sandbox.write_config()
    daemon = sandbox.start_daemon()
    links = set()
    for descriptor in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # The daemon closed it after the listing.
            links.add(str(descriptor.readlink()))
    assert any(link.startswith("socket:") for link in links)
    tcp_sockets = {
        f"socket:[{line.split()[9]}]" for line in Path("/proc/net/tcp").read_text().splitlines()
    }
    assert not tcp_sockets & links
    port = find_free_port()
    sandbox.write_config(f"[metrics]\nport = {port}")

    def try_scrape():
        with suppress(OSError):
            return fetch_text(port)

    assert "route_traces_daemon_up 1" in wait_until(try_scrape)
    with pytest.raises(HTTPError, match="403"):
        fetch_text(port, Host="rebound.example")


def test_prometheus_fires_shipped_rule_only_for_broken_machine(sandbox, find_program):
    with SandboxFixture.create_temporary() as healthy:
        targets = [f"127.0.0.1:{start_metrics_daemon(machine)}" for machine in (sandbox, healthy)]
        healthy.append_events(*build_event_series(20), build_outcome(1200))
        for machine in (sandbox, healthy):
            common_fields = {"id": "job", "ts": time.time()}
            completion_fields = {"type": "ending", "status": "error", "cost_usd": 1.25}
            record_lines(
                machine,
                common_fields | {"type": "decision", "agent": "flaky"},
                common_fields | completion_fields,
            )
        for target in targets:  # The first scrape imports modules, so it is the slowest.
            fetch_text(target.partition(":")[2])
        job = {"job_name": "route-traces", "static_configs": [{"targets": targets}]}
        config = {
            # The interval is also the timeout, after which a target counts as down.
            "global": {"scrape_interval": "5s", "evaluation_interval": "1s"},
            "rule_files": [str(PROMETHEUS_DIRECTORY / "rules.yml")],
            "scrape_configs": [job],
        }
        (sandbox.home / "prometheus.yml").write_text(json.dumps(config))
        port = find_free_port()
        flags = [
            f"--web.listen-address=127.0.0.1:{port}",
            f"--storage.tsdb.path={sandbox.home}/tsdb",
        ]
        flags += [f"--config.file={sandbox.home}/prometheus.yml"]
        sandbox.spawn_process(find_program("prometheus"), *flags, stderr=subprocess.DEVNULL)

        def query_prometheus(expression):
            with suppress(OSError):
                response = fetch_text(port, f"/api/v1/query?query={quote(expression)}")
                return json.loads(response)["data"]["result"]
            return []

        wait_until(lambda: len(query_prometheus("route_traces_daemon_up")) == 2, seconds=60)
        assert query_prometheus("ALERTS") == []
        sandbox.append_events(*build_event_series(3, build_legacy_decision))
        (fired,) = (series["metric"] for series in wait_until(lambda: query_prometheus("ALERTS")))
        examples = re.findall(
            r"^# (.*)\n(.*)", METRICS_DOC.read_text().partition("```promql")[2], re.M
        )
        answers = {
            title: wait_until(partial(query_prometheus, example)) for title, example in examples
        }
    values_by_title = {
        title: {series["metric"].get("agent"): float(series["value"][1]) for series in series_list}
        for title, series_list in answers.items()
    }
    assert values_by_title["Each agent's failure rate in the last day"] == {"flaky": 1}
    assert values_by_title["The costliest agents"] == {"flaky": 2.5}
    expected = {"alertname": "RouteTracesWarning", "alertstate": "firing", "instance": targets[0]}
    assert (expected | {"rule": "legacy-marker"}).items() <= fired.items()


def test_counters_do_not_decrease_while_log_is_missing(sandbox):
    def list_decision_counters():
        return [
            line
            for line in sandbox.run_command("metrics").stdout.splitlines()
            if "decisions_total{" in line
        ]

    sandbox.append_events(*build_event_series(5))
    before = list_decision_counters()
    sandbox.log.rename(sandbox.home / "away")
    assert list_decision_counters() == before
    (sandbox.home / "away").rename(sandbox.log)
    assert list_decision_counters() == before
    assert any(line.endswith(" 5.0") for line in before)
