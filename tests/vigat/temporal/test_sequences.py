"""Operations along a grid, each compared with a naive implementation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vigat.temporal.sequences import compute_moving_mean, dilate_points, find_runs, interpolate_rows

seeds = st.integers(0, 10_000)


@given(seeds, st.sampled_from([1, 5, 99]))
def test_moving_mean_matches_mean_of_slices(seed, kernel_size):
    values = np.random.default_rng(seed).normal(size=(20, 1)).astype(np.float32)
    radius = kernel_size // 2
    expected = [values[max(0, index - radius) : index + radius + 1].mean() for index in range(20)]
    means = compute_moving_mean(torch.from_numpy(values), kernel_size)
    assert means[:, 0].tolist() == pytest.approx(expected, abs=1e-5)


@given(seeds)
def test_row_interpolation_matches_numpy_interp(seed):
    rng = np.random.default_rng(seed)
    points = np.unique(rng.integers(20, size=5))
    rows = rng.normal(size=(len(points), 1)).astype(np.float32)
    interpolated = interpolate_rows(points, torch.from_numpy(rows), 20)
    assert interpolated[:, 0].tolist() == pytest.approx(np.interp(range(20), points, rows[:, 0]), abs=1e-5)


@given(st.lists(st.booleans(), min_size=1, max_size=20))
def test_runs_are_maximal_and_cover_mask(mask):
    runs = find_runs(np.array(mask))
    assert [index for start, stop in runs for index in range(start, stop)] == np.flatnonzero(mask).tolist()
    assert (np.diff(runs.ravel()) > 0).all()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), st.integers(0, 4))
def test_dilation_matches_maximum_of_slices(values, radius):
    expected = [max(values[max(0, index - radius) : index + radius + 1]) for index in range(len(values))]
    assert dilate_points(np.array(values), radius).tolist() == expected
