"""The routing toolkit's hooks, as its install.sh installs them."""

import json

FILES = {
    "PostToolUse": "routing-decision-recorder.py",
    "UserPromptSubmit": "routing-outcome-finalizer.py",
    "Stop": "routing-outcome-stop-fallback.py",
}
NOVEMBER_FILES = FILES | {
    "SessionEnd": FILES["Stop"],
    "SubagentStop": "routing-outcome-recorder.py",
}
NOVEMBER_COMMAND = "sh ~/claude/hooks/lib/pyrun.sh ~/claude/hooks/HOOK"


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install_hooks(
    sandbox,
    command='python3 "$HOME/claude/hooks/HOOK"',
    matcher="Agent|Workflow",
    files=FILES,
    settings="claude/settings.json",
    **extra_settings,
):
    """Write the hooks in `files`, register them in `settings`, and return their directory."""
    hooks_directory, hooks = sandbox.home / "claude/hooks", {}
    for event, name in files.items():
        write_file(hooks_directory / name)
        hook = {"type": "command", "command": command.replace("HOOK", name)}
        hooks[event] = [{"matcher": matcher, "hooks": [hook]}]
    write_file(sandbox.home / settings, "\ufeff" + json.dumps({"hooks": hooks} | extra_settings))
    return hooks_directory


def install_november_hooks(
    sandbox, command=NOVEMBER_COMMAND, files=NOVEMBER_FILES, **extra_settings
):
    write_file(sandbox.home / "claude/hooks/lib/pyrun.sh")
    write_file(sandbox.home / "claude/scripts/lib/route_types.py")
    return install_hooks(sandbox, command, files=files, **extra_settings)
