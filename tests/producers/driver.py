"""The command line and scenario loop of every driver. It uses only the standard library."""

import argparse
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path


def derive_scenario_name(function: Callable[..., object]) -> str:
    """Return `some-name` for a function named `VERB_some_name`."""
    return function.__name__.partition("_")[2].replace("_", "-")


def select_scenarios(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def parse_arguments(description: str | None, names: Iterable[str]) -> argparse.Namespace:
    """Return `output_directory`, which is created empty, `seed` and `scenario_names`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="scenario names")
    arguments = parser.parse_args()
    arguments.scenario_names = select_scenarios(names, arguments.only)
    if not arguments.scenario_names:
        parser.error(f"--only {arguments.only} matches none of: {', '.join(names)}")
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    if any(arguments.output_directory.iterdir()):
        parser.error(f"{arguments.output_directory} is not empty")
    return arguments


def run_scenarios(names: Sequence[str], run_scenario: Callable[[str], None]) -> int:
    """Run every scenario, also after a failure, and return the driver's exit status."""
    failed_names = []
    for name in names:
        started_at = time.monotonic()
        try:
            run_scenario(name)
        except Exception:
            traceback.print_exc()
            failed_names.append(name)
        print(f"{name}: {time.monotonic() - started_at:.1f} s", flush=True)
    print(f"{len(names) - len(failed_names)} of {len(names)} scenarios ran; failed: {failed_names}")
    return 1 if failed_names else 0


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
