"""Loads the Jinja templates in this package. Jinja escapes all text that is not `Markup`."""

from datetime import tzinfo
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup, escape

from traces_core.render import formatting
from traces_core.render.terminal import escape_control_characters, format_clock_time


def read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def load_template(name: str, zone: tzinfo | None) -> Template:
    """Return the template in the file `name`. Its filter `format_time` uses `zone`."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "escape_control_characters": escape_control_characters,
        "render_inline_code": _render_inline_code,
        "format_dollars": formatting.format_dollars,
        "format_percent": formatting.format_percent,
        "format_time": lambda ts: format_clock_time(ts, zone),
    }
    return environment.from_string(read_asset(name))


def _render_inline_code(text: str) -> Markup:
    """Escape `text` as HTML, and turn each span between backticks into a <code> element."""
    parts = escape_control_characters(text).split("`")
    return Markup().join(
        Markup("<code>%s</code>") % part if index % 2 else escape(part)
        for index, part in enumerate(parts)
    )
