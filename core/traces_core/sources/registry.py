"""The sources, by name. Each is imported when it is first needed."""

from collections.abc import Collection
from functools import cache
from importlib import import_module

from traces_core.sources.base import Source
from traces_core.sources.sessions.source import SessionSource

SOURCE_PATHS = {
    "log": "traces_core.sources.toolkit.log:LogSource",
    "database": "traces_core.sources.toolkit.database_source:DatabaseSource",
    "transcript": "traces_core.sources.claude_code.source:ClaudeCodeSource",
    "codex": "traces_core.sources.codex.source:CodexSource",
    "opencode": "traces_core.sources.opencode.source:OpenCodeSource",
    "run": "traces_core.sources.cyberine:CyberineSource",
    "import": "traces_core.sources.imports:ImportSource",
    "recorder": "traces_core.sources.recorder:RecorderSource",
}


@cache
def load_source(name: str) -> Source:
    module_name, _, class_name = SOURCE_PATHS[name].partition(":")
    source: Source = getattr(import_module(module_name), class_name)()
    return source


def list_sources() -> list[Source]:
    return [load_source(name) for name in SOURCE_PATHS]


def list_session_sources() -> list[SessionSource]:
    return [source for source in list_sources() if isinstance(source, SessionSource)]


def find_session_source(names: Collection[str]) -> SessionSource | None:
    """Return the source of an agent CLI that is among `names`."""
    sources = (load_source(name) for name in SOURCE_PATHS if name in names)
    return next((source for source in sources if isinstance(source, SessionSource)), None)
