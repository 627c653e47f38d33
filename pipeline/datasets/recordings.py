"""Collect a list's spans into recordings: whole files in which the gaps between events are background."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import inf

from pipeline.annotations.names import compute_spelling_key, summarize_names
from pipeline.datasets.checked_segments import group_by_file, restrict_to_segments, separate_segments
from pipeline.datasets.types import Dataset, Recording, SplitInterval, Video
from vigat.temporal.events import Event, clip_events, has_significant_overlap

MIN_GAP_SECONDS = 1  # for a gap to serve as a negative clip
BACKGROUND_LABEL = re.compile(
    r"background|back ground|bg|bkg|none|nothing|others?|null|nil|nan|n/?a|sil|gaps?|blank|unlabell?ed|"
    r"(no|non|not an?) ?(event|action|activity|behaviou?r|gesture|label|class)s?|"
)


def has_event_annotations(videos: Sequence[Video], events_by_id: Mapping[str, Sequence[Event]]) -> bool:
    """Return whether at least half of the labelled videos have times. A list of clips may trim only a few."""
    labelled_videos = [video for video in videos if video.labels]
    timed_count = sum(video.id in events_by_id for video in labelled_videos)
    return 2 * timed_count >= len(labelled_videos) > 0


def remove_background_labels(
    videos: list[Video], checked_segments: list[Video], file_names: Mapping[str, str]
) -> tuple[list[Video], list[Video], list[str]]:
    """Return the videos without the labels that name gaps, the checked segments, and a note of those labels.

    A row that has no other label is removed. A file that has no other row stays, as a recording with no events. In a
    file that has checked segments, such a row is another one. `file_names` is by video id.
    """
    labels = {label for video in videos for label in video.labels}
    background_labels = {
        label for label in labels if BACKGROUND_LABEL.fullmatch(compute_spelling_key(label).strip("_-()[]<> "))
    }
    if not background_labels or background_labels == labels:
        return videos, checked_segments, []
    remaining_videos, gaps = separate_segments(videos, background_labels)
    empty_recordings = {
        file_names[gap.id]: Video(file_names[gap.id], gap.path, gap.split, (), gap.group) for gap in gaps
    }
    for video in remaining_videos:
        empty_recordings.pop(file_names[video.id], None)
    checked_names = {file_names[segment.id] for segment in checked_segments}
    checked_gaps = [gap for gap in gaps if file_names[gap.id] in checked_names]
    note = (
        f"Rows labelled {_quote_labels(background_labels)} mark gaps, which are learned as background. "
        "If they are events, rename them or --set dataset.background_is_nothing=false."
    )
    return [*remaining_videos, *empty_recordings.values()], checked_segments + checked_gaps, [note]


def describe_checked_labels(labels: Collection[str], has_recordings: bool) -> str:
    """Return a note on how the rows that have `labels`, which mark checked segments, are read."""
    effect = (
        "In a recording that has one, only those segments and its events are learned and scored."
        if has_recordings
        else "They are ignored, because these settings train on the spans alone."
    )
    return (
        f"Rows labelled {_quote_labels(labels)} mark the segments that were checked for events. {effect} "
        "If they are events, rename them or --set dataset.checked_labels=null."
    )


def _quote_labels(labels: Collection[str]) -> str:
    return " or ".join(f"`{label}`" for label in sorted(labels))


def _compute_split_intervals(videos: Sequence[Video]) -> tuple[SplitInterval, ...]:
    """Partition a recording by split. `videos` are its spans, sorted by start.

    A gap between spans of different splits is divided at its midpoint. A training span that overlaps the preceding
    held-out span is excluded from training, so it starts no interval.
    """
    intervals = [SplitInterval(videos[0].split, 0, inf)]
    previous = videos[0]
    max_end = previous.end or inf
    for video in videos[1:]:
        start, end = video.interval
        follows_held_out = video.split == "train" and previous.split != "train"
        if follows_held_out and has_significant_overlap(*previous.interval, start, end):
            continue
        if video.split != intervals[-1].split:
            boundary = min(start, (max_end + start) / 2)
            intervals[-1] = intervals[-1]._replace(end=boundary)
            intervals.append(SplitInterval(video.split, boundary, inf))
        max_end = max(max_end, end)
        previous = video
    return tuple(intervals)


def build_recordings(
    videos: Sequence[Video],
    file_names: Mapping[str, str],
    events_by_id: Mapping[str, Sequence[Event]],
    checked_segments: Sequence[Video],
) -> list[Recording]:
    """Return a recording for each file that has a labelled video or a checked segment, sorted by id.

    `file_names` and `events_by_id` are both by video id. The labels of a video with no events cover its whole file.
    """
    videos_by_file = group_by_file(sorted(videos, key=lambda video: video.start or 0), file_names)
    segments_by_file = group_by_file(checked_segments, file_names)
    recordings = []
    for file_key, file_videos in videos_by_file.items():
        segments = segments_by_file.get(file_key)
        if not (segments or any(video.is_labelled for video in file_videos)):
            continue
        events: set[Event] = set()
        for video in file_videos:
            events.update(events_by_id.get(video.id) or [Event(label, 0, inf) for label in video.labels])
        sorted_events = tuple(sorted(events, key=lambda event: (event.start, event)))
        first_video = file_videos[0]
        intervals = _compute_split_intervals(file_videos)
        recording = Recording(file_names[first_video.id], first_video.path, first_video.group, sorted_events, intervals)
        recordings.append(restrict_to_segments(recording, segments) if segments else recording)
    return sorted(recordings, key=lambda recording: recording.id)


def _build_gap_clips(recording: Recording) -> list[Video]:
    """Return the gaps between events as clips with no label. One that runs to the end of the file is omitted."""
    clips = []
    intervals = recording.split_intervals
    events_by_interval = clip_events(recording.events, [(interval.start, interval.end) for interval in intervals])
    for (split, start, end), events in zip(intervals, events_by_interval, strict=True):
        gap_start = start
        for event, next_event in pairwise([Event("", start, start), *events, Event("", end, end)]):
            gap_start = max(gap_start, event.end)
            gap_end = next_event.start
            if split != "test" and gap_start + MIN_GAP_SECONDS <= gap_end < inf:
                clip_id = f"{recording.id}@{gap_start}-{gap_end}"
                clips.append(Video(clip_id, recording.path, split, (), recording.group, gap_start, gap_end))
    return clips


def attach_recordings(dataset: Dataset, recordings: list[Recording]) -> Dataset:
    """Return `dataset` with `recordings` and notes on them.

    A single class can only be distinguished from its absence, so such a dataset also gets the gaps as negative clips,
    and becomes multi-label.
    """
    event_count = sum(len(recording.events) for recording in recordings)
    empty_ids = [recording.id for recording in recordings if not recording.events]
    partial_ids = [recording.id for recording in recordings if not recording.is_fully_annotated]
    notes = [
        f"The list marks {event_count:,} events in {len(recordings):,} recordings. "
        f"All {'checked ' if partial_ids else ''}time between them is learned as background. If it omits events, add "
        "rows labelled `checked` for the segments that are complete, or --set dataset.gaps_are_nothing=false.",
        *summarize_names("Recordings that are partly annotated", partial_ids),
        *summarize_names("Recordings with no events", empty_ids),
    ]
    dataset = replace(dataset, recordings=recordings, notes=dataset.notes + notes)
    if len(dataset.classes) > 1:
        return dataset
    gap_clips = [clip for recording in recordings for clip in _build_gap_clips(recording)]
    videos_by_id = {video.id: video for video in (*gap_clips, *dataset.videos)}
    return replace(dataset, videos=[videos_by_id[video_id] for video_id in sorted(videos_by_id)], multilabel=True)
