"""Operates Claude Code's interactive UI through a private tmux server."""

import subprocess
from pathlib import Path

from tests.producers.polling import wait_until

KEY_REPEAT_SECONDS = 1  # a key is repeated in case the dialog was not yet reading input
SELECTION_MARKER = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
TRUST_OPTION = "Yes, I trust this folder"
EXIT_OPTION = "Exit and stop tasks"


class Terminal:
    def __init__(self, socket_name: str, environment: dict[str, str]) -> None:
        self._socket_name, self._environment = socket_name, environment
        self._pid = ""

    def _run_tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-L", self._socket_name, *arguments]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True).stdout

    def start_program(self, command: list[str], working_directory: Path) -> None:
        options = ["-d", "-x", "160", "-y", "50", "-c", str(working_directory)]
        output = self._run_tmux("new-session", *options, "-P", "-F", "#{pane_pid}", *command)
        self._pid = output.strip()
        if not self._pid:
            raise RuntimeError(f"tmux did not start {command}")

    def close(self) -> None:
        """Stop the tmux server, and wait for Claude Code to flush its transcripts and exit."""
        self._run_tmux("kill-server")
        self._wait_for_exit()

    def _wait_for_exit(self) -> None:
        wait_until(
            lambda: not Path("/proc", self._pid).exists(),
            lambda: f"process {self._pid} has not exited: {self.read_screen()}",
        )

    def read_screen(self) -> str:
        return self._run_tmux("capture-pane", "-p")

    def send_keys(self, *keys: str) -> None:
        self._run_tmux("send-keys", *keys)

    def close_dialog(self, key: str, text: str) -> None:
        """Repeat `key` until the screen no longer contains `text`."""

        def is_hidden() -> bool:
            if text not in self.read_screen():
                return True
            self.send_keys(key)
            return False

        wait_until(
            is_hidden, lambda: f"{key} did not close {self.read_screen()}", KEY_REPEAT_SECONDS
        )

    def wait_for_text(self, text: str) -> None:
        wait_until(
            lambda: text in self.read_screen(), lambda: f"no {text!r} in {self.read_screen()}"
        )

    def wait_for_input_box(self) -> None:
        """Accept the trust dialog for the scenario's own project, if it is shown."""

        def is_ready() -> bool:
            screen = self.read_screen()
            if TRUST_OPTION in screen:
                is_selected = f"{SELECTION_MARKER} {TRUST_OPTION}" in screen
                self.send_keys("Enter" if is_selected else "Down")
            return "mode on" in screen

        wait_until(
            is_ready, lambda: f"no input sandbox in {self.read_screen()}", KEY_REPEAT_SECONDS
        )

    def submit_prompt(self, prompt: str) -> None:
        self._run_tmux("send-keys", "-l", prompt)
        self.wait_for_text(prompt)
        self.send_keys("Enter")

    def stop_agents(self) -> None:
        """Press the chord that stops all background agents; the repetition confirms it."""
        self.send_keys("C-x", "C-k", "C-x", "C-k")

    def request_exit(self) -> None:
        """Type /exit, and confirm it in the dialog that lists the running agents."""
        self.submit_prompt("/exit")
        self.wait_for_text(EXIT_OPTION)
        self.close_dialog("Enter", EXIT_OPTION)
        self._wait_for_exit()
