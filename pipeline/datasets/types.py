"""The data types that the dataset readers return.

A workdir's videos.json stores `Video`, `Recording` and `SplitInterval` as arrays, so their field order must not change.
"""

import re
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple

from vigat.errors import VigatError
from vigat.temporal.events import Event, Interval, clip_events


class Video(NamedTuple):
    """One example of a dataset: a whole file, or a span of one."""

    id: str
    path: str | None  # absolute; None if a list names the video but no file was found
    split: str  # train, val or test
    labels: tuple[str, ...]
    group: str  # shared by videos that must stay in one split, such as the clips of one source video
    start: float | None = None  # seconds
    end: float | None = None
    maybe_cut: bool = False  # as in `Clip`: the file may be trimmed already, so the span applies only if it is long
    snap: float | None = None  # as in `Clip`: the step in seconds of the recording's grid, which supplies the frames
    listed_as: str | None = None  # the path and span in the list, if an `id` column replaces them as the id

    @property
    def listed_name(self) -> str:
        """The file's name in the list, without the span."""
        return re.sub(r"@[\d.e+-]+$", "", self.listed_as or self.id)

    @property
    def interval(self) -> Interval:
        """The start and end in seconds. The end is infinite if the video runs to the end of its file."""
        return self.start or 0, self.end or inf

    @property
    def is_labelled(self) -> bool:
        """Whether the ground truth is known. In train and val, a video with no label is a negative example."""
        return bool(self.labels) or self.split != "test"


class ListedSpan(NamedTuple):
    """A row or segment of a list, with what is needed to validate it against its file's duration."""

    video_id: str
    source: Path  # the list
    line: int
    name: str  # the file's name in the list
    path: str
    start: float | None
    end: float | None

    @property
    def is_timed(self) -> bool:
        return self.start is not None or self.end is not None


class SplitInterval(NamedTuple):
    """The time interval of a recording that belongs to one split, in seconds."""

    split: str
    start: float
    end: float


class Recording(NamedTuple):
    """A file with annotated events. Within its split intervals, the time between events is background.

    The intervals are disjoint and sorted. They cover the whole file, unless the list marks checked segments of it.
    """

    id: str
    path: str | None
    group: str
    events: tuple[Event, ...]
    split_intervals: tuple[SplitInterval, ...]

    @property
    def is_fully_annotated(self) -> bool:
        """Whether the split intervals cover the whole file, whatever its duration."""
        starts = [interval.start for interval in self.split_intervals]
        ends = [interval.end for interval in self.split_intervals]
        return [*starts, inf] == [0, *ends]

    def is_in_split(self, split: str | None) -> bool:
        """Return whether some interval belongs to `split`. None matches any split."""
        return any(split in (None, interval.split) for interval in self.split_intervals)

    def get_intervals(self, split: str) -> list[tuple[float, float]]:
        """Return the (start, end) pairs that belong to `split`."""
        return [(interval.start, interval.end) for interval in self.split_intervals if interval.split == split]

    def get_events(self, split: str) -> list[Event]:
        """Return the events, clipped to the intervals of `split`."""
        return [event for events in clip_events(self.events, self.get_intervals(split)) for event in events]

    def to_video(self, split: str | None = None) -> Video:
        """Return the whole file as a video with no labels, in `split` or else in that of the first interval."""
        return Video(self.id, self.path, split or self.split_intervals[0].split, (), self.group)


@dataclass(frozen=True)
class Dataset:
    videos: list[Video]
    classes: list[str]
    multilabel: bool
    notes: list[str]  # messages for the user on how the input was interpreted
    warnings: list[str] = field(default_factory=list)  # messages on what may make results unreliable
    has_drawn_validation: bool = False  # val was drawn from train
    recordings: list[Recording] = field(default_factory=list)
    spans: list[ListedSpan] = field(default_factory=list, compare=False)  # from the lists that have times
    is_untrimmed: bool = False  # a video's labels apply to some part of it, which training finds. An experiment sets it

    @property
    def trains_detector(self) -> bool:
        """Whether the model is a segment detector, which reads the grid."""
        return bool(self.recordings) or self.is_untrimmed

    def list_grid_videos(self) -> list[Video]:
        """Return the videos to read on a grid: the recordings and the unlabelled videos, or without those, all."""
        if not self.recordings:
            return self.videos
        unlabelled_videos = {video.id: video for video in self.videos if not video.is_labelled}
        return list(
            (unlabelled_videos | {recording.id: recording.to_video() for recording in self.recordings}).values()
        )


class DatasetNotFoundError(VigatError):
    """The root, the lists or all of the video files are missing."""
