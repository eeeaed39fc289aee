import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from examples.sandbox import wait_until
from tests.helpers.log_events import (
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
)

ROOT = Path(__file__).parents[2]
HOOKS = json.loads((ROOT / "plugin/hooks/hooks.json").read_text())["hooks"]


@pytest.fixture(autouse=True)
def long_in_process_timeout(sandbox):
    """The hook exits without output at this timeout, which a loaded machine can reach."""
    sandbox.extend_hook_timeouts("IN_PROCESS_TIMEOUT_SECONDS")


def run_session_hooks(sandbox, source="startup", **env):
    """Run the plugin's SessionStart hooks that match `source`, as Claude Code does.

    Return their concatenated standard output.
    """
    payload = json.dumps({"hook_event_name": "SessionStart", "source": source}).encode()
    env["CLAUDE_PLUGIN_ROOT"] = str(ROOT / "plugin")
    output = ""
    for group in HOOKS["SessionStart"]:
        if not re.fullmatch(group["matcher"], source):
            continue
        for hook in group["hooks"]:
            process = sandbox.run_command(
                "-c", hook["command"], program="sh", input=payload, env=env
            )
            assert (process.returncode, process.stderr) == (0, "")
            output += process.stdout
    return output


@pytest.mark.parametrize("data", [b"", b"\xff{", b"[]", b"[" * 10**6], ids=len)
def test_session_hook_exits_silently_on_invalid_input_and_config(sandbox, data):
    sandbox.config.write_text("broken =")
    process = sandbox.run_command("hook", "session-start", input=data)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_statusline_does_not_wait_for_end_of_input(sandbox):
    sandbox.create_transcript(at=time.time()).write_agent_call()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    status_line = sandbox.spawn_process("traces-client", "statusline", **pipes)
    status_line.stdin.write(b'{"session_id":"s1"}')
    assert (status_line.wait(30), status_line.stdout.read()) == (0, b"reviewer running\n")


def test_session_hook_reports_warnings_with_absent_running_or_stopped_daemon(sandbox):
    sandbox.append_events(*build_event_series(60, start=-60))
    assert run_session_hooks(sandbox) == ""
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    direct_output = run_session_hooks(sandbox)
    assert "legacy-marker" in json.loads(direct_output)["systemMessage"]
    daemon = sandbox.start_daemon()
    assert run_session_hooks(sandbox) == direct_output
    daemon.send_signal(signal.SIGSTOP)
    assert run_session_hooks(sandbox) == direct_output


def test_statusline_shows_session_from_stdin(sandbox):
    sandbox.append_events(
        build_decision(),
        build_outcome(9),
        *build_event_series(3, build_legacy_decision, start=1, key="rust:", session="s2"),
    )

    def get_status_line(session):
        return sandbox.run_command(
            "statusline", input=json.dumps({"session_id": session}).encode()
        ).stdout

    assert get_status_line("s1") == "go:review approved ! legacy-marker\n"
    for session_id in ("new", "s", "", None):
        assert get_status_line(session_id) == "no routed dispatch ! legacy-marker\n"


@pytest.mark.usefixtures("linux")
def test_statusline_waits_for_late_payload(sandbox):
    sandbox.append_events(build_decision(0, "current:"), build_decision(9, "other:", "s2"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program = (
        "from traces_client import hooks, main; hooks.STDIN_TIMEOUT_SECONDS = 600; main.main()"
    )
    status_line = sandbox.spawn_process(sys.executable, "-c", program, "statusline", **pipes)
    wait_until(lambda: Path(f"/proc/{status_line.pid}/stat").read_text().split()[2] == "S")
    assert status_line.communicate(b'{"session_id":"s1"}')[0].startswith(b"current ")


@pytest.mark.parametrize("bin_directory", [".local/bin", "data/uv/tools/route-traces/bin"])
def test_plugin_finds_install_outside_path(sandbox, bin_directory):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    (sandbox.home / bin_directory).mkdir(parents=True)
    (sandbox.home / bin_directory / "traces-client").symlink_to(shutil.which("traces-client"))
    assert "legacy-marker" in run_session_hooks(
        sandbox, PATH=f"{ROOT}/plugin/scripts:/usr/bin:/bin"
    )


def test_plugin_runs_session_hook_for_every_source_except_compaction(sandbox):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    for source in ("startup", "resume", "clear", "fork"):
        output = run_session_hooks(sandbox, source)
        assert "legacy-marker" in output, source
        assert json.loads(output).keys() == {"systemMessage"}
    assert run_session_hooks(sandbox, "compact") == ""


def test_why_skill_prints_dispatch_of_current_session(sandbox):
    sandbox.append_events(build_decision(), build_decision(9, "other:", "s2"))
    (command,) = re.findall(r"^!`(.*)`$", (ROOT / "plugin/skills/why/SKILL.md").read_text(), re.M)
    assert "$ARGUMENTS" not in command
    command = command.replace("${CLAUDE_PLUGIN_ROOT}", str(ROOT / "plugin"))
    process = sandbox.run_command("-c", command.replace("${CLAUDE_SESSION_ID}", "s1"), program="sh")
    assert process.stdout.startswith("go:review")


def test_marketplace_entry_matches_plugin_manifest():
    (entry,) = json.loads((ROOT / ".claude-plugin/marketplace.json").read_text())["plugins"]
    manifest = json.loads((ROOT / entry["source"] / ".claude-plugin/plugin.json").read_text())
    assert manifest["name"] == entry["name"]
