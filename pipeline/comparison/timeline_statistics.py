"""The metrics of `score_timelines` on bootstrap resamples of whole groups of recordings.

Scoring each resample would match all events again. Instead each recording is matched once, and its counts are weighted
by how often a resample draws it. `weights` is resamples×recordings throughout, and an undefined metric is NaN.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vigat.temporal.metrics import AVERAGED_MAP_IOUS, TimelinePair, mark_events, score_timelines
from vigat.temporal.segmentation_metrics import Confusion, State, add_to_confusion

type RecordingTimelines = Sequence[TimelinePair]  # the scored intervals of one recording


def _compute_ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def _resample_means(
    recordings: Sequence[RecordingTimelines], classes: Sequence[str], weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the metrics that are a weighted mean of the recordings' own values."""
    scores = [score_timelines([pair._replace(candidates=()) for pair in pairs], classes) for pairs in recordings]
    event_counts = [score["events"] + score["found"] for score in scores]
    hours = [score["hours"] for score in scores]
    sizes_by_metric = {
        "f1_25": event_counts,
        "f1_50": event_counts,
        "false_alarms_per_hour": hours,
        "frame_accuracy": hours,
        "edit_score": [score["edit_score"] is not None for score in scores],
    }
    resampled = {}
    for metric, sizes in sizes_by_metric.items():
        values = np.array([score[metric] or 0 for score in scores])
        resampled[metric] = _compute_ratios(weights @ (values * sizes), weights @ np.array(sizes, float))
    return resampled


def _resample_kappa(recordings: Sequence[RecordingTimelines], weights: np.ndarray) -> np.ndarray:
    # The seconds of each recording in each state.
    true_seconds: defaultdict[State, np.ndarray] = defaultdict(lambda: np.zeros(len(recordings)))
    predicted_seconds: defaultdict[State, np.ndarray] = defaultdict(lambda: np.zeros(len(recordings)))
    correct_seconds = np.zeros(len(recordings))
    total_seconds = np.zeros(len(recordings))
    for index, pairs in enumerate(recordings):
        confusion: Confusion = defaultdict(float)
        for pair in pairs:
            add_to_confusion(confusion, pair.true_events, pair.predicted_events, pair.duration)
        for (true, predicted), seconds in confusion.items():
            true_seconds[true][index] += seconds
            predicted_seconds[predicted][index] += seconds
            correct_seconds[index] += seconds * (true == predicted)
            total_seconds[index] += seconds
    totals = weights @ total_seconds
    chance = sum((weights @ true_seconds[state]) * (weights @ predicted_seconds[state]) for state in true_seconds)
    return _compute_ratios(totals * (weights @ correct_seconds) - chance, totals**2 - chance)


def _resample_average_precision(
    recording_indices: np.ndarray, is_match: np.ndarray, true_totals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the interpolated average precision of one class, whose resamples have `true_totals` true events.

    `recording_indices` and `is_match` have an entry for each candidate, most probable first.
    """
    match_ranks = np.flatnonzero(is_match)
    # The number of each recording's candidates after one match, up to and including the next.
    candidate_counts = np.zeros((weights.shape[1], len(match_ranks) + 1))
    np.add.at(candidate_counts, (recording_indices, np.searchsorted(match_ranks, np.arange(len(is_match)))), 1)
    ranked_totals = (weights @ candidate_counts[:, :-1]).cumsum(1)
    match_weights = weights[:, recording_indices[match_ranks]]
    precisions = match_weights.cumsum(1) / ranked_totals.clip(min=1)
    interpolated_precisions = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
    return 100 * _compute_ratios((interpolated_precisions * match_weights).sum(1), true_totals)


def _resample_map(recordings: Sequence[RecordingTimelines], weights: np.ndarray) -> np.ndarray:
    true_counts: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(recordings)))
    # A row for each candidate: its probability, its recording's index, and whether it matches at each IoU.
    rows_by_class = defaultdict(list)
    for index, pairs in enumerate(recordings):
        for pair in pairs:
            for event in pair.true_events:
                true_counts[event.label][index] += 1
            marks = [mark_events(pair.true_events, pair.ranked_events, min_iou)[1] for min_iou in AVERAGED_MAP_IOUS]
            for event, *matches in zip(pair.ranked_events, *marks, strict=True):
                rows_by_class[event.label].append((event.probability, index, *matches))
    precision_sums = np.zeros(len(weights))
    precision_counts = np.zeros(len(weights))
    for label, counts in true_counts.items():
        rows = np.array(rows_by_class[label], float).reshape(-1, 2 + len(AVERAGED_MAP_IOUS))
        _, recording_indices, *match_columns = rows[np.argsort(-rows[:, 0], kind="stable")].T.astype(int)
        for is_match in match_columns:
            precisions = _resample_average_precision(recording_indices, is_match, weights @ counts, weights)
            precision_sums += np.nan_to_num(precisions)
            precision_counts += ~np.isnan(precisions)
    return _compute_ratios(precision_sums, precision_counts)


def resample_metrics(
    recordings: Sequence[RecordingTimelines], classes: Sequence[str], weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the value of each metric on each resample, by its key in `timelines`."""
    float_weights = weights.astype(float)
    return {
        **_resample_means(recordings, classes, float_weights),
        "map": _resample_map(recordings, float_weights),
        "kappa": _resample_kappa(recordings, float_weights),
    }
