"""Writes the page of `report --html` that the daemon rendered. The daemon writes no such file."""

import os

from traces_core.config import paths

HTML_FLAG = "--html"


def write_page(argv: list[str], page: bytes) -> None:
    """Write `page` to the destination in `argv`. Raise ValueError if `argv` has none."""
    destination = _find_destination(argv)
    path = paths.resolve_path(destination, os.environ, paths.get_working_directory())
    with open(os.dup(1) if destination == "-" else path, "wb") as file:
        file.write(page)


def _find_destination(argv: list[str]) -> str:
    for index in reversed(range(len(argv))):
        flag, separator, value = argv[index].partition("=")
        if flag == HTML_FLAG and (separator or index + 1 < len(argv)):
            return value if separator else argv[index + 1]
    raise ValueError(f"argv has no value for {HTML_FLAG}")
