"""The options of `make test-producers`, which passes them as PRODUCER_* variables."""

import os
import random
from collections.abc import Iterable

import pytest

from tests.producers.driver import select_scenarios

DEFAULT_PRODUCER_NAME = "claude-code"


def select_version(producer_name: str, pinned_version: str) -> str:
    """Apply VERSION: `latest` for every producer, or `[NAME@]VERSION` for one."""
    option = os.environ.get("PRODUCER_VERSION", "")
    if option == "latest":
        return option
    name, _, version = option.rpartition("@")
    is_selected = version and (name or DEFAULT_PRODUCER_NAME) == producer_name
    return version if is_selected else pinned_version


def select_seed() -> str:
    return os.environ.get("PRODUCER_SEED") or str(random.randrange(1_000_000))


def require_scenarios(names: Iterable[str]) -> list[str]:
    """Return the names that ONLY selects, and skip the test if there are none."""
    patterns = os.environ.get("PRODUCER_SCENARIOS", "").split() or ["*"]
    selected_names = select_scenarios(names, patterns)
    if not selected_names:
        pytest.skip(f"ONLY={' '.join(patterns)} matches no scenario of this producer")
    return selected_names
