"""Combines the usage that a router reported for a decision with that of a session's calls."""

from msgspec.structs import replace

from traces_core.model.dispatch import Execution
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.time_matching import ROW_EARLY_SECONDS, ROW_LATE_SECONDS

USAGE_FIELDS = ("duration_ms", "tokens", "cost_usd", "tool_calls")


def fill_missing_usage(call: DispatchRecord, reported: Execution | None) -> Execution | None:
    """Return the execution of `call`, with the values of `reported` where it has none.

    A router reports when the call returns, so its values do not describe a background agent. Nor
    do they describe a workflow, whose usage is that of all its steps.
    """
    execution = call.details.execution
    if not (execution and reported) or execution.background or call.kind != "agent":
        return execution
    missing_names = (name for name in USAGE_FIELDS if getattr(execution, name) is None)
    return replace(execution, **{name: getattr(reported, name) for name in missing_names})


def remove_duplicate_costs(
    decisions: list[DispatchRecord], dispatches: list[DispatchRecord]
) -> None:
    """Remove the cost of each of `decisions` that an unmatched call in `dispatches` may include.

    A nested call, for example, has a decision that is never merged with it.
    """
    unmatched = [
        each for each in decisions if each.details.execution and not each.details.transcript
    ]
    if not unmatched:
        return
    decision_ids = set(map(id, decisions))
    periods = [
        (call.ts, call.ts + (run.duration_ms / 1000 if run.duration_ms else DAY_SECONDS))
        for call in dispatches
        if id(call) not in decision_ids
        and (run := call.details.execution)
        and (run.cost_usd is not None or run.tokens)
    ]
    for decision in unmatched:
        details, ts = decision.details, decision.ts
        if details.execution and any(
            start - ROW_EARLY_SECONDS <= ts <= end + ROW_LATE_SECONDS for start, end in periods
        ):
            details.execution = replace(details.execution, cost_usd=None, tokens=None)
