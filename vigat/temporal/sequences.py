"""Operations along the T points of a grid."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def interpolate_rows(points: np.ndarray, rows: Tensor, count: int) -> Tensor:
    """Return count×D rows, interpolated linearly from the `rows` at the sorted `points`."""
    indices = torch.from_numpy(np.interp(np.arange(count), points, np.arange(len(points))))
    lower_rows = rows[indices.floor().long().to(rows.device)]
    upper_rows = rows[indices.ceil().long().to(rows.device)]
    return lower_rows.lerp(upper_rows, indices.frac().to(rows)[:, None])


def compute_window_means(values: Tensor, windows: list[tuple[int, int]]) -> Tensor:
    """Return the means of `values` (T×C) over each of `windows` around each point, side by side: T×(windows·C).

    A window is its first and last offset from the point. It is truncated at both ends of the grid, to at least 1 point.
    """
    prefix_sums = functional.pad(values.double().cumsum(0), (0, 0, 1, 0))
    bounds = torch.arange(len(values))[:, None, None] + torch.tensor(windows)
    starts, lasts = bounds.clamp(0, len(values) - 1).flatten(0, 1).to(values.device).T
    sums = (prefix_sums.index_select(0, lasts + 1) - prefix_sums.index_select(0, starts)).float()
    return (sums / (lasts + 1 - starts)[:, None]).view(len(values), -1)


def compute_moving_mean(values: Tensor, kernel_size: int) -> Tensor:
    """Return the centred moving mean (T×C) of `values` (T×C). `kernel_size` is odd."""
    return compute_window_means(values, [(-(kernel_size // 2), kernel_size // 2)])


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and stop index (n×2) of each run of True in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def dilate_points(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum of `values` within `radius` points of each point."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1).max(1)
