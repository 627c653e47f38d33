"""From the activations of an instance scorer to scored segments."""

import numpy as np

from vigat.temporal.segments import MIN_SCORE, Segments, suppress_overlaps
from vigat.temporal.sequences import find_runs

UPSAMPLING = 4  # samples for each grid point, so that a boundary may fall within one
THRESHOLDS = np.linspace(0.05, 0.9, 18)  # as fractions of the class's highest activation
MARGIN_FRACTION = 0.25  # of a segment's duration on each side of it, with which it is contrasted
BASE_CONTRAST = 0.1  # as a fraction of the highest activation
BRIEF_DURATION = 1.5  # in points: a segment of this duration keeps 63% of its score


def _propose_for_class(activations: np.ndarray, class_index: int) -> Segments:
    point_count = len(activations)
    times = (np.arange(point_count * UPSAMPLING) + 0.5) / UPSAMPLING - 0.5
    samples = np.interp(times, np.arange(point_count), activations)
    peak = samples.max()
    runs = np.concatenate([find_runs(samples > threshold * peak) for threshold in THRESHOLDS])
    starts, stops = runs.T
    lengths = stops - starts
    margins = np.maximum(UPSAMPLING // 2, MARGIN_FRACTION * lengths).astype(int)
    outer_starts = (starts - margins).clip(0)
    outer_stops = (stops + margins).clip(max=len(samples))
    prefix_sums = np.append(0, samples.cumsum())
    inner_sums = prefix_sums[stops] - prefix_sums[starts]
    margin_sums = prefix_sums[outer_stops] - prefix_sums[outer_starts] - inner_sums
    contrasts = inner_sums / lengths - margin_sums / (outer_stops - outer_starts - lengths).clip(1)
    scores = (contrasts + BASE_CONTRAST * peak) * -np.expm1(-lengths / UPSAMPLING / BRIEF_DURATION)
    return suppress_overlaps(
        Segments(runs / UPSAMPLING, scores / max(1, scores.max()), np.full(len(runs), class_index))
    )


def propose_from_activations(activations: np.ndarray) -> Segments:
    """Return the runs of `activations` (T×G) above several thresholds, scored by their contrast with both sides."""
    class_indices = np.flatnonzero(activations.max(0) > MIN_SCORE).tolist()
    return Segments.concatenate(_propose_for_class(activations[:, index], index) for index in class_indices)
