"""Reads the complete lines of a project's transcripts, without the parser under test."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.producers.truth_format import Json


@dataclass(frozen=True)
class Line:
    path: str  # relative to projects/
    number: int
    text: str
    record: Json

    @property
    def location(self) -> str:
        return f"{self.path}:{self.number}"


def read_lines(project_directory: Path) -> Iterator[Line]:
    for path in sorted(project_directory.rglob("*.jsonl")):
        relative_path = str(path.relative_to(project_directory.parent))
        for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
            yield Line(relative_path, number, line.decode(), json.loads(line))
