"""One call of a router and its attempts, to which the wrappers and the callbacks report."""

import threading
import time
from contextvars import ContextVar
from typing import Any

from litellm.router import Router

from traces_client.adapters.isolation import suppress_errors
from traces_client.adapters.litellm.deployments import build_snapshot, get_candidate_names
from traces_client.recorder import Dispatch, build_ending

ROUTER_NAME = "litellm"

current_request: "ContextVar[Request | None]" = ContextVar("litellm_request", default=None)


class Attempt:
    """A dispatch whose status is the first one reported. `sequence` is (fallbacks, retries)."""

    def __init__(self, dispatch: Dispatch, sequence: tuple[int, int], keep_text: bool) -> None:
        self.sequence = sequence
        self.should_keep_text = keep_text
        self.is_logged = False
        self._dispatch = dispatch
        self._status: str | None = None
        self._lock = threading.RLock()  # callbacks run on other threads, and finalizers on any

    def record_ending(self, ending: dict[str, Any]) -> None:
        """Record `ending`, the arguments of `Dispatch.finish`, unless a status is recorded."""
        with self._lock:
            if self._status is None:
                self._status = ending["status"]
                self._dispatch.finish(**ending)

    def apply_log(self, ending: dict[str, Any], usage: dict[str, Any]) -> None:
        """Add the details from LiteLLM's log, which may arrive after the ending, or twice."""
        with self._lock:
            if self.is_logged:
                return
            self.is_logged = True
            if usage:
                self._dispatch.add_usage(**usage)
            if self._status is None or self._status == ending["status"] == "error":
                self._status = ending["status"]
                self._dispatch.finish(**ending)


class Request:
    """One call of an endpoint of `router`, for the requested `model`."""

    def __init__(self, router: Router, model: str, session: str | None, keep_text: bool) -> None:
        self.router = router
        self.attempts: list[Attempt] = []
        self.healthy_ids: dict[str, set[str]] = {}  # by model group, for the next attempt
        self.is_unrouted = False  # whether it is recorded as a dispatch without a deployment
        self._model = model
        self._session = session
        self._should_keep_text = keep_text
        self._started_at = time.time()
        self._is_finished = False
        self._outer_request = current_request.get()  # an endpoint may delegate to another
        self._has_inner_failure = False

    def record_error(self, error: BaseException) -> None:
        self.record_ending(build_ending(error, self._should_keep_text))

    @suppress_errors()
    def record_ending(self, ending: dict[str, Any]) -> None:
        """Record `ending` for the attempts that LiteLLM has not logged."""
        if self._is_finished:
            return
        self._is_finished = True
        for attempt in self.attempts:
            is_superseded = attempt.sequence < self.attempts[-1].sequence
            attempt.record_ending({"status": "error"} if is_superseded else ending)
        if ending["status"] == "completed":  # with no attempt, it is a cache hit, logged later
            return
        if self._outer_request:
            self._outer_request._has_inner_failure = True
        if not self.attempts and not self._has_inner_failure:
            self._record_unrouted(ending)

    def _record_unrouted(self, ending: dict[str, Any]) -> None:
        self.is_unrouted = True
        names_by_id = get_candidate_names(self.router, self._model, None)
        Dispatch(
            self._model[:200],
            ts=self._started_at,
            session=self._session,
            router=ROUTER_NAME,
            model=self._model[:200],
            reason="no deployment was called",
            routing=build_snapshot(self.router, names_by_id, None),
        ).start().finish(**ending, duration_ms=max(0, time.time() - self._started_at) * 1000)
