"""Finds an agent's latest change of definition or of model, at which `compare` splits."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise

from msgspec import Struct

from traces_core.ledger.execution_queries import AgentConfiguration, list_configurations
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot

HASHED_VALUE_NAMES = ("description", "system prompt")
MIN_MODEL_STREAK = 3  # fewer consecutive dispatches on a model count as a fallback


class ValueChange(Struct, frozen=True):
    name: str
    before: str
    after: str

    def format_text(self) -> str:
        label = "hash " if self.name in HASHED_VALUE_NAMES else ""
        return f"{self.name} ({label}{self.before} to {self.after})"


class AgentChange(Struct, frozen=True):
    change: ValueChange
    ts: float  # of the first dispatch with the new value
    previous_ts: float  # of the first dispatch with the old value
    coincided_with: list[ValueChange]
    projects: tuple[str, ...] | None  # that had the change; None if all did
    is_across_projects: bool  # no project has dispatches with both values


class Transition(Struct, frozen=True):
    change: ValueChange
    old_streak: list[AgentConfiguration]
    first_new: AgentConfiguration


def find_latest_change(snapshot: Snapshot, dispatch_filter: DispatchFilter) -> AgentChange | None:
    """Return the latest change within a project, since each project can define the agent.

    If there is none, accept a value that changed exactly once across all projects.
    """
    configurations = list_configurations(snapshot, dispatch_filter)
    transitions = list(_iter_transitions(configurations, is_per_project=True))
    is_across_projects = not transitions
    if is_across_projects:
        transitions = list(_iter_transitions(configurations, is_per_project=False))
    if not transitions:
        return None
    transitions.sort(key=lambda each: each.first_new.ts)
    change = transitions[-1].change
    # A shared definition changes in each project at that project's next dispatch.
    by_project = {each.first_new.project: each for each in transitions if each.change == change}
    first = min(by_project.values(), key=lambda each: each.first_new.ts)
    old_values = _read_values(snapshot, first.old_streak[-1])
    new_values = _read_values(snapshot, first.first_new)
    coincided_with = [
        ValueChange(name, old_value, new_values[name])
        for name, old_value in old_values.items()
        if name != change.name and old_value and new_values[name] not in ("", old_value)
    ]
    has_other_projects = any(each.project not in by_project for each in configurations)
    return AgentChange(
        change,
        first.first_new.ts,
        min(each.old_streak[0].ts for each in by_project.values()),
        coincided_with,
        tuple(sorted(by_project)) if has_other_projects and not is_across_projects else None,
        is_across_projects,
    )


def _get_tracked_values(configuration: AgentConfiguration) -> dict[str, str]:
    description, _, body = configuration.agent_version.partition("-")
    return {"model": configuration.model, "description": description, "system prompt": body}


def _read_values(snapshot: Snapshot, configuration: AgentConfiguration) -> dict[str, str]:
    details = snapshot.get_record(configuration.row_id).details
    return _get_tracked_values(configuration) | {
        "CLI version": (details.transcript.version or "") if details.transcript else "",
        "parent model": details.parent_model,
        "effort": (details.execution.effort or "") if details.execution else "",
    }


def _iter_transitions(
    configurations: list[AgentConfiguration], *, is_per_project: bool
) -> Iterator[Transition]:
    """Yield the changes of known values. Each requested model is a separate series."""
    series: dict[tuple[str, str, str], list[tuple[str, AgentConfiguration]]] = defaultdict(list)
    for configuration in configurations:
        for name, value in _get_tracked_values(configuration).items():
            if value:
                requested_model = configuration.requested_model if name == "model" else ""
                project = configuration.project if is_per_project else ""
                series[name, project, requested_model].append((value, configuration))
    for (name, _, _), observations in series.items():
        streaks = _list_streaks(observations, MIN_MODEL_STREAK if name == "model" else 1)
        if not is_per_project and len(_list_streaks(observations, 1)) != 2:
            continue
        for (old_value, old_streak), (new_value, new_streak) in pairwise(streaks):
            yield Transition(ValueChange(name, old_value, new_value), old_streak, new_streak[0])


def _list_streaks(
    observations: list[tuple[str, AgentConfiguration]], min_length: int
) -> list[tuple[str, list[AgentConfiguration]]]:
    """Group consecutive equal values. Drop groups below `min_length`, and merge across them."""
    streaks: list[tuple[str, list[AgentConfiguration]]] = []
    for value, group in groupby(observations, key=lambda observation: observation[0]):
        members = [configuration for _, configuration in group]
        if streaks and streaks[-1][0] == value:
            streaks[-1][1].extend(members)
        elif len(members) >= min_length:
            streaks.append((value, members))
    return streaks
