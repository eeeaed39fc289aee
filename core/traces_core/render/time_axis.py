"""Computes the time axis of the waterfall, on which long idle gaps are compressed."""

from collections.abc import Iterable

from msgspec import Struct

Interval = tuple[float, float]  # a start and an end, in epoch seconds

MIN_GAP_SECONDS = 60
MIN_GAP_RATIO = 0.02  # to the active time; a shorter gap is drawn to scale
GAP_WIDTH = 0.03  # as a fraction of the axis
MAX_TOTAL_GAP_WIDTH = 0.2
MIN_SEGMENT_SECONDS = 1


class Segment(Struct):
    """A period that is drawn to scale. `left` and `right` are fractions of the axis."""

    start: float
    end: float
    left: float
    right: float


def compute_segments(intervals: Iterable[Interval]) -> list[Segment]:
    """Return the segments that cover `intervals`, in order. Between two is a compressed gap."""
    active_periods = _merge_intervals(sorted(intervals), 0)
    min_gap = max(MIN_GAP_SECONDS, MIN_GAP_RATIO * _sum_durations(active_periods))
    periods = [
        (start, max(end, start + MIN_SEGMENT_SECONDS))
        for start, end in _merge_intervals(active_periods, min_gap)
    ]
    gap_count = len(periods) - 1
    gap_width = min(GAP_WIDTH, MAX_TOTAL_GAP_WIDTH / max(gap_count, 1))
    width_per_second = (1 - gap_count * gap_width) / _sum_durations(periods)
    segments = []
    left = 0.0
    for start, end in periods:
        right = left + (end - start) * width_per_second
        segments.append(Segment(start, end, left, right))
        left = right + gap_width
    return segments


def _merge_intervals(intervals: Iterable[Interval], max_gap: float) -> list[Interval]:
    """Merge the sorted `intervals` that are at most `max_gap` seconds apart."""
    merged: list[Interval] = []
    for start, end in intervals:
        if merged and start - merged[-1][1] <= max_gap:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def _sum_durations(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)
