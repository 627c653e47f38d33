"""The input of every writer: a video with its events."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from pipeline.annotations.context import VideoInfo
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.tool_rows import GROUP_KEY, SPLIT_KEY


class LabelledEvent(NamedTuple):
    label: str
    start: float  # seconds
    end: float  # equal to `start` for a point event
    track: str = ""
    modifiers: str = ""
    probability: float | None = None


class AnnotatedVideo(NamedTuple):
    name: str  # its path as the output gives it: relative to the output's directory, or absolute
    path: str | None  # absolute; None if no file was found
    info: VideoInfo | None
    events: list[LabelledEvent]  # sorted by start
    variables: dict[str, str]  # SPLIT_KEY and GROUP_KEY, where all of its rows agree


def collect_variables(rows: Sequence[AnnotationRow]) -> dict[str, str]:
    """Return the split and the group of one video's `rows`, without one on which they disagree."""
    values = {SPLIT_KEY: {row.split or "" for row in rows}, GROUP_KEY: {row.group or row.subject for row in rows}}
    return {key: max(texts) for key, texts in values.items() if len(texts - {""}) == 1}


def list_labels(videos: Iterable[AnnotatedVideo]) -> list[str]:
    return sorted({event.label for video in videos for event in video.events})


def separate_overlaps(
    events: Iterable[LabelledEvent], get_key: Callable[[LabelledEvent], Hashable]
) -> list[LabelledEvent]:
    """Return `events`, which are sorted by start, with none overlapping another that has the same key.

    An event that would overlap moves to a further track, whose name has the reader's OVERLAP_SUFFIX.
    """
    active: dict[Hashable, list[tuple[float, int]]] = defaultdict(list)  # heaps of each event's end and track number
    free_numbers: dict[Hashable, list[int]] = defaultdict(list)
    separated_events = []
    for event in events:
        key = get_key(event)
        while active[key] and active[key][0][0] <= event.start:
            heapq.heappush(free_numbers[key], heapq.heappop(active[key])[1])
        number = heapq.heappop(free_numbers[key]) if free_numbers[key] else len(active[key]) + 1
        heapq.heappush(active[key], (event.end, number))
        track = event.track if number == 1 else f"{event.track} (overlap {number})".lstrip()
        separated_events.append(event._replace(track=track))
    return separated_events
