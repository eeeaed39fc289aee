"""Finds the episodes in a sequence of samples, with one byte per sample.

A window defines when a run of samples fires and when it clears. To know what is firing now, it is
enough to replay from a point at which any earlier episode would have cleared.
"""

import re
from typing import ClassVar

from msgspec import Struct

from traces_core.model.alert import Ratio

GOOD, BAD = 0, 1
BAD_IN_FAN_OUT = 2  # counts half, since the members of a fan-out fail together
BASELINE_SIZE = 100  # samples before an episode that its `before` ratio covers
MAX_EPISODE_SIZE = 1000  # samples that its `after` ratio covers

Samples = bytes | bytearray


def count_bad(samples: Samples, start: int, end: int) -> Ratio:
    """Return how many of `samples[start:end]` are bad. A negative `start` means 0."""
    start = max(start, 0)
    if end <= start:
        return Ratio(0, 0)
    return Ratio(end - start - samples.count(GOOD, start, end), end - start)


class Window(Struct, frozen=True):
    """Fires at `fire_count` bad samples among the last `size`, and clears at `clear_count`.

    In each method, `end` is the index after the newest sample to consider.
    """

    size: int
    fire_count: int
    clear_count: int = 0
    trigger: ClassVar[re.Pattern[bytes]] = re.compile(b"[\1\2]")  # it can fire after each match
    initial_lookback: ClassVar[int] = 256  # samples that are loaded first
    needs_full_lookback: ClassVar[bool] = False  # an episode can outlast every sign of it

    def should_fire(self, samples: Samples, end: int) -> bool:
        start = max(0, end - self.size)
        weight = samples.count(BAD, start, end) + samples.count(BAD_IN_FAN_OUT, start, end) / 2
        return weight >= self.fire_count

    def should_clear(self, samples: Samples, fired_index: int, end: int) -> bool:
        return count_bad(samples, end - self.size, end).count <= self.clear_count

    def find_onset(self, samples: Samples, end: int) -> int:
        """Return the likeliest start of the episode, omitting an isolated earlier bad sample."""
        best_score, score, onset = 0, 0, end - 1
        for index in reversed(range(max(0, end - self.size), end)):
            score += (0 if samples[index] == GOOD else self.size) - self.fire_count
            if score >= best_score:
                best_score, onset = score, index
        return onset

    def find_replay_start(self, samples: Samples) -> int | None:
        """Return an index after which samples older than `samples` have no effect."""
        for end in range(BASELINE_SIZE + self.size, len(samples) + 1):
            if samples[end - 1] == GOOD and self.should_clear(samples, 0, end):
                return end
        return None


class Episode(Struct):
    """The indexes of the samples at which an episode started, fired and resolved."""

    first: int
    fired: int
    resolved: int | None = None

    def compute_ratios(self, samples: Samples) -> dict[str, Ratio]:
        """Return the alert's `before`, and its `after`, which ends at the last bad sample."""
        limit = len(samples) if self.resolved is None else self.resolved
        last_bad = max(
            samples.rfind(BAD, 0, limit), samples.rfind(BAD_IN_FAN_OUT, self.first, limit)
        )
        end = max(self.first, last_bad) + 1
        return {
            "before": count_bad(samples, self.first - BASELINE_SIZE, self.first),
            "after": count_bad(samples, max(self.first, end - MAX_EPISODE_SIZE), end),
        }


def find_episodes(window: Window, samples: Samples, start: int = 0) -> list[Episode]:
    """Replay `window` over `samples` from the index `start`."""
    episodes: list[Episode] = []
    while trigger := window.trigger.search(samples, start):
        start = trigger.end()
        if window.should_fire(samples, start):
            resolved = _find_resolution(window, samples, start - 1)
            episodes.append(Episode(window.find_onset(samples, start), start - 1, resolved))
            if resolved is None:
                break
            start = resolved + 1
    return episodes


def _find_resolution(window: Window, samples: Samples, fired_index: int) -> int | None:
    index = fired_index
    while (index := samples.find(GOOD, index + 1)) >= 0:
        if window.should_clear(samples, fired_index, index + 1):
            return index
    return None
