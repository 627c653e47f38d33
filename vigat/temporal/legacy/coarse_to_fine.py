"""Gating along a recording: sample its grid sparsely, then densely only around the uncertain points."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.settings import Step
from vigat.temporal.grid import Grid
from vigat.temporal.legacy.decoding import PointScores
from vigat.temporal.legacy.detector import LegacyDetector
from vigat.temporal.sequences import interpolate_rows

UNCERTAINTY_RADIUS = 4  # points on each side of an uncertain point that are sampled with it


def _compute_uncertainty(detector: LegacyDetector, log_probabilities: Tensor) -> np.ndarray:
    """Return each point's highest error probability within UNCERTAINTY_RADIUS. A change of state counts as 1."""
    best = [track.max(1) for track in log_probabilities.split(detector.layout.sizes, 1)]
    uncertainty = 1 - torch.stack([track.values for track in best]).amin(0).exp()
    uncertainty[1:] = uncertainty[1:].masked_fill(torch.stack([track.indices for track in best]).diff().any(0), 1)
    return functional.max_pool1d(uncertainty[None], 2 * UNCERTAINTY_RADIUS + 1, 1, UNCERTAINTY_RADIUS)[0].cpu().numpy()


class CoarseToFineScan:
    """Runs a temporal detector over one recording, reading densely only where the step before was uncertain.

    For each step of `events.schedule`, call `plan_points`, read those points, and pass them to `add_features`.
    """

    def __init__(self, detector: LegacyDetector, grid: Grid, uncertainty_threshold: float) -> None:
        self.detector = detector
        self.grid = grid
        self.uncertainty_threshold = uncertainty_threshold
        self._points = {stream: np.empty(0, int) for stream in detector.projections}
        self._features: dict[str, Tensor] = {}
        self._is_uncertain = np.ones(grid.point_count, bool)

    def plan_points(self, step: Step) -> dict[str, np.ndarray]:
        """Return each stream's grid points that `step` adds in uncertain regions. No point is returned twice."""
        new_points = {}
        for stream, known_points in self._points.items():
            points = np.setdiff1d(self.grid.select_points(step.position_counts[stream]), known_points)
            if self._is_uncertain[points].any():
                new_points[stream] = points[self._is_uncertain[points]]
        return new_points

    @torch.inference_mode()
    def add_features(self, points: Mapping[str, np.ndarray], features: Mapping[str, Tensor]) -> PointScores:
        """Add each stream's projected `features` at `points`, and return the scores of all grid points."""
        for stream, rows in features.items():
            self._points[stream], order = np.unique(np.append(self._points[stream], points[stream]), return_index=True)
            if stream in self._features:
                rows = torch.cat([self._features[stream], rows])[torch.from_numpy(order)]
            self._features[stream] = rows
        dense = {
            stream: interpolate_rows(known_points, self._features[stream], self.grid.point_count)
            for stream, known_points in self._points.items()
        }
        log_probabilities = self.detector(dense)
        self._is_uncertain = _compute_uncertainty(self.detector, log_probabilities) >= self.uncertainty_threshold
        return PointScores(log_probabilities, self.detector.compute_switch_costs(dense), dict(self._points))
