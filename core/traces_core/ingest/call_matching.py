"""Matches the toolkit's decisions with the calls in a session, and merges each pair.

The toolkit's recorder stamps its line when the call returns: when a foreground agent ends, or when
a background agent starts. It writes no line for a call that failed, or that repeats an earlier one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from traces_core.formats.marker import Marker, hash_snippet
from traces_core.ingest.reported_usage import fill_missing_usage
from traces_core.model.dispatch import Execution, State
from traces_core.model.dispatch_record import DecisionTraits, DispatchDetails, DispatchRecord
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.result import Result, resolve_result
from traces_core.model.time_matching import ROW_EARLY_SECONDS, ROW_LATE_SECONDS, match_by_time
from traces_core.sources.base import RoutedCall

SIMILAR_CALLS_AMBIGUITY = (
    "calls that look alike returned together, so their transcripts may be swapped"
)
ROUTE_ONLY_AMBIGUITY = "only the route and the time tie this decision to the call in the transcript"
MAX_OVERLAP_CANDIDATES = 50
# The details that a merged dispatch takes from the call.
CALL_DETAILS = (
    *("agent_name", "concerns", "transcript", "user_prompt", "prompt_ts", "stated_reason", "runs"),
    *("content_index", "offered_agents", "offered_skills", "has_route_marker", "undelivered_since"),
    *("silent_seconds", "agent_version", "parent_model", "first_context_tokens"),
)


class Endpoint(Struct, eq=False, gc=False):
    """One side of a match: a decision, or one marker of a call."""

    ts: float
    route: str
    snippet_digest: str
    dispatch: DispatchRecord
    expects_line: bool = False
    returned_by: float = 0  # the latest time at which the call can have returned
    match: "Endpoint | None" = None
    ambiguity: str | None = None


def merge_calls(
    calls: list[RoutedCall], decisions: list[tuple[DispatchRecord, str]]
) -> list[DispatchRecord]:
    """Merge `calls` into the matching `decisions`, each of which comes with its recorded task.

    Return the dispatches of the calls that were merged, which are now redundant.
    """
    calls_by_session: dict[str, list[RoutedCall]] = defaultdict(list)
    for call in calls:
        calls_by_session[call.dispatch.session].append(call)
    decisions_by_session: dict[str, list[Endpoint]] = defaultdict(list)
    for dispatch, snippet in sorted(decisions, key=lambda pair: pair[0].ts):
        if dispatch.agent != "main":  # a route on the main thread makes no call
            route = f"{dispatch.agent}:{dispatch.skill}"
            endpoint = Endpoint(dispatch.ts, route, hash_snippet(snippet), dispatch)
            decisions_by_session[dispatch.session].append(endpoint)
    merged_dispatches = []
    for session, session_calls in calls_by_session.items():
        markers_by_call = _create_marker_endpoints(session_calls)
        if decisions_by_session[session]:
            markers = sorted((m for each in markers_by_call for m in each), key=attrgetter("ts"))
            _match_endpoints(markers, decisions_by_session[session])
        merged_dispatches += [each[0].dispatch for each in markers_by_call if _apply_matches(each)]
    return merged_dispatches


def _create_marker_endpoints(calls: list[RoutedCall]) -> list[list[Endpoint]]:
    """Return the endpoints of each call. A call without a marker has one, with no route."""
    endpoints_by_call, logged_identities = [], set()
    for call in sorted(calls, key=lambda call: call.returned_at or call.dispatch.ts):
        ts, endpoints = call.returned_at or call.dispatch.ts, []
        for marker in call.markers or [Marker("", hash_snippet(call.title), "")]:
            endpoint = Endpoint(ts, marker.key, marker.snippet, call.dispatch)
            endpoint.returned_by = call.returned_at or call.dispatch.ts + DAY_SECONDS
            if call.is_successful and marker.key and marker.identity not in logged_identities:
                endpoint.expects_line = True
                logged_identities.add(marker.identity)
            endpoints.append(endpoint)
        endpoints_by_call.append(endpoints)
    return endpoints_by_call


def _match_endpoints(markers: list[Endpoint], decisions: list[Endpoint]) -> None:
    """Match in passes, from the most certain criterion to the least."""
    expected = [marker for marker in markers if marker.expects_line]
    _match_by_key(expected, decisions, attrgetter("route", "snippet_digest"), ROW_EARLY_SECONDS)
    _match_by_key(expected, decisions, attrgetter("snippet_digest"), ROW_LATE_SECONDS)
    _match_by_overlap(markers, decisions)
    _match_by_key(expected, decisions, attrgetter("route"), ROW_LATE_SECONDS, ROUTE_ONLY_AMBIGUITY)


def _match_by_key(
    markers: list[Endpoint],
    decisions: list[Endpoint],
    get_key: Callable[[Endpoint], Hashable],
    window_seconds: float,
    ambiguity: str | None = None,
) -> None:
    markers = [marker for marker in markers if marker.match is None]
    decisions = [decision for decision in decisions if decision.match is None]
    indexes = match_by_time(
        [(marker.ts, get_key(marker)) for marker in markers],
        [(decision.ts, get_key(decision)) for decision in decisions],
        window_seconds,
        window_seconds,
    )
    previous_by_key: dict[Hashable, Endpoint] = {}
    for marker, index in zip(markers, indexes, strict=True):
        if index is not None:
            marker.match, marker.ambiguity = decisions[index], ambiguity
            decisions[index].match = marker
        previous = previous_by_key.get(get_key(marker))
        previous_by_key[get_key(marker)] = marker
        is_other_call = previous and previous.dispatch is not marker.dispatch
        if previous and is_other_call and marker.ts - previous.ts <= window_seconds:
            marker.ambiguity = previous.ambiguity = ambiguity or SIMILAR_CALLS_AMBIGUITY


def _match_by_overlap(markers: list[Endpoint], decisions: list[Endpoint]) -> None:
    """Match a decision that was logged while a call with the same snippet was open.

    A call's result can be written long after its line, if it had to wait for a sibling's.
    """
    unmatched: dict[str, list[Endpoint]] = defaultdict(list)  # by snippet, the best candidate last
    for marker in sorted(markers, key=lambda each: (not each.expects_line, each.dispatch.ts))[::-1]:
        if marker.match is None:
            unmatched[marker.snippet_digest].append(marker)
    for decision in (decision for decision in decisions if decision.match is None):
        candidates = [
            marker
            for marker in unmatched[decision.snippet_digest][-MAX_OVERLAP_CANDIDATES:]
            if marker.dispatch.ts - ROW_EARLY_SECONDS <= decision.ts
            and decision.ts <= marker.returned_by + ROW_LATE_SECONDS
        ]
        if candidates:
            marker = candidates[-1]
            unmatched[decision.snippet_digest].remove(marker)
            marker.match, decision.match = decision, marker
            marker.ambiguity = SIMILAR_CALLS_AMBIGUITY if len(candidates) > 1 else None


def _apply_matches(markers: list[Endpoint]) -> bool:
    """Merge one call into the decisions that its `markers` match. Return whether there are any."""
    matched_markers = [marker for marker in markers if marker.match]
    for step_number, marker in enumerate(matched_markers, 1):
        assert marker.match
        decision = marker.match.dispatch
        _merge_state(decision, marker.dispatch)
        _merge_identity(decision, marker.dispatch, step_number)
        decision.details.ambiguity = decision.details.ambiguity or marker.ambiguity
        if marker.expects_line:
            _set_line_due(decision.details, marker.ts)
    if not matched_markers and any(marker.expects_line for marker in markers):
        _set_line_due(markers[0].dispatch.details, markers[0].ts)
    return bool(matched_markers)


def _set_line_due(details: DispatchDetails, ts: float) -> None:
    details.traits = details.traits or DecisionTraits()
    details.traits.line_due_at = ts


def _merge_state(decision: DispatchRecord, call: DispatchRecord) -> None:
    resolved = resolve_result([call.result_evidence, decision.result_evidence])
    if resolved.result is Result.RUNNING:
        decision.fallback_result = decision.result
    else:
        decision.result_basis = resolved.basis
    decision.result = resolved.result.value
    if decision.details.decision_line is None and call.state == State.FINALIZED:
        decision.state = call.state
    if call.last_active_at or decision.state != State.PENDING:
        decision.last_active_at = call.last_active_at


def _merge_identity(decision: DispatchRecord, call: DispatchRecord, step_number: int) -> None:
    """A workflow has a decision for each step. Only the first step gets its usage."""
    details = decision.details
    details.earlier_ids += (decision.id,)
    details.record_keys += call.details.record_keys
    decision.id = call.id if step_number == 1 else f"{call.id}-{step_number}"
    decision.kind, decision.project, decision.profile = call.kind, call.project, call.profile
    decision.sources = f"{decision.sources} {call.sources}"
    decision.model, decision.unexpected_model = decision.model or call.model, call.unexpected_model
    decision.flags = f"{decision.flags} {call.flags}".strip()
    decision.task = decision.task or call.task
    details.execution = fill_missing_usage(call, details.execution)
    for name in CALL_DETAILS:
        setattr(details, name, getattr(call.details, name))
    if step_number > 1 and details.execution and details.transcript:
        details.transcript = replace(details.transcript, edited=[])
        details.execution = Execution(
            status=details.execution.status,
            final_status=details.execution.final_status,
            background=details.execution.background,
            parent=call.id,
        )
