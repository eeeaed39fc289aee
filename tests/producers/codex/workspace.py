"""The home directory and configuration with which Codex runs."""

import os
from dataclasses import dataclass
from pathlib import Path

from tests.producers.driver import write_file

CONFIG_TEMPLATE = """\
model = "{model}"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "http://127.0.0.1:{port}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 1

[analytics]
enabled = false

[agents]
max_depth = 2
max_threads = {max_threads}

[agents.auditor]
description = "Audits a change for security defects."
config_file = "roles/auditor.toml"

[features]
apps = false
plugins = false
shell_snapshot = false
local_thread_store_compression = {compression}
"""


@dataclass(frozen=True)
class Workspace:
    """The temporary HOME in which Codex runs.

    Codex inherits only PATH from the caller's environment.
    """

    home_directory: Path

    @property
    def codex_directory(self) -> Path:
        return self.home_directory / ".codex"

    @property
    def project_directory(self) -> Path:
        return self.home_directory / "shop"

    def build_environment(self) -> dict[str, str]:
        return {
            "HOME": str(self.home_directory),
            "PATH": os.environ["PATH"],
            "MOCK_API_KEY": "dummy",
            "SHELL": "/bin/bash",
        }

    def write_file(self, relative_path: str, text: str) -> None:
        write_file(self.home_directory / relative_path, text)

    def write_config(
        self, model: str, port: int, max_threads: int = 6, compression: bool = False
    ) -> None:
        text = CONFIG_TEMPLATE.format(
            model=model, port=port, max_threads=max_threads, compression=str(compression).lower()
        )
        self.write_file(".codex/config.toml", text)

    def find_rollouts(self, thread_id: str | None) -> list[Path]:
        return list(self.codex_directory.glob(f"sessions/**/rollout-*{thread_id}*.jsonl"))
