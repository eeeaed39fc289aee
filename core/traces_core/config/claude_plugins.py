"""Finds the enabled Claude Code plugins, and reads the hooks that they register."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from traces_core.config import paths
from traces_core.config.claude_project import list_local_directories
from traces_core.config.claude_settings import SettingsLayer
from traces_core.fileio.files import ParsedFileCache, decode_json

DEFAULT_HOOKS_FILE = "hooks/hooks.json"

_load_json = ParsedFileCache(lambda data: decode_json(data, dict), limit_mib=4, max_entries=256)


class Plugin(Struct, frozen=True):
    root: str  # the value of CLAUDE_PLUGIN_ROOT
    layer: SettingsLayer  # the one that enables it

    def iter_hook_tables(self) -> Iterator[Any]:
        """Yield each table of hooks by event, from hooks/hooks.json and from the manifest."""
        declared = _read_object(f"{self.root}/.claude-plugin/plugin.json").get("hooks")
        for entry in [DEFAULT_HOOKS_FILE, *_wrap_in_list(declared)]:
            if isinstance(entry, str):
                yield _read_object(os.path.join(self.root, entry)).get("hooks")
            elif isinstance(entry, dict):
                yield entry.get("hooks", entry)


def list_enabled_plugins(
    layers: list[SettingsLayer], config_directory: str, project: str | None, env: Mapping[str, str]
) -> list[Plugin]:
    """Return the installed plugins that `enabledPlugins` enables, by the precedence of `layers`."""
    deciding_layers = {name: layer for layer in layers for name in layer.file.enabled_plugins}
    if not deciding_layers:
        return []
    plugins_directory = paths.resolve_path(
        env.get("CLAUDE_CODE_PLUGIN_CACHE_DIR") or "plugins", env, config_directory
    )
    registry = _read_object(f"{plugins_directory}/installed_plugins.json").get("plugins")
    if not isinstance(registry, dict):
        return []
    projects = list_local_directories(project, env) if project else []
    return [
        Plugin(root, layer)
        for name, layer in deciding_layers.items()
        if layer.file.enabled_plugins[name]
        and (root := _select_install_path(registry.get(name), projects))
    ]


def _select_install_path(entries: Any, projects: list[str]) -> str | None:
    """Return the path of the installation for one of `projects`, or else for every project."""
    paths_by_project = {
        entry.get("projectPath"): entry["installPath"]
        for entry in _wrap_in_list(entries)
        if isinstance(entry, dict)
        and isinstance(entry.get("installPath"), str)
        and isinstance(entry.get("projectPath"), str | None)
    }
    return next(filter(None, map(paths_by_project.get, [*projects, None])), None)


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_object(path: str) -> dict[str, Any]:
    """Return the JSON object in `path`, or {} if the file is missing or invalid."""
    try:
        return _load_json(path) or {}
    except (OSError, ValueError):
        return {}
