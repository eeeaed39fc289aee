"""The hook check evaluates each registered command as Claude Code would run it."""

import json
import time

import pytest

from examples.sandbox import wait_until
from tests.helpers.hooks import (
    FILES,
    NOVEMBER_FILES,
    install_hooks,
    install_november_hooks,
    write_file,
)
from tests.helpers.log_events import build_decision
from traces_client.api import Alerts
from traces_core.commands.doctor import Doctor


@pytest.fixture(autouse=True)
def logged_decision(sandbox):
    sandbox.append_events(build_decision())


def check_hooks(sandbox):
    """Return doctor's verdict and detail. Assert that hooks-broken fires only for a fault."""
    (hook_check,) = (
        check for check in sandbox.execute_query(Doctor()).checks if check.topic == "hooks"
    )
    summaries = [
        alert.summary
        for alert in sandbox.execute_query(Alerts()).alerts
        if alert.rule == "hooks-broken"
    ]
    assert len(summaries) == (hook_check.verdict == "fault")
    assert str(sandbox.home) not in "".join(summaries)
    return hook_check.verdict, hook_check.detail


def query_in_project(sandbox, *argv):
    directory = sandbox.home / "project/src"
    directory.mkdir(parents=True, exist_ok=True)
    script = f"cd {directory}; traces-client {' '.join(argv)} --json"
    return json.loads(sandbox.run_command("-c", script, program="sh").stdout)


@pytest.mark.parametrize(
    "matcher", ["Agent|Workflow", "Task|Workflow", "*", "", "^(Agent|Work.*)$", None]
)
def test_doctor_passes_valid_install(sandbox, matcher):
    install_hooks(sandbox, matcher=matcher)
    assert check_hooks(sandbox)[0] == "ok"
    assert sandbox.run_command("doctor").returncode == 0


@pytest.mark.parametrize(
    "command",
    [
        "python3 ~/claude/hooks/HOOK || true",
        "python3 -u $HOME/claude/hooks/HOOK; exit 0  # don't fail",
        'python3 "${CLAUDE_CONFIG_DIR:-$HOME/.claude}"/hooks/HOOK 2>/dev/null',
        "bash -c '/usr/bin/env python3 ~/claude/hooks/HOOK 2>&1'",
        "sh -c 'exec python3 \"$0\"' ~/claude/hooks/HOOK",
        "DEBUG=0 env -u X nice -n 5 python3 ~/claude/hooks/HOOK >>/nowhere/log",
        "cd ~/claude/hooks && python3 HOOK",
        'H=~/claude/hooks; if [ -f "$H/HOOK" ]; then python3 "$H/HOOK"; fi',
        "python2.1 ~/claude/hooks/HOOK || python3 ~/claude/hooks/HOOK",
        "quietly --lock /nowhere/lock python3 ~/claude/hooks/HOOK",
    ],
)
def test_hook_check_passes_valid_command_until_script_is_deleted(sandbox, command):
    sandbox.create_script("quietly", 'touch "$HOME/was-run"')
    hooks_directory = install_hooks(sandbox, command)
    assert check_hooks(sandbox)[0] == "ok"
    (hooks_directory / FILES["Stop"]).unlink()
    assert check_hooks(sandbox) == ("fault", f"{FILES['Stop']} is missing.")
    assert not (sandbox.home / "was-run").exists()


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("python2.1 ~/claude/hooks/HOOK || true", "python2.1 is not installed"),
        ("~/old-venv/bin/python ~/claude/hooks/HOOK", "python is missing"),
        ("sh ~/wrapper.sh ~/claude/hooks/HOOK", "wrapper.sh is missing"),
        ("bash -c 'gone python3 ~/claude/hooks/HOOK'", "gone is not installed"),
        ("~/claude/hooks/HOOK", "is not executable"),
        ("python3 '/$HOME/claude/hooks/HOOK'", "is missing"),
        ("echo ~/claude/hooks/HOOK", "is not registered"),
        ("true # python3 ~/claude/hooks/HOOK", "is not registered"),
        ("ROUTING_OUTCOME_STOP_BYPASS=1 python3 ~/claude/hooks/HOOK", "disables a hook"),
    ],
)
def test_hook_check_reports_broken_command_as_fault(sandbox, command, expected_text):
    install_hooks(sandbox, command)
    verdict, detail = check_hooks(sandbox)
    assert verdict == "fault"
    assert expected_text in detail


@pytest.mark.parametrize(
    "command",
    [
        "python3 $TOOLKIT/hooks/HOOK",
        'python3 "$(toolkit-root)/hooks/HOOK"',
        "python3 hooks/HOOK",
        "bash -lc 'python2.1 ~/claude/hooks/HOOK'",
        ". ~/venv/bin/activate && python2.1 ~/claude/hooks/HOOK",
        "~/bin/all-hooks.sh",
    ],
)
def test_hook_check_reports_unverifiable_command_as_note(sandbox, command):
    sandbox.create_script("all-hooks.sh", " ".join(FILES.values()))
    install_hooks(sandbox, command)
    verdict, detail = check_hooks(sandbox)
    assert verdict == "note"
    assert "Cannot verify" in detail


def test_missing_install_fails_doctor_without_alert(sandbox):
    process = sandbox.run_command("doctor")
    assert sandbox.query_json("alerts")["alerts"] == []
    assert process.returncode == 1
    assert "install.sh" in process.stdout


def test_hook_check_names_each_fault(sandbox):
    hooks_directory = install_hooks(sandbox, matcher="Agent", files=dict(list(FILES.items())[:2]))
    (hooks_directory / FILES["UserPromptSubmit"]).unlink()
    (hooks_directory / FILES["PostToolUse"]).unlink()
    (hooks_directory / FILES["PostToolUse"]).symlink_to("gone")
    for expected_text in ("lacks Workflow", "not registered for Stop", "is missing", "dangling"):
        assert expected_text in check_hooks(sandbox)[1]


@pytest.mark.parametrize("command", ["~/claude/hooks/HOOK", "HOOK"])
def test_hook_check_requires_every_part_of_november_install(sandbox, command):
    command = f"sh ~/claude/hooks/lib/pyrun.sh {command}"
    for file in ("hooks/lib/pyrun.sh", "scripts/lib/route_types.py"):
        install_november_hooks(sandbox, command)
        assert check_hooks(sandbox)[0] == "ok"
        (sandbox.home / "claude" / file).unlink()
        assert f"{file.rpartition('/')[2]} is missing" in check_hooks(sandbox)[1]
    for event in ("SessionEnd", "SubagentStop"):
        install_november_hooks(
            sandbox,
            command,
            {name: script for name, script in NOVEMBER_FILES.items() if name != event},
        )
        assert f"not registered for {event}" in check_hooks(sandbox)[1]
    for value, verdict in (("1", "fault"), ("0", "ok")):
        install_november_hooks(sandbox, command, env={"ROUTING_OUTCOME_FINALIZER_BYPASS": value})
        assert check_hooks(sandbox)[0] == verdict


def test_hook_check_merges_user_project_and_local_settings(sandbox):
    def get_hook_check():
        return next(
            check
            for check in query_in_project(sandbox, "doctor")["checks"]
            if check["topic"] == "hooks"
        )

    for settings, event in zip(
        (
            "claude/settings.json",
            "project/.claude/settings.json",
            "project/.claude/settings.local.json",
        ),
        FILES,
        strict=True,
    ):
        install_hooks(sandbox, files={event: FILES[event]}, settings=settings)
    assert get_hook_check()["verdict"] == "ok"
    install_hooks(sandbox, settings="project/.claude/settings.local.json", disableAllHooks=True)
    assert get_hook_check()["detail"] == "the project's settings.local.json sets disableAllHooks."
    assert "project/.claude/settings.local.json" in get_hook_check()["fix"]
    assert query_in_project(sandbox, "alerts")["alerts"][0]["rule"] == "hooks-broken"


def test_project_only_hooks_are_no_fault_outside_project(sandbox):
    install_hooks(sandbox, settings="project/.claude/settings.json")
    assert check_hooks(sandbox)[0] == "note"
    write_file(sandbox.home / "claude/settings.json", "{}")  # as when they were overwritten
    assert check_hooks(sandbox)[0] == "fault"
    sandbox.append_events(build_decision(9, origin=time.time()))
    assert check_hooks(sandbox)[0] == "note"


def test_daemon_alerts_on_removed_install_only_for_its_profile(sandbox):
    install_hooks(sandbox)
    sandbox.write_config()
    sandbox.start_daemon()
    (sandbox.home / "claude").rename(sandbox.home / "elsewhere")
    wait_until(lambda: sandbox.list_log_entries("alert", rule="hooks-broken"))
    wait_until(lambda: sandbox.query_json("alerts")["alerts"])
    assert (
        sandbox.query_json("alerts", env={"CLAUDE_CONFIG_DIR": str(sandbox.home / "work")})[
            "alerts"
        ]
        == []
    )
