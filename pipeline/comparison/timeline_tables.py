"""The rows of the tables in which `compare` scores methods on recordings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.comparison.bootstrap import compute_interval, draw_group_weights
from pipeline.comparison.timeline_statistics import RecordingTimelines, resample_metrics
from vigat.temporal.metrics import score_timelines

PRIMARY_METRIC = "f1_50"


class RecordingResult(NamedTuple):
    """What one method detected in one recording, and at what cost."""

    timelines: RecordingTimelines
    duration: float  # seconds of the whole file, all of which is searched
    gmacs: float | None
    fraction_read: float | None  # of the grid points of all streams


def _compute_costs(results: Sequence[RecordingResult]) -> dict[str, float | None]:
    durations = [result.duration for result in results]
    gmacs = [result.gmacs for result in results if result.gmacs is not None]
    fractions = [result.fraction_read for result in results if result.fraction_read is not None]
    return {
        "gmacs_per_video": sum(gmacs) / len(results) if len(gmacs) == len(results) else None,
        "gmacs_per_minute": 60 * sum(gmacs) / sum(durations) if len(gmacs) == len(results) else None,
        "fraction_read": float(np.average(fractions, weights=durations)) if len(fractions) == len(results) else None,
    }


def build_timeline_table(
    results_by_method: Mapping[str, Sequence[RecordingResult]],
    reference_method: str,
    groups: Sequence[str],
    classes: Sequence[str],
) -> list[dict[str, Any]]:
    """Return a row for each method: its pooled metrics, and its paired difference from `reference_method`.

    `groups` has each recording's group. `accuracy`, `interval` and `difference` refer to PRIMARY_METRIC.
    """
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(unique_groups)
    weights = draw_group_weights(group_count)[:, group_indices]
    metrics_by_method = {}
    resamples_by_method = {}
    for method, results in results_by_method.items():
        metrics_by_method[method] = score_timelines([pair for result in results for pair in result.timelines], classes)
        resamples_by_method[method] = resample_metrics([result.timelines for result in results], classes, weights)
    reference_value = metrics_by_method[reference_method][PRIMARY_METRIC]
    rows = []
    for method, metrics in metrics_by_method.items():
        resamples = resamples_by_method[method]
        intervals = {key: compute_interval(values, metrics[key], group_count) for key, values in resamples.items()}
        value = metrics[PRIMARY_METRIC]
        difference = None if value is None or reference_value is None else value - reference_value
        resampled_differences = resamples[PRIMARY_METRIC] - resamples_by_method[reference_method][PRIMARY_METRIC]
        rows.append(
            {
                "method": method,
                "accuracy": value,
                "interval": intervals[PRIMARY_METRIC],
                "difference": difference,
                "difference_interval": compute_interval(resampled_differences, difference, group_count),
                "timelines": metrics,
                "intervals": intervals,
                **_compute_costs(results_by_method[method]),
            }
        )
    return rows
