"""Run scenarios with the `opencode` on PATH and a mock model, and write a capture.

Run this only in the sandbox. It supports OpenCode 1 and 2.
"""

import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.producers.driver import parse_arguments, run_scenarios
from tests.producers.opencode.mock_api import MockApi
from tests.producers.opencode.scenarios import SCENARIOS
from tests.producers.opencode.server import OpenCodeServer
from tests.producers.opencode.session import Session
from tests.producers.truth_format import append_scenario_rows
from tests.producers.usage_score import append_usage_row

DATA_DIRECTORY = ".local/share/opencode"


def run_scenario(name: str, session: Session, output_directory: Path) -> None:
    SCENARIOS[name](session)
    session.check_scripts()
    truth_rows = [dispatch.build_truth_row() for dispatch in session.dispatches]
    append_scenario_rows(output_directory, name, truth_rows, session.skill_rows)
    append_usage_row(
        output_directory, name, ((agent.session_id, agent.tokens) for agent in session.api.agents)
    )


def main() -> int:
    arguments = parse_arguments(__doc__, SCENARIOS)
    output_directory = arguments.output_directory
    home_directory = Path(tempfile.mkdtemp(prefix="opencode-", dir=Path.home()))
    with (
        closing(MockApi()) as api,
        closing(OpenCodeServer(home_directory, api.server_port)) as server,
    ):
        exit_status = run_scenarios(
            arguments.scenario_names,
            lambda name: run_scenario(
                name, Session(server, api, f"{arguments.seed}/{name}"), output_directory
            ),
        )
    # The database keeps its write-ahead log, as it does while OpenCode runs.
    shutil.copytree(home_directory / DATA_DIRECTORY, output_directory / "home" / DATA_DIRECTORY)
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
