"""The truth files of a capture directory. Its transcripts are in `projects/`."""

from pathlib import Path

from tests.producers.truth_format import SKILLS_FILE_NAME, TRUTH_FILE_NAME, Json, read_rows

FILE_NAMES = {"agent": TRUTH_FILE_NAME, "workflow": "workflows.jsonl", "skill": SKILLS_FILE_NAME}
TYPED_COMMANDS_FILE_NAME = "commands.jsonl"
TRUTH_FILE_NAMES = (*FILE_NAMES.values(), TYPED_COMMANDS_FILE_NAME)


def read_truth_rows(capture_directory: Path) -> list[Json]:
    return read_rows(*(capture_directory / name for name in TRUTH_FILE_NAMES))
