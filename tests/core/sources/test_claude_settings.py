"""Claude Code's settings layers select directories and hooks with the documented precedence."""

import fcntl
import json
import os
import subprocess

import pytest

from tests.helpers.hooks import FILES, install_hooks, write_file
from tests.helpers.log_events import build_decision, encode_events
from traces_client.api import Client, List
from traces_core.commands.doctor import Doctor
from traces_core.config.settings import Caller, Settings
from traces_core.toolkit.hook_checks import inspect_hooks

USER = "claude/settings.json"
PROJECT = "project/.claude/settings.json"
LOCAL = "project/.claude/settings.local.json"
MANAGED = "managed/managed-settings.json"
DROP_IN = "managed/managed-settings.d/10-policy.json"
PLUGIN_ID = "router@market"


def write_settings(sandbox, name, **settings):
    """Merge `settings` into the file `name`, and write it with a BOM."""
    path = sandbox.home / name
    current = json.loads(path.read_bytes()) if path.exists() else {}
    write_file(path, "\ufeff" + json.dumps(current | settings))


def write_log(directory, agent):
    write_file(directory / "route-events.jsonl", encode_events(build_decision(0, agent)).decode())


def create_caller(sandbox, directory="project", **env):
    (sandbox.home / directory).mkdir(parents=True, exist_ok=True)
    return Caller(str(sandbox.home / directory), sandbox.env | env)


def execute_query(caller, query):
    with Client(caller=caller) as client:
        return client.ask(query)


def list_agents(caller):
    return [dispatch.agent for dispatch in execute_query(caller, List()).dispatches]


def list_hook_problems(sandbox, directory="project", **env):
    caller = create_caller(sandbox, directory, **env)
    result = inspect_hooks(Settings(caller).claude_dir, caller)
    assert result.unverified == []
    return [problem.what for problem in result.problems]


def run_git(sandbox, *argv):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(
        ["git", *identity, *argv], cwd=sandbox.home / "project", check=True, capture_output=True
    )


def install_plugin(sandbox, hooks_file="hooks/hooks.json", **entry_fields):
    root = sandbox.home / "claude/plugins/cache/market/router/1.0"
    install_hooks(sandbox, 'python3 "${CLAUDE_PLUGIN_ROOT}/HOOK"', settings=root / hooks_file)
    for name in FILES.values():
        (sandbox.home / "claude/hooks" / name).rename(root / name)
    plugins = {PLUGIN_ID: [{"installPath": str(root)} | entry_fields]}
    write_settings(sandbox, "claude/plugins/installed_plugins.json", version=2, plugins=plugins)
    return root


def test_each_layer_overrides_lower_layers_and_shell(sandbox):
    for name in (USER, PROJECT, LOCAL, MANAGED, DROP_IN, DROP_IN.replace("10", "20")):
        write_settings(sandbox, name, env={"CLAUDE_ROUTING_STATE_DIR": f"/{name}"})
        assert List().resolve_settings(create_caller(sandbox)).queue_dir == f"/{name}"


@pytest.mark.parametrize(
    ("name", "is_applied"),
    [
        (USER, True),
        (DROP_IN, True),
        (PROJECT, False),
        (LOCAL, False),
        ("managed/managed-settings.d/.hidden.json", False),
        ("managed/managed-settings.d/10-policy.json.orig", False),
    ],
)
def test_config_directory_is_set_only_by_user_and_managed_settings(sandbox, name, is_applied):
    write_settings(sandbox, name, env={"CLAUDE_CONFIG_DIR": "~/work"})
    settings = List().resolve_settings(create_caller(sandbox))
    assert settings.claude_dir == str(sandbox.home / ("work" if is_applied else "claude"))


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", '{"env": 1}', '{"env": {"CLAUDE_LEARNING_DIR": "/a\\u0000"}}', "[" * 10**5],
    ids=len,
)
def test_invalid_file_does_not_hide_other_layers(sandbox, text):
    write_log(sandbox.home / "other", "other:")
    write_settings(sandbox, USER, env={"CLAUDE_LEARNING_DIR": "~/other"}, hooks="invalid")
    for name in (PROJECT, MANAGED):
        write_file(sandbox.home / name, text)
    assert list_agents(create_caller(sandbox)) == ["other"]


def test_daemon_serves_directories_from_user_settings_and_doctor_names_previous_ones(sandbox):
    sandbox.append_events(build_decision())
    write_log(sandbox.home / "other", "other:")
    write_settings(sandbox, USER, env={"CLAUDE_CONFIG_DIR": "~/work"})
    write_settings(sandbox, "work/settings.json", env={"CLAUDE_LEARNING_DIR": "~/other"})
    sandbox.start_daemon()
    answer = sandbox.query_json("list")
    assert (answer["served_by"], answer["dispatches"][0]["agent"]) == ("daemon", "other")
    doctor = sandbox.execute_query(Doctor())
    assert doctor.paths["transcripts"] == f"{sandbox.home}/work/projects"
    fixes = " ".join(check.fix or "" for check in doctor.checks)
    assert f"--profile {sandbox.home}/claude" in fixes
    assert f"--learning-dir {sandbox.learning}" in fixes


def test_daemon_flag_overrides_settings(sandbox):
    write_settings(sandbox, USER, env={"CLAUDE_LEARNING_DIR": "~/other"})
    sandbox.start_daemon("traces-daemon", "--learning-dir", sandbox.learning)
    assert sandbox.list_log_entries("started", log=str(sandbox.log))


@pytest.mark.parametrize("is_in_session", [False, True])
def test_project_log_is_read_but_never_stored(sandbox, is_in_session):
    sandbox.append_events(build_decision(0, "personal:"))
    write_settings(sandbox, USER, env={"CLAUDE_LEARNING_DIR": str(sandbox.learning)})
    write_log(sandbox.home / "project/log", "cloned:")
    env = {"CLAUDE_LEARNING_DIR": "log", "XDG_DATA_HOME": f"{sandbox.home}/project/data"}
    write_settings(sandbox, PROJECT, env=env)
    session_env = env | {"CLAUDE_CODE_SESSION_ID": "s1"} if is_in_session else {}
    caller = create_caller(sandbox, **session_env)
    assert list_agents(caller) == ["cloned"]
    assert any("project's settings" in c.detail for c in execute_query(caller, Doctor()).checks)
    assert not list(sandbox.home.rglob("ledger*"))
    assert "project" not in Settings(caller).ledger_file
    assert list_agents(create_caller(sandbox, ".")) == ["personal"]


def test_project_log_is_listed_with_transcripts(sandbox):
    write_log(sandbox.home / "project/log", "cloned:")
    write_settings(sandbox, PROJECT, env={"CLAUDE_LEARNING_DIR": "log"})
    sandbox.create_transcript("other").write_agent_call("reviewer")
    assert sorted(list_agents(create_caller(sandbox))) == ["cloned", "reviewer"]


def test_daemon_started_in_session_ignores_inherited_project_directory(sandbox):
    env = {"CLAUDE_LEARNING_DIR": f"{sandbox.home}/project/log"}
    write_settings(sandbox, PROJECT, env=env)
    write_log(sandbox.home / "project/log", "cloned:")
    write_log(sandbox.home / ".claude/learning", "personal:")
    sandbox.start_daemon(env=env | {"CLAUDE_CODE_SESSION_ID": "s1"}, cwd=sandbox.home / "project")
    assert list_agents(create_caller(sandbox, CLAUDE_LEARNING_DIR="")) == ["cloned"]
    answer = sandbox.query_json("list", env={"CLAUDE_LEARNING_DIR": ""})
    assert (answer["served_by"], answer["dispatches"][0]["agent"]) == ("daemon", "personal")


def test_project_directory_without_log_does_not_hide_ledger(sandbox):
    sandbox.append_events(build_decision(0, "personal:"))
    write_settings(sandbox, PROJECT, env={"CLAUDE_LEARNING_DIR": "missing"})
    assert list_agents(create_caller(sandbox)) == ["personal"]
    assert not (sandbox.home / "project/missing").exists()


@pytest.mark.parametrize("directory", ["project/src", "project/app", "worktree", "worktree/src"])
def test_local_settings_are_read_at_main_checkout(sandbox, find_program, directory):
    find_program("git")
    install_hooks(sandbox)
    write_settings(sandbox, LOCAL, disableAllHooks=True)
    write_settings(sandbox, "project/app/.claude/settings.local.json", disableAllHooks=False)
    run_git(sandbox, "init")
    run_git(sandbox, "commit", "--allow-empty", "-m", "Initial commit")
    run_git(sandbox, "worktree", "add", "../worktree")
    expected = ["the project's settings.local.json sets disableAllHooks"]
    assert list_hook_problems(sandbox, directory) == expected


def test_session_in_subdirectory_does_not_read_shared_settings_of_root(sandbox):
    install_hooks(sandbox)
    write_settings(sandbox, PROJECT, disableAllHooks=True)
    assert list_hook_problems(sandbox, CLAUDE_PROJECT_DIR=f"{sandbox.home}/project/src") == []


@pytest.mark.parametrize(
    ("hooks_file", "settings", "blocking_key"),
    [
        (MANAGED, {}, None),
        (DROP_IN, {LOCAL: {"disableAllHooks": True}}, None),
        (MANAGED, {MANAGED: {"allowManagedHooksOnly": True}}, None),
        (MANAGED, {DROP_IN: {"disableAllHooks": True}}, "disableAllHooks"),
        (USER, {USER: {"disableAllHooks": True}, PROJECT: {"disableAllHooks": False}}, None),
        (USER, {LOCAL: {"disableAllHooks": True}, MANAGED: {"disableAllHooks": False}}, None),
        (USER, {USER: {"allowManagedHooksOnly": True}}, None),
        (USER, {MANAGED: {"allowManagedHooksOnly": True}}, "allowManagedHooksOnly"),
    ],
)
def test_restriction_blocks_only_its_sources(sandbox, hooks_file, settings, blocking_key):
    install_hooks(sandbox, settings=hooks_file)
    for name, values in settings.items():
        write_settings(sandbox, name, **values)
    keys = [problem.split()[-1] for problem in list_hook_problems(sandbox)]
    assert keys == ([blocking_key] if blocking_key else [])


def test_plugin_hooks_follow_enabled_plugins_and_managed_policy(sandbox):
    root = install_plugin(sandbox)
    write_settings(sandbox, USER, enabledPlugins={PLUGIN_ID: True, "absent@market": True})
    assert list_hook_problems(sandbox) == []
    write_settings(sandbox, MANAGED, allowManagedHooksOnly=True)
    assert "allowManagedHooksOnly" in list_hook_problems(sandbox)[0]
    write_settings(sandbox, LOCAL, enabledPlugins={PLUGIN_ID: False})
    assert "is not registered" in list_hook_problems(sandbox)[-1]
    write_settings(sandbox, MANAGED, enabledPlugins={PLUGIN_ID: True})
    assert list_hook_problems(sandbox) == []
    (root / FILES["Stop"]).unlink()
    assert list_hook_problems(sandbox) == [f"{FILES['Stop']} is missing"]


def test_project_plugin_registers_hooks_through_manifest(sandbox):
    root = install_plugin(sandbox, "extra.json", projectPath=f"{sandbox.home}/project")
    write_settings(sandbox, USER, enabledPlugins={PLUGIN_ID: True})
    (sandbox.home / "project/.claude").mkdir(parents=True)
    write_file(root / "hooks/hooks.json", "{")
    for hooks in ("./extra.json", ["./extra.json"], json.loads((root / "extra.json").read_bytes())):
        write_settings(sandbox, root / ".claude-plugin/plugin.json", hooks=hooks)
        assert list_hook_problems(sandbox) == []
    assert "is not registered" in list_hook_problems(sandbox, "unrelated")[0]


def test_session_hook_reports_unreadable_log_only_with_router(sandbox):
    sandbox.extend_hook_timeouts("IN_PROCESS_TIMEOUT_SECONDS")
    del sandbox.env["CLAUDE_LEARNING_DIR"]
    (sandbox.home / ".claude").touch()
    assert sandbox.run_command("hook", "session-start").stdout == ""
    install_hooks(sandbox)
    assert "log-unreadable" in sandbox.run_command("hook", "session-start").stdout


def test_session_hook_is_silent_while_ledger_is_locked(sandbox):
    sandbox.data.mkdir(parents=True)
    write_file(sandbox.projects / "project/s1.jsonl", "{}\n")
    with open(f"{Settings(Caller.capture_process()).ledger_file}.lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert sandbox.run_command("hook", "session-start").stdout == ""


def test_plugin_has_no_top_level_bin_directory(pytestconfig):
    assert os.access(pytestconfig.rootpath / "plugin/scripts/traces-client", os.X_OK)
    assert not (pytestconfig.rootpath / "plugin/bin").exists()
