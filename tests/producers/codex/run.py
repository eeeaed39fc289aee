"""Run scenarios with the `codex` on PATH and a mock model, and write a capture.

Run this only in the sandbox: it turns Codex's own sandbox off.
"""

import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.producers.codex.scenarios import SCENARIOS
from tests.producers.codex.session import Session
from tests.producers.codex.steps import PROFILES
from tests.producers.codex.workspace import Workspace
from tests.producers.driver import parse_arguments, run_scenarios
from tests.producers.truth_format import append_scenario_rows
from tests.producers.usage_score import append_usage_row

# `tmp` has links to the executable, which do not resolve outside the sandbox.
IGNORED_FILES = shutil.ignore_patterns("tmp", ".tmp")


def run_scenario(label: str, workspace: Workspace, seed: int, output_directory: Path) -> None:
    generation, name = label.split("/")
    with closing(Session(workspace, PROFILES[generation], f"{seed}/{label}")) as session:
        SCENARIOS[name].run(session)
    session.check_scripts()
    truth_rows = [dispatch.build_truth_row() for dispatch in session.dispatches]
    append_scenario_rows(output_directory, label, truth_rows, session.skill_rows)
    append_usage_row(
        output_directory, label, ((agent.thread_id, agent.tokens) for agent in session.api.agents)
    )


def main() -> int:
    arguments = parse_arguments(__doc__, SCENARIOS)
    output_directory = arguments.output_directory
    labels = [
        f"{generation}/{name}"
        for name in arguments.scenario_names
        for generation in SCENARIOS[name].generations
    ]
    workspace = Workspace(Path(tempfile.mkdtemp(prefix="codex-", dir=Path.home())))
    workspace.write_file("shop/README.md", "# shop\n")
    exit_status = run_scenarios(
        labels, lambda label: run_scenario(label, workspace, arguments.seed, output_directory)
    )
    shutil.copytree(
        workspace.codex_directory, output_directory / "home/.codex", ignore=IGNORED_FILES
    )
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
