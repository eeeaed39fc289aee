"""Resolves the exporter's options from `[otlp]`, then the applicable `OTEL_*` variables."""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from traces_core.config.otel_variables import PREFIX, RESOURCE_VARIABLE, select_otel_variables
from traces_core.config.schema import MAX_OTLP_TIMEOUT_SECONDS, has_same_origin
from traces_core.config.settings import Settings

DEFAULT_TIMEOUT_SECONDS = 10
# In OTEL_RESOURCE_ATTRIBUTES, these describe the program that the variable was set for.
PROGRAM_ATTRIBUTE_PREFIXES = ("service.", "telemetry.", "process.")


class ExportOptions(Struct, frozen=True, kw_only=True):
    endpoint: str
    headers: dict[str, str]
    timeout_seconds: float
    compression: str
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    resource_attributes: dict[str, str | int | float | bool]


def resolve_options(settings: Settings, endpoint: str, env: Mapping[str, str]) -> ExportOptions:
    config, variables = settings.config.otlp, select_otel_variables(env, endpoint)
    if config.endpoint and not has_same_origin(config.endpoint, endpoint):
        config = replace(
            config,
            headers={},
            compression=None,
            certificate=None,
            client_certificate=None,
            client_key=None,
        )

    def resolve_path(configured_path: str | None, option: str) -> str | None:
        if configured_path:
            return settings.resolve_config_path(configured_path)
        return variables.get(PREFIX + option)

    if config.client_certificate:  # the variable's key belongs to another certificate
        variables.pop(f"{PREFIX}CLIENT_KEY", None)
    headers = _parse_pairs(variables.get(f"{PREFIX}HEADERS", "")) | config.headers
    attributes = {
        name: value
        for name, value in _parse_pairs(variables.get(RESOURCE_VARIABLE, "")).items()
        if not name.startswith(PROGRAM_ATTRIBUTE_PREFIXES)
    }
    return ExportOptions(
        endpoint=endpoint,
        headers={name.lower(): str(value) for name, value in headers.items()},
        timeout_seconds=config.timeout_seconds or _parse_timeout(variables.get(f"{PREFIX}TIMEOUT")),
        compression=config.compression or variables.get(f"{PREFIX}COMPRESSION", "").strip().lower(),
        certificate=resolve_path(config.certificate, "CERTIFICATE"),
        client_certificate=resolve_path(config.client_certificate, "CLIENT_CERTIFICATE"),
        client_key=resolve_path(config.client_key, "CLIENT_KEY"),
        resource_attributes={**attributes, **config.resource_attributes},
    )


def _parse_pairs(text: str) -> dict[str, str]:
    """Parse comma-separated, percent-encoded `name=value` pairs, and skip malformed ones."""
    pairs = (item.split("=", 1) for item in text.split(",") if "=" in item)
    return {name.strip(): unquote(value).strip() for name, value in pairs if name.strip()}


def _parse_timeout(text: str | None) -> float:
    """Parse `text` as seconds, as OpenTelemetry's Python SDK does."""
    with suppress(ValueError):
        if text and (seconds := float(text)) > 0:
            return min(seconds, MAX_OTLP_TIMEOUT_SECONDS)
    return DEFAULT_TIMEOUT_SECONDS
