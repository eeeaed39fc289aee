"""The types and files in which a driver records the expected dispatches."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]
Status = Literal["completed", "error", "interrupted", "denied", "killed", "unknown"]

TRUTH_FILE_NAME = "truth.jsonl"
SKILLS_FILE_NAME = "skills.jsonl"
TOKEN_NAMES = ("input", "output", "cache_read", "cache_write")


def append_rows(path: Path, rows: Iterable[Json]) -> None:
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def read_rows(*paths: Path) -> list[Json]:
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def append_scenario_rows(
    output_directory: Path, scenario: str, truth_rows: list[Json], skill_rows: list[Json]
) -> None:
    for file_name, rows in ((TRUTH_FILE_NAME, truth_rows), (SKILLS_FILE_NAME, skill_rows)):
        append_rows(output_directory / file_name, ({"scenario": scenario} | row for row in rows))
