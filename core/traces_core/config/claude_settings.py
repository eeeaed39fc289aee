"""Reads Claude Code's settings files. Every list of layers is in ascending precedence."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from traces_core.config import paths
from traces_core.config.claude_project import list_local_directories
from traces_core.fileio.files import ParsedFileCache, decode_json, describe_error

Scope = Literal["user", "project", "local", "managed"]

DEFAULT_CONFIG_DIRECTORY = "~/.claude"
MANAGED_DIRECTORY_VARIABLE = "TRACES_MANAGED_SETTINGS_DIR"
DEFAULT_MANAGED_DIRECTORY = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)


class SettingsFile(Struct, rename="camel"):
    """The keys of a settings file that affect directories and hooks."""

    env: dict[str, Any] = {}
    hooks: Any = None  # validated by the hook check, so that an invalid hook does not hide `env`
    enabled_plugins: dict[str, Any] = {}
    disable_all_hooks: bool | None = None
    allow_managed_hooks_only: bool | None = None


class SettingsLayer(Struct, frozen=True):
    scope: Scope
    path: str
    file: SettingsFile  # empty if the file is missing or invalid
    error: str = ""  # why the file cannot be read

    @property
    def is_from_project(self) -> bool:
        """Whether a repository can supply the file. It can also track settings.local.json."""
        return self.scope in ("project", "local")

    @property
    def label(self) -> str:
        """The name of the file in messages that must not contain a path."""
        name = os.path.basename(self.path)
        if self.scope == "managed":
            return f"the managed settings file {name}"
        return f"the project's {name}" if self.is_from_project else name


def load_layers(
    config_directory: str, project: str | None, env: Mapping[str, str], cwd: str
) -> list[SettingsLayer]:
    """Return all layers of a session in `project` that uses the profile `config_directory`."""
    user_layers = load_user_layers(config_directory, env, cwd)
    user_paths = {layer.path for layer in user_layers}
    project_layers = [
        layer for layer in load_project_layers(project, env) if layer.path not in user_paths
    ]
    return [*user_layers, *project_layers, *load_managed_layers(env)]


def load_managed_layers(env: Mapping[str, str]) -> list[SettingsLayer]:
    """Return managed-settings.json, and then its drop-in files in alphabetical order."""
    directory = (
        env.get(MANAGED_DIRECTORY_VARIABLE)
        or os.environ.get(MANAGED_DIRECTORY_VARIABLE)
        or DEFAULT_MANAGED_DIRECTORY
    )
    try:
        names = sorted(os.listdir(f"{directory}/managed-settings.d"))
    except OSError:
        names = []
    drop_ins = [
        f"managed-settings.d/{name}"
        for name in names
        if name.endswith(".json") and not name.startswith(".")
    ]
    return [
        _load_layer("managed", f"{directory}/{name}")
        for name in ("managed-settings.json", *drop_ins)
    ]


def load_user_layers(
    config_directory: str, env: Mapping[str, str], cwd: str
) -> list[SettingsLayer]:
    """Return the settings in `config_directory`, after any whose `env` selects that directory."""
    default_directory = paths.resolve_path(DEFAULT_CONFIG_DIRECTORY, env, cwd)
    layers = []
    for directory in dict.fromkeys([default_directory, get_initial_config_directory(env, cwd)]):
        if directory != config_directory:
            layer = _load_layer("user", f"{directory}/settings.json")
            target = merge_environment([layer]).get("CLAUDE_CONFIG_DIR")
            if target and paths.resolve_path(target, env, cwd) == config_directory:
                layers.append(layer)
    return [*layers, _load_layer("user", f"{config_directory}/settings.json")]


def load_project_layers(project: str | None, env: Mapping[str, str]) -> list[SettingsLayer]:
    """Return the shared and the local settings of `project`."""
    if project is None:
        return []
    return [
        _load_layer("project", f"{project}/.claude/settings.json"),
        *(
            _load_layer("local", f"{directory}/.claude/settings.local.json")
            for directory in list_local_directories(project, env)
        ),
    ]


def get_initial_config_directory(env: Mapping[str, str], cwd: str) -> str:
    """Return the profile directory that `env` selects, before any settings file applies."""
    return paths.resolve_path(env.get("CLAUDE_CONFIG_DIR") or DEFAULT_CONFIG_DIRECTORY, env, cwd)


def find_config_directory(
    managed_layers: list[SettingsLayer], env: Mapping[str, str], cwd: str
) -> str:
    """Return the profile directory. Project and local settings cannot set CLAUDE_CONFIG_DIR."""
    user_layer = _load_layer("user", f"{get_initial_config_directory(env, cwd)}/settings.json")
    settings_env = merge_environment([user_layer, *managed_layers])
    directory = {**env, **settings_env}.get("CLAUDE_CONFIG_DIR")
    return paths.resolve_path(directory or DEFAULT_CONFIG_DIRECTORY, env, cwd)


def merge_environment(layers: Iterable[SettingsLayer]) -> dict[str, str]:
    """Return the variables that the `env` blocks of `layers` set. They override the shell's."""
    return {
        name: value
        for layer in layers
        for name, value in layer.file.env.items()
        if not (name == "CLAUDE_CONFIG_DIR" and layer.is_from_project)
    }


def _load_layer(scope: Scope, path: str) -> SettingsLayer:
    try:
        return SettingsLayer(scope, path, _load_file(path) or SettingsFile())
    except (OSError, ValueError) as error:
        return SettingsLayer(scope, path, SettingsFile(), describe_error(error))


def _parse_file(data: bytes) -> SettingsFile:
    """Parse a settings file, and drop each `env` value that no process environment can hold."""
    is_blank = not data.removeprefix(b"\xef\xbb\xbf").strip()
    file = decode_json(b"{}" if is_blank else data, SettingsFile)
    file.env = {
        name: str(value)
        for name, value in file.env.items()
        if isinstance(value, str | int | float) and "\0" not in str(value)
    }
    return file


_load_file = ParsedFileCache(_parse_file, limit_mib=4, max_entries=64)
