"""Resolves `--project` to the recorded working directories that belong to that project."""

import re
from collections.abc import Mapping

from msgspec import Struct

from traces_core.config.claude_project import iter_checkouts

# A worktree whose path contains that of its main checkout.
NESTED_WORKTREE = re.compile(r"(.+?)(?:/\.claude/worktrees|/?\.worktrees)/[^/]+(.*)", re.S)
# A worktree in a directory that its tool names after the repository.
MANAGED_WORKTREE = re.compile(
    r".*/(?:\.claude-worktrees|\.cursor/worktrees|conductor/workspaces)/[^/]+(?=/)", re.S
)


class DirectoryLocation(Struct):
    paths: list[str]  # the directory, and its equivalent in each main checkout
    roots: list[str]  # the repositories that contain it


def list_project_directories(
    project: str, directories: list[str], env: Mapping[str, str]
) -> list[str]:
    """Return those of `directories` that are in `project`, or in a worktree of it.

    `project` is an absolute path or a name. A name selects a working directory or a repository,
    and never another ancestor: `src` does not select every project in ~/src.
    """
    project = project.replace("\\", "/")
    locations = {directory: _resolve_location(directory, env) for directory in directories}
    prefixes = {f"{project.rstrip('/')}/"}
    for location in locations.values():
        for path in (*location.paths, *location.roots):
            if path.lower().endswith(f"/{project.lower()}"):
                prefixes.add(f"{path}/")
    return [
        directory
        for directory, location in locations.items()
        if any(f"{path}/".startswith(prefix) for path in location.paths for prefix in prefixes)
    ]


def _resolve_location(directory: str, env: Mapping[str, str]) -> DirectoryLocation:
    """Find the repositories of `directory` from its path, and from `.git` files if it exists."""
    path = directory.replace("\\", "/")
    location = DirectoryLocation([path], [])
    if match := NESTED_WORKTREE.fullmatch(path):
        location.roots.append(match[1])
        location.paths.append(match[1] + match[2])
    if match := MANAGED_WORKTREE.match(path):
        location.roots.append(match[0])
    if directory.startswith("/"):
        for checkout, main_checkout in iter_checkouts(directory, env):
            location.roots += [checkout, main_checkout]
            location.paths.append(main_checkout + directory.removeprefix(checkout))
    return location
