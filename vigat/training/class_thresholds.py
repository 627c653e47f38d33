"""Each class's threshold for a multi-label model, from held-out predictions. Shapes: N videos, G classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

MAX_CANDIDATE_LOGIT = 4  # the thresholds are probabilities from 0.018 to 0.982
CANDIDATE_SPACING = 0.125  # in logits
SMOOTHING_SCALE = 0.25  # in logits: a video this near to a threshold counts partly on each side
SHRINKAGE_COUNT = 100  # with this many examples, a threshold is halfway between its own optimum and its prior
TIE_PENALTY = 1e-6  # in F1 for each logit, so that of equally good thresholds the one nearest to 0.5 is chosen


def _compute_smoothed_f1(logits: Tensor, targets: Tensor, threshold: Tensor) -> Tensor:
    """Return the G F1 scores at the logit `threshold`. Smoothing keeps their maxima from following single videos."""
    predictions = ((logits - threshold) / SMOOTHING_SCALE).sigmoid()
    return 2 * (predictions * targets).sum(0) / (predictions.sum(0) + targets.sum(0)).clamp_min(1)


def fit_class_thresholds(logits: Tensor, targets: Tensor) -> list[float]:
    """Return G probabilities, each near the maximum of its class's F1 on the N×G `logits` and 0/1 `targets`.

    The optimum of a class with few positive or few negative examples is mostly noise, so it is shrunk towards the
    common threshold, which maximises the mean F1. That is in turn shrunk towards 0.5.
    """
    candidates = torch.arange(-MAX_CANDIDATE_LOGIT, MAX_CANDIDATE_LOGIT + CANDIDATE_SPACING, CANDIDATE_SPACING)
    f1_scores = torch.stack([_compute_smoothed_f1(logits, targets, candidate) for candidate in candidates])
    objectives = f1_scores - TIE_PENALTY * candidates.abs()[:, None]  # candidates×G
    example_counts = torch.minimum(targets.sum(0), (1 - targets).sum(0))
    total_count = example_counts.sum()
    common_optimum = candidates[(objectives @ (example_counts > 0).float()).argmax()]
    common_threshold = common_optimum * total_count / (total_count + SHRINKAGE_COUNT)
    class_weights = example_counts / (example_counts + SHRINKAGE_COUNT)
    return common_threshold.lerp(candidates[objectives.argmax(0)], class_weights).sigmoid().tolist()


def apply_class_thresholds(logits: Tensor, thresholds: Sequence[float], has_negatives: bool) -> Tensor:
    """Return the N×G mask of the labels that `select_labels` gives for N×G `logits` and G `thresholds`."""
    predictions = logits.sigmoid() >= torch.tensor(thresholds)
    if not has_negatives:
        rows = (~predictions.any(1)).nonzero()[:, 0]
        predictions[rows, logits[rows].argmax(1)] = True
    return predictions
