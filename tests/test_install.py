"""The package works when installed from a wheel or from git, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require_condition
from tests.helpers.http_servers import serve_collector
from tests.helpers.log_events import build_decision, build_outcome

ROOT = Path(__file__).parents[1]


def install_package(sandbox, real_env, source, extras):
    """Install from `source` into a new virtual environment, put it on PATH, and return its path."""

    def run_pip(*argv):
        pip_command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip_command, *argv], env=sandbox.env | real_env, check=True)

    if source == "wheel":
        run_pip("wheel", "--no-deps", "--wheel-dir", sandbox.home, ROOT)
        package_url = next(sandbox.home.glob("*.whl")).as_uri()
    else:
        require_condition((ROOT / ".git").exists(), "a git checkout")
        package_url = f"git+{ROOT.as_uri()}"
    venv = sandbox.home / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    run_pip(
        "--python",
        venv / "bin/python",
        "install",
        "--no-compile",
        f"route-traces{extras} @ {package_url}",
    )
    sandbox.env["PATH"] = str(venv / "bin")
    return venv


@pytest.mark.parametrize(("source", "extras"), [("wheel", ""), ("git", "[all]")])
@pytest.mark.soak
def test_installed_package_answers_why_from_each_source(
    sandbox, real_env, find_program, source, extras
):
    find_program("git")
    venv = install_package(sandbox, real_env, source, extras)
    transcript = sandbox.create_transcript()
    transcript.write_completion(transcript.write_agent_call(), "API Error: 429")
    assert sandbox.run_command("why").stdout.startswith("reviewer → failed: rate limited")

    sandbox.start_daemon()
    sandbox.append_events(build_decision(100, session="s2"), build_outcome(109, session="s2"))
    answer = sandbox.query_json("why")
    assert (answer["served_by"], answer["dispatch"]["result"]) == ("daemon", "approved")

    router = "from traces_client.recorder import Dispatch\nwith Dispatch('mine'): pass"
    sandbox.run_command("-c", router, program="python")
    assert sandbox.run_command("why").stdout.startswith("mine → no failure recorded")

    assert list(venv.glob("lib/*/site-packages/traces_systemd/route-traces.service"))
    with serve_collector() as received:
        commands = {
            "mcp": "mcp",
            "tui": "tui",
            "otlp": f"export --otlp http://127.0.0.1:{received.port}",
        }
        for extra, command in commands.items():
            install_hint = f"{venv}/bin/python 'route-traces[{extra}]'"
            assert (install_hint in sandbox.run_command(*command.split()).stderr) == (not extras)
    assert bool(received) == bool(extras)
