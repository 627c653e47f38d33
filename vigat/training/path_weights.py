"""Fitting the weights of a segment detector's paths to the targets of a sample of held-out points."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from vigat.temporal.detector import PRIOR_COUNT
from vigat.temporal.tracks import TrackLayout
from vigat.training.blend import NONNEGATIVE_L1, UNCONSTRAINED, minimize_blend_loss
from vigat.training.point_dataset import PointDataset

MAX_BLEND_LOGITS = 400_000  # points × K, on which the path weights are fitted
POINTS_PER_EXAMPLE = 8  # adjacent points are correlated, so this many count as one example against a path's penalty


class PathSample(NamedTuple):
    """n points, which were drawn by their `sample_weight`."""

    indices: Tensor  # n, ascending: into the points that they were drawn from
    targets: Tensor  # n×tracks
    loss_weights: Tensor  # n
    layout: TrackLayout

    @classmethod
    def draw(cls, dataset: PointDataset, points: Tensor) -> Self:
        weights = dataset.sample_weight[points]
        probabilities = weights * MAX_BLEND_LOGITS / dataset.layout.column_count / weights.sum()
        [indices] = torch.where(torch.rand(len(points)) < probabilities)
        loss_weights = 1 / probabilities[indices].clamp_max(1)
        loss_weights /= POINTS_PER_EXAMPLE * loss_weights.mean()
        return cls(indices, dataset.targets[points[indices]], loss_weights, dataset.layout)

    def fit_weights(self, path_logits: Tensor) -> tuple[Tensor, float]:
        """Return the weights of n×K×paths `path_logits`, whose first paths are the priors, and their loss in nats."""
        tracks = path_logits.split(self.layout.sizes, 1)
        path_logits = torch.cat([track - track.mean(1, keepdim=True) for track in tracks], 1)
        constraints = [UNCONSTRAINED] * PRIOR_COUNT + [NONNEGATIVE_L1] * (path_logits.shape[2] - PRIOR_COUNT)
        weights = minimize_blend_loss(path_logits, constraints, self._compute_losses)
        return weights, float(self._compute_losses(path_logits @ weights).sum())

    def _compute_losses(self, logits: Tensor) -> Tensor:
        return -self.layout.compute_log_probabilities(logits).gather(1, self.targets).sum(1) * self.loss_weights
