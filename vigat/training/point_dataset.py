"""The grid points of all training recordings, concatenated, with their targets and folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vigat.temporal.events import Event
from vigat.temporal.tracks import TrackLayout
from vigat.training.point_labels import AnnotatedRecording, assign_point_folds, assign_tracks, build_point_targets


@dataclass
class PointDataset:
    """N grid points. See TrackLayout for the K columns."""

    recordings: Sequence[AnnotatedRecording]
    classes: Sequence[str]
    layout: TrackLayout
    targets: Tensor  # N×tracks column indices
    folds: Tensor  # N fold indices

    @classmethod
    def build(
        cls, recordings: Sequence[AnnotatedRecording], classes: Sequence[str], fold_count: int, seed: int
    ) -> Self:
        tracks = assign_tracks(recordings, classes)
        targets = np.concatenate([build_point_targets(recording, tracks, classes) for recording in recordings])
        folds = np.concatenate(assign_point_folds(recordings, classes, fold_count, seed))
        folds = np.unique(folds, return_inverse=True)[1]
        return cls(recordings, classes, TrackLayout(tracks), torch.from_numpy(targets), torch.from_numpy(folds))

    def replace_events(self, events: Iterable[Sequence[Event]]) -> Self:
        """Return a copy whose recordings have other `events`. The tracks and the folds stay."""
        recordings = [old._replace(events=new) for old, new in zip(self.recordings, events, strict=True)]
        targets = [build_point_targets(recording, self.layout.tracks, self.classes) for recording in recordings]
        return replace(self, recordings=recordings, targets=torch.from_numpy(np.concatenate(targets)))

    @cached_property
    def event_count(self) -> int:
        return sum(len(recording.events) for recording in self.recordings)

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def point_counts(self) -> list[int]:
        return [recording.grid.point_count for recording in self.recordings]

    @cached_property
    def recording_slices(self) -> list[slice]:
        """Each recording's points among the N."""
        stops = np.cumsum(self.point_counts).tolist()
        return [slice(stop - count, stop) for stop, count in zip(stops, self.point_counts, strict=True)]

    @cached_property
    def is_annotated(self) -> Tensor:
        """Whether each point is in a training interval. The others are only context."""
        return torch.from_numpy(np.concatenate([recording.training_mask for recording in self.recordings]))

    @cached_property
    def is_event(self) -> Tensor:
        """Whether each point is annotated, and in an event."""
        return ~torch.from_numpy(self.layout.is_background)[self.targets].all(1) & self.is_annotated

    @cached_property
    def column_counts(self) -> Tensor:
        """The number of annotated points that have each of the K columns as a target."""
        return self.targets[self.is_annotated].flatten().bincount(minlength=self.layout.column_count)

    @property
    def priors(self) -> Tensor:
        """The values of `SegmentDetector.priors`."""
        return torch.stack([self.column_counts.log1p(), torch.from_numpy(self.layout.is_background)])

    @cached_property
    def sample_weight(self) -> Tensor:
        """N weights: 0 outside the training intervals, and inside them a mean of 1.

        A weight is proportional to the inverse square root of the count of the point's rarest target, which is halfway
        to balancing the classes.
        """
        weights = self.column_counts.clamp_min(1)[self.targets].amin(1) ** -0.5 * self.is_annotated
        return weights / weights[self.is_annotated].mean()

    def sample_points(self, max_count: int) -> tuple[Tensor, Tensor]:
        """Return a mask (N) of all annotated points or, by `sample_weight`, of about `max_count` of them.

        The second result has the probability with which each of the sampled points was drawn.
        """
        probabilities = self.is_annotated.float()
        if (annotated_count := int(self.is_annotated.sum())) > max_count:
            probabilities = (self.sample_weight * max_count / annotated_count).clamp_max(1)
        is_sampled = torch.rand(len(probabilities)) < probabilities
        return is_sampled, probabilities[is_sampled]
