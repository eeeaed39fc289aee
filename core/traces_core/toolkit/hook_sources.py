"""Collects the hooks that settings files and plugins register, and the settings that block them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from traces_core.config.claude_plugins import Plugin
from traces_core.config.claude_settings import SettingsLayer


class Hook(Struct):
    command: str = ""
    args: list[str] = []

    @property
    def command_line(self) -> str:
        return " ".join([self.command, *self.args])


class HookGroup(Struct):
    matcher: str | None = None
    hooks: list[Hook] = []


class HookSource(Struct, frozen=True):
    """The hooks of one settings file, or of one of a plugin's tables."""

    layer: SettingsLayer  # the file that registers the hooks, or that enables the plugin
    groups: dict[str, list[HookGroup]]  # by event
    variables: dict[str, str] = {}  # that only these hooks receive

    def iter_hooks(self, event: str) -> Iterator[tuple[str, Hook]]:
        """Yield each hook that is registered for `event`, with its matcher."""
        for group in self.groups.get(event, ()):
            for hook in group.hooks:
                yield group.matcher or "", hook


class HookRestriction(Struct, frozen=True):
    key: str
    layer: SettingsLayer  # the file that sets `key`
    allows_managed_hooks: bool

    def is_allowed(self, source: HookSource) -> bool:
        return self.allows_managed_hooks and source.layer.scope == "managed"


def parse_hook_table(table: Any, events: Iterable[str]) -> dict[str, list[HookGroup]]:
    """Return the hooks of `events` in `table`. Raise ValueError if they are invalid."""
    groups = msgspec.convert(table, dict[str, Any] | None) or {}
    return {event: msgspec.convert(groups.get(event, []), list[HookGroup]) for event in events}


def iter_plugin_sources(plugins: Iterable[Plugin], events: Sequence[str]) -> Iterator[HookSource]:
    """Skip invalid tables, because a defect in one plugin does not affect other hooks."""
    for plugin in plugins:
        for table in plugin.iter_hook_tables():
            with suppress(ValueError):
                groups = parse_hook_table(table, events)
                yield HookSource(plugin.layer, groups, {"CLAUDE_PLUGIN_ROOT": plugin.root})


def find_restriction(layers: Sequence[SettingsLayer]) -> HookRestriction | None:
    """Return the setting that blocks hooks, if any. Only managed settings block managed hooks."""
    disabling_layer = _find_enabling_layer(layers, "disable_all_hooks")
    if disabling_layer and disabling_layer.scope == "managed":
        return HookRestriction("disableAllHooks", disabling_layer, allows_managed_hooks=False)
    managed_layers = [layer for layer in layers if layer.scope == "managed"]
    if layer := _find_enabling_layer(managed_layers, "allow_managed_hooks_only"):
        return HookRestriction("allowManagedHooksOnly", layer, allows_managed_hooks=True)
    if disabling_layer:
        return HookRestriction("disableAllHooks", disabling_layer, allows_managed_hooks=True)
    return None


def _find_enabling_layer(layers: Sequence[SettingsLayer], field: str) -> SettingsLayer | None:
    """Return the highest layer that defines `field`, if its value is true."""
    for layer in reversed(layers):
        if (value := getattr(layer.file, field)) is not None:
            return layer if value else None
    return None
