"""Metrics with bootstrap confidence intervals. Whole groups are resampled, and all methods share the same resamples."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from pipeline.comparison.bootstrap import RESAMPLE_COUNT, compute_interval, draw_group_weights
from pipeline.comparison.methods import MethodPrediction
from vigat.models.confidence_gates import binarize_logits
from vigat.training.metrics import compute_class_metrics, compute_primary_metric, compute_top_k_hits

MULTILABEL_RESAMPLE_COUNT = 200
CALIBRATION_BINS = 10


def compute_weighted_map(scores: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Return the mAP of `scores` against `targets` (both N×G) for each row of `sample_weights` (resamples×N)."""
    average_precisions = []
    for column in np.flatnonzero(targets.any(0)):
        order = np.argsort(-scores[:, column])
        positive_ranks = np.flatnonzero(targets[order, column])
        ranked_weights = sample_weights[:, order[: positive_ranks[-1] + 1]]
        positive_weights = ranked_weights[:, positive_ranks]
        precisions = positive_weights.cumsum(1) / ranked_weights.cumsum(1)[:, positive_ranks].clip(min=1)
        positive_totals = positive_weights.sum(1)
        weighted_means = (precisions * positive_weights).sum(1) / positive_totals.clip(min=1)
        average_precisions.append(np.where(positive_totals > 0, weighted_means, np.nan))
    return 100 * np.nanmean(average_precisions, 0)


def compute_calibration_error(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the expected calibration error of the top-1 probability, in percentage points."""
    confidences = softmax(logits, 1).max(1)
    bins = (confidences * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    bin_errors = np.bincount(bins, confidences - compute_top_k_hits(logits, targets))
    return 100 * float(np.abs(bin_errors).sum()) / len(logits)


def compute_mean_costs(predictions: Sequence[MethodPrediction]) -> dict[str, float | None]:
    has_costs = predictions[0].gmacs is not None
    return {
        "mean_global_frames": fmean(prediction.seen_count for prediction in predictions),
        "mean_object_frames": fmean(prediction.examined_count for prediction in predictions),
        "gmacs_per_video": fmean(prediction.gmacs or 0 for prediction in predictions) if has_costs else None,
    }


def _stack_logits(predictions: Sequence[MethodPrediction]) -> np.ndarray:
    return np.array([prediction.logits for prediction in predictions])


class Scorer:
    """Scores sequences of N predictions against `targets` (N×G booleans). `groups` has each video's group."""

    def __init__(self, targets: np.ndarray, groups: Sequence[str], classes: Sequence[str], multilabel: bool) -> None:
        self.targets = targets
        self.groups = groups
        self.classes = classes
        self.multilabel = multilabel

    def score_classes(self, predictions: Sequence[MethodPrediction]) -> dict[str, Any]:
        predicted_labels = binarize_logits(torch.tensor(_stack_logits(predictions)), self.multilabel).numpy()
        return compute_class_metrics(predicted_labels, self.targets, self.classes, self.multilabel)

    @cached_property
    def _bootstrap_weights(self) -> np.ndarray:
        """resamples×N: how often each resample draws each video's group."""
        unique_groups, group_indices = np.unique(self.groups, return_inverse=True)
        resample_count = MULTILABEL_RESAMPLE_COUNT if self.multilabel else RESAMPLE_COUNT
        return draw_group_weights(len(unique_groups), resample_count).astype(np.float32)[:, group_indices]

    def _bootstrap_metric(self, logits: np.ndarray) -> np.ndarray:
        """Return the primary metric of `logits` (N×G) on each resample."""
        weights = self._bootstrap_weights
        if self.multilabel:
            return compute_weighted_map(logits, self.targets, weights)
        return 100 * (weights @ compute_top_k_hits(logits, self.targets)) / weights.sum(1)

    def _compute_interval(self, resampled: np.ndarray, estimate: float) -> list[float] | None:
        return compute_interval(resampled, estimate, len(set(self.groups)))

    def build_table(
        self, predictions_by_method: Mapping[str, Sequence[MethodPrediction]], reference: Sequence[MethodPrediction]
    ) -> list[dict[str, Any]]:
        """Return a row for each method: its metrics and its paired difference from `reference`, with 95% intervals."""
        reference_logits = _stack_logits(reference)
        reference_accuracy = compute_primary_metric(reference_logits, self.targets, self.multilabel)
        reference_resampled = self._bootstrap_metric(reference_logits)
        rows = []
        for method, predictions in predictions_by_method.items():
            logits = _stack_logits(predictions)
            accuracy = compute_primary_metric(logits, self.targets, self.multilabel)
            resampled = self._bootstrap_metric(logits)
            difference = accuracy - reference_accuracy
            has_probabilities = not self.multilabel and "baseline" not in method
            rows.append(
                {
                    "method": method,
                    "accuracy": accuracy,
                    "interval": self._compute_interval(resampled, accuracy),
                    "balanced_accuracy": self.score_classes(predictions)["balanced_accuracy"],
                    "difference": difference,
                    "difference_interval": self._compute_interval(resampled - reference_resampled, difference),
                    "calibration_error": compute_calibration_error(logits, self.targets) if has_probabilities else None,
                    **compute_mean_costs(predictions),
                }
            )
        return rows

    def build_exit_table(self, predictions: Sequence[MethodPrediction]) -> list[dict[str, Any]]:
        """Return a row for each gate that was used: the count, accuracy and cost of the videos that exited there."""
        rows = []
        for gate in sorted({prediction.exit_step or 0 for prediction in predictions}):
            indices = [index for index, prediction in enumerate(predictions) if prediction.exit_step == gate]
            exited = [predictions[index] for index in indices]
            accuracy = compute_primary_metric(_stack_logits(exited), self.targets[indices], self.multilabel)
            rows.append({"gate": gate, "videos": len(indices), "accuracy": accuracy, **compute_mean_costs(exited)})
        return rows
