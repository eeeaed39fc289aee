"""Checks whether Claude Code would run the toolkit's hooks, for one profile and project."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from traces_core.config import paths
from traces_core.config.claude_plugins import list_enabled_plugins
from traces_core.config.claude_project import find_project_directory
from traces_core.config.claude_settings import SettingsLayer, load_layers, merge_environment
from traces_core.config.settings import Caller
from traces_core.fileio.files import ParsedFileCache, get_file_stat
from traces_core.toolkit.hook_sources import (
    Hook,
    HookSource,
    find_restriction,
    iter_plugin_sources,
    parse_hook_table,
)
from traces_core.toolkit.shell_parser import ShellAnalyzer, ShellInvocation

INSTALL_ADVICE = "Run install.sh in the routing toolkit's checkout, and restart Claude Code."
BYPASS_VARIABLE = re.compile(r"ROUTING_OUTCOME_\w*BYPASS")
# Claude Code's PATH may have more entries than the caller's, so these are searched as well.
FALLBACK_PATH = "/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin:~/.local/bin:~/.cargo/bin"
# Matches a command that runs a `.sh` file, or whose program is a path with no extension.
WRAPPER_SCRIPT = re.compile(r"\.sh\b|^[^ ]*/[^ .]*( |$)")

# An invocation of a hook script, with the tool matcher that it is registered under.
Registration = tuple[str, ShellInvocation]


class RequiredHook(Struct, frozen=True):
    event: str
    script_names: tuple[str, ...]  # alternatives: one is sufficient
    tools: tuple[str, ...] = ()
    is_pyrun_only: bool = False  # exists only in toolkits that use pyrun.sh (since 2026-11)


RECORDER_HOOK = RequiredHook(
    "PostToolUse", ("routing-decision-recorder.py",), ("Agent", "Workflow")
)
STOP_SCRIPTS = ("routing-outcome-stop-fallback.py", "session-learning-recorder.py")
REQUIRED_HOOKS = (
    RECORDER_HOOK,
    RequiredHook("UserPromptSubmit", ("routing-outcome-finalizer.py",)),
    RequiredHook("Stop", STOP_SCRIPTS),
    RequiredHook("SessionEnd", STOP_SCRIPTS, is_pyrun_only=True),
    RequiredHook("SubagentStop", ("routing-outcome-recorder.py",), is_pyrun_only=True),
)
REQUIRED_EVENTS = [hook.event for hook in REQUIRED_HOOKS]


class HookProblem(Struct, frozen=True):
    what: str  # contains no path, because it is included in alerts
    fix: str = INSTALL_ADVICE


class HookCheckResult(Struct):
    is_installed: bool = False  # a toolkit hook is registered or exists on disk
    is_in_profile: bool = False  # a toolkit hook is registered for every project
    problems: list[HookProblem] = []  # relevant only if the toolkit is meant to be installed
    unverified: list[str] = []  # conditions that cannot be checked without running the hooks


class HookContext(Struct, frozen=True):
    """The environment in which Claude Code would run a hook."""

    claude_dir: str
    project: str | None
    caller: Caller
    variables: dict[str, str]

    def create_analyzer(self, source: HookSource) -> ShellAnalyzer:
        root = source.variables.get("CLAUDE_PLUGIN_ROOT", self.claude_dir)
        return ShellAnalyzer(self.variables | source.variables, self.project or "", f"{root}/hooks")


def inspect_hooks(claude_dir: str, caller: Caller, last_decision_ts: float = 0) -> HookCheckResult:
    """Check the hooks of the profile in `claude_dir` and of the project that `caller` is in.

    If `last_decision_ts` is later than the last change to the profile's settings, hooks that are
    on disk but not registered are assumed to be registered by another project.
    """
    project = find_project_directory(caller.env, caller.cwd)
    layers = load_layers(claude_dir, project, caller.env, caller.cwd)
    settings_env = merge_environment(layers)
    variables = _build_hook_environment(caller, settings_env, project)
    sources, read_problems = _parse_layers(layers)
    plugins = list_enabled_plugins(layers, claude_dir, project, variables)
    sources += iter_plugin_sources(plugins, REQUIRED_EVENTS)
    toolkit_sources = [source for source in sources if _list_toolkit_commands(source)]
    is_on_disk = any(
        os.path.lexists(f"{claude_dir}/hooks/{hook.script_names[0]}") for hook in REQUIRED_HOOKS
    )
    result = HookCheckResult(
        is_installed=bool(toolkit_sources) or is_on_disk,
        is_in_profile=any(not source.layer.is_from_project for source in toolkit_sources),
        problems=read_problems,
    )
    if read_problems:
        return result
    profile_stat = get_file_stat(f"{claude_dir}/settings.json")
    settings_changed_ts = profile_stat.modified_ns / 1e9 + 1 if profile_stat else 0
    if is_on_disk and not toolkit_sources and last_decision_ts > settings_changed_ts:
        result.unverified.append(
            "they record, but no settings file that was read registers them; a project's "
            "settings may"
        )
        return result

    context = HookContext(claude_dir, project, caller, variables)
    if restriction := find_restriction(layers):
        allowed_sources = list(filter(restriction.is_allowed, sources))
        if _is_blocking(allowed_sources, sources, context):
            message = f"{restriction.layer.label} sets {restriction.key}"
            result.problems.append(HookProblem(message, _format_fix(restriction.layer)))
        else:
            sources = allowed_sources
    result.problems += _find_bypass_settings(layers, settings_env)
    _check_sources(sources, context, result)
    result.problems = list(dict.fromkeys(result.problems))
    result.unverified = list(dict.fromkeys(result.unverified))
    return result


def _parse_layers(layers: list[SettingsLayer]) -> tuple[list[HookSource], list[HookProblem]]:
    """Return the hooks of each valid layer, and a problem for each invalid one."""
    sources, problems = [], []
    for layer in layers:
        cause = layer.error
        try:
            sources.append(HookSource(layer, parse_hook_table(layer.file.hooks, REQUIRED_EVENTS)))
        except ValueError as error:
            cause = str(error)
        if cause:
            message = f"{layer.label} cannot be read ({cause})"
            problems.append(HookProblem(message, _format_fix(layer)))
    return sources, problems


def _list_toolkit_commands(source: HookSource) -> list[str]:
    """Return the command lines of `source` that refer to one of the toolkit's hooks."""
    return [
        hook.command_line
        for event in REQUIRED_EVENTS
        for _, hook in source.iter_hooks(event)
        if re.search("routing-(decision|outcome)-", hook.command_line)
    ]


def _check_sources(
    sources: list[HookSource], context: HookContext, result: HookCheckResult
) -> None:
    """Add to `result` the problems that remain if the hooks of all `sources` run."""
    uses_pyrun = any(
        "pyrun.sh" in command for source in sources for command in _list_toolkit_commands(source)
    )
    for hook in REQUIRED_HOOKS:
        if hook.is_pyrun_only and not uses_pyrun:
            continue
        registrations = list(_find_registrations(hook, sources, context))
        _check_registrations(hook, registrations, result)
        needs_route_types = uses_pyrun and hook is RECORDER_HOOK
        if needs_route_types and not _has_route_types(registrations, context):
            result.problems.append(HookProblem("scripts/lib/route_types.py is missing"))


def _is_blocking(
    allowed_sources: list[HookSource], sources: list[HookSource], context: HookContext
) -> bool:
    """Return whether restricting `sources` to `allowed_sources` blocks a required hook."""
    if not any(map(_list_toolkit_commands, allowed_sources)):
        return True
    restricted, unrestricted = HookCheckResult(), HookCheckResult()
    _check_sources(allowed_sources, context, restricted)
    _check_sources(sources, context, unrestricted)
    return not set(restricted.problems) <= set(unrestricted.problems)


def _format_fix(layer: SettingsLayer) -> str:
    action = "Ask your administrator to correct" if layer.scope == "managed" else "Correct"
    return f"{action} {layer.path}, and restart Claude Code."


def _find_bypass_settings(
    layers: list[SettingsLayer], settings_env: dict[str, str]
) -> Iterator[HookProblem]:
    for name in _list_bypass_variables(settings_env):
        layer = next(layer for layer in reversed(layers) if name in layer.file.env)
        yield HookProblem(f"{name} disables a hook", _format_fix(layer))


def _list_bypass_variables(env: dict[str, str]) -> list[str]:
    return [name for name, value in env.items() if value == "1" and BYPASS_VARIABLE.fullmatch(name)]


def _build_hook_environment(
    caller: Caller, settings_env: dict[str, str], project: str | None
) -> dict[str, str]:
    """Return the environment variables that Claude Code is expected to pass to a hook."""
    home = paths.get_home_directory(caller.env)
    variables = {
        "CLAUDE_CONFIG_DIR": "",
        **caller.env,
        "HOME": home,
        "PATH": f"{caller.env.get('PATH', '')}:{FALLBACK_PATH.replace('~', home)}",
        **settings_env,
    }
    if project:
        variables["CLAUDE_PROJECT_DIR"] = project
    return variables


def _find_registrations(
    required_hook: RequiredHook, sources: list[HookSource], context: HookContext
) -> Iterator[Registration]:
    """Yield each command in `sources` that runs, or may run, a script of `required_hook`."""
    for source in sources:
        for matcher, hook in source.iter_hooks(required_hook.event):
            for script_name in required_hook.script_names:
                analyzer = context.create_analyzer(source)
                for invocation in _inspect_hook(hook, script_name, analyzer):
                    yield matcher, invocation


def _inspect_hook(
    hook: Hook, script_name: str, analyzer: ShellAnalyzer
) -> Iterator[ShellInvocation]:
    stem = script_name.removesuffix(".py")
    if stem in hook.command_line:
        yield from analyzer.find_invocations(hook.command, script_name, hook.args)
    elif WRAPPER_SCRIPT.search(hook.command) and any(
        _is_wrapper_for(path, stem) for path in analyzer.find_files(hook.command)
    ):
        yield ShellInvocation(unverified=["a custom script may run it"])


def _is_wrapper_for(path: str, script_stem: str) -> bool:
    """Return whether `path` is a non-Python file that contains the text `script_stem`."""
    with suppress(OSError):
        return not path.endswith(".py") and script_stem.encode() in (_load_script(path) or b"")
    return False


def _check_registrations(
    hook: RequiredHook, registrations: list[Registration], result: HookCheckResult
) -> None:
    """Add the problems of `hook` to `result`.

    One working invocation per tool is sufficient, as in `python3.13 HOOK || python3 HOOK`.
    """
    script_name = hook.script_names[0]
    if not registrations:
        result.problems.append(HookProblem(f"{script_name} is not registered for {hook.event}"))
        return
    for tool in hook.tools:
        if not any(_matches_tool(matcher, tool) for matcher, _ in registrations):
            result.problems.append(HookProblem(f"the matcher of {script_name} lacks {tool}"))
    for tool in hook.tools or [""]:
        invocations = [
            invocation
            for matcher, invocation in registrations
            if not tool or _matches_tool(matcher, tool)
        ]
        if invocations:
            _report_best_invocation(script_name, invocations, result)


def _report_best_invocation(
    script_name: str, invocations: list[ShellInvocation], result: HookCheckResult
) -> None:
    """Add to `result` the problems of the one of `invocations` that has the fewest."""
    best = min(
        invocations, key=lambda invocation: (len(invocation.errors), len(invocation.unverified))
    )
    result.problems += [HookProblem(error) for error in best.errors]
    result.unverified += [f"{script_name}: {reason}" for reason in best.unverified]
    reported_messages = {problem.what for problem in result.problems}
    for name in _list_bypass_variables(best.variables):
        message = f"{name} disables a hook"
        if message not in reported_messages:
            result.problems.append(HookProblem(message))


def _has_route_types(registrations: list[Registration], context: HookContext) -> bool:
    """Return whether `route_types.py` exists in a profile or in the hook script's parent tree."""
    roots = [context.claude_dir, context.caller.resolve_path("~/.claude")]
    for _, invocation in registrations:
        if invocation.script_path:
            for path in (invocation.script_path, os.path.realpath(invocation.script_path)):
                roots.append(f"{os.path.dirname(path)}/..")
    return any(os.path.isfile(f"{root}/scripts/lib/route_types.py") for root in roots)


def _matches_tool(matcher: str, tool: str) -> bool:
    """Apply `matcher` as Claude Code does: a wildcard, a list of exact names, or a regex."""
    names = (tool, "Task") if tool == "Agent" else (tool,)
    if matcher in ("", "*"):
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return any(name in re.split(r"[|, ]+", matcher) for name in names)
    try:
        return any(re.search(matcher, name) for name in names)
    except re.error:
        return False


_load_script = ParsedFileCache(bytes, limit_mib=1)
