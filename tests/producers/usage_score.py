"""Compares `cost --by session` with the tokens that a mock server served in each scenario."""

from collections.abc import Iterable
from pathlib import Path

from tests.producers.truth_format import TOKEN_NAMES, Json, append_rows, read_rows

USAGE_FILE_NAME = "usage.jsonl"
# A scenario that interrupts a thread can do so before the producer has recorded the last response.
MAX_UNDERCOUNTED_SCENARIOS = 3


def append_usage_row(
    output_directory: Path, scenario: str, threads: Iterable[tuple[str | None, Json]]
) -> None:
    """Each of `threads` is a session or thread id, and the tokens that were served to it."""
    pairs = list(threads)
    sessions = sorted({session for session, _ in pairs if session})
    tokens = _sum_tokens(tokens for _, tokens in pairs)
    row = {"scenario": scenario, "sessions": sessions, "tokens": tokens}
    append_rows(output_directory / USAGE_FILE_NAME, [row])


def assert_served_tokens(capture_directory: Path, answer: Json) -> None:
    tokens_by_session = {group["name"]: group["tokens"] for group in answer["groups"]}
    rows, undercounted = read_rows(capture_directory / USAGE_FILE_NAME), []
    for row in rows:
        counted = _sum_tokens(tokens_by_session.pop(session, {}) for session in row["sessions"])
        assert all(counted[name] <= row["tokens"][name] for name in TOKEN_NAMES), (row, counted)
        if counted != row["tokens"]:
            undercounted.append(row["scenario"])
    print(f"usage: {len(rows) - len(undercounted)}/{len(rows)} exact; lower in {undercounted}")
    assert tokens_by_session == {}
    assert len(undercounted) <= min(MAX_UNDERCOUNTED_SCENARIOS, (len(rows) + 1) // 2), undercounted


def _sum_tokens(parts: Iterable[Json]) -> Json:
    all_parts = list(parts)
    return {name: sum(part.get(name, 0) for part in all_parts) for name in TOKEN_NAMES}
