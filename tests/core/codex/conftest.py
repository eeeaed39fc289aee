import time

import pytest

from examples.codex_rollout import RolloutBuilder


@pytest.fixture
def create_thread(sandbox):
    """A function that returns a root thread, an hour old, in which the user has typed a prompt."""

    def create_thread(prompt="Speed up the kumquat import", **options):
        thread = RolloutBuilder(sandbox.home / ".codex", time.time() - 3600, **options)
        thread.start_turn(prompt)
        thread.add_message("A second agent should profile it.")
        return thread

    return create_thread
