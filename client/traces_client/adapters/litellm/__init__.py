"""Records each attempt of a LiteLLM Router as a dispatch. Call `install(router)` once."""

from traces_core.config import extras

try:
    import litellm
    from litellm.router import Router
except ImportError as error:
    raise ImportError(extras.describe_missing_extra("litellm") or error) from error

from traces_client.adapters.litellm.endpoints import wrap_endpoints
from traces_client.adapters.litellm.logger import AttemptLogger

_logger = AttemptLogger()


def install(router: Router, keep_text: bool = False) -> None:
    """Record the attempts of `router`.

    With `keep_text`, also store the start of the prompt, error messages and the router's signals.
    """
    if router not in _logger.keep_text_by_router:
        wrap_endpoints(router, _logger.keep_text_by_router)
    _logger.keep_text_by_router[router] = keep_text
    if _logger not in litellm.callbacks:
        litellm.callbacks.append(_logger)
