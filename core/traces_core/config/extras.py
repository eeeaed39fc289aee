"""Checks for the package's optional dependencies (extras)."""

import shlex
import sys
from importlib.util import find_spec

from traces_core.model.errors import TracesError

MODULE_BY_EXTRA = {
    "litellm": "litellm",
    "mcp": "mcp",
    "notify": "apprise",
    "openai-agents": "agents",
    "otlp": "opentelemetry.exporter.otlp.proto.http",
    "tui": "textual",
}


def describe_missing_extra(extra: str) -> str | None:
    """Return None if `extra` is installed, or else a message with the command to install it."""
    try:
        if find_spec(MODULE_BY_EXTRA[extra]):
            return None
    except ModuleNotFoundError:  # a parent package is missing
        pass
    python = shlex.quote(sys.executable)
    command = f"{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
    return f"This needs the `{extra}` extra. Install it with `{command} 'route-traces[{extra}]'`."


def require_extra(extra: str) -> None:
    if message := describe_missing_extra(extra):
        raise TracesError(message)
