"""Service installation, with stubs for systemctl and launchctl and systemd's real verifier."""

import os
import plistlib
import re
import socket
import subprocess
import sys

import pytest

from examples.sandbox import wait_until
from tests.helpers.http_servers import serve_webhook
from tests.helpers.log_events import build_decision, build_event_series, build_legacy_decision

pytestmark = pytest.mark.usefixtures("linux")

# What systemd.exec(5) allows a user unit without user namespaces.
DIRECTIVES = {"Type", "ExecStart", "Environment", "Restart", "RestartSec", "UMask"}
DIRECTIVES |= {"NoNewPrivileges", "LockPersonality", "RestrictAddressFamilies"}
DIRECTIVES |= {"RestrictNamespaces", "RestrictRealtime", "RestrictSUIDSGID"}
DIRECTIVES |= {"SystemCallArchitectures", "SystemCallFilter", "SystemCallErrorNumber"}
LOG_CALLS_SCRIPT = 'echo "$*" >> "$HOME/calls"'
FAIL_ENABLE_SCRIPT = '[ "$2" != enable ]'


def run_install(sandbox, *argv, prelude="", env=None):
    program = f"import sys; {prelude}\nfrom traces_daemon.main import main; main()"
    return sandbox.run_command("-c", program, "install", *argv, program=sys.executable, env=env)


def get_unit_path(sandbox):
    return sandbox.home / ".config/systemd/user/route-traces.service"


def read_service_section(path):
    text = path.read_text().replace("\\\n", " ").split("[Service]")[1].split("[Install]")[0]
    return dict(line.split("=", 1) for line in text.splitlines() if line and line[0] != "#")


def split_unit_words(line, doubled="%"):
    """Split `line` as in systemd.syntax(7). Characters in `doubled` are escaped by doubling."""
    quoted = re.findall(r'"((?:[^"\\]|\\.)*)"', re.sub(f"([{doubled}])\\1", r"\1", line))
    return [
        os.fsdecode(word.encode().decode("unicode_escape").encode("latin-1")) for word in quoted
    ]


def start_daemon_from_unit(sandbox):
    service = read_service_section(get_unit_path(sandbox))
    env = dict(word.split("=", 1) for word in split_unit_words(service["Environment"]))
    return sandbox.start_daemon(*split_unit_words(service["ExecStart"], "%$"), env=env)


def test_install_writes_working_units_and_uninstall_removes_them(sandbox):
    sandbox.create_script("systemctl", LOG_CALLS_SCRIPT)
    (sandbox.home / "calls").touch()
    learning_directory = sandbox.home / "100% odd"
    installer = sandbox.spawn_process(
        "traces-daemon", "install", "--learning-dir", learning_directory, stdout=subprocess.PIPE
    )
    wait_until(lambda: "enable --now" in (sandbox.home / "calls").read_text())
    assert read_service_section(get_unit_path(sandbox)).keys() == DIRECTIVES
    daemon = start_daemon_from_unit(sandbox)
    assert (
        f"pid {daemon.pid}, and watches {learning_directory}" in installer.communicate()[0].decode()
    )

    assert "Stop it" in run_install(sandbox).stderr
    assert sandbox.run_command("uninstall", program="traces-daemon").returncode == 0
    assert list(get_unit_path(sandbox).parent.iterdir()) == []
    assert "not installed" in sandbox.run_command("uninstall", program="traces-daemon").stdout


def test_install_without_service_manager_changes_nothing_and_suggests_foreground(sandbox):
    sandbox.create_script("systemctl", "echo 'Failed to connect to bus' >&2; exit 1")
    process = run_install(sandbox)
    assert process.returncode == 1
    assert "foreground" in process.stderr
    assert "to bus" in process.stderr
    assert not get_unit_path(sandbox).parent.exists()


def test_install_writes_units_to_manager_search_path(sandbox):
    unit_paths = f'"{sandbox.home}/my config/systemd/user.control" /etc/systemd/user'
    sandbox.create_script(
        "systemctl", f"[ $2 = show ] && echo '{unit_paths}'; {FAIL_ENABLE_SCRIPT}"
    )
    run_install(sandbox)
    assert [path.parent for path in sandbox.home.rglob("*.service")] == [
        sandbox.home / "my config/systemd/user"
    ]


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
@pytest.mark.parametrize(
    "name", ['o\'neil "5%" $x ${y} a=b\\c', "josé\n修", os.fsdecode(b"jos\xe9")]
)
def test_install_writes_valid_units_for_any_path_and_locale(sandbox, find_program, name, locale):
    sandbox.create_script("systemctl", FAIL_ENABLE_SCRIPT)
    directory = sandbox.home / name
    directory.mkdir()
    python = directory / "python"
    sandbox.create_script("python", f'exec {sys.executable} "$@"').rename(python)
    env = {"LC_ALL": locale, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHON": str(python)}
    prelude = "import os; sys.executable = os.environ['PYTHON']"
    assert (
        "enable --now"
        in run_install(sandbox, "--learning-dir", directory, prelude=prelude, env=env).stderr
    )
    verify = [find_program("systemd-analyze"), "verify", "--user", "--recursive-errors=no"]
    process = subprocess.run(
        [*verify, *get_unit_path(sandbox).parent.iterdir()], capture_output=True
    )
    assert (process.returncode, process.stderr) == (0, b"")
    sandbox.log = directory / sandbox.log.name
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    start_daemon_from_unit(sandbox)
    wait_until(lambda: sandbox.list_log_entries("alert", rule="legacy-marker"))


def test_install_keeps_old_units_when_write_fails(sandbox):
    sandbox.create_script("systemctl", FAIL_ENABLE_SCRIPT)
    run_install(sandbox)
    before = {path: path.read_bytes() for path in get_unit_path(sandbox).parent.iterdir()}
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))"
    assert "File too large" in run_install(sandbox, "--learning-dir", "other", prelude=limit).stderr
    assert {path: path.read_bytes() for path in get_unit_path(sandbox).parent.iterdir()} == before


def test_service_uses_shell_proxy_and_keeps_its_password_private(sandbox):
    sandbox.create_script("systemctl", FAIL_ENABLE_SCRIPT)
    with serve_webhook() as proxy, socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        sandbox.write_config(
            f'[notify]\ndesktop = false\nurls = ["json://127.0.0.1:{closed_socket.getsockname()[1]}"]'
        )
        shell_env = {
            "http_proxy": f"http://me:SECRET@127.0.0.1:{proxy.port}",
            "SSL_CERT_FILE": "ca.pem",
        }
        run_install(sandbox, env=shell_env)
        daemon = start_daemon_from_unit(sandbox)
        assert (sandbox.run_command("alerts", "test").returncode, len(proxy)) == (0, 1)
    daemon.kill()  # so that it renames no file during the search
    daemon.wait()
    assert f"SSL_CERT_FILE={sandbox.home}/ca.pem" in get_unit_path(sandbox).read_text()
    files = [path for path in sandbox.home.rglob("*") if path.is_file()]
    files_with_secret = [path for path in files if b"SECRET" in path.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in files_with_secret] == [0o600]


def test_doctor_reports_unit_with_missing_executable(sandbox):
    def get_service_verdict():
        return next(
            check["verdict"]
            for check in sandbox.query_json("doctor")["checks"]
            if check["topic"] == "service"
        )

    sandbox.create_script("systemctl", FAIL_ENABLE_SCRIPT)
    python = sandbox.create_script("o'python", "")
    run_install(sandbox, prelude=f"sys.executable = {str(python)!r}")
    assert get_service_verdict() == "note"
    (wants_directory := get_unit_path(sandbox).parent / "default.target.wants").mkdir()
    (wants_directory / get_unit_path(sandbox).name).symlink_to(get_unit_path(sandbox))
    assert get_service_verdict() == "ok"
    python.unlink()
    assert get_service_verdict() == "fault"


def test_socket_activation_starts_daemon_and_signals_readiness(sandbox, find_program):
    sandbox.append_events(build_decision())
    sandbox.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(sandbox.home / "notify"))
        manager.settimeout(60)
        setenv_flags = [f"--setenv={name}" for name in (*sandbox.env, "NOTIFY_SOCKET")]
        activate = [
            find_program("systemd-socket-activate"),
            "-l",
            sandbox.socket,
            *setenv_flags,
            "traces-daemon",
        ]
        env = {"NOTIFY_SOCKET": str(sandbox.home / "notify")}
        daemon = sandbox.start_daemon(*activate, wait=False, env=env)
        wait_until(lambda: sandbox.query_json("why")["served_by"] == "daemon")
        assert manager.recv(100) == b"READY=1"
    daemon.terminate()
    assert daemon.wait(30) == 0
    assert sandbox.socket.exists()


# The old job remains for three polls after `bootout`, and `bootstrap` fails until it is gone.
LAUNCHCTL_SCRIPT = """
cd "$HOME"; touch polls
case "$1 $2" in
    "print "*/route-traces) echo >> polls; [ $(wc -l < polls) -le 3 ] ;;
    bootstrap*) [ $(wc -l < polls) -gt 3 ] && touch started ;;
esac
"""


def test_install_waits_for_launchd_and_writes_working_agent(sandbox):
    sandbox.create_script("launchctl", LAUNCHCTL_SCRIPT)
    program = (
        "import types; from traces_daemon import main; "
        "from traces_daemon.service import installation; "
        "installation.sys = types.SimpleNamespace(platform='darwin'); main.main()"
    )
    installer = sandbox.spawn_process(
        sys.executable, "-c", program, "install", stdout=subprocess.DEVNULL
    )
    wait_until(lambda: (sandbox.home / "started").exists() or installer.poll())
    agent = plistlib.loads((sandbox.home / "Library/LaunchAgents/route-traces.plist").read_bytes())
    sandbox.start_daemon(*agent["ProgramArguments"], env=agent["EnvironmentVariables"])
    assert (installer.wait(60), agent["KeepAlive"]) == (0, True)


def test_install_copies_only_otel_variables_of_configured_endpoint(sandbox):
    sandbox.create_script("systemctl", FAIL_ENABLE_SCRIPT)
    shell_env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://me:SECRET@127.0.0.1:1",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=SECRET",
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "authorization=SECRET",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:2/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE": "ca.pem",
    }
    run_install(sandbox, env=shell_env)
    assert "OTEL_" not in get_unit_path(sandbox).read_text()
    sandbox.write_config('[otlp]\nendpoint = "http://127.0.0.1:2"')
    run_install(sandbox, env=shell_env)
    assert re.findall(r'"(OTEL_.*?)"', get_unit_path(sandbox).read_text()) == [
        f"OTEL_EXPORTER_OTLP_CERTIFICATE={sandbox.home}/ca.pem",
        "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:2",
    ]
