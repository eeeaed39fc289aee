"""LiteLLM's callbacks, which report the start of each attempt, its usage and its error."""

import threading
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.redact_messages import should_redact_message_logging
from litellm.router import Router

from traces_client.adapters.isolation import suppress_errors
from traces_client.adapters.litellm.attempts import ROUTER_NAME, Attempt, Request, current_request
from traces_client.adapters.litellm.deployments import build_snapshot, get_candidate_names
from traces_client.recorder import Dispatch

MAX_TRACKED_ATTEMPTS = 10_000  # the oldest is evicted first
# The recorded keys of an auto-router's decision. Others, such as `signals`, can quote the prompt.
DECISION_KEYS = ("router_type", "routed_model", "cause", "tier", "score")


class CallDetails:
    """The fields of a callback's `kwargs` that are available before and after the call."""

    def __init__(self, kwargs: Mapping[str, Any]) -> None:
        self.kwargs = kwargs
        self.payload = kwargs.get("standard_logging_object") or {}
        self.parameters = kwargs.get("litellm_params") or {}
        buckets = [self.parameters.get(key) or {} for key in ("litellm_metadata", "metadata")]
        self.metadata = next((bucket for bucket in buckets if bucket.get("model_info")), {})
        model_info = self.metadata.get("model_info") or {}
        # A request with its own credential gets a copy of the deployment, with another id.
        self.deployment_id = str(model_info.get("original_model_id") or model_info.get("id") or "")
        self.model_group = str(self.metadata.get("model_group") or "")
        self.sequence = (
            self.metadata.get("attempted_fallbacks") or 0,
            self.metadata.get("attempted_retries") or 0,
        )
        self.key = (  # the caller can set `litellm_call_id`, so it is not unique
            str(kwargs.get("litellm_call_id")),
            str(kwargs.get("litellm_trace_id")),
            self.deployment_id,
            self.sequence,
        )


class AttemptLogger(CustomLogger):
    def __init__(self) -> None:
        super().__init__()
        self.keep_text_by_router: WeakKeyDictionary[Router, bool] = WeakKeyDictionary()
        self._attempts: dict[object, Attempt] = {}  # by `CallDetails.key`

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Any],
        messages: object,
        request_kwargs: dict[str, object] | None = None,
        parent_otel_span: object = None,
    ) -> list[dict[str, object]]:
        """Store the ids of `healthy_deployments`. LiteLLM calls this for async requests only."""
        with suppress_errors():
            if (request := current_request.get()) and isinstance(healthy_deployments, list):
                healthy_ids = {each["model_info"]["id"] for each in healthy_deployments}
                request.healthy_ids[model] = healthy_ids
        return healthy_deployments

    @suppress_errors()
    def log_pre_api_call(self, model: str, messages: object, kwargs: Mapping[str, Any]) -> None:
        call = CallDetails(kwargs)
        with _lock:
            attempt = self._attempts.get(call.key)
            if not attempt or attempt.is_logged:
                self._start_attempt(call)

    @suppress_errors()
    def log_success_event(
        self, kwargs: Mapping[str, Any], response_obj: object, start_time: object, end_time: object
    ) -> None:
        call = CallDetails(kwargs)
        if not call.payload:
            return
        with _lock:  # a cache hit, or an error before the API call, has no earlier callback
            attempt = self._attempts.get(call.key) or self._start_attempt(call)
        if attempt:
            ending = _build_ending(call.payload, attempt.should_keep_text)
            attempt.apply_log(ending, _build_usage(call.payload))

    async def async_log_success_event(
        self, kwargs: Mapping[str, Any], response_obj: object, start_time: object, end_time: object
    ) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)

    log_failure_event = log_success_event
    async_log_failure_event = async_log_success_event

    def _start_attempt(self, call: CallDetails) -> Attempt | None:
        """Record the decision of `call`, unless its deployment is not an installed router's."""
        request = None if call.metadata.get("is_silent_experiment") else current_request.get()
        router = self._find_router(call, request)
        if router is None:
            return None
        if request and request.router is not router:
            request = None
        if request and request.is_unrouted:
            return None
        keep_text = self.keep_text_by_router[router]
        names_by_id = get_candidate_names(router, call.model_group, call.deployment_id)
        healthy_ids = request.healthy_ids.pop(call.model_group, None) if request else None
        dispatch = Dispatch(
            names_by_id[call.deployment_id],
            ts=call.payload.get("startTime") or None,
            session=get_session(call.parameters) or get_session(call.kwargs),
            router=ROUTER_NAME,
            model=call.model_group[:200],
            task=_get_user_prompt(call.kwargs) if keep_text else None,
            reason="; ".join(_list_reasons(call, keep_text)) or None,
            routing=build_snapshot(router, names_by_id, call.deployment_id, healthy_ids),
        ).start()
        if len(self._attempts) >= MAX_TRACKED_ATTEMPTS:
            del self._attempts[next(iter(self._attempts))]
        attempt = self._attempts[call.key] = Attempt(dispatch, call.sequence, keep_text)
        if request:
            request.attempts.append(attempt)
        return attempt

    def _find_router(self, call: CallDetails, request: Request | None) -> Router | None:
        if not call.deployment_id:
            return None
        routers = [*([request.router] if request else []), *self.keep_text_by_router]
        owners = (each for each in routers if each.registry().has_deployment(call.deployment_id))
        return next(owners, None)


_lock = threading.RLock()  # not an attribute, because LiteLLM can deep-copy a callback


def get_session(parameters: Mapping[str, Any]) -> str | None:
    """Return the session id in a request's `parameters`, or else its trace id."""
    metadata = parameters.get("litellm_metadata") or parameters.get("metadata") or {}
    session = (
        parameters.get("litellm_session_id")
        or metadata.get("session_id")
        or parameters.get("litellm_trace_id")
    )
    return str(session)[:200] if session else None


def _list_reasons(call: CallDetails, keep_text: bool) -> list[str]:
    reasons = []
    fallback_count, retry_count = call.sequence
    if fallback_count:
        reasons.append(f"a fallback from {call.metadata.get('original_model_group')}")
    if retry_count:
        reasons.append(f"retry {retry_count}")
    if call.payload.get("cache_hit"):
        reasons.append("a cache hit")
    decision = call.metadata.get("routing_decision") or {}
    keys = (*DECISION_KEYS, "signals") if keep_text else DECISION_KEYS
    return reasons + [f"{key} {decision[key]}" for key in keys if key in decision]


def _build_ending(payload: Mapping[str, Any], keep_text: bool) -> dict[str, Any]:
    duration_ms = max(0, payload["endTime"] - payload["startTime"]) * 1000
    if payload["status"] == "success":
        return {"status": "completed", "duration_ms": duration_ms}
    error = payload.get("error_information") or {}
    return {
        "status": "error",
        "duration_ms": duration_ms,
        "error": error.get("error_class"),
        "reason": error.get("error_message") if keep_text else None,
    }


def _build_usage(payload: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `Dispatch.add_usage`. A cache hit consumes no tokens."""
    prompt_tokens = payload.get("prompt_tokens") or 0
    if payload.get("cache_hit") or (payload["status"] != "success" and not prompt_tokens):
        return {}
    usage = (payload.get("metadata") or {}).get("usage_object") or {}
    cache_read_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    cache_write_tokens = usage.get("cache_creation_input_tokens") or 0
    return {
        "input": max(0, prompt_tokens - cache_read_tokens - cache_write_tokens),
        "output": payload.get("completion_tokens") or 0,
        "cache_read": cache_read_tokens,
        "cache_write": cache_write_tokens,
        "cost_usd": payload.get("response_cost") or None,  # 0 means that the price is unknown
        "model": payload["model"][:200],
    }


def _get_user_prompt(kwargs: Mapping[str, Any]) -> str | None:
    """Return the start of the last user message, or None if it is redacted or not a string."""
    if should_redact_message_logging(dict(kwargs)):
        return None
    for message in reversed(kwargs.get("messages") or ()):
        if isinstance(message, dict) and message.get("role") == "user":
            content = message.get("content")
            return content[:200] if isinstance(content, str) else None
    return None
