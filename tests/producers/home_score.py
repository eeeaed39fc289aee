"""Score a Codex or OpenCode capture, which has `home/` and truth files. Every field must match."""

import argparse
import shutil
import sys
from pathlib import Path

from examples.sandbox import Sandbox
from tests.producers.product import list_dispatches
from tests.producers.scoring import FieldPairs, Score, compare_dispatches, pair_common_fields
from tests.producers.truth_format import SKILLS_FILE_NAME, TRUTH_FILE_NAME, Json, read_rows


def pair_fields(row: Json, dispatch: Json) -> FieldPairs:
    pairs = {"session": (row["session"], dispatch["session"])}
    if "skill" not in row:
        return pairs | pair_common_fields(row, dispatch)
    return pairs | {
        "skill": (row["skill"], dispatch.get("skill")),
        "status": (row.get("status"), (dispatch.get("execution") or {}).get("status")),
    }


def compute_score(rows: list[Json], dispatches: list[Json]) -> Score:
    return compare_dispatches(rows, dispatches, pair_fields)


def compute_capture_score(capture_directory: Path, sandbox: Sandbox, served_by: str) -> Score:
    """Score a first read of a copy of the capture. `served_by` is "direct" or "daemon"."""
    shutil.copytree(capture_directory / "home", sandbox.home, dirs_exist_ok=True)
    sandbox.env["XDG_DATA_HOME"] = str(sandbox.home / ".local/share")
    if served_by == "daemon":
        sandbox.start_daemon()
    rows = read_rows(capture_directory / TRUTH_FILE_NAME, capture_directory / SKILLS_FILE_NAME)
    return compute_score(rows, list_dispatches(sandbox.env, served_by))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture_directory", type=Path)
    capture_directory = parser.parse_args().capture_directory
    with Sandbox.create_temporary() as sandbox:
        score = compute_capture_score(capture_directory, sandbox, served_by="direct")
    print(score.report)
    return 0 if score.is_passing else 1


if __name__ == "__main__":
    sys.exit(main())
