"""Starts Claude Code for one scenario, in print mode or interactively under tmux."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.producers.claude_code.mock_server import MockServer
from tests.producers.claude_code.script import Scenario, walk_dispatches
from tests.producers.claude_code.terminal import Terminal
from tests.producers.claude_code.transcripts import read_lines
from tests.producers.polling import TIMEOUT_SECONDS, wait_until

ALLOWED_TOOLS = ["Bash", "Read", "Write", "Edit", "Skill", "Workflow"]
PROJECTS_DIRECTORY = Path.home() / ".claude/projects"
# Matches once for each background agent's or teammate's ending in the messages of a request.
NOTIFICATION_PATTERN = re.compile(r"<task-id>\w+</task-id>|idle_notification")


class Launcher:
    def __init__(self, scenario: Scenario, server: MockServer, session_id: str) -> None:
        self._scenario, self.server, self.session_id = scenario, server, session_id
        self.project_directory = Path.home() / "src" / scenario.name
        directory_name = re.sub(r"[^A-Za-z0-9]", "-", str(self.project_directory))
        self.transcript_directory = PROJECTS_DIRECTORY / directory_name
        self.outputs: list[str] = []  # standard output or the last screen of each process
        self.environment = os.environ | {
            "ANTHROPIC_API_KEY": "dummy-key-for-the-mock-server",
            "ANTHROPIC_BASE_URL": server.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "OTEL_LOGS_EXPORTER": "otlp",
            "OTEL_LOGS_EXPORT_INTERVAL": "300",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            **scenario.environment,
        }
        self._create_project(scenario)

    def _create_project(self, scenario: Scenario) -> None:
        files = {"README.md": "# Shop\n", ".claude/settings.json": json.dumps(scenario.settings)}
        for relative_path, content in (files | scenario.files).items():
            path = self.project_directory / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Initial"]):
            subprocess.run([*git, *arguments], cwd=self.project_directory, check=True)

    def _build_command(self, flags: tuple[str, ...]) -> list[str]:
        session_flags = [] if "--resume" in flags else ["--session-id", self.session_id]
        mode_flags = [] if "--permission-mode" in flags else ["--permission-mode", "manual"]
        tool_flags = ["--allowedTools", ",".join(ALLOWED_TOOLS)]
        return ["claude", *tool_flags, *session_flags, *mode_flags, *flags]

    @contextmanager
    def start_print(self, prompt: str, *flags: str) -> Iterator[subprocess.Popen[str]]:
        """Start `claude -p`, and wait for it to exit at the end of the block."""
        with subprocess.Popen(
            self._build_command((*flags, "--output-format", "json", "-p", prompt)),
            cwd=self.project_directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
                self.outputs.append(process.communicate(timeout=TIMEOUT_SECONDS)[0])
            finally:
                process.kill()

    def run_print(self, prompt: str, *flags: str) -> None:
        with self.start_print(prompt, *flags):
            pass

    @contextmanager
    def start_interactive(self, *flags: str) -> Iterator[Terminal]:
        """Start the interactive UI on a private tmux server, and stop that server afterwards."""
        # Onboarding requires api.anthropic.com. IS_DEMO is the documented variable that skips it.
        # The UI uses ANTHROPIC_API_KEY only after approval, so pass the dummy as a gateway token.
        environment = self.environment | {"IS_DEMO": "1"}
        environment["ANTHROPIC_AUTH_TOKEN"] = environment.pop("ANTHROPIC_API_KEY")
        terminal = Terminal(f"driver-{self.session_id}", environment)
        terminal.start_program(self._build_command(flags), self.project_directory)
        try:
            terminal.wait_for_input_box()
            yield terminal
        finally:
            self.outputs.append(terminal.read_screen())
            terminal.close()

    def wait_for_transcript_text(self, *substrings: str) -> None:
        def list_missing() -> list[str]:
            text = "\n".join(line.text for line in read_lines(self.transcript_directory))
            return [substring for substring in substrings if substring not in text]

        wait_until(lambda: not list_missing(), lambda: f"no transcript contains {list_missing()}")

    def wait_until_recorded(self) -> None:
        """Block until the transcripts contain every response and tool result so far."""
        exchanges = [each for each in self.server.exchanges if not each.is_auxiliary]
        answered = [each for each in exchanges if not (each.reply.is_blocked or each.reply.error)]
        wait_until(
            lambda: all(each.finished_at for each in answered),
            lambda: f"unfinished responses: {[e.reply for e in answered if not e.finished_at]}",
        )
        messages = json.dumps([each.request["messages"] for each in exchanges])
        tool_ids = set(re.findall(r'"tool_use_id": "(\w+)"', messages))
        self.wait_for_transcript_text(
            *(each.message_id for each in answered if each.is_recorded),
            *(f'"tool_use_id":"{tool_id}"' for tool_id in tool_ids),
        )

    def wait_until_costs_exported(self) -> None:
        """Block until the telemetry has the cost of each response so far. The UI exports none."""
        request_ids = {each.request_id for each in self.server.exchanges if each.finished_at}
        wait_until(
            lambda: request_ids <= self.server.request_costs.keys(),
            lambda: f"no exported cost for {request_ids - self.server.request_costs.keys()}",
        )

    def wait_for_endings(self) -> None:
        """Block until the main conversation has received and recorded every expected ending."""
        main = self._scenario.main
        sites = [site for site in walk_dispatches(main) if site.depth == 1]
        dispatches = [site.dispatch for site in sites] + self._scenario.typed_commands
        expected_count = sum(each.is_background and each.status != "unknown" for each in dispatches)

        def count_notifications() -> int:
            messages = [each.request["messages"] for each in self.server.list_exchanges(main)]
            return len(set(NOTIFICATION_PATTERN.findall(json.dumps(messages))))

        wait_until(
            lambda: count_notifications() >= expected_count,
            lambda: f"{count_notifications()} notifications, expected {expected_count}",
        )
        self.wait_for_transcript_text(*(f'"tool_use_id":"{site.call.id}"' for site in sites))
        self.wait_until_recorded()
