"""The bootstrap over groups, which the statistics of clips and of timelines share."""

import numpy as np

RESAMPLE_COUNT = 2000
MIN_GROUPS = 6  # with fewer, even the range of all groups covers the median with a probability under 95%
ROUNDING_TOLERANCE = 1e-3  # percentage points; some resampled metrics are computed in float32


def draw_group_weights(group_count: int, resample_count: int = RESAMPLE_COUNT) -> np.ndarray:
    """Return how often each resample draws each group, as resamples×groups. Every call gives the same resamples."""
    return np.random.default_rng(0).multinomial(group_count, np.full(group_count, 1 / group_count), resample_count)


def compute_interval(resampled: np.ndarray, estimate: float | None, group_count: int) -> list[float] | None:
    """Return the 95% percentile interval, or None with under MIN_GROUPS groups or if it excludes `estimate`.

    A resample on which the metric is undefined is NaN, and is ignored.
    """
    defined_values = resampled[~np.isnan(resampled)]
    if estimate is None or group_count < MIN_GROUPS or not len(defined_values):
        return None
    low, high = np.percentile(defined_values, [2.5, 97.5]).tolist()
    if not low - ROUNDING_TOLERANCE <= estimate <= high + ROUNDING_TOLERANCE:
        return None
    return [min(low, estimate), max(high, estimate)]
