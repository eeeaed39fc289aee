"""Wraps a router's endpoints. No callback reports a cancellation, or a lack of deployments."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from litellm.router import Router

from traces_client.adapters.isolation import bind_variable, suppress_errors
from traces_client.adapters.litellm.attempts import Request, current_request
from traces_client.adapters.litellm.logger import get_session
from traces_client.adapters.litellm.streams import observe_response

# The index of `model` among the positional arguments, or None to read only the keyword argument.
MODEL_INDEX_BY_ENDPOINT = {
    **dict.fromkeys(["completion", "text_completion", "embedding"], 0),
    **dict.fromkeys(["acompletion", "atext_completion", "aembedding"], 0),
    **dict.fromkeys(["image_generation", "aimage_generation"], 1),
    **dict.fromkeys(["responses", "aresponses", "anthropic_messages", "aanthropic_messages"]),
    **dict.fromkeys(["atranscription", "aspeech", "arerank", "amoderation"]),
}

Endpoint = Callable[..., Any]


def wrap_endpoints(router: Router, keep_text_by_router: Mapping[Router, bool]) -> None:
    def create_request(model_index: int | None, args: tuple[Any, ...], kwargs: Any) -> Request:
        model, session = kwargs.get("model"), None
        if model_index is not None and model_index < len(args):
            model = args[model_index]
        with suppress_errors():
            session = get_session(kwargs)
        model = model if isinstance(model, str) and model.strip() else "unknown"
        return Request(router, model, session, keep_text_by_router[router])

    for name, model_index in MODEL_INDEX_BY_ENDPOINT.items():
        if endpoint := getattr(router, name, None):
            wrap = _wrap_async if inspect.iscoroutinefunction(endpoint) else _wrap_sync
            setattr(router, name, wrap(endpoint, functools.partial(create_request, model_index)))


def _wrap_async(endpoint: Endpoint, create_request: Callable[..., Request]) -> Endpoint:
    @functools.wraps(endpoint)
    async def call_endpoint(*args: Any, **kwargs: Any) -> Any:
        request = create_request(args, kwargs)
        try:
            with bind_variable(current_request, request):
                response = await endpoint(*args, **kwargs)
        except BaseException as error:
            request.record_error(error)
            raise
        return observe_response(response, request)

    return call_endpoint


def _wrap_sync(endpoint: Endpoint, create_request: Callable[..., Request]) -> Endpoint:
    @functools.wraps(endpoint)
    def call_endpoint(*args: Any, **kwargs: Any) -> Any:
        request = create_request(args, kwargs)
        try:
            with bind_variable(current_request, request):
                response = endpoint(*args, **kwargs)
        except BaseException as error:
            request.record_error(error)
            raise
        return observe_response(response, request)

    return call_endpoint
