"""Seeded constructors for the parts of a scenario. The seed changes ids, wording and counts."""

from __future__ import annotations

import json
import random
from itertools import count
from typing import Any

from tests.producers.claude_code.mock_server import create_id
from tests.producers.claude_code.script import (
    ApiError,
    Conversation,
    Dispatch,
    Reply,
    Status,
    ToolCall,
)

VERBS = ["Review", "Audit", "Inspect", "Refactor", "Document", "Profile", "Test", "Trace"]
SUBJECTS = [
    "invoice export", "login form", "tax rounding", "search index", "retry policy", "CSV import",
    "session cache", "refund flow", "stock report", "e-mail queue", "price rules", "café menu",
]  # fmt: skip
PROMPT_TEMPLATES = ["check the {} before I merge", "the {} looks wrong", "please go over the {}"]
REASON_TEMPLATES = [
    "The {} spans several files, so I am delegating it.",
    "A second opinion on the {} is useful here.",
    "I will hand the {} to a subagent to keep this context small.",
]
RESULT_TEMPLATES = ["The {} is correct.", "I found two defects in the {}.", "Finished the {}."]


class Builder:
    def __init__(self, seed: str) -> None:
        self.generator = random.Random(seed)
        self._ticket_numbers = count(self.generator.randint(100, 800))

    def _fill_template(self, templates: list[str]) -> str:
        return self.generator.choice(templates).format(self.generator.choice(SUBJECTS))

    def create_prompt(self) -> str:
        """Return a prompt that is unique in the scenario."""
        return f"{self._fill_template(PROMPT_TEMPLATES)} (ticket {next(self._ticket_numbers)})"

    def create_call(self, name: str, is_error_expected: bool = False, **arguments: Any) -> ToolCall:
        return ToolCall(create_id("toolu", self.generator), name, arguments, is_error_expected)

    def create_tool_reply(
        self, name: str, is_error_expected: bool = False, **arguments: Any
    ) -> Reply:
        return Reply(calls=[self.create_call(name, is_error_expected, **arguments)])

    def create_shell_reply(self, command: str = "cat README.md") -> Reply:
        return self.create_tool_reply("Bash", command=command)

    def create_reason_reply(self, *calls: ToolCall) -> Reply:
        return Reply(self._fill_template(REASON_TEMPLATES), list(calls))

    def create_result_reply(self) -> Reply:
        return Reply(self._fill_template(RESULT_TEMPLATES))

    def create_failing_work(self, error: ApiError) -> list[Reply]:
        """Return one successful tool call, followed by `error` for every further request."""
        return [self.create_shell_reply(), Reply(error=error, is_repeated=True)]

    def create_blocked_work(self) -> list[Reply]:
        """Return one successful tool call, followed by a request that is never answered."""
        return [self.create_shell_reply(), Reply(is_blocked=True)]

    def create_work(self) -> list[Reply]:
        """Return one to three successful tool calls, followed by a result."""
        tool_count = self.generator.randint(1, 3)
        return [*(self.create_shell_reply() for _ in range(tool_count)), self.create_result_reply()]

    def create_conversation(self, *replies: Reply, prompt_count: int = 1) -> Conversation:
        return Conversation([self.create_prompt() for _ in range(prompt_count)], list(replies))

    def create_main(self, *calls: ToolCall) -> Conversation:
        """Return a main conversation that makes `calls` in one message and then ends its turn."""
        return self.create_conversation(
            self.create_reason_reply(*calls), self.create_result_reply()
        )

    def call_agent(
        self,
        replies: list[Reply] | None = None,
        *,
        is_background: bool = False,
        status: Status = "completed",
        ending: str = "returned",
        final_status: Status | None = None,
        concerns: tuple[str, ...] = (),
        prompt_prefix: str = "",
        **arguments: Any,
    ) -> ToolCall:
        """Return an Agent call whose subagent receives `replies` (default: `create_work()`)."""
        conversation = self.create_conversation(
            *(self.create_work() if replies is None else replies)
        )
        description = f"{self.generator.choice(VERBS)} the {self.generator.choice(SUBJECTS)}"
        arguments = {"description": description, **arguments}
        arguments["prompt"] = prompt_prefix + conversation.prompts[0]
        if not is_background:  # background is the default
            arguments["run_in_background"] = False
        call = ToolCall(create_id("toolu", self.generator), "Agent", arguments)
        call.dispatch = Dispatch(
            "agent", arguments.get("subagent_type", "general-purpose"), arguments["description"],
            [conversation], status, ending, is_background, arguments.get("model"), list(concerns),
            final_status,
        )  # fmt: skip
        return call

    def call_workflow(
        self,
        agents: list[list[Reply]],
        *,
        status: Status = "completed",
        ending: str = "returned",
        last_statement: str = "return results",
    ) -> ToolCall:
        """Return a Workflow call that runs one agent for each item of `agents`, in parallel."""
        conversations = [self.create_conversation(*replies) for replies in agents]
        description = f"{self.generator.choice(VERBS)} the {self.generator.choice(SUBJECTS)}"
        thunks = ", ".join(f"() => agent({json.dumps(c.prompts[0])})" for c in conversations)
        script = (
            f"export const meta = {{name: 'sweep', description: {json.dumps(description)}}}\n"
            f"const results = await parallel([{thunks}])\n{last_statement}\n"
        )
        call = self.create_call("Workflow", script=script)
        call.dispatch = Dispatch(
            "workflow", "workflow", description, conversations, status, ending, True
        )
        return call

    def call_skill(self, name: str, *conversations: Conversation, **expected: Any) -> ToolCall:
        call = self.create_call("Skill", skill=name)
        call.dispatch = Dispatch("skill", name, None, list(conversations), **expected)
        return call


def get_dispatch(call: ToolCall) -> Dispatch:
    assert call.dispatch, f"call {call.id} is not a dispatch"
    return call.dispatch


def get_conversation(call: ToolCall) -> Conversation:
    return get_dispatch(call).conversations[0]
