"""Where a recording's frame does not change, so that a row would only repeat its neighbours.

The input is the rows of the stream `frame_change`, at n probes along the grid. Intensities are in grey levels.
"""

from typing import NamedTuple

import numpy as np

from vigat.streams.stream import Arrays
from vigat.temporal.sequences import dilate_points

# A change is noise if it is within both limits: an absolute one, and one relative to the frame's contrast.
MAX_STILL_CHANGE = 12
MAX_STILL_CONTRAST_FRACTION = 0.5
MAX_DRIFT_FRACTION = 1 / 3  # of that limit, for the change that a cell's mean colour accumulates over several probes

# A burned-in clock changes a few cells near the top or the bottom edge, in nearly every probe.
CLOCK_BAND_ROWS = 3
MAX_CLOCK_CELLS = 6
MIN_CLOCK_FRACTION = 0.9
MIN_CLOCK_PROBES = 30
CLOCK_MARGINS = (1, 2)  # rows and columns around those cells, for the digits that change less often


class Stillness(NamedTuple):
    """Two masks of the T points of a scan, which are true where nothing changes."""

    fine: np.ndarray  # not even a small subject
    coarse: np.ndarray  # nothing that a backbone would resolve

    @classmethod
    def make_empty(cls, point_count: int) -> Stillness:
        return cls(np.zeros(point_count, bool), np.zeros(point_count, bool))


def compute_noise_limits(contrasts: np.ndarray) -> np.ndarray:
    """Return the largest change that counts as noise, in frames whose standard deviations are `contrasts`."""
    return np.minimum(MAX_STILL_CHANGE, MAX_STILL_CONTRAST_FRACTION * contrasts)


def _find_clock_cells(is_changed: np.ndarray) -> np.ndarray:
    """Return the rows×columns mask of a burned-in clock, from whether each probe's cells change (n×rows×columns)."""
    is_ticking: np.ndarray = is_changed.mean(0) >= MIN_CLOCK_FRACTION
    if len(is_changed) < MIN_CLOCK_PROBES or is_ticking.sum() > MAX_CLOCK_CELLS:
        return np.zeros_like(is_ticking)
    is_ticking[CLOCK_BAND_ROWS:-CLOCK_BAND_ROWS] = False
    for axis, margin in enumerate(CLOCK_MARGINS):
        is_ticking = np.apply_along_axis(dilate_points, axis, is_ticking, margin)
    return is_ticking


def _find_drifts(colors: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return whether each probe's `colors` (n×…) differ by more than its limit from those of the last such probe."""
    has_drifted = np.zeros(len(colors), bool)
    reference = colors[0].astype(int)
    for index, (probe_colors, limit) in enumerate(zip(colors, limits, strict=True)):
        if np.abs(probe_colors - reference).max() > limit:
            has_drifted[index] = True
            reference = probe_colors.astype(int)
    return has_drifted


def measure_stillness(rows: Arrays, probe_indices: np.ndarray, point_count: int) -> Stillness:
    """Return the stillness of `point_count` points, from the `rows` at the sorted `probe_indices` among them."""
    limits = compute_noise_limits(rows["contrast"])
    is_changed = rows["changes"] > limits[:, None, None, None]
    is_scene = ~_find_clock_cells(is_changed[:, 0])
    has_drifted = _find_drifts(rows["colors"][:, is_scene], MAX_DRIFT_FRACTION * limits)
    masks = []
    for has_changed in is_changed[:, :, is_scene].any(2).T:
        # A probe's keyframes may precede it by as much as the previous probe does.
        has_changed = dilate_points(has_changed | has_drifted, 1)
        masks.append(np.interp(np.arange(point_count), probe_indices, has_changed) < 0.5)
    return Stillness(*masks)


def find_repeated_points(indices: np.ndarray, is_still: np.ndarray) -> np.ndarray:
    """Return whether all is still from the previous to the next of the sorted `indices`. The two ends never repeat."""
    has_changed = np.diff(np.cumsum(~is_still)[indices]) > 0
    return ~(np.append(True, has_changed) | np.append(has_changed, True))
