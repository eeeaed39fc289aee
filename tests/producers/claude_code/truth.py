"""Builds the truth rows of one scenario from its script and from what the mock server served.

Transcripts are read only for locations, timestamps and the duration that Claude Code reported.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from tests.producers.claude_code.capture import FILE_NAMES, TYPED_COMMANDS_FILE_NAME
from tests.producers.claude_code.mock_server import Exchange, MockServer, list_user_texts
from tests.producers.claude_code.script import CallSite, Dispatch, Scenario, walk_dispatches
from tests.producers.claude_code.transcripts import Line, read_lines
from tests.producers.truth_format import Json

TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")


def sum_tokens(exchanges: list[Exchange]) -> dict[str, int]:
    return {kind: sum(each.tokens[kind] for each in exchanges) for kind in TOKEN_KINDS}


class TruthBuilder:
    def __init__(self, scenario: Scenario, server: MockServer, project_directory: Path) -> None:
        self._scenario, self._server = scenario, server
        self._lines = list(read_lines(project_directory))
        self._costs = server.request_costs

    def generate_rows(self) -> Iterator[tuple[str, Json]]:
        """Yield the file name and the row for each dispatch."""
        for site in walk_dispatches(self._scenario.main):
            row = self._describe_call(site) | self._describe_work(site.dispatch)
            yield FILE_NAMES[site.dispatch.kind], row | self._describe_ending(site, row["agent_id"])
        for dispatch in self._scenario.typed_commands:
            row = {"id": None, "session": self._server.exchanges[0].session_id, "parent": None}
            yield TYPED_COMMANDS_FILE_NAME, row | self._describe_work(dispatch)

    def _find_lines(self, record_type: str, substring: str) -> list[Line]:
        return [
            each
            for each in self._lines
            if each.record["type"] == record_type and substring in each.text
        ]

    def _describe_call(self, site: CallSite) -> Json:
        exchange = next((each for each in self._server.exchanges if each.reply is site.reply), None)
        if exchange is None:
            raise LookupError(f"the reply with call {site.call.id} was never requested")
        copies = self._find_lines("assistant", f'"id":"{site.call.id}"')
        call = min(copies, key=lambda line: (exchange.session_id not in line.path, len(line.path)))
        request_text = "\n".join(list_user_texts(exchange.request))
        prompts = [p for p in self._scenario.main.prompts if p.partition(" ")[2] in request_text]
        task = site.call.arguments.get("prompt") or site.call.arguments.get("script")
        return {
            "id": site.call.id,
            "session": exchange.session_id,
            "ts": call.record["timestamp"],
            "version": call.record["version"],
            "also_in": sorted(
                {line.record["sessionId"] for line in copies} - {exchange.session_id}
            ),
            "call_at": call.location,
            "parent": site.parent_id,
            "depth": site.depth,
            "asked": prompts[-1] if site.depth == 1 else None,
            "reason": site.reply.text or None,
        } | ({"task": task} if task else {})

    def _describe_work(self, dispatch: Dispatch) -> Json:
        exchanges = [
            each for each in self._server.exchanges if each.conversation in dispatch.conversations
        ]
        billed = [each for each in exchanges if each.finished_at]
        recorded = [each for each in billed if each.is_recorded]
        models = list(dict.fromkeys(each.request["model"] for each in recorded or exchanges))
        calls = [call for each in recorded for call in each.reply.calls]
        agent_id = exchanges[0].agent_id if exchanges and dispatch.kind != "workflow" else None
        agent_files = (
            line.path for line in self._lines if line.path.endswith(f"agent-{agent_id}.jsonl")
        )
        is_answered = dispatch.kind == "agent" and dispatch.ending == "returned"
        last_time = max((each.finished_at or each.started_at for each in exchanges), default=None)
        return {
            "scenario": self._scenario.name,
            "skill" if dispatch.kind == "skill" else "agent": dispatch.name,
            "description": dispatch.description,
            "background": dispatch.is_background,
            "status": dispatch.status,
            "final_status": dispatch.final_status or dispatch.status,
            "ending": dispatch.ending,
            "concerns": dispatch.concerns,
            "returned": recorded[-1].reply.text if is_answered and recorded else None,
            "agent_id": agent_id,
            "agent_file": next(agent_files, None),
            "model_asked": dispatch.requested_model,
            "model": models[0] if recorded else None,
            "models_run": models,
            "tokens": sum_tokens(recorded) if exchanges else None,
            "tokens_billed": sum_tokens(billed) if exchanges else None,
            "cost_usd": self._sum_costs(recorded),
            "cost_usd_billed": self._sum_costs(billed),
            "tool_calls": len(calls) if exchanges else None,
            "tools": [call.name for call in calls],
            "tool_errors": sum(call.is_error_expected for call in calls) if exchanges else None,
            "measured_duration_ms": last_time
            and round(1000 * (last_time - exchanges[0].started_at)),
        }

    def _sum_costs(self, exchanges: list[Exchange]) -> float | None:
        if not exchanges or any(each.request_id not in self._costs for each in exchanges):
            return None
        return round(sum(self._costs[each.request_id] for each in exchanges), 8)

    def _describe_ending(self, site: CallSite, agent_id: str | None) -> Json:
        results = self._find_lines("user", f'"tool_use_id":"{site.call.id}"')
        details = next(
            (d for line in results if isinstance(d := line.record.get("toolUseResult"), dict)), {}
        )
        evidence, lines = "result", results
        if site.dispatch.is_background:
            task_tag = f"<task-id>{details.get('taskId', agent_id)}</task-id>"
            evidence = "notification"
            lines = self._find_lines("queue-operation", task_tag) + self._find_lines(
                "user", task_tag
            )
        if details.get("status") == "teammate_spawned":
            evidence, lines = "teammate-message", self._find_lines("user", "idle_notification")
        duration = re.search(r"duration_ms(?:>|: )(\d+)", lines[0].text) if lines else None
        return {
            "duration_ms": int(duration[1]) if duration else None,
            "evidence": evidence if lines else None,
            "evidence_at": lines[0].location if lines else None,
        } | ({"run_id": details.get("runId")} if site.dispatch.kind == "workflow" else {})
