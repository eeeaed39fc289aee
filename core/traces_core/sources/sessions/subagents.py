"""Assigns each subagent's events to the call that started it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from traces_core.model.json_values import compute_digest
from traces_core.sources.sessions.call_index import CallHistory, CallIndex, find_latest_call
from traces_core.sources.sessions.events import (
    AgentResponse,
    AgentResult,
    SubagentLink,
    ToolErrorEvent,
)

CLOCK_SKEW_SECONDS = 2  # by which a call and its subagent's first line may be out of order


class SubagentIndex:
    def __init__(
        self, calls: CallIndex, links_by_session: Mapping[str, Sequence[SubagentLink]]
    ) -> None:
        """Set `subagent_id` and `links` of each call in `calls`."""
        self._calls = calls
        self._links: dict[str, list[SubagentLink]] = defaultdict(list)  # by subagent id
        for session_links in links_by_session.values():
            for link in session_links:
                self._links[link.subagent_id].append(link)
        self._link_by_id(links_by_session)
        self._link_by_prompt()
        self._by_subagent_id: dict[str, list[CallHistory]] = defaultdict(list)
        self._by_task_id: dict[str, list[CallHistory]] = defaultdict(list)
        self._by_teammate: dict[tuple[str, str], list[CallHistory]] = defaultdict(list)
        for history in calls.histories:
            self._add_history(history)

    def list_owners(self, subagent_id: str) -> Sequence[CallHistory]:
        """Return the calls that ran `subagent_id`, in time order."""
        return self._by_subagent_id.get(subagent_id, ())

    def find_owner(self, subagent_id: str, ts: float) -> CallHistory | None:
        """Return the call that `subagent_id` was running at `ts`. Calls can resume a subagent."""
        return find_latest_call(self.list_owners(subagent_id), ts)

    def assign_activity(
        self, events: Iterable[AgentResponse | ToolErrorEvent]
    ) -> dict[str, list[AgentResponse]]:
        """Return the responses that belong to no call, by subagent id."""
        unlinked_responses = defaultdict(list)
        for event in events:
            history = self.find_owner(event.subagent_id, event.ts)
            if history is None and isinstance(event, AgentResponse):
                unlinked_responses[event.subagent_id].append(event)
            if history is None or (history.call.name == "fork" and event.ts <= history.call.ts):
                continue  # a fork's file can start with its parent's conversation
            if isinstance(event, ToolErrorEvent):
                history.tool_errors.append(event)
            elif event.request_id != history.call.request_id or not event.request_id:
                history.responses.append(event)
        for history in self._calls.histories:
            history.responses.sort(key=attrgetter("ts"))
        return unlinked_responses

    def assign_updates(self, updates: Iterable[AgentResult]) -> None:
        for update in updates:
            if update.teammate_name:
                candidates = self._by_teammate.get((update.session, update.teammate_name), [])
            else:
                candidates = self._by_task_id.get(update.task_id, [])
            named_calls = [each for each in candidates if each.call.tool_id == update.tool_id]
            history = find_latest_call(named_calls or candidates, update.ts)
            if history is None and update.tool_id:
                history = self._find_unlinked_call(update)
            if history:
                history.updates.append(update)

    def _find_unlinked_call(self, update: AgentResult) -> CallHistory | None:
        history = self._calls.find_call(update.tool_id, update.session, update.ts)
        return history if history and not history.subagent_id else None

    def _add_history(self, history: CallHistory) -> None:
        result = history.result
        if history.subagent_id:
            self._by_subagent_id[history.subagent_id].append(history)
            history.links += [
                link for link in self._links.get(history.subagent_id, ()) if not link.last_active_at
            ]
        for task_id in {history.subagent_id, result.task_id if result else ""} - {""}:
            self._by_task_id[task_id].append(history)
        if result and history.is_teammate:
            for session in history.sessions:
                name = result.teammate_name or history.call.teammate_name
                self._by_teammate[session, name].append(history)

    def _link_by_id(self, links_by_session: Mapping[str, Sequence[SubagentLink]]) -> None:
        for history in self._calls.histories:
            history.subagent_id = history.call.resumed_subagent_id
        for session, links in sorted(links_by_session.items()):
            for link in (link for link in links if link.tool_id):
                owner = self._calls.find_call(link.tool_id, session, self._get_start_time(link))
                if owner:
                    owner.subagent_id = link.subagent_id or owner.subagent_id
                    if link.last_active_at:
                        owner.links.append(link)
        for history in self._calls.histories:
            if result := history.result:
                history.subagent_id = (
                    result.workflow_run_id or result.task_id or history.subagent_id
                )

    def _get_start_time(self, link: SubagentLink) -> float:
        """Return when the subagent started. A metadata link has only its file's time."""
        if link.last_active_at:
            return link.ts
        return min(other.ts for other in self._links[link.subagent_id])

    def _link_by_prompt(self) -> None:
        """Link each subagent that no id leads to with a call that was open and has its prompt."""
        linked_ids = {history.subagent_id for history in self._calls.histories}
        prompt_links = [
            link
            for subagent_id in self._links.keys() - linked_ids
            for link in self._links[subagent_id]
            if link.prompt_digest
        ]
        unlinked_calls: dict[str, list[CallHistory]] = defaultdict(list)  # by prompt digest
        for history in self._calls.histories if prompt_links else ():
            if history.subagent_id:
                continue
            if history.call.kind != "skill":
                unlinked_calls[history.call.prompt_digest].append(history)
            elif history.call.is_tentative or not (history.result or history.call.is_typed):
                unlinked_calls["skill"].insert(0, history)  # it may be a forked skill
        for link in sorted(prompt_links, key=attrgetter("ts", "subagent_id")):
            waiting_calls = unlinked_calls["skill" if link.is_skill else link.prompt_digest]
            open_calls = [history for history in waiting_calls if _is_open_at(history, link.ts)]
            if open_calls and link.subagent_id not in linked_ids:
                history = min(open_calls, key=lambda history: self._get_match_rank(history, link))
                history.subagent_id = link.subagent_id
                linked_ids.add(link.subagent_id)
                waiting_calls.remove(history)

    def _get_match_rank(self, history: CallHistory, link: SubagentLink) -> tuple[bool, bool]:
        """Sort the calls that share a prompt: by the teammate's name, then by the title."""
        name = history.call.teammate_name
        has_name = bool(name) and (
            link.subagent_id.rpartition("-")[0] == f"a{name}"
            or any(
                name in (other.teammate_name, other.agent_type)
                for other in self._links[link.subagent_id]
            )
        )
        return not has_name, link.title_digest != compute_digest(history.call.title.encode())


def _is_open_at(history: CallHistory, ts: float) -> bool:
    result = history.result
    has_started = history.call.ts - CLOCK_SKEW_SECONDS <= ts
    return has_started and (result is None or bool(result.is_background) or ts <= result.ts)
