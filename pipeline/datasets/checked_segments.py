"""Partly annotated recordings: rows with a label such as `checked` say which segments were searched for events.

A checked segment is held as a `Video` with no labels. In a file that has one, time that is neither in a checked segment
nor in an event belongs to no split, so it is neither learned nor scored.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from math import inf

from pipeline.annotations.names import compute_spelling_key
from pipeline.annotations.row import AnnotationRow
from pipeline.datasets.types import Recording, SplitInterval, Video
from vigat.errors import VigatError
from vigat.temporal.events import Interval, find_overlaps, has_significant_overlap

WHOLE_FILE = (0, inf)
OPTIONAL_NOUN = re.compile(r" (segment|interval|range|region|section)s?$")  # as in `checked segment`


@lru_cache(maxsize=4096)
def _compute_label_key(label: str) -> str:
    return OPTIONAL_NOUN.sub("", compute_spelling_key(label).strip("_-*#()[]<> "))


def is_checked_label(label: str, checked_labels: Iterable[str]) -> bool:
    """Return whether `label` is a spelling of one of `checked_labels`, as `[Checked]` and `checked_segment` are."""
    return _compute_label_key(label) in map(_compute_label_key, checked_labels)


def is_checked_row(row: AnnotationRow, checked_labels: Iterable[str]) -> bool:
    """Return whether `row` marks a checked segment and no event."""
    return bool(row.labels) and all(is_checked_label(label, checked_labels) for label in row.labels)


def fill_checked_splits(rows: list[AnnotationRow], checked_labels: Collection[str]) -> list[AnnotationRow]:
    """Return `rows`, in which a checked segment with no split has that of its file's other rows, if they agree."""
    splits_by_name = defaultdict(set)
    for row in rows:
        if row.split:
            splits_by_name[row.name].add(row.split)
    return [
        row._replace(split=min(splits_by_name[row.name]))
        if not row.split and len(splits_by_name[row.name]) == 1 and is_checked_row(row, checked_labels)
        else row
        for row in rows
    ]


def separate_segments(videos: Iterable[Video], labels: Collection[str]) -> tuple[list[Video], list[Video]]:
    """Return `videos` without `labels`, and a segment for each video that had one. A video with no other is removed."""
    remaining_videos = []
    segments = []
    for video in videos:
        other_labels = tuple(label for label in video.labels if label not in labels)
        if other_labels != video.labels:
            segments.append(video._replace(labels=()))
        if other_labels or not video.labels:
            remaining_videos.append(video._replace(labels=other_labels))
    return remaining_videos, segments


def group_by_file(videos: Iterable[Video], file_names: Mapping[str, str]) -> dict[str, list[Video]]:
    """Return `videos` by their path, or by their listed file name if they have no file. `file_names` is by video id."""
    videos_by_file: dict[str, list[Video]] = {}
    for video in videos:
        videos_by_file.setdefault(video.path or file_names[video.id], []).append(video)
    return videos_by_file


def add_checked_segments(
    videos: Sequence[Video], segments: Sequence[Video], file_names: Mapping[str, str], source: str
) -> list[Video]:
    """Return `videos` with the checked `segments` that must be assigned to a split, as spans are.

    They replace any row that lists their whole file as having no events. The other segments follow their file's
    events. `source` names the lists in errors.
    """
    videos_by_file = group_by_file(videos, file_names)
    for file_key, file_segments in group_by_file(segments, file_names).items():
        spans = [video for video in videos_by_file.get(file_key, ()) if video.labels]
        videos_by_file[file_key] = spans.copy()
        if spans and len({video.split for video in (*spans, *file_segments)}) == 1:
            continue
        overlaps = find_overlaps([segment.interval for segment in file_segments], [span.interval for span in spans])
        for segment, indices in zip(file_segments, overlaps, strict=True):
            event_splits = {
                spans[index].split
                for index in indices
                if has_significant_overlap(*spans[index].interval, *segment.interval)
            }
            if event_splits and segment.split not in event_splits:
                raise VigatError(
                    f"{source}: the checked segment of {file_names[segment.id]} from {segment.start or 0:g} s is in "
                    f"{segment.split}, but its events are in {' and '.join(sorted(event_splits))}. "
                    "Give them the same split."
                )
            if len(event_splits) <= 1 and not (spans and segment.interval == WHOLE_FILE):
                videos_by_file[file_key].append(segment)
    return [video for file_videos in videos_by_file.values() for video in file_videos]


def remove_checked_segments(videos: Iterable[Video], segments: Iterable[Video]) -> list[Video]:
    """Return `videos` without the added `segments`. One of a whole file stays, as a recording with no events does."""
    segment_ids = {segment.id for segment in segments if segment.interval != WHOLE_FILE}
    return [video for video in videos if video.labels or video.id not in segment_ids]


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the union of `intervals` as disjoint intervals, sorted by start."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def restrict_to_segments(recording: Recording, segments: Iterable[Video]) -> Recording:
    """Return `recording` with its split intervals reduced to its checked `segments` and its events."""
    annotated = merge_intervals(
        [*(segment.interval for segment in segments), *((event.start, event.end) for event in recording.events)]
    )
    overlaps = find_overlaps([(start, end) for _, start, end in recording.split_intervals], annotated)
    intervals = [
        SplitInterval(split, max(start, annotated[index][0]), min(end, annotated[index][1]))
        for (split, start, end), indices in zip(recording.split_intervals, overlaps, strict=True)
        for index in indices
    ]
    return recording._replace(split_intervals=tuple(part for part in intervals if part.start < part.end))
