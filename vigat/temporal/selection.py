"""From ranked candidates to the events of a timeline."""

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from vigat.temporal.events import Event, Interval, find_overlaps, trim_to_free_time
from vigat.temporal.info import SegmentDetectorInfo

MAX_CLOSED_GAP_EVENTS = 2  # where events follow each other without gaps, gaps up to this many typical events are closed


def group_classes(info: SegmentDetectorInfo, classes: Sequence[str], by_track: bool) -> dict[str, Hashable]:
    """Return each class's group. Events of one group must not overlap."""
    return {classes[index]: track[0] if by_track else index for track in info.tracks for index in track}


def resolve_overlaps(candidates: Iterable[Event], groups: Mapping[str, Hashable], trims: bool = True) -> list[Event]:
    """Return the `candidates`, which are most probable first, each trimmed to the time that its group has left.

    Without `trims`, a candidate that overlaps a better one is dropped.
    """
    occupied: defaultdict[Hashable, list[Interval]] = defaultdict(list)
    events = []
    for candidate in candidates:
        intervals = occupied[groups[candidate.label]]
        if (event := trim_to_free_time(candidate, intervals)) and (trims or event == candidate):
            insort(intervals, (event.start, event.end))
            events.append(event)
    return events


def close_gaps(
    events: Iterable[Event], groups: Mapping[str, Hashable], max_gap: float, unknown_intervals: Sequence[Interval]
) -> list[Event]:
    """Return `events` in time order. Those of one group meet in the middle of any gap of up to `max_gap` seconds."""
    closed_events = sorted(events, key=lambda event: (event.start, event))
    last_indices: dict[Hashable, int] = {}
    gaps = {}  # by the indices of the two events
    for index, event in enumerate(closed_events):
        previous_index = last_indices.get(groups[event.label])
        if previous_index is not None and 0 < event.start - closed_events[previous_index].end <= max_gap:
            gaps[previous_index, index] = (closed_events[previous_index].end, event.start)
        if previous_index is None or event.end > closed_events[previous_index].end:
            last_indices[groups[event.label]] = index
    for ((before, after), gap), overlaps in zip(
        gaps.items(), find_overlaps(list(gaps.values()), unknown_intervals), strict=True
    ):
        if not overlaps:
            middle = round(sum(gap) / 2, 3)
            closed_events[before] = closed_events[before]._replace(end=middle)
            closed_events[after] = closed_events[after]._replace(start=middle)
    return sorted(closed_events, key=lambda event: (event.start, event))


def select_events(
    candidates: Sequence[Event],
    thresholds: Mapping[str, float],
    groups: Mapping[str, Hashable],
    info: SegmentDetectorInfo,
    step: float,
    unknown_intervals: Sequence[Interval],
) -> list[Event]:
    """Return, in time order, the `candidates` that reach their class's threshold and fit beside the better ones.

    `thresholds` are in the order of the class indices. Time that another class of the track fills is never a gap.
    """
    accepted = (candidate for candidate in candidates if candidate.probability >= thresholds[candidate.label])
    max_gap = MAX_CLOSED_GAP_EVENTS * info.typical_seconds if info.is_gapless else step / 2
    tracks = group_classes(info, list(thresholds), by_track=True)
    return close_gaps(resolve_overlaps(accepted, groups), tracks, max_gap, unknown_intervals)
