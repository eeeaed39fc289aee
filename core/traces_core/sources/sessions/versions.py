"""Compares the version numbers of agent CLIs."""

import re


def parse_version(version: str) -> tuple[int, ...]:
    """Return the numeric components of `version`, as a sort key."""
    return tuple(int(number) for number in re.findall(r"\d{1,9}", version))
