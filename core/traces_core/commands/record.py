"""The `record` commands, which expose the recorder to shell scripts and other languages."""

import math
from typing import Annotated, ClassVar, Literal

from traces_core.commands.filters import resolve_sessions
from traces_core.commands.record_base import (
    RecordAnswer,
    RecordCommand,
    get_install_field,
    read_file_argument,
)
from traces_core.fileio.files import describe_error
from traces_core.formats import recorder_parser
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.base import describe_flag
from traces_core.query.context import Context
from traces_core.toolkit import recorder_views

MIN_PARTIAL_ID_LENGTH = 6

Session = Annotated[str | None, describe_flag("the session id", "ID")]
Route = Annotated[str | None, describe_flag("the route", "AGENT:SKILL")]
YesNo = Literal["yes", "no"]


def _is_process_local_path(path: str | None) -> bool:
    """Return whether only the caller's process can read `path`."""
    return path is not None and (path == "-" or path.startswith(("/dev/", "/proc/")))


class RecordDecision(RecordCommand, kw_only=True):
    """Record that work was sent to an agent, and print the dispatch's id.

    Example: traces-client record decision --agent reviewer --task Review
    """

    agent: Annotated[str, describe_flag("the selected agent", "NAME")]
    skill: Annotated[str | None, describe_flag("the selected skill", "NAME")] = None
    task: Annotated[str | None, describe_flag("a short title", "TEXT")] = None
    session: Session = None
    id: Annotated[
        str | None, describe_flag("a custom dispatch id; reusing an id updates that dispatch", "ID")
    ] = None
    model: Annotated[str | None, describe_flag("the requested model", "NAME")] = None
    reason: Annotated[str | None, describe_flag("why this agent was selected", "TEXT")] = None
    routing: Annotated[
        str | None,
        describe_flag("a JSON snapshot of the candidates, or - for standard input", "FILE"),
    ] = None
    router: Annotated[str | None, describe_flag("the name of your router", "NAME")] = None
    parent: Annotated[str | None, describe_flag("the id of the parent dispatch", "ID")] = None

    @property
    def is_local(self) -> bool:
        return _is_process_local_path(self.routing)

    def build_answer(self, context: Context) -> RecordAnswer:
        fields = self.get_record_fields()
        if self.routing is not None:
            try:
                data = read_file_argument(context, self.routing, "`routing`")
                document = recorder_parser.parse_object(data)
            except ValueError as error:
                raise UsageError(
                    f"`routing`: {describe_error(error)}. Nothing was recorded."
                ) from None
            fields["routing"] = document.get("routing", document)
        return self.write_record(context, "decision", **fields)


class RecordOutcome(RecordCommand, kw_only=True):
    """Record the outcome of a dispatch from any source.

    Example: traces-client record outcome 5f3a9c1e success
    """

    id: Annotated[
        str, describe_flag("the dispatch id, or at least 6 characters of it", "ID", positional=True)
    ]
    outcome: Annotated[
        Literal["success", "failure", "neutral"], describe_flag("your verdict", positional=True)
    ]
    reason: Annotated[str | None, describe_flag("the reason for the outcome", "TEXT")] = None

    reads_ledger: ClassVar[bool] = True

    def build_answer(self, context: Context) -> RecordAnswer:
        snapshot = context.snapshot
        partial_id = (self.id or "").strip()
        dispatch = snapshot.find_by_id(partial_id) if partial_id else None
        is_short = len(partial_id) < MIN_PARTIAL_ID_LENGTH
        if not dispatch or (is_short and not snapshot.find_by_id(partial_id, whole=True)):
            hint = f" A partial id needs {MIN_PARTIAL_ID_LENGTH} characters." if dispatch else ""
            raise TracesError(
                f"No dispatch has the id {partial_id!r}, so nothing was recorded.{hint} "
                "`list` shows the ids."
            )
        confirmation = f"Recorded {self.outcome} for {dispatch.key.strip(':')} ({dispatch.id})."
        fields = self.get_record_fields() | {"id": dispatch.id, "route": dispatch.key[:200]}
        fields |= get_install_field(snapshot, dispatch)
        return self.write_record(context, "outcome", confirmation, **fields)


class RecordFailure(RecordCommand, kw_only=True):
    """Record a route failure, and attach it to the route's latest dispatch.

    Example: traces-client record failure reviewer: --reason slow --routing-relevant yes
    """

    route: Annotated[str, describe_flag("the route", "AGENT:SKILL", positional=True)]
    reason: Annotated[str | None, describe_flag("the reason for the failure", "TEXT")] = None
    reason_file: Annotated[
        str | None, describe_flag("read the reason from this file, or - for standard input", "FILE")
    ] = None
    routing_relevant: Annotated[
        YesNo, describe_flag("whether another route would have done better")
    ]
    session: Annotated[str | None, describe_flag("only this session's dispatches", "ID")] = None

    reads_ledger: ClassVar[bool] = True

    @property
    def is_local(self) -> bool:
        return _is_process_local_path(self.reason_file or "")

    def build_answer(self, context: Context) -> RecordAnswer:
        route = self.route.strip().lower()
        if route and ":" not in route:
            route += ":"
        if (self.reason is None) == (self.reason_file is None):
            raise UsageError("Exactly one of --reason and --reason-file is required.")
        reason = self.reason or ""
        if self.reason_file is not None:
            data = read_file_argument(context, self.reason_file, "`reason-file`")
            reason = data.decode("utf-8-sig", "replace")
        sessions = resolve_sessions(context, self.session)
        until = None if self.now is None else math.nextafter(context.now, math.inf)
        dispatch = context.snapshot.find_latest(
            DispatchFilter(name=route, sessions=sessions, is_local=True, until=until)
        )
        target = f"on its dispatch {dispatch.id}" if dispatch else "with no matching dispatch"
        if dispatch and dispatch.result_basis == "verdict" and dispatch.result == "approved":
            target += ", though its success verdict takes precedence"
        return self.write_record(
            context,
            "failure",
            f"Recorded a failure of {route}, {target}.",
            session=dispatch.session if dispatch else self.session,
            routing_relevant=self.routing_relevant == "yes",
            route=route,
            id=dispatch.id if dispatch else None,
            reason=reason.strip() or None,
        )


class RecordEvidence(RecordCommand, kw_only=True):
    """Record an evidence event: the success or failure of an agent's action.

    Example: traces-client record evidence --route reviewer: --target billing.py --success no
    """

    route: Route = None
    session: Session = None
    event_type: Annotated[str | None, describe_flag("the event type", "TYPE")] = None
    target: Annotated[
        str | None, describe_flag("the target of the action, such as a path", "TEXT")
    ] = None
    success: Annotated[YesNo | None, describe_flag("whether the action succeeded")] = None
    error: Annotated[str | None, describe_flag("the error message", "TEXT")] = None

    def build_answer(self, context: Context) -> RecordAnswer:
        fields = self.get_record_fields()
        if self.success:
            fields["success"] = self.success == "yes"
        return self.write_record(context, "evidence", **fields)


class RecordGovernance(RecordCommand, kw_only=True):
    """Record that a gate fired, and print the event's id.

    Example: traces-client record governance --event-type adr-gate --detail blocked
    """

    event_type: Annotated[str, describe_flag("the gate", "TYPE")]
    detail: Annotated[str | None, describe_flag("the gate's message", "TEXT")] = None
    session: Session = None
    severity: Annotated[str | None, describe_flag("the severity", "NAME")] = None
    blocked: Annotated[bool, describe_flag("the gate blocked the action")] = False

    def build_answer(self, context: Context) -> RecordAnswer:
        return self.write_record(context, "governance", **self.get_record_fields())


class RecordResolve(RecordCommand, kw_only=True):
    """Mark a recorded governance event as resolved.

    Example: traces-client record resolve gov-1780000000000-5f3a9c
    """

    id: Annotated[
        str, describe_flag("the id printed by `record governance`", "ID", positional=True)
    ]
    resolution: Annotated[
        str | None, describe_flag("the resolution, such as remediated", "NAME")
    ] = None

    reads_ledger: ClassVar[bool] = True

    def build_answer(self, context: Context) -> RecordAnswer:
        if not recorder_views.is_governance_event(context.snapshot, self.id):
            raise TracesError(
                f"No recorded governance event has the id {self.id!r}. "
                "`db governance --json` shows the ids."
            )
        return self.write_record(
            context, "resolve", f"Resolved {self.id}.", **self.get_record_fields()
        )


class RecordRun(RecordCommand, kw_only=True):
    """Record the totals of a run.

    Example: traces-client record run --topic quality-loop --tokens 1200 --steps 4
    """

    topic: Annotated[str, describe_flag("the run type", "NAME")]
    route: Route = None
    session: Session = None
    git_sha: Annotated[str | None, describe_flag("the git commit of the run", "SHA")] = None
    tokens: Annotated[int | None, describe_flag("the token count", "N")] = None
    steps: Annotated[int | None, describe_flag("the step count", "N")] = None
    tool_errors: Annotated[int | None, describe_flag("the tool error count", "N")] = None

    def build_answer(self, context: Context) -> RecordAnswer:
        return self.write_record(context, "run", **self.get_record_fields())
