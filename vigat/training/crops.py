"""Random, augmented crops of the training recordings, for each member of the pyramid ensemble.

A batch has E×B crops of T points, for E members.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vigat.dropout import sample_dropout_mask
from vigat.settings import PAGE_SIZE, Step
from vigat.temporal.pyramid import ALL_MEMBERS
from vigat.training.point_dataset import PointDataset

EVENT_CROP_FRACTION = 0.8  # of the crops contain a chosen event, and the others any chosen point
MAX_LOG_SPEED = 0.4  # a crop is resampled at a speed between exp(-this) and exp(this)
UNRESAMPLED_FRACTION = 0.25  # of the crops keep their points, since interpolation blurs them
TRUNCATED_FRACTION = 0.1  # of the crops are cut short, as a brief file is
MIN_TRUNCATED_RADIUS = 4  # points that remain on each side of the chosen point
SPARSE_CROP_FRACTION = 0.5  # of the crops have blocks that are interpolated from an earlier step's points
SPARSE_BLOCK_SIZE = 8
POINT_NOISE_STD = 0.6  # of the noise drawn for each point
CROP_NOISE_STD = 0.5  # of the offset drawn once for each crop
COMPONENT_DROPOUT = 0.2
NOISE_TABLE_BATCHES = 4  # noise is sliced from a table of this many batches, which is much faster than drawing it


class CropBatch(NamedTuple):
    components: Tensor  # E×B×T×streams×C
    spacings: Tensor  # E×B×T×streams
    point_targets: Tensor  # E×B×T×tracks column indices
    is_supervised: Tensor  # E×B×T: the point is annotated, and not held out from the member
    event_bounds: Tensor  # E×B×M×2, in points of the crop; padding lies far outside it
    event_columns: Tensor  # E×B×M


def list_event_points(dataset: PointDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return every event's start and end among the N points (n×2), and its column (n), in the order of the starts."""
    columns = dict(zip(dataset.classes, dataset.layout.class_columns, strict=True))
    rows = [
        (
            *np.clip(np.array([event.start, event.end]) / recording.grid.step, 0, recording.grid.point_count)
            + points.start,
            columns[event.label],
        )
        for recording, points in zip(dataset.recordings, dataset.recording_slices, strict=True)
        for event in recording.events
        if event.label in columns
    ]
    table = np.array(sorted(row for row in rows if row[1] > row[0])).reshape(-1, 3)
    return table[:, :2], table[:, 2].astype(int)


class CropSampler:
    def __init__(
        self,
        dataset: PointDataset,
        components: Tensor,
        schedule: Sequence[Step],
        shape: tuple[int, int],
        seed: int,
        holds_out: bool = True,
        members: slice = ALL_MEMBERS,
    ) -> None:
        """`components` (N×streams×C) are scaled, in the order of the schedule's streams. `shape` is B and T."""
        self._dataset = dataset
        self._components = components
        self.device = components.device
        self._batch_size, self._length = shape
        self._rng = np.random.default_rng(seed)
        self._event_bounds, self._event_columns = list_event_points(dataset)
        self._latest_event_ends = np.maximum.accumulate(self._event_bounds[:, 1])
        limits = [(points.start, points.stop) for points in dataset.recording_slices]
        self._recording_limits = np.repeat(limits, dataset.point_counts, 0)
        self._step_spacings = PAGE_SIZE / np.array([list(step.position_counts.values()) for step in schedule])
        # With one fold there is nothing to hold out.
        is_held_out = (dataset.folds == torch.arange(dataset.fold_count)[members, None]) & (
            holds_out and dataset.fold_count > 1
        )
        self._is_supervised = (dataset.is_annotated & ~is_held_out).numpy()
        self._cumulative_weights = (self._is_supervised * self._compute_point_weights()).cumsum(1)
        batch_element_count = len(is_held_out) * self._batch_size * self._length * components[0].numel()
        noise = torch.randn(NOISE_TABLE_BATCHES * batch_element_count, generator=torch.Generator().manual_seed(seed))
        self._noise = noise.to(components)

    def _compute_point_weights(self) -> np.ndarray:
        """Return each point's probability of being chosen for a crop. Events of rare classes are chosen more often."""
        event_weights = np.zeros(len(self._recording_limits))
        class_counts = np.bincount(self._event_columns)
        for (start, end), column in zip(self._event_bounds, self._event_columns, strict=True):
            points = event_weights[int(start) : int(np.ceil(end))]
            points += class_counts[column] ** -0.5 / len(points)
        return EVENT_CROP_FRACTION * event_weights / event_weights.sum() + (1 - EVENT_CROP_FRACTION) / len(
            event_weights
        )

    def sample_batch(self) -> CropBatch:
        rng = self._rng
        chosen_points = np.stack(
            [weights.searchsorted(rng.random(self._batch_size) * weights[-1]) for weights in self._cumulative_weights]
        )[..., None]
        shape = chosen_points.shape
        first, stop = np.moveaxis(self._recording_limits[chosen_points], -1, 0)
        is_truncated = rng.random(shape) < TRUNCATED_FRACTION
        radii = np.where(is_truncated, rng.integers(MIN_TRUNCATED_RADIUS, self._length // 3, (2, *shape)), np.inf)
        radius_before, radius_after = radii
        first = np.maximum(first, chosen_points - radius_before)
        stop = np.minimum(stop, chosen_points + radius_after)

        is_resampled = rng.random(shape) >= UNRESAMPLED_FRACTION
        speeds = np.exp(rng.uniform(-MAX_LOG_SPEED, MAX_LOG_SPEED, shape) * is_resampled)
        spans = speeds * self._length
        origins = chosen_points - rng.uniform(0.1, 0.9, shape) * spans
        origins = origins.clip(np.minimum(first - 2, stop - spans), np.maximum(first, stop - spans + 2))
        origins = np.where(is_resampled, origins, origins.round())
        positions = origins + (np.arange(self._length) + 0.5) * speeds - 0.5  # fractional indices of the N points
        is_inside = (positions > first - 1) & (positions < stop)
        nearest_points = positions.round().clip(first, stop - 1).astype(int)

        spacings = self._sample_spacings(shape)
        components = self._augment_components(self._interpolate_components(positions, spacings, first, stop))
        event_bounds, event_columns = self._gather_events(np.maximum(origins, first), np.minimum(origins + spans, stop))
        is_supervised = np.take_along_axis(self._is_supervised[:, None], nearest_points, 2) & is_inside
        return CropBatch(
            components.mul_(torch.from_numpy(is_inside[..., None, None]).to(components)),
            torch.from_numpy(np.where(is_inside[..., None], spacings, 1)).to(components),
            self._dataset.targets[nearest_points].to(self.device),
            torch.from_numpy(is_supervised).to(self.device),
            torch.from_numpy((event_bounds - origins[..., None]) / speeds[..., None]).to(components),
            torch.from_numpy(event_columns).to(self.device),
        )

    def _sample_spacings(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return E×B×T×streams distances between read points: those of the last step, or by block of any step."""
        step_count, stream_count = self._step_spacings.shape
        steps = self._rng.integers(0, step_count, (*shape[:2], self._length // SPARSE_BLOCK_SIZE, stream_count))
        steps = np.where(self._rng.random((*shape, 1)) < SPARSE_CROP_FRACTION, steps, step_count - 1)
        return self._step_spacings[steps, np.arange(stream_count)].repeat(SPARSE_BLOCK_SIZE, 2)

    def _interpolate_components(
        self, positions: np.ndarray, spacings: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> Tensor:
        """Return the components at `positions`, from the points at multiples of `spacings` from `first` to `stop`."""
        stream_count = spacings.shape[-1]
        phases = self._rng.integers(0, PAGE_SIZE, (*first.shape, 1))
        shifted_positions: np.ndarray = positions[..., None] + phases
        multiples, remainders = np.divmod(shifted_positions, spacings)
        points = (np.stack([multiples, multiples + 1]) * spacings - phases).round()
        row_indices = points.clip(first[..., None], stop[..., None] - 1).astype(int) * stream_count + range(
            stream_count
        )
        rows = self._components.flatten(0, 1)
        lower_rows, upper_rows = torch.embedding(rows, torch.from_numpy(row_indices).to(rows.device))
        return lower_rows.lerp_(upper_rows, torch.from_numpy(remainders / spacings)[..., None].to(rows))

    def _augment_components(self, components: Tensor) -> Tensor:
        components.add_(self._sample_noise(components), alpha=POINT_NOISE_STD)
        components.add_(self._sample_noise(components[:, :, :1]), alpha=CROP_NOISE_STD)
        return components.mul_(sample_dropout_mask(components[:, :, :1], COMPONENT_DROPOUT))

    def _sample_noise(self, values: Tensor) -> Tensor:
        """Return standard normal noise in the shape of `values`."""
        start = self._rng.integers(len(self._noise) - values.numel())
        return self._noise[start : start + values.numel()].view(values.shape)

    def _gather_events(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds (E×B×M×2) and columns of the events, clipped to each crop's `starts` and `ends` (E×B×1)."""
        first_indices = self._latest_event_ends.searchsorted(starts, "right")
        counts = self._event_bounds[:, 0].searchsorted(ends) - first_indices
        slots = np.arange(max(1, counts.max()))
        indices = np.minimum(first_indices + slots, len(self._event_columns) - 1)
        bounds = self._event_bounds[indices].clip(starts[..., None], ends[..., None])
        is_present = (slots < counts) & (bounds[..., 1] > bounds[..., 0])
        padding = starts[..., None] - [2 * self._length + 1, 2 * self._length]
        return np.where(is_present[..., None], bounds, padding), self._event_columns[indices]
