"""Annotated or predicted events in a recording, and interval operations on them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

type Interval = tuple[float, float]  # start and end, in seconds

MAX_OVERLAP_FRACTION = 0.1  # annotations of adjacent events often overlap slightly
MIN_FREE_FRACTION = 0.7


class Event(NamedTuple):
    label: str
    start: float  # seconds
    end: float  # seconds; infinite if the annotation runs to the end of the file
    probability: float = 1.0

    def clip_to(self, start: float, end: float) -> Event:
        """Return the part of this event between `start` and `end`. Its duration is 0 if they are disjoint."""
        return self._replace(start=max(self.start, start), end=min(self.end, end))

    @property
    def duration(self) -> float:
        return max(0, self.end - self.start)


class Detections(NamedTuple):
    """What a temporal detector found in an interval of a recording."""

    interval: Interval
    events: list[Event]  # in time order
    candidates: list[Event]  # most probable first
    unknown_intervals: list[Interval]  # no event overlaps them
    row_counts: dict[str, int]  # how many grid points each stream read
    # From a detector that was trained on video-level labels: each class's probability for the interval, descending.
    video_scores: dict[str, float] | None = None


def find_overlaps(queries: Sequence[Interval], targets: Sequence[Interval]) -> list[list[int]]:
    """Return, for each query, the ascending indices of the targets that overlap it.

    Of two overlapping intervals, one starts inside the other, so binary searches find all pairs without comparing all.
    """
    overlaps: list[list[int]] = [[] for _ in queries]
    target_order = sorted(range(len(targets)), key=targets.__getitem__)
    target_starts = [targets[index][0] for index in target_order]
    for query_index, (start, end) in enumerate(queries):
        overlaps[query_index] += target_order[bisect_left(target_starts, start) : bisect_left(target_starts, end)]
    query_order = sorted(range(len(queries)), key=queries.__getitem__)
    query_starts = [queries[index][0] for index in query_order]
    for target_index, (start, end) in enumerate(targets):
        for query_index in query_order[bisect_right(query_starts, start) : bisect_left(query_starts, end)]:
            overlaps[query_index].append(target_index)
    return [sorted(indices) for indices in overlaps]


def clip_events(events: Sequence[Event], intervals: Sequence[Interval]) -> list[list[Event]]:
    """Return, for each interval, the non-empty parts of `events` inside it, in their original order."""
    overlaps = find_overlaps(intervals, [(event.start, event.end) for event in events])
    events_by_interval = []
    for interval, indices in zip(intervals, overlaps, strict=True):
        clipped_events = [events[index].clip_to(*interval) for index in indices]
        events_by_interval.append([event for event in clipped_events if event.duration])
    return events_by_interval


def trim_to_free_time(event: Event, occupied: Sequence[Interval]) -> Event | None:
    """Return the longest part of `event` outside the sorted, disjoint intervals `occupied`.

    Return None if that part is less than MIN_FREE_FRACTION of the event, or is empty.
    """
    first = bisect_right(occupied, event.start, key=itemgetter(1))
    overlapping = occupied[first : bisect_left(occupied, event.end, key=itemgetter(0))]
    starts = [event.start, *(end for _, end in overlapping)]
    ends = [*(start for start, _ in overlapping), event.end]
    start, end = max(zip(starts, ends, strict=True), key=lambda part: part[1] - part[0])
    is_long_enough = end > start and end - start >= MIN_FREE_FRACTION * event.duration
    return event._replace(start=start, end=end) if is_long_enough else None


def has_significant_overlap(
    starts: np.ndarray | float, ends: np.ndarray | float, start: float, end: float
) -> np.ndarray:
    """Return whether each interval (`starts`, `ends`) overlaps the interval (`start`, `end`) significantly.

    An overlap is significant if it exceeds MAX_OVERLAP_FRACTION of the shorter interval, or is infinite.
    """
    intersection = np.minimum(ends, end) - np.maximum(starts, start)
    shorter_duration = np.minimum(ends - starts, end - start)
    return (intersection > MAX_OVERLAP_FRACTION * shorter_duration) | (intersection == np.inf)
