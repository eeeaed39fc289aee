"""Selects the `OTEL_*` variables that apply to an endpoint. Most are set for other programs."""

from collections.abc import Mapping

from traces_core.config.schema import get_url_origin, has_same_origin

PREFIX = "OTEL_EXPORTER_OTLP_"
PATH_OPTIONS = ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
OPTIONS = ("HEADERS", "TIMEOUT", "COMPRESSION", *PATH_OPTIONS)
PATH_VARIABLES = tuple(PREFIX + option for option in PATH_OPTIONS)
SIGNALS = ("TRACES", "METRICS", "LOGS", "PROFILES")
RESOURCE_VARIABLE = "OTEL_RESOURCE_ATTRIBUTES"


def select_otel_variables(env: Mapping[str, str], endpoint: str) -> dict[str, str]:
    """Return the variables of `env` whose own endpoint variable has the origin of `endpoint`.

    A variable for traces replaces the general one, under the general name. The result names its
    origin, so it can be stored and selected from again for another `endpoint`.
    """
    general_endpoint = env.get(f"{PREFIX}ENDPOINT")
    traces_endpoint = env.get(f"{PREFIX}TRACES_ENDPOINT") or general_endpoint
    # Without a general endpoint, a general variable can be meant for that of any signal.
    general_targets = [url for signal in SIGNALS if (url := env.get(f"{PREFIX}{signal}_ENDPOINT"))]
    if general_endpoint:
        general_targets = [general_endpoint]

    selected = {}
    if general_targets and all(has_same_origin(url, endpoint) for url in general_targets):
        names = [RESOURCE_VARIABLE, *(PREFIX + option for option in OPTIONS)]
        selected = {name: env[name] for name in names if env.get(name)}
    if traces_endpoint and has_same_origin(traces_endpoint, endpoint):
        for option in OPTIONS:
            if value := env.get(f"{PREFIX}TRACES_{option}"):
                selected[PREFIX + option] = value
    if selected:
        selected[f"{PREFIX}ENDPOINT"] = get_url_origin(endpoint)
    return selected
