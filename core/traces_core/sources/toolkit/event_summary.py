"""Reduces the log's events to monitoring counters and notable values. Neither holds free text."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import chain

from traces_core.formats.route_log import (
    Decision,
    Outcome,
    OutcomeClass,
    ParsedLine,
    classify_outcome,
    get_health_state,
)
from traces_core.model.credentials import mask_text
from traces_core.model.source_files import CounterName
from traces_core.sources.toolkit.records import OWN_ROUTERS

MAX_LABEL_LENGTH = 64


def classify_event(event: Outcome) -> OutcomeClass:
    return classify_outcome(event.outcome, event.reason, event.routing_relevant)


def get_event_shape(event: Decision | Outcome) -> Hashable:
    """Return a value that is equal for events with the same notable values."""
    if isinstance(event, Decision):
        return event.agent == "main", event.model, event.router, event.gate_inputs_present
    return event.outcome, event.reason, event.routing_relevant


def list_notable_values(event: ParsedLine) -> list[tuple[str, str]]:
    """Return the kind and the name of each value in `event` whose first line is reported."""
    values = []
    if isinstance(event, Outcome) and not (outcome_class := classify_event(event)).is_report:
        if outcome_class.outcome == "other":
            values.append(("new outcome value", ""))
        elif outcome_class.reason == "other":
            values.append(("new reason", ""))
    elif isinstance(event, Decision):
        if model := _normalize_name(event.model or "").partition("@")[0][:60]:
            values.append(("model", model))
        if event.gate_inputs_present is not None:
            values.append(("era", "gated"))
        has_november_field = event.router is not None or event.dispatch_reason is not None
        if event.agent == "main" or (has_november_field and event.router in OWN_ROUTERS):
            values.append(("era", "november"))
    return values


def list_counter_names(event: ParsedLine) -> tuple[CounterName, ...]:
    """Return the counters that `event` increments."""
    if isinstance(event, Decision):
        is_numeric = isinstance(event.health_at_decision, float)
        return _get_decision_counter_names(
            event.agent, event.skill, is_numeric, event.gate_inputs_present
        )
    if isinstance(event, Outcome):
        return _get_outcome_counter_names(event.outcome, event.reason, event.routing_relevant)
    return (("malformed",),) if event.is_malformed else ()


def count_events(events: Iterable[ParsedLine]) -> Counter[CounterName]:
    return Counter(chain.from_iterable(map(list_counter_names, events)))


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    return mask_text(name).strip().lower()


@lru_cache(maxsize=4096)
def _get_decision_counter_names(
    agent: str, skill: str, is_numeric: bool, gate_inputs_present: bool | None
) -> tuple[CounterName, ...]:
    return (
        ("agent", _normalize_name(agent)[:MAX_LABEL_LENGTH]),
        ("skill", _normalize_name(skill)[:MAX_LABEL_LENGTH]),
        ("decision", get_health_state(is_numeric, gate_inputs_present).value),
    )


@lru_cache(maxsize=256)
def _get_outcome_counter_names(
    outcome: str, reason: str | None, is_relevant: bool | None
) -> tuple[CounterName, ...]:
    outcome_class = classify_outcome(outcome, reason, is_relevant)
    if outcome_class.is_report:
        return (("report",),)
    return (("outcome", outcome_class.outcome, outcome_class.reason),)
