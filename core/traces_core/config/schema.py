"""The schema of the optional `config.toml`. Errors name the key, but never quote the value."""

import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from traces_core.fileio.files import ParsedFileCache, describe_error
from traces_core.model.alert import RANK_BY_SEVERITY, Severity
from traces_core.model.errors import UsageError

Path = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
Compression = Literal["none", "gzip", "deflate"]

MAX_OTLP_TIMEOUT_SECONDS = 3600


class ConfigSection(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Thresholds(ConfigSection, frozen=True):
    stale_hours: Annotated[float, Meta(gt=0, le=8760)] = 24
    legacy_marker: Annotated[int, Meta(ge=1, le=10)] = 3
    invalid_values: Annotated[int, Meta(ge=1, le=20)] = 3
    field_lost: Annotated[int, Meta(ge=2, le=50)] = 6
    fallback_spike: Annotated[int, Meta(ge=2, le=50)] = 17
    model_mismatch: Annotated[int, Meta(ge=1, le=10)] = 3
    transcript_format: Annotated[int, Meta(ge=1, le=10)] = 3
    stalled_minutes: Annotated[float, Meta(ge=1, le=1440)] = 30
    runaway_agents: Annotated[int, Meta(ge=1, le=1 << 31)] = 50
    runaway_depth: Annotated[int, Meta(ge=1, le=1 << 31)] = 2
    provider_errors: Annotated[int, Meta(ge=1, le=10)] = 3
    runaway_dollars: Annotated[float, Meta(gt=0)] = 250
    daily_budget_usd: Annotated[float, Meta(gt=0)] | None = None


class NotifyConfig(ConfigSection, frozen=True):
    desktop: bool = True
    urls: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    min_severity: Severity = "warning"


class MetricsConfig(ConfigSection, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"


SessionSourceName = Literal["transcript", "codex", "opencode"]
SESSION_SOURCES: tuple[SessionSourceName, ...] = get_args(SessionSourceName)


class TranscriptsConfig(ConfigSection, frozen=True):
    enabled: bool = True
    sources: tuple[SessionSourceName, ...] = SESSION_SOURCES
    exclude: tuple[Path, ...] = ()


class McpConfig(ConfigSection, frozen=True):
    all_projects: bool = False


class OtlpConfig(ConfigSection, frozen=True):
    endpoint: str = ""
    headers: dict[str, str | int] = {}
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_OTLP_TIMEOUT_SECONDS)] | None = None
    compression: Compression | None = None
    certificate: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None
    resource_attributes: dict[str, str | int | float | bool] = {}

    def __post_init__(self) -> None:
        if self.endpoint:
            get_url_origin(self.endpoint)
        if self.client_key and not self.client_certificate:
            raise ValueError("`client_key` needs `client_certificate`")


class Config(ConfigSection, frozen=True):
    host: str | None = None
    learning_dir: Path | None = None
    queue_dir: Path | None = None
    run_dirs: tuple[Path, ...] = ()
    autostart: bool | None = None  # None: only from a terminal and from `statusline`
    tick_seconds: Annotated[float, Meta(ge=0.01, le=3600)] = 2
    thresholds: Thresholds = Thresholds()
    notify: NotifyConfig = NotifyConfig()
    metrics: MetricsConfig = MetricsConfig()
    transcripts: TranscriptsConfig = TranscriptsConfig()
    mcp: McpConfig = McpConfig()
    otlp: OtlpConfig = OtlpConfig()


def get_url_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, without credentials. Raise ValueError."""
    match = re.fullmatch(r"(?i)(https?://)(?:[^/?#\\\s]*@)?([^/?#@\\\s]+)(?:[/?#]\S*)?", url)
    if not match:
        raise ValueError("`endpoint` must be an address such as http://localhost:4318")
    scheme, authority = match[1].lower(), match[2].lower()
    return scheme + authority.removesuffix(":443" if scheme == "https://" else ":80")


def has_same_origin(left_url: str, right_url: str) -> bool:
    """Return False also if either URL is invalid."""
    try:
        return get_url_origin(left_url) == get_url_origin(right_url)
    except ValueError:
        return False


def read_config(path: str) -> Config:
    try:
        return _config_cache(path) or Config()
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {_describe_config_error(error)}. Fix or remove it.") from None


def _parse_config(data: bytes) -> Config:
    import tomllib

    table = tomllib.loads(data.decode("utf-8-sig"))
    return msgspec.convert(_normalize_keys(table), Config, strict=False)


def _normalize_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Return `table` with lowercase keys and underscores for hyphens, except in free-form maps."""
    normalized = {}
    for raw_key, value in table.items():
        key = raw_key.lower().replace("-", "_")
        if key in normalized:
            raise ValueError(f"`{key}` is given twice")
        if key == "min_severity" and isinstance(value, str):
            value = value.strip().lower()
        if isinstance(value, dict) and key not in ("headers", "resource_attributes"):
            value = _normalize_keys(value)
        normalized[key] = value
    return normalized


def _describe_config_error(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "the file is not UTF-8 text"
    if isinstance(error, RecursionError):
        return "the file is nested too deeply"
    problem, _, key = describe_error(error).removesuffix("`").partition(" - at `$.")
    if match := re.search(r"unknown field `(.*?)`?$", problem):
        section = getattr(Config(), key) if key else Config
        valid_keys = ", ".join(section.__struct_fields__)
        unknown_key = f"{key}.{match[1]}" if key else match[1]
        return f"unknown key `{unknown_key}` (valid keys are {valid_keys})"
    if problem.startswith("Expected `array`"):
        problem = 'expected a list, such as ["one", "two"]'
    if problem.startswith("Invalid enum"):
        choices = CHOICES_BY_KEY.get(key.partition("[")[0], tuple(RANK_BY_SEVERITY))
        problem = f"expected one of {', '.join(choices)}"
    return f"`{key}`: {problem}" if key else problem


# The valid values of each key that has an enumeration other than a severity.
CHOICES_BY_KEY = {"otlp.compression": get_args(Compression), "transcripts.sources": SESSION_SOURCES}
_config_cache = ParsedFileCache(_parse_config, limit_mib=1)
