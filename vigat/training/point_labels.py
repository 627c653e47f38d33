"""Conversion of annotated recordings to a training target and a fold for each grid point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vigat.streams.stream import Arrays
from vigat.temporal.events import Event, Interval
from vigat.temporal.grid import Grid
from vigat.training.folds import assign_testable_folds

# The fraction of the shorter event by which two events must overlap to be concurrent. Less is annotation error.
MIN_CONCURRENT_OVERLAP = 0.5


class AnnotatedRecording(NamedTuple):
    """A training recording, with T grid points."""

    grid: Grid
    events: Sequence[Event]  # in time order
    training_intervals: Sequence[Interval]  # the parts of the recording that are in the training split
    group: str
    read_rows: Callable[[str], Arrays]  # returns the named stream's arrays, with T rows each
    labels: tuple[str, ...] | None = None  # video-level labels, from which training infers `events`

    @property
    def point_times(self) -> np.ndarray:
        """The time of each grid point's centre, in seconds."""
        return self.grid.get_center_times(np.arange(self.grid.point_count)).clip(max=self.grid.duration)

    @property
    def training_mask(self) -> np.ndarray:
        """Whether each grid point is in one of `training_intervals`."""
        times = self.point_times
        mask = np.zeros(len(times), bool)
        for start, end in self.training_intervals:
            mask[times.searchsorted(start) : times.searchsorted(end, "right")] = True
        return mask


def _find_concurrent_labels(recordings: Sequence[AnnotatedRecording]) -> set[frozenset[str]]:
    """Return the pairs of labels whose events are concurrent in any of `recordings`."""
    label_pairs = set()
    for recording in recordings:
        active_events: list[Event] = []
        for event in recording.events:
            active_events = [active for active in active_events if active.end > event.start]
            for active in active_events:
                overlap = active.clip_to(event.start, event.end).duration
                if overlap >= MIN_CONCURRENT_OVERLAP * min(event.duration, active.duration):
                    label_pairs.add(frozenset((event.label, active.label)))
            active_events.append(event)
    return label_pairs


def assign_tracks(recordings: Sequence[AnnotatedRecording], classes: Sequence[str]) -> list[list[int]]:
    """Partition the class indices into tracks, such that no two classes of a track have concurrent events.

    Each class goes to the first track that allows it, which keeps the number of tracks small.
    """
    concurrent_labels = _find_concurrent_labels(recordings)
    tracks: list[list[int]] = []
    for class_index, label in enumerate(classes):
        for track in tracks:
            if all({label, classes[other_index]} not in concurrent_labels for other_index in track):
                track.append(class_index)
                break
        else:
            tracks.append([class_index])
    return tracks


def build_point_targets(
    recording: AnnotatedRecording, tracks: Sequence[Sequence[int]], classes: Sequence[str]
) -> np.ndarray:
    """Return the targets (T×tracks): for each grid point and track, the true one of the detector's K columns."""
    grid = recording.grid
    background_columns = np.cumsum([0, *(1 + len(track) for track in tracks[:-1])])
    track_and_column_by_label = {
        classes[class_index]: (track_index, background_columns[track_index] + offset)
        for track_index, track in enumerate(tracks)
        for offset, class_index in enumerate(track, start=1)
    }
    targets = np.tile(background_columns, (grid.point_count, 1))
    for event in recording.events:
        if event.label not in track_and_column_by_label:  # a validation-only class that overlaps a training span
            continue
        start_point = min(round(event.start / grid.step), grid.point_count - 1)
        stop_point = max(start_point + 1, round(event.end / grid.step))
        track_index, column = track_and_column_by_label[event.label]
        targets[start_point:stop_point, track_index] = column
    return targets


def _split_between_events(recording: AnnotatedRecording) -> tuple[list[float], list[set[str]]]:
    """Split `recording` in the middle of each gap between events, and return each segment's start time and labels."""
    start_times = [0.0]
    label_sets: list[set[str]] = [set()]
    latest_end = 0.0
    for event in recording.events:
        if label_sets[-1] and event.start >= latest_end - recording.grid.step:
            start_times.append((latest_end + event.start) / 2)
            label_sets.append(set())
        label_sets[-1].add(event.label)
        latest_end = max(latest_end, event.end)
    return start_times, label_sets


def assign_point_folds(
    recordings: Sequence[AnnotatedRecording], classes: Sequence[str], fold_count: int, seed: int
) -> list[np.ndarray]:
    """Return, for each recording, the fold index of each grid point.

    A recording stays in one fold unless its group has all the events of a class. An event always stays in one fold.
    """
    segment_targets = []
    segment_groups: list[str] = []
    point_segments = []  # for each recording, the segment index of each grid point
    for recording in recordings:
        start_times, label_sets = _split_between_events(recording)
        point_segments.append(len(segment_groups) + np.searchsorted(start_times, recording.point_times, "right") - 1)
        segment_targets += [[label in labels for label in classes] for labels in label_sets]
        segment_groups += [recording.group] * len(label_sets)
    targets = np.array(segment_targets)
    # A group is stratified by its first row, so the segments of the rarest classes go first.
    order = np.argsort(np.where(targets, targets.sum(0), np.inf).min(1), kind="stable")
    segment_folds = np.empty(len(order), int)
    segment_folds[order] = assign_testable_folds(targets[order], np.array(segment_groups)[order], fold_count, seed)
    return [segment_folds[segment_indices] for segment_indices in point_segments]
