"""Locates the directories that hold a Claude Code project's settings. Git is never executed."""

import os
from collections.abc import Iterator, Mapping

from traces_core.config import paths
from traces_core.fileio.files import ParsedFileCache

_load_git_file = ParsedFileCache(lambda data: os.fsdecode(data).strip(), limit_mib=1)


def find_project_directory(env: Mapping[str, str], cwd: str) -> str | None:
    """Return CLAUDE_PROJECT_DIR, or the nearest ancestor of `cwd` with `.claude` or `.git`."""
    if value := env.get("CLAUDE_PROJECT_DIR"):
        return next(_iter_ancestors(paths.resolve_path(value, env, cwd), env), None)
    for directory in _iter_ancestors(cwd, env):
        if os.path.isdir(f"{directory}/.claude") or os.path.exists(f"{directory}/.git"):
            return directory
    return None


def list_local_directories(project: str, env: Mapping[str, str]) -> list[str]:
    """Return the directories whose settings.local.json applies, in ascending precedence.

    In a repository that the user owns, the file is at the root of the main checkout. One in
    `project`, where releases before 2.1.211 wrote it, is still read.
    """
    for _, root in iter_checkouts(project, env):
        is_shared = root not in (project, _get_home(env)) and _is_owned_by_user(root)
        return [project, root] if is_shared else [project]
    return [project]


def iter_checkouts(directory: str, env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each Git checkout that contains `directory`, nearest first, with its main checkout."""
    for ancestor in _iter_ancestors(directory, env):
        if os.path.exists(f"{ancestor}/.git"):
            yield ancestor, _find_main_checkout(ancestor)


def _iter_ancestors(directory: str, env: Mapping[str, str]) -> Iterator[str]:
    """Yield `directory` and its ancestors below `/` and HOME, whose `.claude` is a profile."""
    home = _get_home(env)
    while directory not in (home, os.path.dirname(directory)):
        yield directory
        directory = os.path.dirname(directory)


def _get_home(env: Mapping[str, str]) -> str:
    return os.path.normpath(paths.get_home_directory(env))


def _find_main_checkout(checkout: str) -> str:
    """Return the main checkout if `checkout` is a linked worktree, and otherwise `checkout`."""
    if os.path.isdir(f"{checkout}/.git"):
        return checkout
    try:
        git_link = _load_git_file(f"{checkout}/.git") or ""
        git_directory = os.path.join(checkout, git_link.removeprefix("gitdir:").strip())
        common_link = _load_git_file(f"{git_directory}/commondir")
        if not common_link:  # a submodule
            return checkout
        root, name = os.path.split(os.path.realpath(os.path.join(git_directory, common_link)))
    except (OSError, ValueError):
        return checkout
    return root if name == ".git" else checkout  # a bare repository has no main checkout


def _is_owned_by_user(root: str) -> bool:
    """Return whether `root`, its `.git` and its `.claude` exist and belong to the current user."""
    try:
        return all(
            os.stat(f"{root}/{name}").st_uid == os.geteuid() for name in (".claude", ".git", ".")
        )
    except OSError:
        return False
