"""The paths of route-traces' files. The thin client imports this, so it imports only `os`."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

APP_NAME = "route-traces"
ROUTE_LOG_NAME = "route-events.jsonl"

# An agent CLI sets these for the programs that it runs.
SESSION_ID_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "OPENCODE_SESSION_ID")
# Sent with each request: a response depends on the caller's environment, never on the daemon's.
FORWARDED_VARIABLES = (
    "HOME",
    "PATH",
    "TZ",
    "CLAUDE_CODE_PLUGIN_CACHE_DIR",
    *SESSION_ID_VARIABLES,
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_LEARNING_DIR",
    "CLAUDE_PROJECT_DIR",
    "CLAUDE_ROUTING_STATE_DIR",
    "CODEX_HOME",
    "CYBERINE_HOME",
    "OPENCODE_DB",
    "TRACES_HOST",
    "TRACES_LEARNING_DIR",
    "TRACES_MANAGED_SETTINGS_DIR",
    "TRACES_NONCE",
    "TRACES_SOCKET",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
)


def get_forwarded_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in FORWARDED_VARIABLES if name in os.environ}


def get_working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # the directory was deleted or is inaccessible
        return "/"


def get_home_directory(env: "Mapping[str, str]") -> str:
    return env.get("HOME") or os.path.expanduser("~")


def resolve_path(path: str, env: "Mapping[str, str]", base_directory: str) -> str:
    """Expand a leading `~` or `$HOME` in `path`, and resolve it against `base_directory`."""
    first_component, separator, remainder = path.partition("/")
    if first_component in ("~", "$HOME", "${HOME}"):
        path = get_home_directory(env) + separator + remainder
    return os.path.normpath(os.path.join(base_directory, path))


def _get_xdg_directory(env: "Mapping[str, str]", name: str, default: str) -> str:
    """Return the directory in the variable `name`, or `default` under the home directory.

    The XDG specification says to ignore a relative path, which includes an unexpanded `~/...`.
    """
    value = env.get(name, "")
    if os.path.isabs(value):
        return os.path.normpath(value)
    return f"{get_home_directory(env)}/{default}"


def get_config_home(env: "Mapping[str, str]") -> str:
    return _get_xdg_directory(env, "XDG_CONFIG_HOME", ".config")


def get_config_file(env: "Mapping[str, str]") -> str:
    return f"{get_config_home(env)}/{APP_NAME}/config.toml"


def get_state_directory(env: "Mapping[str, str]") -> str:
    return f"{_get_xdg_directory(env, 'XDG_STATE_HOME', '.local/state')}/{APP_NAME}"


def get_data_directory(env: "Mapping[str, str]") -> str:
    return f"{_get_xdg_directory(env, 'XDG_DATA_HOME', '.local/share')}/{APP_NAME}"


def get_cache_directory(env: "Mapping[str, str]") -> str:
    return f"{_get_xdg_directory(env, 'XDG_CACHE_HOME', '.cache')}/{APP_NAME}"


def get_recorder_directory(data_directory: str) -> str:
    return f"{data_directory}/recorded"


def get_discovery_directories(env: "Mapping[str, str]") -> list[str]:
    """Return the directories in which clients discover a daemon.

    One depends only on HOME, because cron jobs do not have the login session's XDG variables.
    """
    default_directory = get_state_directory({"HOME": get_home_directory(env)})
    return list(dict.fromkeys([get_state_directory(env), default_directory]))


def get_default_sockets(env: "Mapping[str, str]") -> list[str]:
    """Return the default socket paths. The daemon binds the first, and symlinks the rest to it."""
    directories = get_discovery_directories(env)
    runtime_directory = env.get("XDG_RUNTIME_DIR", "")
    if os.path.isabs(runtime_directory) and os.path.isdir(runtime_directory):
        directories.insert(0, f"{runtime_directory}/{APP_NAME}")
    return [os.path.normpath(f"{directory}/daemon.sock") for directory in directories]


def get_socket_paths(env: "Mapping[str, str]", cwd: str) -> list[str]:
    """Return the socket paths that a client tries, in order."""
    socket_path = env.get("TRACES_SOCKET")
    return [resolve_path(socket_path, env, cwd)] if socket_path else get_default_sockets(env)


def compute_directory_digest(directory: str) -> str:
    """Return a short digest of `directory`, for file names that must be unique per directory."""
    return compute_path_digest(os.path.realpath(directory))


def compute_path_digest(path: str) -> str:
    from _blake2 import blake2s  # hashlib would load OpenSSL

    return blake2s(os.fsencode(path), digest_size=4).hexdigest()
