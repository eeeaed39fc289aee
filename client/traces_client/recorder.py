"""Record your own router's decisions, so that `traces-client why` can explain them.

    with recorder.Dispatch("reviewer", task="Review the export", reason="it touches billing"):
        review()

No daemon is required. An invalid argument raises TypeError or ValueError. Nothing else raises: if
the record cannot be written, the call warns once and returns. An id that nothing has is recorded,
with a warning.
"""

import time
from contextvars import ContextVar, Token
from os import environ

from traces_client.known_ids import KnownIds
from traces_client.routing_snapshot import build_routing_snapshot
from traces_core.config import paths
from traces_core.formats import recorder_lines
from traces_core.formats.recorder_references import REFERENCED_TYPES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, Self

__all__ = [
    "Dispatch",
    "build_routing_snapshot",
    "get_evidence_decision",
    "get_evidence_route_context",
    "record_evidence_event",
    "record_evidence_route_decision",
    "record_governance_event",
    "record_telemetry_run",
    "resolve_governance_event",
    "update_evidence_route_outcome",
]

_ID_OWNERS = {"decision": "dispatch", "governance": "governance event"}  # by record type

_current_dispatch: "ContextVar[Dispatch | None]" = ContextVar("dispatch", default=None)
_warning_keys: set[str] = set()  # of the warnings already issued
_known_ids = KnownIds()


def record_evidence_route_decision(
    *,
    agent: str,
    session_id: str | None = None,
    marker: str | None = None,
    skill: str | None = None,
    task: str | None = None,
    reason: str | None = None,
    model: str | None = None,
    complexity: str | None = None,
    pipeline: str | None = None,
    stack: "Sequence[str] | None" = None,
    routing: "dict[str, Any] | None" = None,
    router: str | None = None,
    parent: str | None = None,
    git_sha: str | None = None,
) -> str:
    """Record a routing decision and return the dispatch id, which is `marker` if that is set.

    Another call with the same `marker` updates the dispatch.
    """
    return _write_record(
        "decision",
        id=recorder_lines.generate_id() if marker is None else marker,
        session=session_id,
        project=paths.get_working_directory(),
        agent=agent,
        skill=skill,
        task=task,
        reason=reason,
        model=model,
        complexity=complexity,
        pipeline=pipeline,
        stack=stack,
        routing=routing,
        router=router,
        parent=parent,
        git_sha=git_sha,
    )


def update_evidence_route_outcome(
    marker: str, outcome: 'Literal["success", "failure", "neutral"]', *, reason: str | None = None
) -> None:
    """Record `outcome` for `marker`, which may be the id of a dispatch from any source."""
    _write_record("outcome", id=marker, outcome=outcome, reason=reason)


def record_evidence_event(
    *,
    session_id: str | None = None,
    route_key: str | None = None,
    target: str | None = None,
    success: bool | None = None,
    **extra_fields: "Any",
) -> str:
    """Record an evidence event and return its id.

    `extra_fields` may include event_type, agent, skill, tool_name, action, error and metadata.
    """
    event = {"route": route_key, "target": target, "success": success}
    common_fields = _build_common_fields("evidence", session_id)
    return _write_record("evidence", **common_fields, **event, **extra_fields)


def record_governance_event(
    *,
    event_type: str,
    session_id: str | None = None,
    detail: str | None = None,
    **extra_fields: "Any",
) -> str:
    """Record a governance event and return its id.

    `extra_fields` may include severity, tool_name and blocked.
    """
    event = {"event_type": event_type, "detail": detail}
    common_fields = _build_common_fields("governance", session_id)
    return _write_record("governance", **common_fields, **event, **extra_fields)


def resolve_governance_event(event_id: str, resolution: str | None = None) -> None:
    _write_record("resolve", id=event_id, resolution=resolution)


def record_telemetry_run(
    *,
    topic: str,
    session_id: str | None = None,
    tokens: int | None = None,
    steps: int | None = None,
    tool_errors: int | None = None,
    **extra_fields: "Any",
) -> str:
    """Record a run and return its id. `extra_fields` may include route, git_sha and duration_ms."""
    totals = {"tokens": tokens, "steps": steps, "tool_errors": tool_errors}
    common_fields = _build_common_fields("run", session_id)
    return _write_record("run", **common_fields, topic=topic, **totals, **extra_fields)


def get_evidence_route_context(route_key: str, limit: int = 20) -> "dict[str, Any]":
    """Return the output of `traces-client db evidence-route-context --json` for `route_key`."""
    return _query_route_report("EvidenceRouteContext", route_key, limit=limit)


def get_evidence_decision(route_key: str) -> "dict[str, Any]":
    """Return the output of `traces-client db evidence-decide --json` for `route_key`."""
    return _query_route_report("EvidenceDecide", route_key)


class Dispatch:
    """A context manager that records a decision, its duration, and any exception as a failure.

    A normal exit has the result `clean`; only `verdict` approves a dispatch. A Dispatch entered
    inside another, in the same thread or in a task created there, becomes its child and inherits
    its session. `decision` may include any field of a decision record.
    """

    def __init__(self, agent: str, *, id: str | None = None, **decision: "Any") -> None:
        self.id = recorder_lines.generate_id() if id is None else id
        self.session: str | None = decision.get("session")
        self._decision = recorder_lines.validate_fields(
            "decision", {"id": self.id, "agent": agent, **decision}
        )
        self._usage: dict[str, Any] = {}
        self._started_at: float | None = None
        self._completion_fields: dict[str, Any] = {}
        self._context_token: Token[Dispatch | None] | None = None

    def start(self) -> "Self":
        """Record the decision and start the timer, without a `with` block. Call `finish` later."""
        if self._started_at is not None:
            raise ValueError(
                f"Dispatch {self.id!r} has already started and can only be used once. "
                "Create a new Dispatch for each attempt."
            )
        parent = _current_dispatch.get()
        self.session = self.session or (parent.session if parent else None)
        defaults = {
            "project": paths.get_working_directory(),
            "parent": parent.id if parent else None,
        }
        fields = defaults | self._decision | {"session": self.session, "running": True}
        _write_record("decision", **fields)
        self._started_at = time.monotonic()
        return self

    def add_usage(
        self, *, cost_usd: float | None = None, model: str | None = None, **tokens: int
    ) -> None:
        """Add `cost_usd` and `tokens` to the totals of this dispatch.

        The keys of `tokens` are input, output, cache_read and cache_write.
        """
        usage = {"tokens": tokens or None, "cost_usd": cost_usd, "model": model}
        recorder_lines.validate_fields("ending", {"id": self.id, "status": "completed", **usage})
        for token_type, count in tokens.items():
            totals = self._usage.setdefault("tokens", {})
            totals[token_type] = totals.get(token_type, 0) + count
        if cost_usd is not None:
            self._usage["cost_usd"] = self._usage.get("cost_usd", 0) + cost_usd
        self._usage["model"] = model or self._usage.get("model")
        if self._completion_fields:  # the usage arrived after `finish`
            _write_record("ending", id=self.id, **self._usage | self._completion_fields)

    def verdict(
        self, outcome: 'Literal["success", "failure", "neutral"]', reason: str | None = None
    ) -> None:
        update_evidence_route_outcome(self.id, outcome, reason=reason)

    def finish(
        self,
        status: 'Literal["completed", "error", "interrupted"]' = "completed",
        **extra_fields: "Any",
    ) -> None:
        """Record the final `status`.

        `extra_fields` may include `error` (the error type), `reason`, and a `duration_ms` that
        overrides the measured duration.
        """
        duration_ms = None
        if self._started_at is not None:
            duration_ms = round((time.monotonic() - self._started_at) * 1000)
        self._completion_fields = {"status": status, "duration_ms": duration_ms} | extra_fields
        _write_record("ending", id=self.id, **self._usage | self._completion_fields)

    def __enter__(self) -> "Self":
        self.start()
        self._context_token = _current_dispatch.set(self)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._context_token:
            previous_dispatch = self._context_token.old_value
            _current_dispatch.set(None if previous_dispatch is Token.MISSING else previous_dispatch)
        self.finish(**build_ending(error))

    async def __aenter__(self) -> "Self":
        return self.__enter__()

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: object
    ) -> None:
        self.__exit__(error_type, error, traceback)


def build_ending(error: BaseException | None, keep_text: bool = True) -> "dict[str, Any]":
    """Return the arguments of `Dispatch.finish` for work that raised `error`, or returned if None.

    The error message is included only with `keep_text`.
    """
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return {"status": "completed"}
    if isinstance(error, Exception | SystemExit):
        reason = _get_error_message(error) if keep_text else None
        return {"status": "error", "error": type(error).__name__[:200], "reason": reason}
    return {"status": "interrupted"}  # cancelled, or Ctrl-C


def _get_error_message(error: BaseException) -> str | None:
    try:
        return str(error)[:300] or None
    except Exception:  # a failing `__str__` must not mask the router's exception
        return None


def _build_common_fields(record_type: str, session_id: str | None) -> dict[str, str | None]:
    """Return a new id, the session and the project for a record of `record_type`."""
    return {
        "id": recorder_lines.generate_id(record_type),
        "session": session_id,
        "project": paths.get_working_directory(),
    }


def _write_record(record_type: str, /, **fields: "Any") -> str:
    """Validate `fields`, append them as one record of `record_type`, and return its id."""
    line = recorder_lines.encode_line(record_type, fields)
    directory = paths.get_recorder_directory(paths.get_data_directory(environ))
    record_id: str = fields["id"]
    if record_type in _ID_OWNERS:
        _known_ids.add_id(record_type, record_id)
    try:
        recorder_lines.append_lines(directory, line)
    except OSError as error:
        message = f"Nothing is recorded: cannot write to directory {directory} ({error.strerror})."
        warn_once(directory, message)
        return record_id
    referenced_type = REFERENCED_TYPES.get(record_type)
    if referenced_type and _known_ids.is_unknown(referenced_type, record_id, directory):
        message = (
            f"No {_ID_OWNERS[referenced_type]} has the id {record_id!r}. "
            f"The `{record_type}` record is written, and applies once one does."
        )
        warn_once(f"{referenced_type} {record_id}", message)
    return record_id


def _query_route_report(class_name: str, route_key: str, **arguments: int) -> "dict[str, Any]":
    from traces_client.route_reports import run_route_report

    if not isinstance(route_key, str):
        raise TypeError(f"`route_key` must be a str, not {type(route_key).__name__}")
    return run_route_report(class_name, route_key, warn_once, **arguments)


def warn_once(warning_key: str, message: str) -> None:
    """Issue `message` as a RuntimeWarning, at most once for each `warning_key`."""
    if warning_key in _warning_keys:
        return
    import warnings

    _warning_keys.add(warning_key)
    try:
        warnings.warn(f"route-traces: {message}", RuntimeWarning, stacklevel=4)
    except RuntimeWarning as warning:  # the warning filter is set to "error"
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)
