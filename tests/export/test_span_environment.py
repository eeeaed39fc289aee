"""The effect of `OTEL_*` variables, `~/.netrc` and redirects on spans and credentials."""

import ssl
import subprocess

import pytest

from tests.helpers.http_servers import serve_collector
from tests.helpers.spans import record_finished_dispatch, start_exporting_daemon, wait_for_spans
from traces_core.config.otel_variables import PREFIX, select_otel_variables

OWN_URL, OTHER_URL = "https://own.invalid", "https://own.invalid:4318"
IGNORED_VARIABLES = {
    "OTEL_SDK_DISABLED": "true",
    "OTEL_TRACES_SAMPLER": "always_off",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "1",
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "invalid",
    "OTEL_SERVICE_NAME": "other",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "process",
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "missing",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
}


def test_variables_for_other_endpoint_and_netrc_do_not_change_request(sandbox):
    record_finished_dispatch(sandbox, "first")
    with serve_collector() as received, serve_collector() as other_collector:
        url = f"http://127.0.0.1:{received.port}"
        sandbox.run_command("export", "--otlp", url)
        (sandbox.home / ".netrc").write_text("default login me password secret\n")
        options = {
            "ENDPOINT": f"http://127.0.0.1:{other_collector.port}",
            "HEADERS": "authorization=secret",
            "TIMEOUT": "0.000001",
            "COMPRESSION": "gzip",
            "CLIENT_CERTIFICATE": "missing.pem",
        }
        env = IGNORED_VARIABLES | {"OTEL_RESOURCE_ATTRIBUTES": "team=other"}
        for prefix in (PREFIX, f"{PREFIX}TRACES_"):
            env |= {prefix + name: value for name, value in options.items()}
        sandbox.run_command("export", "--otlp", url, env=env)
        start_exporting_daemon(sandbox, received.port, env=env)
        wait_for_spans(received, 3)
    expected, *actual = [(request.headers.items(), request.body) for request in received]
    assert (actual, other_collector) == ([expected, expected], [])


def test_variables_for_same_origin_apply_below_configuration(sandbox):
    record_finished_dispatch(sandbox, "first")
    sandbox.write_config('[otlp]\nheaders = { X-B = "file" }\nresource_attributes = { My-Id = 7 }')
    with serve_collector() as received:
        origin = f"127.0.0.1:{received.port}"
        env = IGNORED_VARIABLES | {
            f"{PREFIX}ENDPOINT": f"http://{origin}/path",
            f"{PREFIX}HEADERS": "x-a=one%20two,x-b=env,content-type=text/plain",
            f"{PREFIX}COMPRESSION": "gzip",
            "OTEL_RESOURCE_ATTRIBUTES": "team=blue,service.name=other",
        }
        sandbox.run_command("export", "--otlp", f"http://me:pw@{origin}", env=env)
    expected_headers = {
        "x-a": "one two",
        "x-b": "file",
        "authorization": "Basic bWU6cHc=",
        "content-encoding": "gzip",
        "content-type": "application/x-protobuf",
    }
    (request,) = received
    assert {name: request.headers[name] for name in expected_headers} == expected_headers
    (span,) = request.spans
    assert (span["team"], span["My-Id"], span["service.name"]) == ("blue", 7, "route-traces")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"ENDPOINT": "invalid"}, None),
        ({"ENDPOINT": "http://own.invalid"}, None),
        ({"ENDPOINT": "https://OWN.invalid:443/path"}, "general"),
        ({"TRACES_ENDPOINT": OWN_URL}, "general"),
        ({"TRACES_ENDPOINT": OWN_URL, "ENDPOINT": OTHER_URL}, None),
        ({"TRACES_ENDPOINT": OWN_URL, "LOGS_ENDPOINT": OTHER_URL}, None),
        ({"TRACES_ENDPOINT": OWN_URL, "ENDPOINT": OTHER_URL, "TRACES_HEADERS": "traces"}, "traces"),
        (
            {"TRACES_ENDPOINT": OTHER_URL, "ENDPOINT": OWN_URL, "TRACES_HEADERS": "traces"},
            "general",
        ),
    ],
)
def test_variable_applies_only_to_its_own_endpoint(variables, expected):
    env = {PREFIX + name: value for name, value in (variables | {"HEADERS": "general"}).items()}
    assert select_otel_variables(env, OWN_URL).get(f"{PREFIX}HEADERS") == expected


def test_redirect_is_not_followed(sandbox):
    record_finished_dispatch(sandbox, "first")
    sandbox.write_config('[otlp]\nheaders = { x-key = "secret" }')
    with serve_collector() as other_collector:
        redirect = (307, {"Location": f"http://127.0.0.1:{other_collector.port}/v1/traces"})
        with serve_collector(lambda request: redirect) as received:
            process = sandbox.run_command("export", "--otlp", f"http://127.0.0.1:{received.port}")
    assert (process.returncode, "HTTP 307" in process.stderr, other_collector) == (1, True, [])


def test_mutual_tls_uses_configured_files_or_variables(sandbox):
    certificate, key = sandbox.config.with_name("cert.pem"), sandbox.config.with_name("key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    arguments = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    paths = {"certificate": certificate, "client_certificate": certificate, "client_key": key}
    record_finished_dispatch(sandbox, "first")
    with serve_collector(tls_context=context) as received:
        url = f"https://127.0.0.1:{received.port}"
        env = {PREFIX + name.upper(): str(path) for name, path in paths.items()}
        assert "certificate" in sandbox.run_command("export", "--otlp", url, env=env).stderr
        sandbox.run_command("export", "--otlp", url, env=env | {f"{PREFIX}ENDPOINT": url})
        keys = "".join(f'{name} = "{path.name}"\n' for name, path in paths.items())
        sandbox.write_config(f"[otlp]\n{keys}")
        sandbox.run_command("export", "--otlp", url)
    assert len(received) == 2
