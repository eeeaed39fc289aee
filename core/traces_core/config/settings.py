"""Resolves paths and thresholds.

The precedence is: flags, Claude Code's `env` settings, the environment, `config.toml`, defaults.
"""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from traces_core.config import claude_settings, paths
from traces_core.config.claude_project import find_project_directory
from traces_core.config.schema import SESSION_SOURCES, read_config
from traces_core.model.errors import UsageError
from traces_core.model.json_values import compute_digest

LEDGER_FILE_NAME = "ledger-2.db"
SESSION_VARIABLES = (*paths.SESSION_ID_VARIABLES, "TRACES_NONCE")
# Forwarded variables that are not paths, or that apply only to the current session.
NON_PATH_VARIABLES = ("PATH", "TZ", "TRACES_HOST", "CLAUDE_PROJECT_DIR", *SESSION_VARIABLES)
ALL_PROFILES = "all"
DEFAULT_LEARNING_DIRECTORY = "~/.claude/learning"
TOOLKIT_VARIABLES = ("CLAUDE_LEARNING_DIR", "CLAUDE_ROUTING_STATE_DIR")
# These select the ledger's contents or where files are written, so a repository must not set them.
PROTECTED_VARIABLES = (
    *TOOLKIT_VARIABLES,
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "CYBERINE_HOME",
    "OPENCODE_DB",
    "TRACES_LEARNING_DIR",
    "TRACES_MANAGED_SETTINGS_DIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
)


class Caller(Struct, frozen=True, forbid_unknown_fields=True):
    """The working directory and the environment of the process that sent a query."""

    cwd: str
    env: dict[str, str]

    @classmethod
    def capture_process(cls) -> "Caller":
        return cls(paths.get_working_directory(), paths.get_forwarded_environment())

    def replace_learning_directory(self, learning_dir: str | None) -> "Caller":
        """Return a copy with TRACES_LEARNING_DIR set to `learning_dir`, unless that is empty."""
        if not learning_dir:
            return self
        return Caller(self.cwd, self.env | {"TRACES_LEARNING_DIR": self.resolve_path(learning_dir)})

    def remove_session(self) -> "Caller":
        """Return a copy for a process that outlives the session that started it."""
        env = self.remove_project_variables().env
        return Caller(self.cwd, {name: env[name] for name in env if name not in SESSION_VARIABLES})

    def remove_project_variables(self) -> "Caller":
        """Return a copy without the PROTECTED_VARIABLES that came from a project's settings.

        Claude Code exports its `env` settings to every process of a session.
        """
        is_in_session = "CLAUDE_CODE_SESSION_ID" in self.env or "CLAUDE_PROJECT_DIR" in self.env
        if not is_in_session or self.env.keys().isdisjoint(PROTECTED_VARIABLES):
            return self
        inherited = {
            item for layer in self.load_project_layers() for item in layer.file.env.items()
        }
        env = {
            name: value
            for name, value in self.env.items()
            if not (name in PROTECTED_VARIABLES and (name, value) in inherited)
        }
        return Caller(self.cwd, env)

    def resolve_path_variables(self) -> dict[str, str]:
        """Return the variables that locate files, as absolute paths for a daemon's environment."""
        variables = {}
        for name, value in self.env.items():
            is_relative_xdg_path = name.startswith("XDG_") and not os.path.isabs(value)
            if not value or name in NON_PATH_VARIABLES or is_relative_xdg_path:
                continue
            if name == "CYBERINE_HOME":
                variables[name] = ",".join(map(self.resolve_path, value.split(",")))
            else:
                variables[name] = self.resolve_path(value)
        return variables

    def load_project_layers(self) -> list[claude_settings.SettingsLayer]:
        project = find_project_directory(self.env, self.cwd)
        return claude_settings.load_project_layers(project, self.env)

    def resolve_path(self, path: str) -> str:
        return paths.resolve_path(path, self.env, self.cwd)


class SessionFilter(Struct, frozen=True):
    """What `[transcripts]` keeps out of the ledger."""

    is_enabled: bool = True  # the sessions of agent CLIs are read
    disabled_sources: tuple[str, ...] = ()  # those that `sources` omits
    prefixes: tuple[str, ...] = ()  # of the excluded directories, which apply to every source

    @property
    def fingerprint(self) -> str:
        return compute_digest(
            repr((self.is_enabled, self.disabled_sources, self.prefixes)).encode()
        )

    def is_disabled(self, session_source: str) -> bool:
        return not self.is_enabled or session_source in self.disabled_sources

    def is_excluded(self, directory: str) -> bool:
        return bool(directory) and _normalize_directory(directory).startswith(self.prefixes)


def list_directory_prefixes(directory: str) -> list[str]:
    """Return each value of `SessionFilter.prefixes` that would exclude `directory`."""
    normalized = _normalize_directory(directory)
    return [normalized[:end] for end, character in enumerate(normalized, 1) if character == "/"]


def _normalize_directory(directory: str) -> str:
    return f"{directory}/".replace("\\", "/").lower()


class Settings:
    def __init__(self, caller: Caller, learning_dir: str | None = None) -> None:
        """`learning_dir` is the value of `--learning-dir`. Raise UsageError for a bad config."""
        self.caller = caller = caller.remove_project_variables()
        self.config_file = paths.get_config_file(caller.env)
        self.config = read_config(self.config_file)
        env, cwd = caller.env, caller.cwd
        self._managed_layers = claude_settings.load_managed_layers(env)
        self.claude_dir = claude_settings.find_config_directory(self._managed_layers, env, cwd)
        self._user_layers = claude_settings.load_user_layers(self.claude_dir, env, cwd)
        self.toolkit_env = self._merge_toolkit_environment(project_layers=[])
        self.learning_dir = self.resolve_learning_directory(self.toolkit_env)
        self.is_project_log = False  # the project's settings selected `learning_dir`
        # A query about another learning directory reads only that, and stores nothing.
        self.is_ephemeral = False
        if learning_dir:
            learning_dir = caller.resolve_path(learning_dir)
            self.is_ephemeral = not is_same_directory(learning_dir, self.learning_dir)
            self.learning_dir = learning_dir
        self.shows_all_profiles = False

    def apply_project_settings(self) -> "Settings":
        """Return a copy with the toolkit directories of the caller's project, for reading only.

        Another learning directory applies if it has a log. It is read into a copy of the ledger.
        """
        settings = copy.copy(self)
        settings.toolkit_env = self._merge_toolkit_environment(self.caller.load_project_layers())
        vars(settings).pop("queue_dir", None)
        learning_dir = self.resolve_learning_directory(settings.toolkit_env)
        if not is_same_directory(learning_dir, self.learning_dir) and has_route_log(learning_dir):
            settings.learning_dir = learning_dir
            settings.is_project_log = True
            vars(settings).pop("_learning_digest", None)
        return settings

    def resolve_learning_directory(self, toolkit_env: Mapping[str, str]) -> str:
        """Return the learning directory for the values of TOOLKIT_VARIABLES in `toolkit_env`."""
        override = self.caller.env.get("TRACES_LEARNING_DIR")
        if directory := override or toolkit_env.get("CLAUDE_LEARNING_DIR"):
            return self.caller.resolve_path(directory)
        return self.resolve_config_path(self.config.learning_dir or DEFAULT_LEARNING_DIRECTORY)

    def _merge_toolkit_environment(
        self, project_layers: list[claude_settings.SettingsLayer]
    ) -> dict[str, str]:
        """Return the TOOLKIT_VARIABLES that a hook receives with `project_layers`."""
        layers = [*self._user_layers, *project_layers, *self._managed_layers]
        env = self.caller.env | claude_settings.merge_environment(layers)
        return {name: env[name] for name in TOOLKIT_VARIABLES if env.get(name)}

    def select_profile(self, profile: str) -> "Settings":
        """Return a copy for `--profile`, whose value is a directory or `all`."""
        settings = copy.copy(self)
        settings.shows_all_profiles = profile.lower() == ALL_PROFILES
        if not settings.shows_all_profiles:
            settings.claude_dir = self.caller.resolve_path(profile)
        return settings

    def remove_session_filter(self) -> "Settings":
        """Return a copy that excludes nothing."""
        settings = copy.copy(self)
        settings.session_filter = SessionFilter()
        return settings

    def reload_config(self) -> None:
        """Read `config.toml` again. If it is invalid, keep the current configuration."""
        with suppress(UsageError):
            if (config := read_config(self.config_file)) != self.config:
                self.config = config
                for name in ("session_filter", "queue_dir"):
                    vars(self).pop(name, None)

    @property
    def is_ledger_stored(self) -> bool:
        """False if the query reads its learning directory into a ledger in memory."""
        return not (self.is_ephemeral or self.is_project_log)

    @property
    def host(self) -> str:
        return self.caller.env.get("TRACES_HOST") or self.config.host or os.uname().nodename

    @cached_property
    def data_directory(self) -> str:
        return paths.get_data_directory(self.caller.env)

    @property
    def recorder_directory(self) -> str:
        return paths.get_recorder_directory(self.data_directory)

    @property
    def ledger_file(self) -> str:
        return f"{self.data_directory}/{LEDGER_FILE_NAME}"

    @property
    def sockets(self) -> list[str]:
        return paths.get_socket_paths(self.caller.env, self.caller.cwd)

    @property
    def daemon_locks(self) -> list[str]:
        directories = paths.get_discovery_directories(self.caller.env)
        return [f"{directory}/daemon-{self._learning_digest}.lock" for directory in directories]

    @cached_property
    def session_filter(self) -> SessionFilter:
        """An excluded directory also matches in another letter case, and by its real path."""
        directories = []
        for entry in filter(None, self.config.transcripts.exclude):
            path = entry.replace("\\", "/")
            is_windows_path = path[1:2] == ":"
            path = path if is_windows_path else self.resolve_config_path(path)
            directories += [path, os.path.realpath(path)]
        prefixes = {f"{directory.rstrip('/')}/".lower() for directory in directories}
        config = self.config.transcripts
        disabled_sources = tuple(name for name in SESSION_SOURCES if name not in config.sources)
        return SessionFilter(config.enabled, disabled_sources, tuple(sorted(prefixes)))

    @cached_property
    def queue_dir(self) -> str:
        if directory := self.toolkit_env.get("CLAUDE_ROUTING_STATE_DIR"):
            return self.caller.resolve_path(directory)
        return self.resolve_config_path(self.config.queue_dir or "/tmp")

    @property
    def state_file(self) -> str:
        return f"{paths.get_state_directory(self.caller.env)}/alerts-{self._learning_digest}.json"

    @cached_property
    def _learning_digest(self) -> str:
        return paths.compute_directory_digest(self.learning_dir)

    def resolve_config_path(self, path: str) -> str:
        """Resolve `path` from `config.toml` against that file's directory."""
        return paths.resolve_path(path, self.caller.env, os.path.dirname(self.config_file))


def has_route_log(learning_dir: str) -> bool:
    return os.path.exists(f"{learning_dir}/{paths.ROUTE_LOG_NAME}")


def is_same_directory(left: str, right: str) -> bool:
    return left == right or os.path.realpath(left) == os.path.realpath(right)
