"""Gating along a recording: read its grid sparsely, then densely only where the detector is uncertain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vigat.settings import PAGE_SIZE, Step
from vigat.temporal.detector import Evidence, GridInputs, SegmentDetector
from vigat.temporal.grid import Grid, compute_max_spacing
from vigat.temporal.info import SegmentDetectorInfo
from vigat.temporal.projection import ProjectedRows, concatenate_rows, select_rows
from vigat.temporal.sequences import dilate_points, interpolate_rows
from vigat.temporal.stillness import Stillness, find_repeated_points
from vigat.temporal.unknown import find_unknown_points
from vigat.temporal.video_scores import compute_video_probabilities, spread_video_uncertainty

REFERENCE_SPACING = 4  # where read points are this far apart, the uncertainty is compared with the threshold unscaled
UNCERTAINTY_RADIUS = 1  # points on each side of an uncertain point that are as uncertain
UNKNOWN_EDGE_RADIUS = 4  # points on each side of an unknown interval's edge that are read if anything moves there

type RowReader = Callable[[Mapping[str, np.ndarray]], Mapping[str, ProjectedRows]]
"""Returns each stream's rows at its sorted grid points."""


def make_memory_reader(rows: Mapping[str, ProjectedRows]) -> RowReader:
    """Return a reader of `rows`, which has each stream's rows at every point of a grid."""
    return lambda requested: {stream: select_rows(rows[stream], points) for stream, points in requested.items()}


class Scan(NamedTuple):
    """The result for T consecutive points of a grid. Index 0 of each array is the grid point `first_point`."""

    first_point: int
    inputs: GridInputs
    evidence: Evidence
    is_unknown: np.ndarray  # T
    row_counts: dict[str, int]  # how many points each stream read
    video_probabilities: np.ndarray | None = None  # G, from a detector that was trained on video-level labels


class _ReadRows(NamedTuple):
    """One stream's rows at the points that were read so far."""

    points: np.ndarray
    rows: ProjectedRows

    def merge_rows(self, other: _ReadRows) -> _ReadRows:
        points, order = np.unique(np.append(self.points, other.points), return_index=True)
        return _ReadRows(points, select_rows(concatenate_rows([self.rows, other.rows]), order))

    def drop_points(self, is_dropped: np.ndarray) -> _ReadRows:
        """Return the rows without those of the points in the mask `is_dropped`, unless none would remain."""
        indices = np.flatnonzero(~is_dropped[self.points])
        if not len(indices):
            return self
        return _ReadRows(self.points[indices], select_rows(self.rows, indices))

    def interpolate_rows(self, point_count: int) -> ProjectedRows:
        return {key: interpolate_rows(self.points, rows, point_count) for key, rows in self.rows.items()}

    def measure_spacings(self, point_count: int) -> np.ndarray:
        """Return the distance between the read points around each of `point_count` points."""
        spacings = np.gradient(self.points) if len(self.points) > 1 else [point_count]
        return np.interp(np.arange(point_count), self.points, spacings)


@dataclass(frozen=True)
class Scanner:
    detector: SegmentDetector
    info: SegmentDetectorInfo
    schedule: Sequence[Step]
    false_reject_percent: float | None = None  # see `find_unknown_points`

    def scan_points(
        self,
        grid: Grid,
        points: range,
        read_rows: RowReader,
        folds: Tensor | None = None,
        first_scan: Scan | None = None,
        stillness: Stillness | None = None,
    ) -> Scan:
        """Run the schedule over `points` of `grid`, without the rows that `stillness` shows to repeat others.

        In training, `folds` has the fold of each of `points`, and `first_scan` is the result of the first step alone.
        """
        schedule = self.schedule if self.info.uncertainty_threshold else self.schedule[-1:]
        stillness = stillness or Stillness.make_empty(len(points))
        read: dict[str, _ReadRows] = {}
        scan = None
        for step_index, step in enumerate(schedule):
            planned = {
                stream: self._plan_points(stream, count, grid, points, stillness)
                for stream, count in step.position_counts.items()
            }
            if scan:
                uncertainty = self._compute_uncertainty(scan, stillness.coarse)
                planned = self._select_uncertain_points(planned, schedule[step_index - 1], uncertainty, read)
                if not planned:
                    continue
            requested = {stream: indices + points.start for stream, indices in planned.items()}
            for stream, rows in read_rows(requested).items():
                new_rows = _ReadRows(planned[stream], rows)
                read[stream] = read[stream].merge_rows(new_rows) if stream in read else new_rows
            scan = first_scan if first_scan and not scan else self._run_detector(read, points, folds)
        assert scan
        return scan

    def _plan_points(self, stream: str, count: int, grid: Grid, points: range, stillness: Stillness) -> np.ndarray:
        """Return the indices into `points` of `count` points per page, without those inside a still interval.

        A motion stream keeps one in each page, which tells a frozen image from a still scene.
        """
        indices = grid.select_points(count, points) - points.start
        if self.info.streams[stream].is_appearance:
            return indices[~find_repeated_points(indices, stillness.coarse)]
        required_indices = grid.select_points(1, points) - points.start
        return indices[~find_repeated_points(indices, stillness.fine) | np.isin(indices, required_indices)]

    def _run_detector(self, read: Mapping[str, _ReadRows], points: range, folds: Tensor | None) -> Scan:
        rows = {stream: read[stream].interpolate_rows(len(points)) for stream in self.info.streams}
        is_unknown = find_unknown_points(rows, self.info, self.false_reject_percent)
        if is_unknown.any():  # so that a blackout, and the bursts that reach into it, are no evidence for nearby events
            is_dropped = dilate_points(is_unknown, 1)
            rows = {stream: read[stream].drop_points(is_dropped).interpolate_rows(len(points)) for stream in rows}
        spacings = np.stack([read[stream].measure_spacings(len(points)) for stream in rows], 1)
        # A row that was skipped because it repeats its neighbours is as good as read.
        spacings = spacings.clip(max=[compute_max_spacing(self.schedule[0].position_counts[stream]) for stream in rows])
        inputs = GridInputs(rows, torch.from_numpy(spacings).to(self.detector.priors))
        row_counts = {stream: len(read[stream].points) for stream in rows}
        scan = Scan(points.start, inputs, self.detector(inputs, folds), is_unknown, row_counts)
        if not self.info.has_video_labels:
            return scan
        probabilities = compute_video_probabilities(self.detector, scan.evidence, is_unknown, self.info.is_multilabel)
        return scan._replace(video_probabilities=probabilities)

    def _compute_uncertainty(self, scan: Scan, is_still: np.ndarray) -> np.ndarray:
        """Return, for each point, the probability that a boundary is near or that it or its video is misclassified."""
        if scan.video_probabilities is None:
            log_probabilities = self.detector.compute_point_log_probabilities(scan.evidence)
            tracks = log_probabilities.split(self.detector.layout.sizes, 1)
            error_probabilities = 1 - torch.stack([track.amax(1) for track in tracks]).amin(0).exp()
            boundary_probabilities = scan.evidence.boundary_logits.amax(1).sigmoid()
            uncertainty = boundary_probabilities.lerp(error_probabilities, self.info.point_weight).cpu().numpy()
        else:
            uncertainty = spread_video_uncertainty(scan.video_probabilities, scan.evidence.activations.cpu().numpy())
        uncertainty = np.where(scan.is_unknown, 0, dilate_points(uncertainty, UNCERTAINTY_RADIUS))
        is_unknown_edge = np.diff(scan.is_unknown, prepend=scan.is_unknown[0])
        is_unknown_edge &= dilate_points(~is_still, UNKNOWN_EDGE_RADIUS)  # elsewhere it cuts off no event
        return np.where(dilate_points(is_unknown_edge, UNKNOWN_EDGE_RADIUS), np.inf, uncertainty)

    def _select_uncertain_points(
        self,
        planned: Mapping[str, np.ndarray],
        previous_step: Step,
        uncertainty: np.ndarray,
        read: Mapping[str, _ReadRows],
    ) -> dict[str, np.ndarray]:
        """Return the unread `planned` indices that are worth reading, for the streams that have any.

        A row is worth more where the detector is uncertain, in a stream that matters, and between distant read points.
        """
        selected = {}
        for stream, planned_indices in planned.items():
            indices = np.setdiff1d(planned_indices, read[stream].points)
            spacing = PAGE_SIZE / previous_step.position_counts[stream]
            values = uncertainty[indices] * self.info.streams[stream].gate_weight * spacing / REFERENCE_SPACING
            if len(indices := indices[values >= self.info.uncertainty_threshold]):
                selected[stream] = indices
        return selected
