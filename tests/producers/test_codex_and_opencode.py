"""The real Codex and OpenCode, scored on the files that they leave in their home directory."""

import platform
from collections.abc import Collection
from dataclasses import dataclass

import pytest

from tests.conftest import REAL_ENV, require_condition
from tests.producers import installation, options
from tests.producers.codex.scenarios import SCENARIOS as CODEX_SCENARIOS
from tests.producers.home_score import compute_capture_score
from tests.producers.opencode.scenarios import SCENARIOS as OPENCODE_SCENARIOS
from tests.producers.usage_score import assert_served_tokens

pytestmark = pytest.mark.producers

NPM_PLATFORM = f"linux-{installation.NPM_ARCHITECTURE}"
RUST_TARGET = f"{platform.machine()}-unknown-linux-musl"


@dataclass(frozen=True)
class Producer:
    name: str
    package: str
    pinned_version: str
    executable: str  # relative to node_modules
    driver_module: str
    scenario_names: Collection[str]
    required_programs: tuple[str, ...] = ()


# OpenCode's platform packages are named directly: its main packages install several builds.
PRODUCERS = [
    Producer(
        name="codex",
        package="@openai/codex",
        pinned_version="0.177.4",
        executable=f"@openai/codex-{NPM_PLATFORM}/vendor/{RUST_TARGET}/bin/codex",
        driver_module="tests.producers.codex.run",
        scenario_names=CODEX_SCENARIOS,
    ),
    Producer(
        name="opencode-1",
        package=f"opencode-{NPM_PLATFORM}",
        pinned_version="1.19.6",
        executable=f"opencode-{NPM_PLATFORM}/bin/opencode",
        driver_module="tests.producers.opencode.run",
        scenario_names=OPENCODE_SCENARIOS,
        required_programs=("rg",),  # for the skill tool
    ),
    Producer(
        name="opencode-2",
        package=f"@opencode/cli-{NPM_PLATFORM}",
        pinned_version="2.2.5",
        executable=f"@opencode/cli-{NPM_PLATFORM}/bin/opencode",
        driver_module="tests.producers.opencode.run",
        scenario_names=OPENCODE_SCENARIOS,
    ),
]


@pytest.mark.parametrize("producer", PRODUCERS, ids=lambda producer: producer.name)
def test_list_matches_truth_of_real_producer(
    producer, sandbox, remote_sandbox, real_env, tmp_path, subtests
):
    scenario_names = options.require_scenarios(producer.scenario_names)
    missing = installation.list_missing_requirements(*producer.required_programs)
    require_condition(not missing, ", ".join(missing))
    environment = sandbox.env | real_env | installation.build_npm_environment(REAL_ENV)
    requested_version = options.select_version(producer.name, producer.pinned_version)
    version = installation.resolve_version(producer.package, requested_version, environment)
    release_directory = installation.install_producer(
        producer.package, version, producer.executable, environment
    )

    seed = options.select_seed()
    capture_directory = tmp_path / "capture"
    description = f"{release_directory.name}, SEED={seed}, capture in {capture_directory}"
    print(f"\n{description}", flush=True)
    arguments = ["/home/user/capture", "--seed", seed, "--only", *scenario_names]
    exit_status = installation.run_in_sandbox(
        release_directory, tmp_path, producer.driver_module, *arguments
    )
    assert exit_status == 0, description

    # Each read has its own ledger. The `sandbox` fixture also checks the daemon's log.
    for served_by, reader_sandbox in (("direct", remote_sandbox), ("daemon", sandbox)):
        with subtests.test("a first read matches the truth", served_by=served_by):
            score = compute_capture_score(capture_directory, reader_sandbox, served_by)
            print(f"\nserved_by={served_by}: {score.report}")
            assert score.is_passing, f"{description}\n{score.report}"
        with subtests.test("cost has the tokens that were served", served_by=served_by):
            answer = reader_sandbox.query_json("cost", "--by", "session")
            assert_served_tokens(capture_directory, answer)
